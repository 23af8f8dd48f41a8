"""What a cluster's Prometheus holds over a span: its metrics, exporters, owners and intervals."""

import math
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
import numpy as np
from msgspec import structs

from common import cache
from monitoring.catalogue import IDENTITY_METRICS, SIGNALS, Spellings, spelled, spellings_among
from monitoring.catalogue.types import Exporter, Signal, Source
from monitoring.catalogue.vendors import VENDORS, Gpu, gpu_of, labels_for, vendor_of
from monitoring.catalogue.vendors.record import OWN_INDEX, Vendor
from monitoring.frames.samples import Labels
from monitoring.prometheus.client import Prometheus
from monitoring.prometheus.dialect import (
    HOST_LABELS,
    NODE_LABELS,
    Dialect,
    WorkloadLabels,
    instance_of,
    own,
    prefixed,
)
from monitoring.prometheus.hosts import Hosts, Tenancy, read_tenancies
from monitoring.promql import Matcher, selector

# Spans are rounded out to this, so that neighbouring requests share a survey.
GRAIN_SECONDS = 6 * 3600
LIVE_SECONDS = 10
LIVE_SECONDS_WHEN_LARGE = 60
# The sweep renews a large cluster's survey. A request does so only once it is this overdue.
OVERDUE_SECONDS = 120
PAST_SECONDS = 120
LARGE_GPU_SERIES = 512
DEFAULT_INTERVAL_SECONDS = 30
ENOUGH_SAMPLES = 8
MOST_JOBS = 6
# A survey, with all that is worked out from it, takes about 3 kB for each GPU.
_MOST_REMEMBERED, _FEWEST_REMEMBERED, _REMEMBERED_GPUS = 16, 3, 12_000


class Findings(msgspec.Struct):
    """The answers, before any reading of them."""

    good_until: float
    names: dict[str, list[str]]  # See `Spellings`.
    # For each exporter, the series of one or two metrics that every target of it has.
    probes: dict[Exporter, list[Labels]]
    intervals: dict[Exporter, float]
    identities: dict[str, list[Labels]]
    # What the series of an exporter of pods call their `namespace` and `pod`.
    pod_labels: dict[Exporter, tuple[str, str]]
    tenancies: dict[str, Tenancy]
    # Of the answers, if they were partial.
    warnings: list[str]
    grace_seconds: float = 0


