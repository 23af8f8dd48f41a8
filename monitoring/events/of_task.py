"""A task's events: making sure its life was searched, then picking those that concern it."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import orjson
from django.db.models import Q

from monitoring import cache
from monitoring.archive.levels import fingerprint
from monitoring.catalogue.types import Exporter
from monitoring.events.kinds import xid_cause
from monitoring.events.scan import collected_for, scan, seconds_per_scan
from monitoring.models import Event, EventScan, Sweep
from monitoring.prometheus.client import PrometheusError
from monitoring.series.cluster_reader import ClusterReader
from monitoring.series.frame import BASE_STEP, Row, Window
from monitoring.series.placements import LARGE_TASK_GPUS, Placement, Placements
from monitoring.series.reader import TaskReader
from tasks.models import Cluster, Task

# The fault that kills a task is scraped after its end.
GRACE_INTERVALS = 2
LONGEST_GRACE_SECONDS = 2 * 3600
SETTLE_SECONDS = 120
# The sweep passes each minute. Older than this, it has stopped.
SWEEP_STALE_SECONDS = 90
REQUEST_SECONDS = 15
CELLS_PER_REQUEST = 750_000
LARGE_SHARED_SECONDS = 15
MOST_LISTED_NODES = 500


class TaskEvent(NamedTuple):
    kind: str
    time: datetime
    node: str
    pod: str  # Blank for a GPU of the node that the task did not hold.
    gpu: str
    device: str
    port: str
    code: int | None
    severity: str
    message: str

    @property
    def cause(self) -> str:
        return xid_cause(self.code) if self.kind == "xid" and self.code else ""


@dataclass
class Events:
    events: list[TaskEvent] = field(default_factory=list)
    collected: set[str] = field(default_factory=set)
    # Why the newest part of the task's life is not searched yet, if it is not.
    incomplete: str = ""


def task_events(task: Task, *, search: bool = True) -> list[TaskEvent]:
    """Return a task's events in order of time. Without `search`, only those already stored."""
    return events_of(TaskReader(task, background=True), search=search).events


def events_of(
    reader: TaskReader, *, whole_nodes: bool = False, search: bool = True, listed: bool = True
) -> Events:
    """Raises PrometheusError if Prometheus fails and nothing was ever searched."""
    if not reader.placements:
        return Events()
    found = Events()
    if search and reader.task.pk:
        collected, found.incomplete = (
            _shared_search(reader) if reader.most_pieces else _search(reader)
        )
        found.collected = set(collected)
    if listed:
        found.events = stored_events(reader.task, reader.placements, whole_nodes=whole_nodes)
    return found


def _search(reader: TaskReader) -> tuple[list[str], str]:
    """Return the kinds of event that could be seen, and why some may be missing."""
    record = EventScan.objects.filter(task=reader.task).first() or EventScan(task=reader.task)
    try:
        incomplete = (
            ""
            if _catch_up(reader, record)
            else "This task's history is still being searched for events."
        )
    except PrometheusError as error:
        if not record.collected:
            raise
        incomplete = f"Newer events may be missing. {error}"
    return record.collected, incomplete


def _shared_search(reader: TaskReader) -> tuple[list[str], str]:
    """Viewers of one task share one search, and a large task's is not repeated at once."""
    task = reader.task

    def search() -> tuple[bytes, float]:
        is_large = reader.whole.size >= LARGE_TASK_GPUS
        return orjson.dumps(_search(reader)), LARGE_SHARED_SECONDS if is_large else 1

    key = cache.key_of(
        "events",
        reader.cluster.prometheus.key,
        task.pk,
        task.created_at,
        task.placement_revision,
        task.ended_at,
    )
    collected, incomplete = orjson.loads(cache.shared(key, search, 4 * REQUEST_SECONDS))
    return collected, incomplete


def _catch_up(reader: TaskReader, record: EventScan) -> bool:
    """Search what neither the sweep nor an earlier search has covered. Say if that is done."""
    task, placements, now = reader.task, reader.whole, reader.now
    start, end = placements.life

    def covered() -> str:
        until = min(record.until, end)
        return fingerprint(task.cluster, reader.cluster.fetcher.nodes, placements, start - 1, until)

    if record.until and record.fingerprint != covered():
        record.until = 0
    sweep = Sweep.objects.filter(
        cluster=task.cluster, cluster_key=reader.cluster.prometheus.key
    ).first()
    # Tiles may lack what was written to Prometheus late, so the time before a task was known
    # is read afresh.
    swept_from = max(sweep.since, task.created_at.timestamp()) if sweep else math.inf
    position = max(record.until, start - 2 * BASE_STEP)
    if record.until >= end + LONGEST_GRACE_SECONDS:
        return True
    if sweep and record.collected and swept_from <= position < sweep.until:
        if sweep.until >= min(now - SWEEP_STALE_SECONDS, end + LONGEST_GRACE_SECONDS):
            return True
        position = sweep.until - SETTLE_SECONDS
    cluster = ClusterReader(
        task.cluster, background=not reader.most_pieces, now=now, use_tiles=False
    )
    scope = placements.scope
    survey = cluster.fetcher.site(Window.covering(min(position, now), min(end, now))).survey
    grace = GRACE_INTERVALS * max(survey.interval_of(Exporter.DCGM), BASE_STEP) + BASE_STEP
    goal = min(end + grace, now)
    if sweep and sweep.until >= now - SWEEP_STALE_SECONDS and position < swept_from:
        goal = min(goal, swept_from + SETTLE_SECONDS)
    cells = placements.size * (goal - position) / BASE_STEP
    if reader.most_pieces and placements.size >= LARGE_TASK_GPUS and cells > CELLS_PER_REQUEST:
        return False  # The archive's next round searches it, without holding up the charts.
    deadline = time.monotonic() + (REQUEST_SECONDS if reader.most_pieces else math.inf)
    chunk = seconds_per_scan(cluster, scope, min(position, goal), goal)
    while position < goal and time.monotonic() < deadline:
        until = min(position + chunk, goal)
        seen = collected_for(scan(cluster, scope, position, until), placements)
        record.collected = sorted({*record.collected, *seen})
        position = until
    # Finding nothing at all may only mean that the data has not arrived yet.
    if record.collected and not cluster.prometheus.warnings:
        is_final = end + grace <= min(position, now - SETTLE_SECONDS)
        settled = end + LONGEST_GRACE_SECONDS if is_final else min(position, now - SETTLE_SECONDS)
        record.until = max(record.until, settled)
        record.fingerprint = covered()
        fields = {name: getattr(record, name) for name in ("until", "fingerprint", "collected")}
        EventScan.objects.update_or_create(task=task, defaults=fields)
    return position >= goal


