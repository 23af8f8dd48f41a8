"""A cluster's counts over time, kept by the hour. Their size does not depend on the cluster's."""

import math
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from django.db import IntegrityError, transaction
from django.db.models import Count, Max, Q, QuerySet, Sum
from numpy.typing import NDArray

from common import cache
from dashboards import conf
from dashboards.census import Census
from dashboards.models import ClusterHour
from dashboards.readings import alive, moment, pods_during, read
from dashboards.snapshot import SHORTEST_WINDOW_SECONDS
from dashboards.spans import running_at
from monitoring.events.searched import Account, forget
from monitoring.frames.frame import BASE_STEP, Frame, Matrix, Row, Window, coarsen
from monitoring.prometheus.client import PrometheusError, cluster_key
from monitoring.store.cluster_reader import ClusterReader
from tasks.models import Cluster, Pod, Task

HOUR = 3600
COLUMNS = HOUR // BASE_STEP
# The stored rows, in order. New ones go at the end.
MEASURES = (
    "tasks_running",
    "gpu_workers",
    "gpus_allocated",
    "gpu_nodes",
    "gpus_total",
    "gpus_used",
    "gpus_faulty",
    "gpus_unmeasured",
    "gpus_measured",
    "cluster_utilization",
    "held_measured",
    "gpu_utilization",
)
FROM_PLACEMENTS = 3  # So many need no Prometheus.
# A mean weighs by the GPUs behind it.
WEIGHTS = {"cluster_utilization": "gpus_measured", "gpu_utilization": "held_measured"}
SETTLE_SECONDS = 120
# A page leaves the newest columns to the background worker, unless they are older than this.
STALE_SECONDS = 90
BACKFILL_SECONDS = 7 * 86400
PAGE_BUDGET_SECONDS = 4
# A long sweep may be this far behind before a page says so.
SWEEP_LAG_SECONDS = 300


@dataclass(frozen=True)
class Counts:
    frame: Frame
    loading: bool  # Hours are missing that another request will bring.
    problem: str

    def __getitem__(self, measure: str) -> Matrix:
        return self.frame.values[MEASURES.index(measure)]

    def peaks(self, measure: str) -> Matrix:
        return self.frame.high[MEASURES.index(measure)]


def _hours(start: float, end: float) -> range:
    """The openings of the hours that hold any of (start, end], newest first."""
    return range((math.ceil(end / HOUR) - 1) * HOUR, math.floor(start / HOUR) * HOUR - 1, -HOUR)


def counts_over(cluster: Cluster, window: Window) -> Counts:
    """Read the stored hours, and work out those that are missing for as long as a page can wait."""
    now, source = time.time(), cluster_key(cluster)
    hours = _hours(window.opens, min(window.last, now))
    stored = ClusterHour.objects.filter(cluster=cluster, opens__gt=window.opens - HOUR)
    fields = ("opens", "counts", "settled_until", "source", "newest_pod")
    found = {
        opens: rest for opens, *rest in stored.filter(opens__lt=window.last).values_list(*fields)
    }
    marks = {opens: row[-1] for opens, row in found.items()}
    overtaken = _overtaken(cluster, marks, now - SETTLE_SECONDS - STALE_SECONDS)
    fine = Window.after(hours[-1], hours[0] + HOUR) if hours else window.at_step(BASE_STEP)
    values = np.full((len(MEASURES), fine.count), np.nan, np.float32)
    deadline, loading, problem = time.monotonic() + PAGE_BUDGET_SECONDS, False, ""
    for opens in hours:
        data, settled_until, made_from, _ = found.get(opens, (b"", 0, "", 0))
        wanted_until = min(opens + HOUR, now - SETTLE_SECONDS - STALE_SECONDS)
        is_stale = made_from != source or settled_until < wanted_until or opens in overtaken
        if is_stale and not problem:
            try:
                fresh = _roll_up_once(cluster, opens) if time.monotonic() < deadline else None
                data, loading = fresh or data, loading or fresh is None
            except PrometheusError as error:
                problem = str(error)
        if data:
            first, counts = (opens - fine.opens) // BASE_STEP, _decoded(data)
            values[: len(counts), first : first + COLUMNS] = counts
    frame = Frame.of(fine, [Row(device=name) for name in MEASURES], values)
    weight = frame.weight.copy()
    for mean, count in WEIGHTS.items():
        weight[MEASURES.index(mean)] *= np.nan_to_num(values[MEASURES.index(count)])
    frame = replace(frame, weight=weight).columns(window.at_step(BASE_STEP))
    return Counts(coarsen(frame, window.step), loading, problem)


