"""One of the two runs: a line for each measure, on a clock that starts with the run."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import msgspec
import numpy as np

from common import cache
from dashboards.compare.measures import UTILIZATION, Measure
from diagnosis import arrays
from diagnosis.observe.training import MOST_SERIES
from diagnosis.progress.pace import pace
from diagnosis.roles import marked_roles, recognise
from diagnosis.run import Clock, Metric, Place, Training
from monitoring import conf
from monitoring.catalogue import gpu
from monitoring.catalogue.types import Signal
from monitoring.charts.reduce import once_per_device
from monitoring.charts.replies import LIVE_SECONDS, PAST_SECONDS, PATIENCE_SECONDS, task_key
from monitoring.charts.request import life_of
from monitoring.custom.reader import CustomReader
from monitoring.frames.frame import BASE_STEP, Window
from monitoring.frames.resample import Reading
from monitoring.prometheus.client import PrometheusError
from monitoring.prometheus.hardware import Hardware, hardware_at
from monitoring.store.task_reader import TaskReader
from tasks.models import Task

T = TypeVar("T")

LOADING = "its earlier part is still being read from Prometheus"
# A step time's unit is known only from its name.
TIME_UNITS = ((r"_(seconds|secs?|s)$", 1.0), (r"_(milliseconds|ms)$", 0.001))


class Line(msgspec.Struct):
    """A measure's mean across devices in each column: NaN where unknown."""

    values: list[float]
    devices: list[int]
    metric: str = ""  # The task's own, for step time.
    has_unit: bool = True
    middles: list[list[float]] = []


class Run:
    def __init__(self, task: Task, now: float) -> None:
        self.task = task
        self.reader = TaskReader(task, now=now)
        self.start, end = life_of(task, now)
        self.seconds = end - self.start
        self.failure: PrometheusError | None = None

    def window(self, elapsed: Window) -> Window:
        """Its own columns for these since the start, to the nearest half step."""
        return replace(
            elapsed, first=elapsed.first + round(self.start / elapsed.step) * elapsed.step
        )

    @property
    def troubles(self) -> list[str]:
        """Why what was read so far may be incomplete."""
        reader = self.reader
        troubles = [f"Prometheus warns: {text}" for text in reader.cluster.prometheus.warnings]
        troubles += [*reader.archive.problems, *([str(self.failure)] if self.failure else [])]
        return troubles + ([LOADING] if reader.loading_until else [])

    def line(self, measure: Measure, elapsed: Window) -> Line:
        window = self.window(elapsed)

        def read() -> Line:
            if measure.signal is None:
                return self._step_time(window)
            return self._mean(measure.signal, window, by_node=measure.each == "node")

        marks = None if measure.signal else marked_roles(self.task)
        return self._kept((measure.id, window, marks), Line, read) or _unknown(window)

    def training(self, elapsed: Window) -> slice:
        """The columns from its first busy one to its last: without start-up and wind-down."""
        values = np.array(self.line(UTILIZATION, elapsed).values)
        busy = np.flatnonzero(values >= conf.IDLE_BELOW_PERCENT.value)
        # Only the run's own ends are trimmed, and only where it was seen to be idle.
        if not len(busy):
            return slice(None)
        starts_idle = elapsed.first <= elapsed.step and (values[: busy[0]] >= 0).any()
        ends_idle = elapsed.last >= self.seconds and (values[busy[-1] + 1 :] >= 0).any()
        has_ended = not self.task.is_active
        return slice(
            busy[0] if starts_idle else 0, busy[-1] + 1 if ends_idle and has_ended else None
        )

    @cached_property
    def nodes(self) -> frozenset[str]:
        given = self.task.cluster.given_names()
        return frozenset(given.get(name, name) for name in self.reader.whole.by_node if name)

    def hardware(self, elapsed: Window) -> tuple[Hardware, int | None]:
        """Its GPUs' models, drivers and number, in the middle of what was measured of the range."""
        line = self.line(UTILIZATION, elapsed)
        measured = self.window(elapsed).times[np.flatnonzero(line.devices)]
        count = self.task.gpu_count or max(line.devices, default=0) or None
        if not len(measured):
            return Hardware(), count
        moment = int(measured[len(measured) // 2])

        def read() -> Hardware:
            near = Window.covering(moment - elapsed.step + BASE_STEP, moment)
            held = self.reader.held(gpu.UTILIZATION, near)
            if not held.has_data:
                return Hardware()
            column = np.flatnonzero(held.known.any(axis=0))[-1]
            rows = [held.rows[number] for number in np.flatnonzero(held.known[:, column])]
            fetcher, scope = self.reader.cluster.fetcher, self.reader.whole.scope
            return hardware_at(fetcher, scope, rows, float(near.times[column]))

        return self._kept(("hardware", moment), Hardware, read) or Hardware(), count

    def _kept(self, what: tuple[object, ...], shape: type[T], read: Callable[[], T]) -> T | None:
        """The table and each chart are separate requests for the same lines."""

        def compute() -> tuple[bytes, float]:
            encoded = msgspec.msgpack.encode(read())
            is_live = self.start + self.seconds > self.reader.now - PAST_SECONDS
            return encoded, 0 if self.troubles else 3 * LIVE_SECONDS if is_live else PAST_SECONDS

        key = cache.key_of("compare", task_key(self.task), what)
        try:
            return msgspec.msgpack.decode(cache.shared(key, compute, PATIENCE_SECONDS), type=shape)
        except PrometheusError as error:
            self.failure = error
            return None

    def _mean(self, signal: Signal, window: Window, *, by_node: bool) -> Line:
        frame = self.reader.held(signal, window)
        if not frame.has_data:
            return _unknown(window)
        frame = once_per_device(frame)
        each = frame.values
        if by_node:
            each = np.array([arrays.total(each[rows]) for rows in frame.index_by("node").values()])
        middles = [arrays.median(each).tolist(), (-arrays.median(-each)).tolist()]
        count = (~np.isnan(each)).sum(axis=0)
        return Line(arrays.mean(each.astype(float)).tolist(), count.tolist(), middles=middles)

    def _step_time(self, window: Window) -> Line:
        source = CustomReader(self.task, self.reader.cluster.prometheus)
        names = [name for name, metric in source.metrics.items() if not metric.is_runtime]
        roles = recognise(marked_roles(self.task), names)

        def read(name: str) -> Metric:
            frame = source.read(name, window, reading=Reading.GAUGE, most=MOST_SERIES).frame
            return Metric(tuple(Place(row.node, row.pod) for row in frame.rows), frame.values, name)

        clock = Clock(window.first, window.step, window.count)
        training = Training(clock, step=read(roles.step), step_time=read(roles.step_time))
        if not (found := pace(training)):
            return _unknown(window)
        factor: float | None = 1
        if training.step_time:
            name = found.metric.lower()
            factor = next((each for unit, each in TIME_UNITS if re.search(unit, name)), None)
        rate = np.where(found.per_second > 0, found.per_second, np.nan)
        ranks = np.isfinite((training.step_time or training.step).values).sum(axis=0)
        devices = np.where(np.isnan(rate), 0, ranks)
        return Line(((factor or 1) / rate).tolist(), devices.tolist(), found.metric, bool(factor))


def _unknown(window: Window) -> Line:
    return Line([math.nan] * window.count, [0] * window.count)
