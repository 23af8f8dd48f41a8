"""Slurm's own metrics (25.11 and later), and slurm-job-exporter's CPU and memory by job."""

from collections.abc import Iterator, Sequence

import numpy as np

from simulator.activity import Activity, pod_share
from simulator.exporters.series import Group, Values, central_target, column, node_target
from simulator.faults import Kind
from simulator.spec import Cluster, Exporter
from simulator.state import State

FINISHED_JOB_KEPT_SECONDS = 300  # Slurm's MinJobAge.
STATE_BY_OUTCOME = {"succeeded": "completed", "failed": "failed", "cancelled": "cancelled"}


def partitions(cluster: Cluster) -> dict[str, list[int]]:
    if cluster.partitions:
        return {name: list(nodes) for name, nodes in cluster.partitions.items()}
    return {"train": [node for node in range(cluster.nodes) if cluster.is_slurm(node)]}


def job_cores(cluster: Cluster, gpus: int) -> int:
    return max(int(cluster.cpu_cores * pod_share(cluster, gpus)), 1)


def scheduler_groups(state: State) -> Iterator[Group]:
    cluster = state.cluster
    if not cluster.slurm_nodes:
        return
    target = central_target(cluster, Exporter.SLURM)
    gpus, cores = state.zeros(cluster.nodes), state.zeros(cluster.nodes)
    for activity in state.activities:
        for pod in activity.attempt.pods:
            gpus[pod.node] += len(pod.gpus) * activity.running
            cores[pod.node] += job_cores(cluster, len(pod.gpus)) * activity.running

    def group(values: dict[str, np.ndarray | float], **labels: str) -> Group:
        metrics = {f"slurm_{name}": _constant(value) for name, value in values.items()}
        return Group([target], [labels], metrics)

    nodes = [node for node in range(cluster.nodes) if cluster.is_slurm(node)]
    yield group(_jobs(state, None) | _nodes(state, nodes, gpus))
    for name, members in partitions(cluster).items():
        values = _jobs(state, name) | _nodes(state, members, gpus)
        values |= {
            "cpus": cluster.cpu_cores * len(members),
            "gpus": sum(map(cluster.gpus_on, members)),
            "nodes_cpus_alloc": cores[members].sum(axis=0),
            "nodes_cpus_idle": (cluster.cpu_cores - cores[members]).sum(axis=0),
        }
        yield group({f"partition_{key}": value for key, value in values.items()}, partition=name)
    for node in nodes:
        yield group(
            {
                "node_cpus": cluster.cpu_cores,
                "node_cpus_alloc": cores[node],
                "node_gpus": cluster.gpus_on(node),
                "node_gpus_alloc": gpus[node],
            },
            node=cluster.node_name(node),
        )


def _constant(value: np.ndarray | float) -> Values:
    return lambda: value


def _jobs(state: State, partition: str | None) -> dict[str, np.ndarray | float]:
    times = state.times
    states = ("pending", "running", *STATE_BY_OUTCOME.values())
    counts = {name: np.zeros(len(times)) for name in (*states, "gpus_alloc")}
    for task in state.cluster.tasks:
        if task.slurm_job_id is None or partition not in (None, task.partition):
            continue
        if task.submitted_at > times[-1] or task.end + FINISHED_JOB_KEPT_SECONDS < times[0]:
            continue
        running = (times >= task.start) & (times < task.end)
        counts["pending"] += (times >= task.submitted_at) & (times < task.start)
        counts["running"] += running
        counts["gpus_alloc"] += running * task.gpus
        kept = (times >= task.end) & (times < task.end + FINISHED_JOB_KEPT_SECONDS)
        counts[STATE_BY_OUTCOME[task.outcome]] += kept
    return {"jobs": np.sum([counts[name] for name in states], axis=0)} | {
        f"jobs_{name}": count for name, count in counts.items()
    }


def _nodes(state: State, nodes: Sequence[int], gpus: np.ndarray) -> dict[str, np.ndarray | float]:
    cluster = state.cluster
    down = state.nodes_during(Kind.NODE_DOWN)[list(nodes)]
    used = gpus[list(nodes)]
    full = used == column([cluster.gpus_on(node) for node in nodes])
    # Draining is a flag beside the base state: Slurm counts a drained node as idle too.
    drained = sum(node in cluster.drained for node in nodes)
    return {
        "nodes": len(nodes),
        "nodes_alloc": (full & ~down).sum(axis=0),
        "nodes_mixed": ((used > 0) & ~full & ~down).sum(axis=0),
        "nodes_idle": ((used == 0) & ~down).sum(axis=0),
        "nodes_down": down.sum(axis=0),
        "nodes_drain": drained,
        "nodes_drained": drained,
    }


def job_groups(state: State) -> Iterator[Group]:
    for activity in state.activities:
        if activity.attempt.task.slurm_job_id is not None:
            yield from _job_groups(state, activity)


def _job_groups(state: State, activity: Activity) -> Iterator[Group]:
    cluster, attempt, task = state.cluster, activity.attempt, activity.attempt.task
    targets = [node_target(cluster, Exporter.SLURM_JOBS, node) for node in attempt.nodes]
    labels = {"account": task.team, "slurmjobid": str(task.slurm_job_id), "user": task.user}
    shares = column([pod_share(cluster, len(pod.gpus)) for pod in attempt.pods])
    yield Group(
        targets,
        [labels] * len(targets),
        {
            "slurm_job_memory_usage": lambda: state.pod_memory(activity),
            "slurm_job_memory_limit": lambda: np.floor(shares * cluster.memory_bytes),
        },
        activity.running,
    )
    counts = [job_cores(cluster, len(pod.gpus)) for pod in attempt.pods]
    rows = np.repeat(np.arange(len(counts)), counts)
    first_cores = [pod.gpus[0] * cluster.cpu_cores // cluster.gpus_per_node for pod in attempt.pods]
    yield Group(
        [targets[row] for row in rows],
        [
            {**labels, "core": str(first + core)}
            for first, count in zip(first_cores, counts, strict=True)
            for core in range(count)
        ],
        {
            "slurm_job_core_usage_total": lambda: np.floor(
                state.totals(attempt)["cpu"] / column(counts) * 1e9
            )[rows]
        },
        activity.running,
    )
