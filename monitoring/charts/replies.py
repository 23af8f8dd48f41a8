"""Whole replies of the metrics API, and their cache: viewers of one thing share one fetch."""

import gzip
import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from rest_framework import serializers

from common import cache, jsontext
from monitoring.attribution.placements import LARGE_TASK_GPUS, version_of
from monitoring.catalogue import panels_of
from monitoring.catalogue.types import Category, Exporter, Panel, Per
from monitoring.charts.notices import notice
from monitoring.charts.render import Renderer
from monitoring.charts.request import USUAL_POINTS, MetricsRequest, TimeRange, life_of
from monitoring.frames.frame import BASE_STEP, Window
from monitoring.prometheus.client import PrometheusError, cluster_key
from monitoring.store import recent
from monitoring.store.task_reader import TaskReader
from tasks.models import Task

Reply = dict[str, Any]

# A chart that the sweep draws lasts until the next sweep.
WARM_SECONDS = 58
LIVE_SECONDS = 5
PAST_SECONDS = 120
PATIENCE_SECONDS = 60
# Up to this range, a chart may be finer than the tiles.
FINE_RANGE_SECONDS = 1800
FINEST_USUAL_STEP = 5
MOST_CELLS = 6_000_000
USUAL_FINE_CELLS = 1_000_000


def plan_window(reader: TaskReader, panels: Sequence[Panel], asked: TimeRange) -> Window:
    """Pick the step: the one asked for, or the finest that the data and the range allow."""
    placements = reader.placements.during(asked.start, asked.end)
    window = asked.window()
    if not placements or asked.start > reader.now:
        return window
    devices = max(placements.size, len(placements.by_node))
    if asked.step:
        lived = window.clip(placements.life[0], min(placements.life[1], reader.now))
        if lived.count * devices > MOST_CELLS:
            limit = f"This task allows {MOST_CELLS // devices:,} points at most: use a longer step."
            raise serializers.ValidationError({"step": [limit]})
    else:
        finest = _finest_seconds(
            reader, panels, window.clip(placements.life[0], placements.life[1])
        )
        span = asked.end - asked.start
        if span > FINE_RANGE_SECONDS or span / finest * devices > USUAL_FINE_CELLS:
            finest = max(finest, BASE_STEP)
        window = asked.window(finest, USUAL_POINTS)
    step = reader.archive.usable_step(window)
    return Window.covering(asked.start, asked.end, step)


def _finest_seconds(reader: TaskReader, panels: Sequence[Panel], window: Window) -> float:
    try:
        site = reader.cluster.fetcher.site(window)
    except PrometheusError:
        return BASE_STEP
    agents = site.survey.series_of(Exporter.AGENT)
    has_agent = any(
        site.directory.node_of(labels) in reader.placements.by_node for labels in agents
    )
    seconds = []
    for panel in panels:
        if panel.signal.per is Per.PORT and has_agent:
            seconds.append(1.0)
        elif present := [each for each in panel.signals if site.survey.exports(each)]:
            floor = 1 if panel.signal.per is Per.PORT else FINEST_USUAL_STEP
            seconds.append(max(site.interval_of(present[0]), floor))
    return max(seconds, default=BASE_STEP)


def reply_of(renderer: Renderer, panels: list[dict[str, Any]], asked: TimeRange) -> Reply:
    reader, window = renderer.reader, renderer.window
    # A running task's earlier hours come from tiles too, which is not worth a word.
    archived = reader.archive.used and reader.whole.life[1] <= reader.now
    if reader.archive.used and asked.step and asked.step != window.step:
        told = notice("archived", f"The archive keeps this span at steps of {window.step} s.")
        panels = [panel | {"notices": [*panel["notices"], told]} for panel in panels]
    return {
        "start": int(asked.start),
        "end": int(asked.end),
        "step": window.step,
        "archived": archived,
        "timestamps": window.times,
        "panels": panels,
    }


def panels_reply(
    reader: TaskReader, perspective: str, panels: Sequence[Panel], asked: TimeRange
) -> Reply:
    """Raises PrometheusError if Prometheus fails and nothing stored can answer."""
    renderer = Renderer(reader, perspective, plan_window(reader, panels, asked))
    drawn, failures = [], []
    for panel in panels:
        try:
            drawn.append(renderer.panel(panel))
        except PrometheusError as error:
            failures.append(error)
            why = {"reason": "prometheus-unavailable", "message": str(error)}
            drawn.append(renderer.blank(panel) | {"no_data": why})
    if failures and not any(panel["series"] for panel in drawn):
        raise failures[0]
    return reply_of(renderer, drawn, asked)


def metrics_reply(task: Task, request: MetricsRequest) -> Reply:
    reader = TaskReader(task, pod=request.pod, node=request.node)
    return panels_reply(reader, request.perspective, request.panels, request.range)


def task_key(task: Task) -> tuple[object, ...]:
    """Whatever, about a task, changes its charts."""
    return cluster_key(task.cluster), *version_of(task)


