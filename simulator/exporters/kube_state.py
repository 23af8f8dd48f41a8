"""kube-state-metrics, with the training operator's and the team's labels on its allow list."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from simulator.activity import pod_share
from simulator.exporters.series import Group, Values, central_target, column
from simulator.faults import Kind
from simulator.placement import Attempt
from simulator.spec import Exporter
from simulator.state import State

FINISHED_POD_KEPT_SECONDS = 600
CONTAINER = {"container": "pytorch"}


def groups(state: State) -> Iterator[Group]:
    yield from _nodes(state)
    for attempt in state.attempts:
        deleted = attempt.end + FINISHED_POD_KEPT_SECONDS * (attempt.outcome != "cancelled")
        deleted = min(deleted, attempt.replaced_at)
        in_view = attempt.created <= state.times[-1] and deleted > state.times[0]
        if in_view and attempt.task.slurm_job_id is None:
            exists = (state.times >= attempt.created) & (state.times < deleted)
            yield from _pods(state, attempt, exists)


def _nodes(state: State) -> Iterator[Group]:
    cluster = state.cluster
    nodes = [node for node in state.nodes.tolist() if not cluster.is_slurm(node)]
    targets = [central_target(cluster, Exporter.KUBE_STATE)] * len(nodes)

    def group(name: str, values: np.ndarray | float, **labels: str) -> Group:
        rows = [{"node": cluster.node_name(node), **labels} for node in nodes]
        return Group(targets, rows, {name: lambda: values})

    yield Group(
        targets,
        [
            {
                "node": cluster.node_name(node),
                "internal_ip": cluster.node_address(node),
                "kubelet_version": "v1.35.0",
            }
            for node in nodes
        ],
        {"kube_node_info": lambda: 1},
    )
    down = state.nodes_during(Kind.NODE_DOWN)[nodes]
    for status, holds in (("true", ~down), ("false", down & False), ("unknown", down)):
        yield group("kube_node_status_condition", holds, condition="Ready", status=status)
    capacity = "kube_node_status_capacity"
    gpus = column([cluster.gpus_on(node) for node in nodes])
    yield group(capacity, cluster.cpu_cores, resource="cpu", unit="core")
    yield group(capacity, cluster.memory_bytes, resource="memory", unit="byte")
    yield group(capacity, gpus, resource="nvidia_com_gpu", unit="integer")


def _pods(state: State, attempt: Attempt, exists: np.ndarray) -> Iterator[Group]:
    cluster, task, times, pods = state.cluster, attempt.task, state.times, attempt.pods
    targets = [central_target(cluster, Exporter.KUBE_STATE)] * len(pods)
    started, ended = times >= attempt.start, times >= attempt.end
    failed = attempt.outcome == "failed"

    def group(
        metrics: Mapping[str, Values],
        when: np.ndarray | bool = True,
        each: list[dict[str, str]] | None = None,
        **labels: str,
    ) -> Group:
        rows = [
            {"namespace": task.team, "pod": pod.name, "uid": pod.uid, **labels, **own}
            for pod, own in zip(pods, each or [{}] * len(pods), strict=True)
        ]
        return Group(targets, rows, metrics, exists & when)

    def flag(name: str, value: np.ndarray | float = 1) -> dict[str, Values]:
        return {f"kube_pod_{name}": lambda: value}

    owner = {"created_by_kind": "PyTorchJob", "created_by_name": task.name, "host_network": "false"}
    yield group(flag("info"), ~started, None, **owner)
    yield group(flag("created", np.floor(attempt.created)))
    yield group(
        flag("owner"), owner_kind="PyTorchJob", owner_name=task.name, owner_is_controller="true"
    )
    yield group(
        flag("labels"),
        each=[{"label_training_kubeflow_org_replica_index": str(i)} for i in range(len(pods))],
        label_training_kubeflow_org_job_name=task.name,
        label_training_kubeflow_org_replica_type="worker",
        label_ai_vke_volcengine_com_team=task.team,
        label_ai_vke_volcengine_com_user=task.user,
    )
    if task.monitor_port:
        yield group(
            flag("annotations"), annotation_trainvitals_metrics=f"{task.monitor_port}/metrics"
        )
    phases = {
        "Pending": ~started,
        "Running": started & ~ended,
        "Succeeded": ended & (not failed),
        "Failed": ended & failed,
    }
    for phase, holds in phases.items():
        yield group(flag("status_phase", holds), phase=phase)
    yield group(flag("status_unschedulable"), ~started & (times > attempt.created + 10))

    gpus = column([len(pod.gpus) for pod in pods])
    resources = (
        ("nvidia_com_gpu", "integer", gpus),
        ("cpu", "core", gpus * pod_share(cluster, 1) * cluster.cpu_cores),
        ("memory", "byte", np.floor(gpus * pod_share(cluster, 1) * cluster.memory_bytes)),
    )
    on_node = [{"node": pod.node_name} for pod in pods]
    for resource, unit, amount in resources:
        metrics = flag("container_resource_limits", amount)
        metrics |= flag("container_resource_requests", amount)
        yield group(metrics, ~started, None, resource=resource, unit=unit, **CONTAINER)
        yield group(metrics, started, on_node, resource=resource, unit=unit, **CONTAINER)
    if math.isinf(attempt.start):
        return

    addresses = [
        {"node": pod.node_name, "pod_ip": pod.ip, "host_ip": cluster.node_address(node)}
        for pod, node in zip(pods, attempt.nodes, strict=True)
    ]
    yield group(flag("info"), started, addresses, **owner)
    yield group(flag("start_time", np.floor(attempt.start)), started)
    yield group(flag("completion_time", np.floor(attempt.end)), ended)
    reason = "Error" if failed else "Completed"
    yield group(flag("container_status_terminated_reason"), ended, None, reason=reason, **CONTAINER)

    restarts, killed_at = state.zeros(len(pods)), state.zeros(len(pods))
    for kill in sorted(attempt.faults, key=lambda fault: fault.start):
        if kill.kind is Kind.OOM_KILL and kill.start >= attempt.start:
            row = attempt.nodes.index(kill.node)
            restarts[row] += times >= kill.start
            killed_at[row, times >= kill.start] = np.floor(kill.start)
    last = "container_status_last_terminated"
    yield group(flag("container_status_restarts_total", restarts), started, None, **CONTAINER)
    yield group(flag(f"{last}_reason"), restarts > 0, None, reason="OOMKilled", **CONTAINER)
    details = flag(f"{last}_timestamp", killed_at) | flag(f"{last}_exitcode", 137)
    yield group(details, restarts > 0, None, **CONTAINER)