class Survey:
    def __init__(self, findings: Findings, dialect: Dialect) -> None:
        self.findings = findings
        self.dialect = dialect
        self.names = findings.names
        self._sources: dict[Signal, list[Source]] = {}
        self.workloads = WorkloadLabels.detect(dialect, self.series_of(Exporter.GPU))
        self.checked_at = time.time()

    def is_good_for(self, prometheus: Prometheus) -> bool:
        may_be_overdue = self.findings.grace_seconds and not prometheus.background
        now = time.time()
        return now < self.findings.good_until or bool(
            may_be_overdue and now < self.checked_at + LIVE_SECONDS
        )

    def series_of(self, exporter: Exporter) -> list[Labels]:
        return self.findings.probes.get(exporter, [])

    def has(self, exporter: Exporter) -> bool:
        return exporter in self.findings.probes

    def exports(self, signal: Signal) -> bool:
        if signal.formula:
            inputs = signal.formula.inputs
            return all(map(self.exports, inputs if signal.formula.needs_all else inputs[:1]))
        return bool(self.sources_of(signal))

    def sources_of(self, signal: Signal) -> list[Source]:
        """Return those that the site has."""
        if signal not in self._sources:
            self._sources[signal] = spelled(signal.all_sources, self.names)
        return self._sources[signal]

    def advised(self, sources: Sequence[Source]) -> Source:
        """Return the one to switch on, for the site's models of GPU."""
        fitting = (s for s in sources if s.advised_for and re.search(s.advised_for, self._models))
        return next(fitting, sources[0])

    @cached_property
    def _models(self) -> str:
        return " ".join({card.model for _, card in self.gpus})

    @property
    def renamed(self) -> dict[str, list[str]]:
        """The metrics that reach the site's Prometheus with `_total` appended."""
        appended = {
            ours: [n for n in own if n.endswith(f"{ours}_total")]
            for ours, own in self.names.items()
        }
        return {ours: own for ours, own in sorted(appended.items()) if own}

    def completed(self, labels: Labels) -> Labels:
        """Add to a GPU's series what only another series says of its card."""
        vendor = vendor_of(labels)
        if not vendor.cards or (vendor.whole and vendor.whole.holds_for(labels)):
            return labels
        card = self._cards.get(_card_key(vendor, labels), {})
        own, index = vendor.labels, labels.get(vendor.labels.gpu[0], "")
        names = (*own.gpu, *own.uuid, *own.model, *own.driver)
        return {OWN_INDEX: index, **labels, **{name: card[name] for name in names if name in card}}

    @cached_property
    def _cards(self) -> dict[tuple[str, str], Labels]:
        return {
            _card_key(vendor, labels): labels
            for labels in self.series_of(Exporter.GPU)
            if (vendor := vendor_of(labels)).cards
            and all(matcher.holds_for(labels) for matcher in vendor.cards.match)
        }

    @cached_property
    def minors(self) -> dict[str, str]:
        """By UUID, so that a card's two exporters give it one row."""
        return {card.uuid: card.minor for _, card in self.gpus if card.uuid and card.minor}

    @cached_property
    def gpus(self) -> list[tuple[Labels, Gpu]]:
        return [(labels, gpu_of(self.completed(labels))) for labels in self.series_of(Exporter.GPU)]

    @cached_property
    def vendors(self) -> list[Vendor]:
        """Those whose GPUs are here, or else the usual one."""
        seen = {card.vendor for _, card in self.gpus}
        return [vendor for vendor in VENDORS if vendor in seen] or [VENDORS[0]]

    def name_of(self, exporter: Exporter) -> str:
        names = (vendor.exporter for vendor in self.vendors)
        return " or ".join(names) if exporter is Exporter.GPU else exporter.value

    def interval_of(self, exporter: Exporter) -> float:
        detected = self.findings.intervals.get(exporter)
        if exporter is Exporter.AGENT:
            return 1
        return self.dialect.scrape_interval_seconds or detected or DEFAULT_INTERVAL_SECONDS

    def pod_labels(self, exporter: Exporter) -> tuple[str, str]:
        return self.findings.pod_labels.get(exporter, ("namespace", "pod"))

    @cached_property
    def hosts(self) -> Hosts:
        hosts = _hosts(self.dialect, self.findings.identities, self.findings.probes)
        hosts.tenancies = self.findings.tenancies
        return hosts

    @cached_property
    def cgroup_jobs(self) -> dict[tuple[str, str], str]:
        return {
            (labels.get("instance", ""), labels.get("cgroup", "")): labels.get("jobid", "")
            for labels in self.findings.identities.get("cgroup_info", ())
        }

    def detected(self) -> dict[str, str]:
        """Describe the dialect that is in use, for people. Blank means that nothing was found."""
        series = self.series_of(Exporter.GPU)
        pairs = {pair for labels in series if (pair := self.workloads.pod_label_of(labels))}
        jobs = {name for name in labels_for("job") if any(name in each for each in series)}
        naming = (self.hosts.node_label, "exported_node", "node", *NODE_LABELS, *HOST_LABELS)
        hosts = {name for name in naming if any(name in each for each in series)}
        seconds = {round(each, 1) for each in self.findings.intervals.values()}
        return {
            "pod_label": ", ".join(sorted({pod for pod, _ in pairs} | jobs)),
            "namespace_label": ", ".join(sorted({namespace for _, namespace in pairs})),
            "node_label": ", ".join(sorted(hosts)) or ("instance" if self.findings.probes else ""),
            "scrape_interval_seconds": ", ".join(f"{each:g}" for each in sorted(seconds)),
        }


