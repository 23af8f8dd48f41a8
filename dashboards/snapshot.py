"""A cluster at one moment: each GPU and each worker. Pages share the newest one."""

import math
import time
from collections import defaultdict

import msgspec
import numpy as np
from django.db.models import Count, Max, Sum

from common import cache
from dashboards import conf
from dashboards.census import RECENT_SECONDS, Census, Holder, Readings, mean_where, task_id_of
from dashboards.figures import known
from dashboards.readings import read
from monitoring.frames.frame import Window
from monitoring.prometheus.client import PrometheusError, cluster_key
from monitoring.store.cluster_reader import ClusterReader
from tasks.models import Cluster
from tasks.models.runs import ACTIVE

# A range that ends this near the present is about the present.
PRESENT_SECONDS = 15
# A snapshot is kept for a multiple of what it cost, so a small cluster's is nearly live and a
# large one's is always the background worker's.
LIFE_PER_COST = 200
LIFE_SECONDS = (10, 150)
CHEAP_SECONDS = 0.3
# With slow scrapes the last samples can be this old.
SHORTEST_WINDOW_SECONDS = 1800


class Gpu(msgspec.Struct, array_like=True, gc=False):
    index: str
    health: str  # healthy, throttled, faulty or unmeasured.
    fault: str
    allocated: bool
    utilization: float | None
    temperature: float | None
    tasks: tuple[int, ...]
    used: bool


class NodeState(msgspec.Struct, array_like=True, gc=False):
    id: int
    name: str
    gpus: list[Gpu]
    allocated: int


class Worker(msgspec.Struct, array_like=True, gc=False):
    """A running pod that holds GPUs."""

    task: int
    name: str
    node: str
    started: float
    gpus: int
    measured: int  # How many of its GPUs stand behind the two means.
    utilization: float | None  # Over the last five minutes.
    window_utilization: float | None
    devices: list[str]  # Those of its GPUs that can be named: "3", or "3/7" for a MIG instance.


class Snapshot(msgspec.Struct):
    at: float
    nodes: list[NodeState]
    workers: list[Worker]
    counts: dict[str, float | None]
    has_xid: bool
    problem: str = ""  # Why Prometheus could not be read.
    cost_seconds: float = 0
    stamp: str = ""
    has_health: bool = False  # The driver says whether each GPU is healthy.
    is_unrecorded: bool = False  # A past moment from which Prometheus has no reading of any GPU.


def snapshot(cluster: Cluster, at: float, minutes: int | None = None) -> Snapshot:
    """The cluster as of `at`, with workers' means over the `minutes` before it."""
    minutes = minutes or conf.LOW_UTILIZATION_MINUTES.value
    stamp, now = _stamp(cluster), time.time()
    present = at >= now - PRESENT_SECONDS
    key = _key(cluster, "now" if present else f"{at:.0f}", minutes)

    def compute() -> tuple[bytes, float]:
        return _encoded(take(cluster, now if present else at, minutes), stamp)

    found = _decoded(cache.shared(key, compute, patience_seconds=20))
    if found.stamp != stamp and found.cost_seconds < CHEAP_SECONDS:
        data, seconds = compute()
        cache.put(key, data, seconds)
        return _decoded(data)
    return found


def refresh(cluster: Cluster) -> None:
    minutes, stamp = conf.LOW_UTILIZATION_MINUTES.value, _stamp(cluster)
    taken = take(cluster, time.time(), minutes, background=True)
    cache.put(_key(cluster, "now", minutes), *_encoded(taken, stamp))


def _key(cluster: Cluster, when: str, minutes: int) -> str:
    return f"snapshot:{cluster_key(cluster)}:{when}:{minutes}"


def _stamp(cluster: Cluster) -> str:
    """Changes when a task or node comes, or an active task moves or ends."""
    active = cluster.tasks.filter(status__in=ACTIVE).aggregate(
        Count("pk"), Sum("placement_revision")
    )
    return repr((active, cluster.tasks.aggregate(Max("pk")), cluster.nodes.count()))


def _encoded(taken: Snapshot, stamp: str) -> tuple[bytes, float]:
    taken.stamp = stamp
    seconds = float(np.clip(taken.cost_seconds * LIFE_PER_COST, *LIFE_SECONDS))
    return msgspec.msgpack.encode(taken), 2 if taken.problem else seconds


def _decoded(data: bytes) -> Snapshot:
    return msgspec.msgpack.decode(data, type=Snapshot)


