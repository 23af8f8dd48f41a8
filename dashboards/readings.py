"""Loads what `Census` works from: frames from Prometheus, the rest from the database."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
from django.db.models import Q, QuerySet

from dashboards.census import Card, Readings, worker_key
from dashboards.newcomers import joining_times
from monitoring import conf
from monitoring.attribution.placements import Placements
from monitoring.catalogue import anomalies, gpu
from monitoring.catalogue.faults import FOLLOWERS
from monitoring.catalogue.types import Exporter, Signal
from monitoring.catalogue.vendors import normal_uuid
from monitoring.frames.frame import Frame, Window
from monitoring.models import Event
from monitoring.store.cluster_reader import ClusterReader
from repairs.models import Fault
from tasks.models import Cluster, Pod, Task
from tasks.models.runs import ACTIVE

# A card that has been silent for longer is forgotten, unless its node is still in service.
INVENTORY_SECONDS = 86400
PAST_SECONDS = 60
FOLLOWS_WITHIN = timedelta(minutes=10)


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def alive(tasks: QuerySet[Task], start: float, end: float) -> QuerySet[Task]:
    """The tasks that had started by `end`, and had not ended by `start`."""
    unfinished = Q(ended_at=None, status__in=ACTIVE)
    return tasks.filter(unfinished | Q(ended_at__gt=moment(start)), started_at__lte=moment(end))


def involved(
    tasks: QuerySet[Task], start: float, end: float, *, is_present: bool
) -> QuerySet[Task]:
    """Those that ran in a range, ended in it before they could start, or still wait."""
    also = Q(ended_at__gt=moment(start), ended_at__lte=moment(end))
    return alive(tasks, start, end) | tasks.filter(
        also | Q(status__in=ACTIVE) if is_present else also
    )


def without_workers(tasks: QuerySet[Task], at: float | None = None) -> QuerySet[Task]:
    """The unfinished tasks of which no pod is on a node, now or at an earlier moment."""
    if at is None:
        placed = Pod.objects.filter(Q(node__isnull=False) | Q(started_at__isnull=False))
        placed = placed.filter(ended_at=None, task__status__in=ACTIVE)
        return tasks.filter(status__in=ACTIVE).exclude(pk__in=placed.values("task"))
    then = moment(at)
    placed = Pod.objects.filter(started_at__lte=then).exclude(ended_at__lte=then)
    tasks = tasks.filter(Q(submitted_at__lte=then) | Q(started_at__lte=then))
    tasks = tasks.filter(Q(ended_at__gt=then) | Q(ended_at=None, status__in=ACTIVE))
    return tasks.exclude(pk__in=placed.values("task"))


def pods_during(tasks: QuerySet[Task], start: float, end: float) -> QuerySet[Pod]:
    pods = Pod.objects.filter(task__in=alive(tasks, start, end), started_at__lte=moment(end))
    return pods.exclude(ended_at__lte=moment(start)).order_by()


def read(cluster: Cluster, window: Window, reader: ClusterReader | None, now: float) -> Readings:
    """Without a reader, as when Prometheus is down, only the database speaks."""
    placements = _placements(cluster, window)
    cards: dict[str, Card] = {}
    interval, has_gpus = float(window.step), False
    if reader:
        site = reader.fetcher.site(Window.covering(now - INVENTORY_SECONDS, now))
        interval = site.survey.interval_of(Exporter.GPU)
        for labels, card in site.survey.gpus:
            has_gpus = True
            if (node := site.directory.node_of(labels)) and card.gpu:
                cards[card.uuid or f"{node}/{card.gpu}"] = Card(node, card.gpu)

    def frame(signal: Signal) -> Frame:
        if reader is None or not has_gpus:
            return Frame.empty(window)
        return reader.owners(signal, window, reader.scope)

    inventory, uuids = _inventory(cluster, cards, placements, everything=reader is None)
    utilization, temperature, joined = frame(gpu.UTILIZATION), frame(gpu.TEMPERATURE), {}
    lost, stale = frame(anomalies.GPU_LOST), frame(anomalies.EXPORTER_STALE)
    if reader and now < time.time() - PAST_SECONDS:
        nodes, frames = {card.node for card in inventory}, (utilization, temperature, lost, stale)
        joined = joining_times(cluster, reader, site, nodes, frames, INVENTORY_SECONDS)
        inventory = {card for card in inventory if joined.get(card.node, 0) <= window.last}
    return Readings(
        window=window,
        now=now,
        inventory=inventory,
        uuids=uuids,
        placements=placements,
        utilization=utilization,
        temperature=temperature,
        xid=(xid := frame(anomalies.XID)),
        earlier_xids=_earlier_xids(cluster, xid),
        logged=_logged(cluster, window),
        joined=joined,
        lost=lost,
        stale=stale,
        remap_failed=frame(anomalies.REMAP_FAILED),
        unhealthy=frame(anomalies.UNHEALTHY),
        throttled=frame(anomalies.THROTTLED),
        hardware_xids=conf.HARDWARE_XIDS.value,
        idle_below_percent=conf.IDLE_BELOW_PERCENT.value,
        interval_seconds=interval,
    )


def _earlier_xids(cluster: Cluster, xid: Frame) -> dict[Card, int]:
    following = np.flatnonzero(np.isin(xid.values, FOLLOWERS).any(axis=1))
    events = Event.objects.filter(cluster=cluster, kind="xid", time__lte=moment(xid.window.last))
    events = events.filter(node__in={xid.rows[number].node for number in following})
    found: dict[Card, tuple[int, datetime]] = {}
    for node, index, code, at in events.order_by("time").values_list("node", "gpu", "code", "time"):
        before = found.get(card := Card(node, index))
        # After a longer time the GPU may have been reset, which leaves no event.
        follows = before and code in FOLLOWERS and at - before[1] <= FOLLOWS_WITHIN
        found[card] = (before[0] if before and follows else code or 0, at)
    return {card: code for card, (code, _) in found.items()}


def _logged(cluster: Cluster, window: Window) -> list[tuple[Card, float, float]]:
    faults = Fault.objects.filter(node__cluster=cluster, is_logged=True)
    fields = ("node__name", "gpus", "started_at", "ended_at")
    found = faults.exclude(ended_at__lt=moment(window.opens)).values_list(*fields)
    return [
        (Card(node, index), started.timestamp(), ended.timestamp() if ended else np.inf)
        for node, indices, started, ended in found
        for index in indices
    ]


def _placements(cluster: Cluster, window: Window) -> Placements:
    tasks = alive(cluster.tasks.all(), window.opens, window.last)
    by_task = Placements.of_each(
        list(tasks.only("namespace", "slurm_job_id", "ended_at", "cluster"))
    )
    return Placements(
        placement._replace(pod=worker_key(task_id, placement.pod))
        for task_id, placements in by_task.items()
        for placement in placements.during(window.opens, window.last).all
    )


def _inventory(
    cluster: Cluster, seen: dict[str, Card], placements: Placements, *, everything: bool
) -> tuple[set[Card], dict[str, Card]]:
    """Add to the cards that an exporter showed lately those of nodes that are still in service."""
    cards, uuids = set(seen.values()), dict(seen)
    speaking, removed = {card.node for card in cards}, set()
    for name, status, count, indices in cluster.nodes.values_list(
        "name", "status", "gpu_count", "gpu_indices"
    ):
        if status == "removed" and name not in placements.by_node:
            removed.add(name)
            continue
        if not (everything or status or name in speaking or name in placements.by_node):
            continue
        for uuid, index in indices.items():
            cards.add(uuids.setdefault(normal_uuid(uuid), Card(name, index)))
        # A scheduler may count slices of cards, so its figure is the last resort.
        if not indices and name not in speaking:
            cards.update(Card(name, str(index)) for index in range(min(count or 0, 64)))
    return {card for card in cards if card.node not in removed}, uuids