def stored_events(
    task: Task, placements: Placements, *, whole_nodes: bool = False
) -> list[TaskEvent]:
    start, end = placements.life
    stored = Event.objects.filter(
        cluster_id=task.cluster_id, time__gte=_moment(start - LONGEST_GRACE_SECONDS)
    )
    if math.isfinite(end):
        stored = stored.filter(time__lte=_moment(end + LONGEST_GRACE_SECONDS))
    if len(placements.by_node) <= MOST_LISTED_NODES and all(each.node for each in placements.all):
        stored = stored.filter(Q(node__in=placements.by_node) | Q(node=""))
    concerning = (attribute_event(event, placements, whole_nodes=whole_nodes) for event in stored)
    return _without_echoes([event for event in concerning if event])


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(max(seconds, 0), UTC)


def attribute_event(
    event: Event, placements: Placements, *, whole_nodes: bool = False
) -> TaskEvent | None:
    """Return the event as this task sees it, or None if it does not concern the task."""
    moment, grace = event.time.timestamp(), GRACE_INTERVALS * max(event.interval_seconds, BASE_STEP)
    # What the first scrape shows had happened before. But throttling goes on and slows the task.
    lead = grace if event.kind == "throttle" else 0
    named = [each for name in event.workloads for each in placements.by_workload.get(name, ())]
    near = [
        each
        for each in (
            *placements.by_node.get(event.node, ()),
            *placements.by_uuid.get(event.uuid, ()),
            *named,
        )
        if each.start - lead < moment <= each.end + grace
        and (each.node == event.node or not (each.node and event.node))
    ]
    is_gpu = bool(event.gpu or event.uuid)
    if is_gpu:
        owners = [each for each in near if _holds(each, event, each in named)]
    else:
        owners = [each for each in near if each in named or not event.workloads]
    if not owners and not (whole_nodes and is_gpu and near):
        return None
    owner = max(owners or near, key=lambda each: each.start)
    is_one_pods = owners and (is_gpu or len({each.pod for each in owners}) == 1)
    return TaskEvent(
        event.kind,
        event.time,
        event.node or owner.node,
        owner.pod if is_one_pods else "",
        event.gpu,
        event.device,
        event.port,
        event.code,
        event.severity,
        event.message,
    )


def _holds(placement: Placement, event: Event, is_named: bool) -> bool:
    card = Row(gpu=event.gpu, uuid=event.uuid, minor=event.minor)
    is_assumed = any(name.by == "minor" for name in placement.gpus) and not event.minor
    if placement.gpus and not (is_assumed and event.workloads):
        return any(name.matches(card) for name in placement.gpus)
    return is_named or (not event.workloads and placement.fills_node)


def _without_echoes(events: list[TaskEvent]) -> list[TaskEvent]:
    """The node counts a pod's out-of-memory kill too."""
    kills = [each for each in events if each.kind == "oom-kill" and each.severity == "critical"]
    return [
        event
        for event in events
        if not (
            event.kind == "oom-kill"
            and event.severity != "critical"
            and any(
                k.node == event.node and abs(k.time - event.time).total_seconds() <= 120
                for k in kills
            )
        )
    ]


def swept_events(
    cluster: Cluster, placements: Mapping[int, Placements], since: float
) -> dict[int, list[TaskEvent]]:
    """Return many tasks' stored events since a moment, by task id, in one query."""
    concerned: dict[str, list[int]] = defaultdict(list)
    for task_id, each in placements.items():
        for place in (*each.by_node, *each.by_workload, *each.by_uuid):
            concerned[place].append(task_id)
    found: dict[int, list[TaskEvent]] = {task_id: [] for task_id in placements}
    for event in Event.objects.filter(cluster=cluster, time__gte=_moment(since)):
        places = (event.node, event.uuid, *event.workloads)
        for task_id in {task_id for place in places for task_id in concerned.get(place, ())}:
            if seen := attribute_event(event, placements[task_id]):
                found[task_id].append(seen)
    return {task_id: _without_echoes(events) for task_id, events in found.items()}
