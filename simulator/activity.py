"""What one attempt of a task is doing, before noise.

Everything here is constant between two `breakpoints`, so a counter is an exact integral and
needs no memory of earlier scrapes.
"""

import math
from functools import cached_property

import numpy as np

from simulator import noise
from simulator.faults import Fault, Kind
from simulator.placement import Attempt
from simulator.spec import Cluster

STOPPING = {Kind.HANG, Kind.DEADLOCK, Kind.GPU_LOST, Kind.GPU_VANISHED, Kind.NODE_DOWN}
ONE_RANK_SLOW = {Kind.STRAGGLER, Kind.OVERHEATING}
ALL_RANKS_WAIT = {Kind.SLOWDOWN, Kind.LINK_DOWN, Kind.LINK_ERRORS, Kind.PAUSE_STORM}
STARVING = {Kind.CPU_BOUND, Kind.STORAGE_BOUND}

POD_SHARE_OF_NODE = 0.875  # The rest of a node's CPU and memory is kept for the system.
READ_BYTES_PER_GPU_SECOND = 12e6
CHECKPOINT_BYTES_PER_SECOND = 1.1e9
EVALUATION_EFFORT = 0.45


def pod_share(cluster: Cluster, gpus: int) -> float:
    """The share of a node's CPU and memory that is a pod's limit."""
    return POD_SHARE_OF_NODE * gpus / cluster.gpus_per_node


class Activity:
    """Arrays by time, by (rank, time) or by (pod, time)."""

    def __init__(self, cluster: Cluster, attempt: Attempt, times: np.ndarray) -> None:
        self.cluster, self.attempt, self.times = cluster, attempt, times
        task = attempt.task
        self.running = (times >= attempt.start) & (times < attempt.end)
        self.starting = self.running & (times < attempt.start + task.startup_seconds)
        for kill in self.faults(Kind.OOM_KILL):
            self.starting |= (times >= kill.start) & (times < kill.start + task.startup_seconds)
        working = self.running & ~self.starting
        self.stopped = working & self.during(*STOPPING)
        working &= ~self.stopped
        self.saving = working & self._every(task.checkpoint_every, task.checkpoint_seconds)
        self.evaluating = working & self._every(task.evaluate_every, task.evaluate_seconds)
        self.evaluating &= ~self.saving
        self.training = working & ~self.saving & ~self.evaluating

        # The step rate, as a share of the healthy one.
        self.step_rate_kept = self._kept(*ONE_RANK_SLOW, *ALL_RANKS_WAIT, *STARVING)
        self.pace = self.training * self.step_rate_kept

    def faults(self, *kinds: Kind) -> list[Fault]:
        return [fault for fault in self.attempt.faults if fault.kind in kinds]

    def during(self, *kinds: Kind) -> np.ndarray:
        active = np.zeros(len(self.times), bool)
        for fault in self.faults(*kinds):
            active |= fault.active(self.times)
        return active

    def rank_of(self, fault: Fault) -> np.ndarray:
        return self.attempt.gpus == fault.node * self.cluster.gpus_per_node + fault.gpu

    def _kept(self, *kinds: Kind) -> np.ndarray:
        kept = np.ones(len(self.times))
        for fault in self.faults(*kinds):
            kept *= 1 - fault.strength * fault.active(self.times)
        return kept

    def _every(self, period: float, seconds: float) -> np.ndarray:
        if math.isinf(period):
            return np.zeros(len(self.times), bool)
        age = self.times - self.attempt.start
        return (age >= period) & (age % period < seconds)

    @cached_property
    def unused(self) -> np.ndarray:
        unused = np.zeros((len(self.attempt.gpus), len(self.times)), bool)
        for fault in self.faults(Kind.IDLE_GPU):
            unused[self.rank_of(fault)] |= fault.active(self.times)
        return unused

    @cached_property
    def slowness(self) -> np.ndarray:
        """How many times longer each rank computes for one step than it would when healthy."""
        ratio = np.ones((len(self.attempt.gpus), len(self.times)))
        for fault in self.faults(*ONE_RANK_SLOW):
            ratio[self.rank_of(fault)] /= 1 - fault.strength * fault.active(self.times)
        return ratio

    @cached_property
    def computing(self) -> np.ndarray:
        """Each rank's time spent computing, as a share of a healthy rank's."""
        return (self.pace * self.slowness + EVALUATION_EFFORT * self.evaluating) * ~self.unused

    @cached_property
    def waiting(self) -> np.ndarray:
        """Each rank's time spent in a collective, which reads as full utilization."""
        fed = self.training * self._kept(*STARVING)
        share = np.maximum(fed - self.computing, 0) * self.training + self.stopped + self.saving
        share[0, self.saving] = 0  # Rank 0 writes the checkpoint.
        for fault in self.faults(Kind.HANG):
            share[self.rank_of(fault)] *= ~fault.active(self.times)
        return share * ~self.unused

    @cached_property
    def stage(self) -> np.ndarray:
        ranks = len(self.attempt.gpus)
        return np.arange(ranks) * self.attempt.task.stages // ranks

    @cached_property
    def rates(self) -> dict[str, np.ndarray]:
        """Amounts a second, by pod; those of RDMA by pod and port."""
        cluster, attempt, workload = self.cluster, self.attempt, self.attempt.task.workload
        gpus = np.array([[len(pod.gpus)] for pod in attempt.pods])
        limit = cluster.cpu_cores * pod_share(cluster, 1) * gpus
        cpu_bound = self.during(Kind.CPU_BOUND) & self.training
        storage_bound = self.during(Kind.STORAGE_BOUND) & self.training
        cpu_share = workload.cpu_share * (0.5 + 0.5 * self.pace + self.starting) * self.running
        cpu_share = np.where(cpu_bound, 0.97, np.minimum(cpu_share, 0.9))
        offsets = 1 + 0.02 * noise.fixed(cluster.seed, "cpu", np.array(attempt.nodes))
        each_pod = np.ones_like(gpus)
        writing = np.zeros((len(gpus), len(self.times)))
        writing[0] = self.saving * CHECKPOINT_BYTES_PER_SECOND
        reading = self.pace * (workload.utilization > 0) + 6 * self.starting
        return {
            "cpu": limit * cpu_share * offsets,
            "throttled": each_pod * (0.004 * self.training + 0.7 * cpu_bound),
            "io_wait": gpus / cluster.gpus_per_node * (0.005 * self.training + 0.6 * storage_bound),
            "read": gpus * READ_BYTES_PER_GPU_SECOND * reading * offsets,
            "written": writing + 4e4 * self.training,
            "steps": self.pace[None] / workload.step_seconds,
            "rdma": self._rdma(),
            "paused": self._paused(),
        }

    def _rdma(self) -> np.ndarray:
        cluster, attempt = self.cluster, self.attempt
        nodes, ports = np.array(attempt.nodes), cluster.ports_per_node
        rows = (nodes[:, None] * ports + np.arange(ports)).ravel()
        per_port = attempt.task.workload.rdma_bytes_per_second * (len(nodes) > 1)
        rate = per_port * self.pace * (1 + 0.02 * noise.fixed(cluster.seed, "port", rows))
        if attempt.task.stages > 1:
            rate[2:ports] = 0  # The first stage talks over two ports only.
        for fault in self.faults(Kind.LINK_DOWN):
            rate[rows == fault.node * ports + fault.port] *= ~fault.active(self.times)
        return rate

    def _paused(self) -> np.ndarray:
        """The share of time for which the network tells each pod's ports to stop."""
        share = np.tile(
            0.0004 * self.pace * (len(self.attempt.pods) > 1), (len(self.attempt.pods), 1)
        )
        for fault in self.faults(Kind.PAUSE_STORM):
            victims = np.array(self.attempt.nodes) != fault.node
            share[victims] += 0.6 * fault.strength * (fault.active(self.times) & self.running)
        return share