def take(cluster: Cluster, at: float, minutes: int, *, background: bool = False) -> Snapshot:
    began, problem, is_past = time.monotonic(), "", at < time.time() - RECENT_SECONDS
    window = Window.after(at - max(minutes * 60, SHORTEST_WINDOW_SECONDS), at)
    try:
        readings = read(cluster, window, ClusterReader(cluster, background=background, now=at), at)
    except PrometheusError as error:
        readings, problem = read(cluster, window, None, at), str(error)
    taken = summarise(Census(readings), dict(cluster.nodes.values_list("name", "pk")), minutes)
    if problem:  # The nodes may well be reporting.
        taken.counts["gpus_unmeasured"] = None
    elif is_past and not _has_readings(readings):
        # The inventory is today's, and says nothing of which GPUs there were then.
        held = ("gpus_allocated", "gpu_workers") if taken.workers else ()
        taken.counts = {name: taken.counts[name] if name in held else None for name in taken.counts}
        taken.nodes, taken.is_unrecorded = [], True
    taken.problem, taken.cost_seconds = problem, time.monotonic() - began
    return taken


def _has_readings(readings: Readings) -> bool:
    frames = readings.utilization, readings.temperature, readings.lost, readings.stale
    return any(frame.has_data for frame in frames)


def summarise(census: Census, node_ids: dict[str, int], minutes: int) -> Snapshot:
    at, recent = census.readings.now, slice(-census.recent_columns, None)
    holders = [holder for holder in census.holders if holder.running[-1]]
    tasks = defaultdict(set)
    for holder in holders:
        for number in holder.cards:
            tasks[number].add(task_id_of(holder.placement))

    measured = ~np.isnan(census.utilization[:, recent]) & ~census.lost[:, -1:]
    utilization = mean_where(census.utilization[:, recent], measured, axis=1)
    temperature = np.where(census.lost[:, -1], np.nan, census.latest(census.temperature)[:, -1])
    nodes: dict[str, NodeState] = {}
    states = (_healths(census), utilization.tolist(), temperature.tolist(), census.used[:, -1])
    for number, (card, health, percent, degrees, used) in enumerate(
        zip(census.cards, *states, strict=True)
    ):
        if card.node not in nodes:
            allocated = int(census.allocated_by_node[card.node][-1])
            nodes[card.node] = NodeState(node_ids.get(card.node, 0), card.node, [], allocated)
        nodes[card.node].gpus.append(
            Gpu(
                card.gpu,
                *health,
                allocated=number in tasks,
                utilization=_rounded(percent),
                temperature=_rounded(degrees),
                tasks=tuple(sorted(tasks.get(number, ()))),
                used=bool(used),
            )
        )

    counts = {name: known(values[-1]) for name, values in census.counts().items()}
    if census.cards:  # These are known from the inventory, even while nothing reports.
        silent = int((~census.reporting & ~census.faulty)[:, -1].sum())
        counts |= {
            "gpu_nodes": len(nodes),
            "gpus_total": len(census.cards),
            "gpus_unmeasured": silent,
        }
    workers = [_worker(census, holder, at - minutes * 60) for holder in holders]
    has_xid, has_health = census.readings.xid.has_data, census.readings.unhealthy.has_data
    return Snapshot(at, list(nodes.values()), workers, counts, has_xid, has_health=has_health)


def _healths(census: Census) -> list[tuple[str, str]]:
    """Each card's health, and its fault if it has one."""
    well = np.where(census.throttled[:, -1], "throttled", "healthy")
    healths = [
        (each, "") for each in np.where(census.reporting[:, -1], well, "unmeasured").tolist()
    ]
    for why, cards in reversed(census.faults.items()):
        for number in np.flatnonzero(cards[:, -1]):
            healths[number] = "faulty", why.format(xid=census.xid[number, -1])
    return healths


def _worker(census: Census, holder: Holder, window_start: float) -> Worker:
    placement, times = holder.placement, census.window.times
    values = census.held.values[holder.rows]
    sampled = ~np.isnan(values) & (times >= placement.start)
    recent_seconds = max(RECENT_SECONDS, census.recent_columns * census.window.step)
    recent = sampled & (times > times[-1] - recent_seconds)
    rows = [census.held.rows[number] for number in holder.rows]
    measured, measured_cards = {row.gpu_name for row in rows}, {row.gpu for row in rows}
    cards = (census.cards[number].gpu for number in holder.cards)
    return Worker(
        task=task_id_of(placement),
        name=placement.pod.partition("/")[2],
        node=placement.node,
        started=placement.start,
        gpus=holder.devices,
        measured=int(recent.any(axis=1).sum()),
        utilization=_rounded(mean_where(values, recent)),
        window_utilization=_rounded(mean_where(values, sampled & (times > window_start))),
        devices=sorted(measured | {index for index in cards if index not in measured_cards}),
    )


def _rounded(value: np.ndarray | float) -> float | None:
    number = float(value)
    return None if math.isnan(number) else round(number, 2)