def _card_key(vendor: Vendor, labels: Labels) -> tuple[str, str]:
    name = labels.get(vendor.joined_by) or labels.get(vendor.joined_by.upper(), "")
    return instance_of(labels), name.lower()


_remembered: OrderedDict[str, Survey] = OrderedDict()
_lock = threading.RLock()


def survey(prometheus: Prometheus, start: float, end: float) -> Survey:
    """Survey the span in question, since exporters and their labels change over time."""
    end = min(end, time.time())
    start = math.floor(min(start, end) / GRAIN_SECONDS) * GRAIN_SECONDS
    end = math.floor(end / GRAIN_SECONDS + 1) * GRAIN_SECONDS
    found = _survey(prometheus, start, end)
    prometheus.warn(found.findings.warnings)  # Another caller may have been given the answers.
    return found


def _survey(prometheus: Prometheus, start: float, end: float) -> Survey:
    key = f"survey:2:{prometheus.key}:{start}:{end}"
    if (known := _remembered.get(key)) and known.is_good_for(prometheus):
        return _keep(key, known)
    dialect = Dialect.parse(prometheus.cluster.dialect)

    def take() -> tuple[bytes, float]:
        findings = _ask(prometheus, dialect, start, end)
        encoded, seconds = msgspec.msgpack.encode(findings), findings.good_until - time.time()
        if findings.grace_seconds:
            cache.put(f"{key}:overdue", encoded, seconds + findings.grace_seconds)
        return encoded, seconds

    overdue = None if prometheus.background else cache.get(f"{key}:overdue")
    encoded = overdue or prometheus.shared(key, take)
    with _lock:  # The charts of one view arrive together, and should work it all out only once.
        known = _remembered.get(key)
        if not (known and known.is_good_for(prometheus)):
            known = _renewed(known, msgspec.msgpack.decode(encoded, type=Findings), dialect)
        return _keep(key, known)


def _renewed(known: Survey | None, findings: Findings, dialect: Dialect) -> Survey:
    if known and structs.replace(findings, good_until=known.findings.good_until) == known.findings:
        # Nothing has changed, so all that was worked out from it still holds.
        known.findings.good_until, known.checked_at = findings.good_until, time.time()
        return known
    return Survey(findings, dialect)


def _keep(key: str, found: Survey) -> Survey:
    with _lock:
        _remembered[key] = found
        _remembered.move_to_end(key)
        while _are_too_many():
            _remembered.popitem(last=False)
    return found


def _are_too_many() -> bool:
    gpus = sum(len(each.series_of(Exporter.GPU)) for each in _remembered.values())
    return len(_remembered) > (_FEWEST_REMEMBERED if gpus > _REMEMBERED_GPUS else _MOST_REMEMBERED)


