"""cAdvisor, as the kubelet serves it."""

from collections.abc import Iterator

import numpy as np

from simulator.activity import Activity, pod_share
from simulator.exporters.series import Group, column, node_target
from simulator.faults import Kind
from simulator.spec import Exporter
from simulator.state import State

CFS_PERIODS_PER_SECOND = 10


def groups(state: State) -> Iterator[Group]:
    for activity in state.activities:
        if activity.attempt.task.slurm_job_id is None:
            yield from _groups(state, activity)


def _groups(state: State, activity: Activity) -> Iterator[Group]:
    cluster, attempt = state.cluster, activity.attempt
    targets = [node_target(cluster, Exporter.CADVISOR, node) for node in attempt.nodes]
    shares = column([pod_share(cluster, len(pod.gpus)) for pod in attempt.pods])

    def total(name: str) -> np.ndarray:
        return state.totals(attempt)[name]

    def labels(container: str, **extra: str) -> list[dict[str, str]]:
        """Without a container: the pod's own cgroup, which repeats its containers' sums."""
        sets = []
        for pod in attempt.pods:
            names = {"namespace": attempt.task.team, "pod": pod.name, **extra}
            names["id"] = f"/kubepods/pod{pod.uid}"
            if container:
                names["name"] = pod.uid.replace("-", "") * 2
                names["id"] += f"/{names['name']}"
                names |= {"container": container, "image": "pytorch:2.9"}
            sets.append(names)
        return sets

    def oom_events() -> np.ndarray:
        events = state.zeros(len(attempt.pods))
        for fault in activity.faults(Kind.OOM_KILL):
            events[attempt.nodes.index(fault.node)] += state.times >= fault.start
        return events

    cpu = {"container_cpu_usage_seconds_total": lambda: total("cpu").round(3)}
    memory = {"container_memory_working_set_bytes": lambda: state.pod_memory(activity)}
    for container in ("pytorch", ""):
        yield Group(targets, labels(container, cpu="total"), cpu, activity.running)
        yield Group(targets, labels(container), memory, activity.running)
    yield Group(
        targets,
        labels("pytorch"),
        {
            "container_memory_rss": lambda: np.floor(state.pod_memory(activity) * 0.93),
            "container_spec_memory_limit_bytes": lambda: np.floor(shares * cluster.memory_bytes),
            "container_start_time_seconds": lambda: np.floor(attempt.start),
            "container_oom_events_total": oom_events,
            "container_cpu_cfs_periods_total": lambda: np.floor(
                (state.times - attempt.start) * CFS_PERIODS_PER_SECOND
            ),
            "container_cpu_cfs_throttled_periods_total": lambda: np.floor(
                total("throttled") * CFS_PERIODS_PER_SECOND
            ),
        },
        activity.running,
    )
    yield Group(
        targets,
        labels("", interface="eth0", image="pause:3.10"),
        {
            "container_network_receive_bytes_total": lambda: np.floor(total("read") * 0.03),
            "container_network_transmit_bytes_total": lambda: np.floor(total("read") * 0.01),
        },
        activity.running,
    )