def _overtaken(cluster: Cluster, marks: dict[int, int], until: float) -> set[int]:
    """The stored hours that lack a pod reported since, as when a cluster's history is loading."""
    if not marks:
        return set()
    start, end = min(marks), min(max(marks) + HOUR, until)
    newer = Pod.objects.filter(pk__gt=min(marks.values()), started_at__lt=moment(end))
    newer = newer.filter(task__cluster=cluster).exclude(ended_at__lte=moment(start)).order_by()
    overtaken: set[int] = set()
    for pk, *span in newer.values_list("pk", "started_at", "ended_at"):
        began, finished = _seconds(span)
        hours = _hours(max(began, start), min(finished, end))
        overtaken.update(opens for opens in hours if pk > marks.get(opens, pk))
    return overtaken


def _seconds(span: Iterable[datetime | None]) -> list[float]:
    return [edge.timestamp() if edge else math.inf for edge in span]


def _newest_pod() -> int:
    return Pod.objects.aggregate(pk=Max("pk", default=0))["pk"]


def _decoded(data: bytes | memoryview) -> Matrix:
    return np.frombuffer(data, "<f4").reshape(-1, COLUMNS)[: len(MEASURES)]


def _roll_up_once(cluster: Cluster, opens: int, *, background: bool = False) -> bytes | None:
    """None where another process is already at this hour."""
    with cache.lease(f"cluster-hour:{cluster.pk}:{opens}", 120) as mine:
        return roll_up(cluster, opens, background=background) if mine else None