def breakpoints(attempt: Attempt, until: float) -> np.ndarray:
    task = attempt.task
    end = max(min(attempt.end, until), attempt.start + 1)
    points = [np.array([attempt.start, attempt.start + task.startup_seconds, end])]
    for period, seconds in (
        (task.checkpoint_every, task.checkpoint_seconds),
        (task.evaluate_every, task.evaluate_seconds),
    ):
        if math.isfinite(period):
            starts = np.arange(attempt.start, end, period)
            points += [starts, starts + seconds]
    for fault in attempt.faults:
        points.append(np.array([fault.start, fault.end, fault.start + task.startup_seconds]))
    return np.unique(np.clip(np.concatenate(points), attempt.start, end))


def totals(cluster: Cluster, attempt: Attempt, times: np.ndarray) -> dict[str, np.ndarray]:
    """The integrals of `Activity.rates` from the attempt's start to each time."""
    # Reading the clock a little early or late varies the rates, and no counter ever falls.
    phase = attempt.number + cluster.seed
    wobble = 0.3 * np.sin(times / 11.3 + phase) + 0.9 * np.sin(times / 71 + 2 * phase)
    times = times + min(cluster.noise, 3) * wobble
    edges = breakpoints(attempt, times.max())
    times = np.clip(times, edges[0], edges[-1])
    segment = np.minimum(np.searchsorted(edges, times, side="right"), len(edges) - 1) - 1
    lengths = np.diff(edges)
    amounts = {}
    for name, rate in Activity(cluster, attempt, edges[:-1] + lengths / 2).rates.items():
        before = np.zeros_like(rate, dtype=float)
        before[:, 1:] = np.cumsum(rate * lengths, axis=1)[:, :-1]
        amounts[name] = before[:, segment] + rate[:, segment] * (times - edges[segment])
    return amounts
