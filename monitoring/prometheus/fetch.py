"""Fetching a signal's frame, in pieces that stay within Prometheus's limits."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from monitoring.catalogue import gpu
from monitoring.catalogue.faults import STILL_SAMPLES
from monitoring.catalogue.types import Exporter, Signal, Source
from monitoring.catalogue.vendors.record import Vendor
from monitoring.frames import merge
from monitoring.frames.frame import BASE_STEP, Frame, Row, Window, join
from monitoring.frames.resample import USUAL_SLACK, Reading, Sampling
from monitoring.frames.rows import Rows, card_of
from monitoring.frames.samples import Samples
from monitoring.prometheus.build import Fetched, RowNamer, build, stand_ins
from monitoring.prometheus.client import MAX_POINTS, Prometheus, PrometheusError, QueryTooLargeError
from monitoring.prometheus.nodes import NodeDirectory, known_nodes
from monitoring.prometheus.scope import Narrower, Scope
from monitoring.prometheus.screening import Screen
from monitoring.prometheus.survey import Survey, survey
from monitoring.promql import Matcher, Selector, selector

SAMPLES_PER_QUERY = 1_100_000
# Azure Monitor answers for at most 32 days at a time.
SECONDS_PER_QUERY = 30 * 86400
USUAL_DEVICES_PER_NODE = 8
REMEMBERED_PIECES = 3
# From this size, a rare condition is worth a query that tells where and when to look.
COSTLY_SAMPLES = 200_000
# A series' labels cost as much to send and read as this many of its samples.
SAMPLES_PER_LABELS = 60
# cAdvisor stamps its own samples, at irregular moments; the agent may be held up for a moment.
_SLACK = {Exporter.CADVISOR: 3.0, Exporter.AGENT: 2.5}


class Site:
    """A survey, read with today's nodes."""

    def __init__(self, survey: Survey, nodes: Mapping[str, Sequence[str]]) -> None:
        self.survey = survey
        self.nodes = nodes
        self.directory = NodeDirectory(nodes, survey)
        self.namer = RowNamer(survey, self.directory)
        self.narrower = Narrower(survey, self.directory)

    def sampling(self, source: Source, reading: Reading) -> Sampling:
        reading = source.reading or reading
        if source.interval_seconds:
            return Sampling(source.interval_seconds, reading)
        interval = self.survey.interval_of(source.exporter)
        return Sampling(interval, reading, _SLACK.get(source.exporter, USUAL_SLACK))

    @cached_property
    def cards(self) -> dict[str, set[str]]:
        """The indices of each node's GPUs. Those of no known node are under ""."""
        found = defaultdict(set)
        for labels, card in self.survey.gpus:
            found[self.directory.node_of(labels)].add(card.gpu)
        return dict(found)

    @cached_property
    def vendors(self) -> dict[str, Vendor]:
        """Whose exporter speaks for each node: the most trusted, if several do."""
        return {self.directory.node_of(labels): c.vendor for labels, c in self.survey.gpus[::-1]}

    def interval_of(self, signal: Signal) -> float:
        """Return the longest interval among the sources that the site has."""
        present = self.survey.sources_of(signal)
        seconds = (self.sampling(each, signal.reading).interval_seconds for each in present)
        return max(seconds, default=BASE_STEP)


# A site has learnt thousands of rows by the end of one signal, so it lives as long as its survey.
_sites: WeakKeyDictionary[Survey, Site] = WeakKeyDictionary()
_sites_lock = threading.Lock()


def _only_nodes_of(rows: Sequence[Row], otherwise: Scope) -> Scope:
    nodes = frozenset(row.node for row in rows)
    return Scope(nodes) if all(nodes) else otherwise


@lru_cache(maxsize=16)
def _cards_in(rows: Rows) -> dict[str, set[str]]:
    return {node: {rows[n].gpu for n in own} for node, own in rows.index_by("node").items()}


