"""Puts tasks on GPUs."""

import math
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from simulator.faults import NODE_KINDS, PORT_KINDS, Fault
from simulator.noise import stable_uuid
from simulator.spec import Cluster, Task


@dataclass(frozen=True)
class Pod:
    """One attempt of one worker. Of a task that waits for ever, `node` is None."""

    number: int  # Unique in the cluster.
    name: str
    uid: str
    ip: str
    node: int | None
    node_name: str
    gpus: tuple[int, ...]  # Indices on its node.


@dataclass(eq=False)
class Attempt:
    task: Task
    number: int  # Of the task in the cluster.
    created: float
    start: float
    end: float
    outcome: str
    pods: list[Pod]
    gpus: np.ndarray  # Positions in the cluster, by rank.
    previous: "Attempt | None" = None
    replaced_at: float = math.inf
    faults: list[Fault] = field(default_factory=list)

    @property
    def nodes(self) -> list[int]:
        return [pod.node for pod in self.pods if pod.node is not None]


def place(cluster: Cluster) -> list[Attempt]:
    """Every attempt of every task, in the tasks' order."""
    first_gpus = _first_gpus(cluster)
    faults = [episode for fault in cluster.faults for episode in fault.episodes()]
    attempts: list[Attempt] = []
    pod_count = 0
    for number, task in enumerate(cluster.tasks):
        gpus = first_gpus[number] + np.arange(task.gpus)
        created, start, previous = task.submitted_at, task.start, None
        for restart in (*task.restarts, None):
            pods = _pods(cluster, task, gpus, pod_count, created)
            end, outcome = (restart.at, "failed") if restart else (task.end, task.outcome)
            attempt = Attempt(task, number, created, start, end, outcome, pods, gpus, previous)
            attempt.faults = [fault for fault in faults if _touches(cluster, fault, attempt)]
            attempts.append(attempt)
            pod_count += len(pods)
            if restart:
                start = restart.at + restart.pause_seconds
                created = attempt.replaced_at = start - 5
                nodes, indices = np.divmod(gpus, cluster.gpus_per_node)
                moved = np.array([restart.replace_nodes.get(node, node) for node in nodes.tolist()])
                gpus, previous = moved * cluster.gpus_per_node + indices, attempt
    return attempts


def _first_gpus(cluster: Cluster) -> dict[int, int]:
    first_gpus = {}
    free_at = np.full(cluster.gpus, -math.inf)
    slurm = np.arange(cluster.gpus) >= (cluster.nodes - cluster.slurm_nodes) * cluster.gpus_per_node
    # Tasks that name their node go first, so that the others keep out of their way.
    in_order = sorted(enumerate(cluster.tasks), key=lambda it: (it[1].node is None, it[1].start))
    for number, task in in_order:
        if math.isinf(task.start):
            first_gpus[number] = 0
            continue
        if task.node is None:
            free = (free_at <= task.start) & (slurm == (task.slurm_job_id is not None))
            first = _first_fit(free, task.gpus, cluster.gpus_per_node)
        else:
            first = task.node * cluster.gpus_per_node + task.gpu
        if first is None or first + task.gpus > cluster.gpus:
            raise ValueError(f"No room for the {task.gpus} GPUs of task {task.name}.")
        if free_at[first : first + task.gpus].max() > task.start:
            raise ValueError(f"Task {task.name} is placed on GPUs that another task holds.")
        free_at[first : first + task.gpus] = task.end
        first_gpus[number] = first
    return first_gpus


def _first_fit(free: np.ndarray, count: int, per_node: int) -> int | None:
    """The first free run that fits within a node, or else starts at a node's first GPU."""
    starts = np.arange(len(free) - count + 1)
    before = np.concatenate([[0], np.cumsum(free)])
    aligned = starts % per_node + min(count, per_node) <= per_node
    fits = np.flatnonzero(aligned & (before[starts + count] - before[starts] == count))
    return int(fits[0]) if len(fits) else None


def _pods(cluster: Cluster, task: Task, gpus: np.ndarray, first: int, created: float) -> list[Pod]:
    pods = []
    placed = math.isfinite(task.start)
    by_node = groupby(gpus.tolist(), key=lambda gpu: gpu // cluster.gpus_per_node)
    for index, (node, held) in enumerate(by_node):
        node_name = cluster.node_name(node) if placed else ""
        on_slurm = task.slurm_job_id is not None
        pods.append(
            Pod(
                number=first + index,
                name=node_name if on_slurm else f"{task.name}-worker-{index}",
                uid=stable_uuid(cluster.seed, task.team, task.name, index, created),
                ip=cluster.node_address(node) if on_slurm else cluster.pod_address(first + index),
                node=node if placed else None,
                node_name=node_name,
                gpus=tuple(gpu % cluster.gpus_per_node for gpu in held),
            )
        )
    return pods


def _touches(cluster: Cluster, fault: Fault, attempt: Attempt) -> bool:
    if fault.start >= attempt.end or fault.end <= attempt.start:
        return False
    if fault.kind in PORT_KINDS:
        return len(attempt.pods) > 1 and fault.node in attempt.nodes
    if fault.kind in NODE_KINDS:
        return fault.node in attempt.nodes
    return fault.node * cluster.gpus_per_node + fault.gpu in attempt.gpus