def roll_up(cluster: Cluster, opens: int, *, background: bool = False) -> bytes:
    now = time.time()
    until = min(opens + HOUR, now)
    newest_pod, fingerprint = _newest_pod(), fingerprints(cluster, opens, opens + HOUR)[opens]
    window = Window.after(opens - SHORTEST_WINDOW_SECONDS, until)
    reader = ClusterReader(cluster, background=background, now=min(until + SETTLE_SECONDS, now))
    census = Census(read(cluster, window, reader, until))
    tasks = alive(cluster.tasks.all(), opens, until).values_list("started_at", "ended_at")
    measures = census.counts() | {"tasks_running": running_at(tasks, census.times)}
    counts = np.full((len(MEASURES), COLUMNS), np.nan, "<f4")
    lead = SHORTEST_WINDOW_SECONDS // BASE_STEP
    counts[:, : window.count - lead] = [measures[name][lead:] for name in MEASURES]

    earlier = ClusterHour.objects.filter(cluster=cluster, opens=opens).first()
    if earlier:
        # What Prometheus has forgotten since stays as it was.
        kept, forgotten = _decoded(earlier.counts), np.isnan(counts[MEASURES.index("gpus_total")])
        counts[FROM_PLACEMENTS : len(kept), forgotten] = kept[FROM_PLACEMENTS:, forgotten]
        # Nodes that became known since may have had events.
        nodes = MEASURES.index("gpu_nodes")
        made = slice(max(earlier.settled_until - opens, 0) // BASE_STEP or None)
        if not np.array_equal(kept[nodes, made], counts[nodes, made], equal_nan=True):
            forget(cluster, opens, opens + HOUR)
    # With no reading and no task on record, a count of tasks is unknown rather than zero.
    counts[:, np.isnan(counts[MEASURES.index("gpus_total")]) & (counts[0] == 0)] = np.nan
    # A partial answer is shown, and asked for again.
    settled_until = 0 if reader.prometheus.warnings else int(now - SETTLE_SECONDS)
    hour = earlier or ClusterHour(cluster=cluster, opens=opens)
    hour.counts, hour.settled_until = counts.tobytes(), settled_until
    hour.fingerprint, hour.newest_pod, hour.source = fingerprint, newest_pod, cluster_key(cluster)
    with suppress(IntegrityError), transaction.atomic():  # Another process got there first.
        hour.save()
    return counts.tobytes()


def fingerprints(cluster: Cluster, start: float, end: float) -> dict[int, int]:
    """For each hour, a number that changes with the placements in it and the nodes known."""
    hours, nodes = _hours(start, end)[::-1], cluster.nodes.count()
    start, end = hours[0], hours[-1] + HOUR
    # Nearly all of a week's pods are of tasks that ended before this hour, and seldom change.
    is_over = Q(ended_at__lt=moment(time.time() // HOUR * HOUR))
    over = alive(cluster.tasks.filter(is_over), start, end)
    stamp = over.aggregate(Count("pk"), Sum("pk"), Sum("placement_revision"))
    key = cache.key_of("hour-sums", cluster_key(cluster), start, end, stamp)
    kept = cache.shared(key, lambda: (_sums(over, start, end).tobytes(), HOUR), 60)
    sums = np.frombuffer(kept, np.uint64) + _sums(cluster.tasks.exclude(is_over), start, end)
    return {opens: (nodes + int(total)) % 2**62 for opens, total in zip(hours, sums, strict=True)}


def _sums(tasks: QuerySet[Task], start: int, end: int) -> NDArray[np.uint64]:
    """For each hour, oldest first: its pods' identities, weighted by when in it they ran."""
    fields = ("started_at", "ended_at", "task", "node", "gpus", "gpu_count")
    identities: defaultdict[tuple[float, ...], int] = defaultdict(int)
    for started, ended, *what in pods_during(tasks, start, end).values_list(*fields).iterator():
        identities[tuple(_seconds((started, ended)))] += zlib.crc32(repr(what).encode()) + 1
    sums = [0] * ((end - start) // HOUR)
    for (began, finished), identity in identities.items():
        for opens in _hours(max(began, start), min(finished, end)):
            seconds = int(min(finished, opens + HOUR) - opens + 7 * (max(began, opens) - opens))
            sums[(opens - start) // HOUR] += identity * (seconds + 1)
    return np.array([total % 2**62 for total in sums], np.uint64)


def keep_up(cluster: Cluster, budget_seconds: float) -> None:
    """Make the last week's hours that are missing or out of date, newest first."""
    now, source, deadline = time.time(), cluster_key(cluster), time.monotonic() + budget_seconds
    stored = ClusterHour.objects.filter(cluster=cluster)
    stored.filter(opens__lt=now - conf.CLUSTER_HISTORY_DAYS.value * 86400).delete()
    made = {
        opens: (fingerprint, made_from, settled_until >= opens + HOUR)
        for opens, fingerprint, made_from, settled_until in stored.filter(
            opens__gt=now - BACKFILL_SECONDS - HOUR
        ).values_list("opens", "fingerprint", "source", "settled_until")
    }
    newest_pod = _newest_pod()
    wanted = fingerprints(cluster, now - BACKFILL_SECONDS - HOUR, now + HOUR)
    good = [opens for opens, how in made.items() if how == (wanted.get(opens), source, True)]
    stored.filter(opens__in=good).update(newest_pod=newest_pod)
    for opens in sorted({*_hours(now - BACKFILL_SECONDS, now)} - {*good}, reverse=True):
        _roll_up_once(cluster, opens, background=True)
        if time.monotonic() > deadline:
            return
    _search_events(cluster, now, deadline)


def _search_events(cluster: Cluster, now: float, deadline: float) -> None:
    """Find the events from before the sweep began, on nodes that ran no task too."""
    account = Account(cluster, now, background=True)
    swept_from = account.sweep.since if account.sweep else 0
    for start, end in reversed(account.gaps(_first_kept_hour(now), swept_from)):
        hours = ClusterHour.objects.filter(cluster=cluster, opens__in=_hours(start, end))
        for hour in hours.order_by("-opens"):
            if time.monotonic() > deadline:
                return
            is_empty = np.isnan(_decoded(hour.counts)[MEASURES.index("gpus_total")]).all()
            settle = account.record if is_empty else account.search
            settle(hour.opens, min(hour.opens + HOUR, swept_from), BACKFILL_SECONDS)


def _first_kept_hour(now: float) -> float:
    return (now - BACKFILL_SECONDS) // HOUR * HOUR + HOUR


def events_are_searched(cluster: Cluster, start: float, end: float) -> bool:
    """Whether the sweep and `keep_up` have been through their part of a range: the last week."""
    account = Account(cluster, background=False)
    return not account.gaps(max(start, _first_kept_hour(account.now)), end, lag=SWEEP_LAG_SECONDS)