class Fetcher:
    """Reads one cluster's Prometheus as of one moment."""

    def __init__(self, prometheus: Prometheus, now: float | None = None) -> None:
        self.prometheus = prometheus
        self.now = time.time() if now is None else now
        self._failure: PrometheusError | None = None
        # Gives a signal's frame for the whole cluster, where that is at hand.
        self.stored: Callable[[Signal, Window], Frame | None] = lambda signal, window: None
        # Neighbouring signals often share a metric or an input.
        self._raw = lru_cache(maxsize=1)(prometheus.raw)
        self._pieces: dict[tuple[Signal, Window, Scope], Frame] = {}

    @cached_property
    def nodes(self) -> dict[str, list[str]]:
        return known_nodes(self.prometheus.cluster)

    def site(self, window: Window) -> Site:
        if self._failure:
            raise self._failure
        try:
            found = survey(self.prometheus, min(window.opens, self.now), min(window.last, self.now))
        except PrometheusError as error:
            # Each chart of a request would otherwise wait for the same failure.
            self._failure = error
            raise
        nodes = self.nodes
        with _sites_lock:
            site = _sites.get(found)
            if site is None or (site.nodes is not nodes and site.nodes != nodes):
                # A site must not keep its key alive.
                site = _sites[found] = Site(copy(found), nodes)
        return site

    def frame(
        self, signal: Signal, window: Window, scope: Scope, site: Site | None = None
    ) -> Frame:
        """Return a row for each device and owner. It may hold more than the scope."""
        past = window.clip(window.first, self.now)
        if not past.count:
            return Frame.empty(window)
        site = site or self.site(past)
        if not site.survey.exports(signal):
            return Frame.empty(window)
        pieces = past.split(self.columns_per_query(signal, window.step, scope, site))
        frames = []
        for piece in pieces:
            if self.is_costly(signal, piece, scope, site):
                self.prometheus.expect_costly()
            frames.append(self._piece(signal, piece, scope, site))
        return join(frames, window)

    def is_costly(self, signal: Signal, window: Window, scope: Scope, site: Site) -> bool:
        rate = self.samples_per_second(signal, scope, site, window.step)
        return rate * window.step * window.count > COSTLY_SAMPLES

    def _has_many_series(self, scope: Scope) -> bool:
        nodes = len(self.nodes if scope.nodes is None else scope.nodes)
        return nodes * USUAL_DEVICES_PER_NODE * SAMPLES_PER_LABELS > COSTLY_SAMPLES

    def columns_per_query(self, signal: Signal, step: int, scope: Scope, site: Site) -> int:
        per_column = self.samples_per_second(signal, scope, site, step) * step
        is_reduced = any(each.reduce for each in site.survey.sources_of(signal))
        by_points = MAX_POINTS // 2 if is_reduced else math.inf
        return max(int(min(SAMPLES_PER_QUERY / per_column, SECONDS_PER_QUERY / step, by_points)), 1)

    def samples_per_second(self, signal: Signal, scope: Scope, site: Site, step: int) -> float:
        """Estimate what a fetch costs: its samples, or its cells where those are more."""
        nodes = max(len(self.nodes), 1) if scope.nodes is None else max(len(scope.nodes), 1)
        agents = {labels.get("node") for labels in site.survey.series_of(Exporter.AGENT)}
        rate = nodes / step
        for source in site.survey.sources_of(signal):
            reporting = min(nodes, len(agents)) if source.exporter is Exporter.AGENT else nodes
            rate = max(rate, reporting / site.sampling(source, signal.reading).interval_seconds)
        return rate * USUAL_DEVICES_PER_NODE

    def holds_samples_at(self, moment: float, stored: Iterable[list[str]] = ()) -> bool:
        """Tell whether Prometheus has, or still has, samples from about then.

        `stored` names the frames that were made of them, as a tile's `files` do.
        """
        site = self.site(Window.covering(moment, moment))
        survey = site.survey
        probes = [
            (labels["__name__"], survey.interval_of(exporter))
            for exporter in (Exporter.GPU, Exporter.NODE, Exporter.CADVISOR, Exporter.AGENT)
            for labels in survey.series_of(exporter)[:1]
        ]
        if not probes and any(gpu.UTILIZATION.id in names for names in stored):
            return False
        # A site may have no exporters at all, only its tasks' own metrics.
        for metric, interval in probes or [("up", 2 * BASE_STEP)]:
            seconds = math.ceil(2 * max(interval, BASE_STEP))
            series = selector(metric, survey.dialect.extra_matchers)
            query = f"count(last_over_time({series}[{seconds}s]))"
            if len(self.prometheus.instant(query, moment + seconds / 2)):
                return True
        return False

    def _piece(self, signal: Signal, window: Window, scope: Scope, site: Site) -> Frame:
        key = (signal, window, scope)
        if key not in self._pieces:
            frame = self._new_piece(signal, window, scope, site)
            self._pieces = dict(list(self._pieces.items())[-REMEMBERED_PIECES:]) | {key: frame}
        return self._pieces[key]

    def _new_piece(self, signal: Signal, window: Window, scope: Scope, site: Site) -> Frame:
        try:
            if signal.formula:
                return self._derive(signal, window, scope, site)
            sources = site.survey.sources_of(signal)
            frame = self._built(
                signal, [s for s in sources if not s.stands_in], window, scope, site
            )
            if others := [source for source in sources if source.stands_in]:
                frame = self._with_stand_ins(frame, signal, others, scope, site)
            return frame
        except QueryTooLargeError:
            if window.count == 1:
                raise
        halves = window.split(math.ceil(window.count / 2))
        return join([self._piece(signal, half, scope, site) for half in halves], window)

    def _built(
        self, signal: Signal, sources: Sequence[Source], window: Window, scope: Scope, site: Site
    ) -> Frame:
        answers = [
            self._ask(together, matchers, signal.reading, window, site)
            for together, matchers in self._queries(signal, sources, scope, site)
        ]
        return build(signal, answers, window, site.namer, self.now)

    def _with_stand_ins(
        self, frame: Frame, signal: Signal, sources: Sequence[Source], scope: Scope, site: Site
    ) -> Frame:
        """Add rows for the GPUs that have none. Most sites have no such GPU, and pay nothing."""
        seen = _cards_in(Rows.of(frame.rows))
        nodes = {*scope.nodes, ""} if scope.nodes else site.cards
        lacking = {node for node in nodes if site.cards.get(node, set()) - seen.get(node, set())}
        if frame.rows and not lacking:
            return frame
        wanted = Scope(frozenset(lacking)) if frame.rows and all(lacking) else scope
        others = self._built(signal, sources, frame.window, wanted, site)
        others = stand_ins(
            frame, others, lambda: self._piece(gpu.MEMORY_USED, frame.window, wanted, site)
        )
        return join([frame, others], frame.window)

    def _derive(self, signal: Signal, window: Window, scope: Scope, site: Site) -> Frame:
        formula = signal.formula
        assert formula is not None
        first, *others = formula.inputs
        values, reach = formula.needs_values, float(formula.lookback_seconds)
        is_costly = bool(values) and self.is_costly(first, window, scope, site)
        is_unread = self._has_many_series(scope) and (first, window, scope) not in self._pieces
        if formula.looks_ahead:
            reach = max(reach, (STILL_SAMPLES + 1) * site.interval_of(first))
        end = min(window.last + reach * formula.looks_ahead, max(self.now, window.last))
        longer = Window.covering(window.first - reach, end, window.step)
        screen = Screen(self.prometheus, site.survey, site.namer, site.narrower, first, self.now)
        if formula.needs_stillness or (values and min(values) > 0 and (is_costly or is_unread)):
            interval = site.interval_of(first)
            rows = (
                screen.reaching(min(values), window, scope, interval)
                if values
                else screen.standing_still(others[0], longer, scope, interval)
            )
            if not rows:
                return Frame.empty(window)
            scope = _only_nodes_of(rows, scope)
        elif is_costly and (stored := self.stored(first, window)):
            self._pieces[first, window, scope] = stored
        if values:
            frame = self._piece(first, window, scope, site)
            concerned = np.flatnonzero(np.isin(frame.values, values).any(axis=1))
            if not len(concerned):
                return Frame.empty(window)
            if reach:
                scope = _only_nodes_of([frame.rows[number] for number in concerned], scope)
        leading, needed = self._piece(first, longer, scope, site), longer
        if is_costly and len(times := longer.times[np.isin(leading.values, values).any(axis=0)]):
            needed = longer.clip(times[0], times[-1])
        rest = [self._piece(each, needed, scope, site).columns(longer) for each in others]
        frame = formula.compute(leading, *rest).columns(window)
        if signal.sparse:
            frame = frame.take(np.flatnonzero((frame.values > 0).any(axis=1)).tolist())
        if formula.needs_stillness and frame.rows:
            varied = screen.varied(longer.last, _only_nodes_of(frame.rows, scope))
            frame = frame.where(lambda row: card_of(row) in varied)
        return frame

    def _queries(
        self, signal: Signal, sources: Sequence[Source], scope: Scope, site: Site
    ) -> list[tuple[tuple[Source, ...], tuple[Matcher, ...]]]:
        """Ask for sources together where only their names differ, and labels cost little."""
        plans, are_apart = [], self._has_many_series(scope)
        for source in sources:
            matchers = site.narrower.matchers(source, signal.per, scope)
            if matchers is not None:
                how = (
                    source.exporter,
                    source.interval_seconds,
                    source.reading,
                    source.metric if source.reduce or are_apart else "",
                )
                plans.append((source, (how, matchers)))
        return [
            (tuple(plans[number][0] for number in numbers), matchers)
            for (_, matchers), numbers in merge.group([key for _, key in plans]).items()
        ]

    def _ask(
        self,
        sources: tuple[Source, ...],
        matchers: tuple[Matcher, ...],
        reading: Reading,
        window: Window,
        site: Site,
    ) -> Fetched:
        sampling = site.sampling(sources[0], reading)
        series = selector([source.metric for source in sources], matchers)
        if sources[0].reduce:
            step = min(window.step, BASE_STEP)
            samples = self._reduced(sources[0], series, sampling, window.at_step(step))
            return Fetched(samples, sources, Sampling(step, slack=1))
        start, end = sampling.span_needed(window)
        only_metric = sources[0].metric if len(sources) == 1 else ""
        return Fetched(self._raw(series, start, min(end, self.now), only_metric), sources, sampling)

    def _reduced(
        self, source: Source, series: Selector, sampling: Sampling, window: Window
    ) -> Samples:
        seconds = math.ceil(sampling.reach_seconds)
        each = f"last_over_time({series}[{seconds}s])"
        if sampling.reading is Reading.RATE:
            interval = sampling.interval_seconds
            seconds = math.ceil(max(window.step + interval, seconds + interval))
            each = f"{'rate' if 2 * interval <= window.step else 'irate'}({series}[{seconds}s])"
        query = f"{source.reduce} without({','.join(source.reduced_labels)})({each})"
        samples = self.prometheus.range(query, window.first, window.last, window.step, series)
        # The newest column is evaluated ahead of time, but its samples are from before now.
        return replace(
            samples,
            times=np.minimum(samples.times, max(self.now, window.last - window.step + 0.001)),
        )