def _ask(prometheus: Prometheus, dialect: Dialect, start: float, end: float) -> Findings:
    is_live = end > time.time()
    end = min(end, time.time() + 60)
    names = spellings_among(prometheus.metric_names(start, end))
    matchers = dialect.extra_matchers

    def series(metric: str) -> list[Labels]:
        return prometheus.series(selector(metric, matchers), start, end)

    identities = {name: series(name) if name in names else [] for name in IDENTITY_METRICS}
    probes: dict[Exporter, list[Labels]] = {}
    intervals: dict[Exporter, float] = {}
    pod_labels: dict[Exporter, tuple[str, str]] = {}
    for exporter in Exporter:
        metrics = _probe_metrics(exporter, names)
        found = [labels for name in metrics for labels in identities.get(name) or series(name)]
        if metrics:
            # Pods come and go in their thousands, and one series tells enough of those exporters.
            by_node = exporter in (Exporter.GPU, Exporter.NODE, Exporter.AGENT)
            probes[exporter] = found if by_node else found[-1:]
        if found and exporter is not Exporter.AGENT:
            spacings = [_spacing(prometheus, each, start, end) for each in _a_few(found)]
            if known := [seconds for seconds in spacings if seconds]:
                intervals[exporter] = max(known)
        if exporter in (Exporter.KUBE, Exporter.CADVISOR):
            given = set().union(*found)
            namespace, pod = (
                next((label for label in prefixed(name) if label in given), name)
                for name in ("namespace", "pod")
            )
            pod_labels[exporter] = namespace, pod
    interval = max([DEFAULT_INTERVAL_SECONDS, *intervals.values()])
    hosts = _hosts(dialect, identities, probes)
    tenancies = read_tenancies(prometheus, hosts, matchers, (start, end), interval)
    seconds = PAST_SECONDS
    if is_live:
        is_large = len(probes.get(Exporter.GPU, ())) > LARGE_GPU_SERIES
        seconds = LIVE_SECONDS_WHEN_LARGE if is_large else LIVE_SECONDS
    if prometheus.warnings or not intervals:
        seconds = 1  # A partial answer, or a Prometheus that has only just begun to scrape.
    grace = OVERDUE_SECONDS if seconds == LIVE_SECONDS_WHEN_LARGE else 0
    answers = names, probes, intervals, identities, pod_labels, tenancies
    return Findings(time.time() + seconds, *answers, list(prometheus.warnings), grace)


def _hosts(
    dialect: Dialect, identities: dict[str, list[Labels]], probes: dict[Exporter, list[Labels]]
) -> Hosts:
    gpus, nodes = (probes.get(exporter, []) for exporter in (Exporter.GPU, Exporter.NODE))
    return Hosts(dialect.node_label, identities, gpus, nodes)


def _probe_metrics(exporter: Exporter, names: Spellings) -> list[str]:
    """Pick metrics that between them show every target of an exporter."""
    if exporter is Exporter.GPU:
        return [name for vendor in VENDORS for name in _gpu_probes(vendor, names)]
    if exporter is Exporter.NODE and "node_uname_info" in names:
        return ["node_uname_info"]
    preferred = ["node_load1", "kube_pod_container_status_restarts_total"]
    sources = (source for signal in SIGNALS.values() for source in signal.all_sources)
    present = [each.metric for each in spelled(sources, names) if each.exporter is exporter]
    return sorted(present, key=lambda name: name not in preferred)[:1]


def _gpu_probes(vendor: Vendor, names: Spellings) -> list[str]:
    """All of one signal's metrics, since a fleet can mix generations of names."""
    choices = [vendor.sources[signal] for signal in vendor.probes]
    for sources in [[vendor.cards], *choices] if vendor.cards else choices:
        if present := spelled(sources, names):
            return list(dict.fromkeys(source.metric for source in present))
    return []


def _a_few(series: list[Labels]) -> Iterable[Labels]:
    """The first, the last, and one of each other job, since each job has its own interval."""
    ends = [series[0], series[-1]] if len(series) > 1 else series
    others = {own(labels, "job"): labels for labels in series}
    for labels in ends:
        others.pop(own(labels, "job"), None)
    return [*ends, *list(others.values())[:MOST_JOBS]]


def _spacing(prometheus: Prometheus, labels: Labels, start: float, end: float) -> float | None:
    """Measure the interval on one series, as near to the span's end as it has samples."""
    matchers = [Matcher(name, "=", value) for name, value in labels.items() if name != "__name__"]
    query, span = selector(labels["__name__"], matchers), 600
    times = np.empty(0)
    while end > start and len(times) < ENOUGH_SAMPLES:
        times = np.union1d(times, prometheus.raw(query, max(start, end - span), end).times)
        end, span = end - span, min(span * 6, 30 * 86400)
    if len(times) < 2:
        return None
    # Not the median: cAdvisor's own timestamps are irregular. Not the most: there are outages.
    return max(round(float(np.percentile(np.diff(times), 75, method="lower")), 1), 0.1)
