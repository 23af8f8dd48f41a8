"""One catalogue panel, for one task, pod or node, as the API gives it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from monitoring.attribution.devices import device_spans, most_at_once
from monitoring.catalogue.anomalies import EXPORTER_STALE
from monitoring.catalogue.types import Exporter, Panel, Per, Signal, Source
from monitoring.charts import no_data, notices, reduce
from monitoring.events import events_of
from monitoring.events.of_task import Events, TaskEvent
from monitoring.events.searched import search_node
from monitoring.frames.frame import Frame, Summary, Window
from monitoring.prometheus.client import PrometheusError
from monitoring.prometheus.dialect import Dialect
from monitoring.prometheus.standalone import signal_promql
from monitoring.promql import Matcher, one_of
from monitoring.store.task_reader import TaskReader

MOST_INSTANCES_IN_PROMQL = 16


class Renderer:
    """Draws panels over one window, reading what they have in common only once."""

    def __init__(self, reader: TaskReader, perspective: str, window: Window) -> None:
        self.reader = reader
        self.perspective = perspective
        self.window = window
        self.whole_nodes = perspective == "node"
        self.placements = reader.placements.during(window.opens + 1, window.last)
        self._frames: dict[tuple[Signal, Window], Frame] = {}

    def read(self, signal: Signal, window: Window) -> Frame:
        if (signal, window) in self._frames:
            return self._frames[signal, window]
        frame = (self.reader.on_nodes if self.whole_nodes else self.reader.held)(signal, window)
        if signal.sparse or signal.per is Per.NODE or signal.id == "gpu-utilization":
            self._frames[signal, window] = frame
        return frame

    def panel(self, panel: Panel) -> dict[str, Any]:
        """Raises PrometheusError if Prometheus fails and nothing stored can answer."""
        reader, window = self.reader, self.window
        choices = self._choices(panel)
        body = self.blank(panel)
        why = no_data.lifetime_reason(
            reader.task, reader.placements, window.opens + 1, window.last, reader.now
        )
        why = why or no_data.inapplicable(
            choices[0][0], self.placements, whole_nodes=self.whole_nodes
        )
        if why:
            return body | {"no_data": why}
        for signal, limit in choices:  # noqa: B007 - the last one tried is the one drawn
            frame = self.read(signal, window)
            if frame.has_data:
                break
        if frame.has_data and signal is not choices[0][0]:
            body["notices"].append(
                notices.notice(
                    "node-wide", "No exporter measures these pods, so this is the whole node's."
                )
            )
        if panel.hides_unused and (frame.high > 0).any():
            frame = frame.take(np.flatnonzero((frame.high > 0).any(axis=1)).tolist())
        if panel.counts_events and frame.has_data:
            frame = count_events(frame, panel.counts_events, self._events.events)
            if self._events.incomplete:
                body["notices"].append(notices.notice("loading", self._events.incomplete))
        self._draw(body, panel, signal, frame)
        if limit and frame.has_data:
            body["limit"] = reduce.mean_series(self.read(limit, window), "limit", panel.unit)
        if not frame.has_data:
            body["no_data"] = self._why_empty([each for each, _ in choices], body["notices"])
        body["notices"] += self._reading_notices()
        return body | {
            "device": signal.per.value.replace("card", "gpu"),
            "promql": self._promql(signal),
        }

    def blank(self, panel: Panel) -> dict[str, Any]:
        nothing = np.zeros(self.window.count, np.intp)
        return {
            "id": panel.id,
            "title": panel.title,
            "unit": panel.unit.value,
            "help": panel.help,
            "style": panel.style,
            "device": panel.signal.per.value.replace("card", "gpu"),
            "promql": "",
            "notices": [],
            "no_data": None,
            "coverage": {"reporting": nothing, "expected": nothing},
            "series": [],
            "outliers": [],
            "limit": None,
        }

    def _choices(self, panel: Panel) -> list[tuple[Signal, Signal | None]]:
        of_node = [(panel.node_signal, panel.node_limit)] if panel.node_signal else []
        return of_node if of_node and self.whole_nodes else [(panel.signal, panel.limit), *of_node]

    def _draw(self, body: dict[str, Any], panel: Panel, signal: Signal, frame: Frame) -> None:
        reader, window = self.reader, self.window
        held = device_spans(frame, signal.per, self.placements, whole_nodes=self.whole_nodes)
        expected = most_at_once(
            [span for spans in held.values() for span in spans], window, reader.now
        )
        devices = reduce.once_per_device(frame)
        reporting = devices.known.sum(axis=0)
        expected = np.where(expected > 0, expected, reporting)
        body["coverage"] = {"reporting": np.minimum(reporting, expected), "expected": expected}
        gaps = notices.Gaps(reader, self.read, signal, devices)
        body["notices"] += [*gaps.frozen_gpus(), *gaps.pauses()]
        if not frame.has_data:
            return
        if self.perspective == "task":
            is_count = signal.summary is Summary.SUM or panel.counts_events
            body["series"] = reduce.across_devices(
                devices, panel.unit, None if is_count else expected, adds_up=panel.adds_up
            )
            body["outliers"] = reduce.outliers(devices, panel.unit)
            if panel.heatmap:
                body["heatmap"] = reduce.heatmap(devices)
        else:
            body["series"] = reduce.each_device(frame, panel.unit)
        self._rename(body)
        body["notices"] += [
            *notices.sharing(reader, signal, frame, whole_nodes=self.whole_nodes),
            *notices.doubts(self.read, signal, frame),
            *notices.stand_ins(signal, frame),
        ]
        try:
            body["notices"] += gaps.silent_devices(held, reporting < expected)
        except PrometheusError as error:
            body["notices"].append(
                notices.notice("prometheus-unavailable", f"Some data is missing. {error}")
            )

    @cached_property
    def given_names(self) -> dict[str, str]:
        return self.reader.task.cluster.given_names()

    def _rename(self, body: dict[str, Any]) -> None:
        """A name is for people. Labels keep what sources call the node."""
        rows = body.get("heatmap", {}).get("rows", ())
        for named in (*body["series"], *body["outliers"], *rows):
            node = named.get("labels", named).get("node")
            if node and node in self.given_names and named["name"].partition(" ")[0] == node:
                named["name"] = self.given_names[node] + named["name"].removeprefix(node)

    @property
    def _is_all_stale(self) -> bool:
        return not (self.read(EXPORTER_STALE, self.window).high == 0).any()

    def _why_empty(self, signals: Sequence[Signal], told: list[notices.Notice]) -> no_data.Reason:
        for each in told:
            if each["kind"] == "profiling-paused":
                return no_data.reason(
                    "profiling-paused", f"{each['message']} They come back by themselves."
                )
            if each["kind"] == "exporter-stale" and self._is_all_stale:
                return no_data.reason("exporter-down", each["message"])
            if each["kind"] == "gpu-lost":
                return no_data.reason("not-applicable", each["message"])
        for problem in self.reader.archive.problems:
            if not problem.startswith("Prometheus"):
                return no_data.reason("past-retention", f"{problem} Prometheus has no copy.")
        if self.reader.loading_until:
            return no_data.reason("waiting-for-data", "This task's history is still being read.")
        try:
            why = no_data.missing_reason(self.reader, signals, self.placements, self.window)
        except PrometheusError as error:
            if not self.reader.archive.used:
                raise
            why = no_data.reason("prometheus-unavailable", str(error))
        if (
            why["reason"] in ("past-retention", "prometheus-unavailable")
            and self.reader.archive.used
        ):
            if self.reader.archive.problems:
                return why
            return no_data.reason(
                "metric-not-exported", "This was not being collected when the task was archived."
            )
        return why

    def _reading_notices(self) -> list[notices.Notice]:
        reader = self.reader
        told = [
            notices.notice("warning", f"Prometheus warns: {text}")
            for text in reader.cluster.prometheus.warnings
        ]
        told += [
            notices.notice("warning", message, span.opens, span.last)
            for message, span in reader.archive.problems.items()
        ]
        if reader.loading_until:
            message = "The earlier part is still being read from Prometheus."
            told.append(notices.notice("loading", message, self.window.opens, reader.loading_until))
        # The next panel reads other files, and must not inherit this one's troubles.
        reader.archive.problems.clear()
        return told

    @cached_property
    def _events(self) -> Events:
        reader, window = self.reader, self.window
        incomplete = ""
        for node in () if reader.task.pk else reader.placements.by_node:
            incomplete = search_node(reader.task.cluster, node, window.opens, window.last)
        found = events_of(reader, whole_nodes=self.whole_nodes)
        return replace(found, incomplete=found.incomplete or incomplete)

    def _promql(self, signal: Signal) -> str:
        """Return a query for the same devices' nodes, to try in Prometheus or Grafana."""
        scope = self.placements.scope
        window = self.window.clip(
            self.placements.life[0], min(self.placements.life[1], self.reader.now)
        )
        try:
            site = self.reader.cluster.fetcher.site(window)
        except PrometheusError:
            extra = Dialect.parse(self.reader.task.cluster.dialect).extra_matchers
            return signal_promql(signal, lambda source: extra, names={})

        def matchers(source: Source) -> Sequence[Matcher] | None:
            extra = site.survey.dialect.extra_matchers
            if signal.per is Per.POD or source.exporter not in (Exporter.GPU, Exporter.NODE):
                found = site.narrower.matchers(source, signal.per, scope)
                return None if found is None else found[len(source.match) :]
            if len(scope.nodes or ()) > MOST_INSTANCES_IN_PROMQL:
                return extra
            instances = site.narrower.instances(source.exporter, scope)
            is_listable = 0 < len(instances) <= MOST_INSTANCES_IN_PROMQL
            return (one_of("instance", instances), *extra) if is_listable else extra

        seconds = max(120, int(4 * site.interval_of(signal)))
        return signal_promql(signal, matchers, names=site.survey.names, window=f"{seconds}s")


def count_events(frame: Frame, kind: str, events: Iterable[TaskEvent]) -> Frame:
    """Return zeros where events could have been seen, and their number where some were."""
    window, counts = frame.window, np.where(frame.known, np.float32(0), np.nan)
    for event in events:
        moment = event.time.timestamp()
        if event.kind == kind and window.opens < moment <= window.last:
            matches = (
                number
                for number, row in enumerate(frame.rows)
                if (row.node, row.gpu) == (event.node, event.gpu)
                and row.pod in ("", event.pod or row.pod)
            )
            if (number := next(matches, None)) is not None:
                cell = number, int(np.ceil((moment - window.first) / window.step))
                counts[cell] = np.nan_to_num(counts[cell]) + 1
    return replace(frame, values=counts, lows=None, highs=None)