def _reply_key(task: Task, request: MetricsRequest, given: dict[str, str] | None = None) -> str:
    what = (request.perspective, request.pod, request.node, [panel.id for panel in request.panels])
    names = sorted((task.cluster.given_names() if given is None else given).items())
    return cache.key_of(
        "reply", task_key(task), names, what, request.range_text, request.range.step
    )


def packed(reply: Reply) -> bytes:
    return gzip.compress(jsontext.encode(reply), compresslevel=3)


def cached_reply(task: Task, request: MetricsRequest) -> bytes:
    """Return the reply as gzipped JSON."""

    def compute() -> tuple[bytes, float]:
        reply = metrics_reply(task, request)
        return packed(reply), _good_for_seconds(task, request, reply)

    return cache.shared(_reply_key(task, request), compute, PATIENCE_SECONDS)


def _is_partial(panel: dict[str, Any]) -> bool:
    kinds = {each["kind"] for each in panel["notices"]} | {(panel["no_data"] or {}).get("reason")}
    return not kinds.isdisjoint({"loading", "warning", "prometheus-unavailable"})


def _good_for_seconds(task: Task, request: MetricsRequest, reply: Reply) -> float:
    if any(map(_is_partial, reply["panels"])):
        return 0
    now = datetime.now(UTC).timestamp()
    is_live = request.end > now - PAST_SECONDS or any("now" in text for text in request.range_text)
    if reply["step"] < FINEST_USUAL_STEP and is_live:
        return 0.5
    if not any(panel["series"] for panel in reply["panels"]):
        return 2
    if not is_live:
        return PAST_SECONDS
    is_large = request.perspective == "task" and (task.gpu_count or 0) >= LARGE_TASK_GPUS
    # A large task's view takes a while to load, and all who open it meanwhile should share it.
    return BASE_STEP if is_large and reply["step"] >= BASE_STEP else LIVE_SECONDS


def _opening_key(task: Task) -> str:
    panels = tuple(panels_of(Category.GPU_RDMA))
    return _reply_key(task, MetricsRequest("task", TimeRange(0, 0), panels))


def is_warm(task: Task) -> bool:
    return cache.get(_opening_key(task)) is not None


def warming(task: Task, now: float, load: recent.Load) -> Iterator[Panel]:
    """Draw what the tab opens on, unless that is still fresh for so coarse a step.

    It yields after each panel, so that tasks can take turns at the same tiles.
    """
    panels = panels_of(Category.GPU_RDMA)
    asked = TimeRange(*life_of(task, now))
    whole = _opening_key(task)
    usual_step = asked.window().step
    # Redrawing a month each minute would change nothing that one can see.
    lasts = max(WARM_SECONDS, usual_step / 4)
    if lasts > WARM_SECONDS and cache.get(f"{whole}:fresh"):
        return
    reader = TaskReader(task, now=now)
    reader.cluster.prometheus.background = True  # It reads as much as a page, but nobody waits.
    reader.cluster.load_tiles = load
    renderer = Renderer(reader, "task", plan_window(reader, panels, asked))
    drawn = []
    for panel in panels:
        drawn.append(renderer.panel(panel))
        yield panel
    replies = {
        _reply_key(task, MetricsRequest("task", asked, (panel,)), renderer.given_names): packed(
            reply_of(renderer, [body], asked)
        )
        for panel, body in zip(panels, drawn, strict=True)
        if not _is_partial(body)
    }
    if len(replies) == len(panels):
        replies[whole] = packed(reply_of(renderer, drawn, asked))
        if lasts > WARM_SECONDS:
            cache.put(f"{whole}:fresh", b"1", max(lasts - 90, 1))
    cache.put_many(replies, lasts)


def csv_rows(reply: Reply) -> Iterator[list[object]]:
    """Yield a header and a row for each time, with a column for each series."""
    columns: list[tuple[str, Any]] = []
    for panel in reply["panels"]:
        for series in (*panel["series"], *panel.get("outliers", ())):
            name, unit = f"{panel['id']} {series['name']}", series.get("unit", panel["unit"])
            columns.append((f"{name} ({unit})", _cells(series, reply["timestamps"])))
            if "peaks" in series:
                columns.append((f"{name} peak ({unit})", series["peaks"]))
    yield ["time", *(name for name, _ in columns)]
    for number, moment in enumerate(reply["timestamps"]):
        yield [datetime.fromtimestamp(int(moment), UTC), *(values[number] for _, values in columns)]


def _cells(series: dict[str, Any], times: Any) -> list[Any]:
    """An empty cell means unknown, so NaN and infinity are spelt out."""
    cells = list(series["values"])
    for span in series.get("non_finite", ()):
        text = "NaN" if span["value"] == "NaN" else float(span["value"])
        for number in range(bisect(times, span["start"]), bisect(times, span["end"])):
            if cells[number] is None or math.isnan(cells[number]):
                cells[number] = text
    return cells
