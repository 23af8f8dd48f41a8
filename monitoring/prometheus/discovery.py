"""The queries that find tasks: who held each GPU, and what kube-state-metrics knows of them."""

import math
from collections.abc import Iterable, Sequence

from monitoring.catalogue import anomalies, gpu
from monitoring.catalogue.types import Exporter, Source
from monitoring.catalogue.vendors import gpu_of, labels_for
from monitoring.frames.samples import Labels
from monitoring.prometheus.client import Prometheus
from monitoring.prometheus.dialect import instance_of, own, prefixed
from monitoring.prometheus.presence import Presence, presence
from monitoring.prometheus.survey import survey
from monitoring.promql import Matcher, Selector, one_of, selector
from monitoring.xids import FELL_OFF_THE_BUS

Values = list[tuple[Labels, float]]

GPU_RESOURCES = Matcher("resource", "=~", "(nvidia|amd)_com_.+")
CARD_LABELS = (*labels_for("uuid"), "instance")
# How long before the span's end a sample still speaks of "now", whatever the interval.
RECENT_SECONDS = 300


def has_gpu_metrics(prometheus: Prometheus, start: float, end: float) -> bool:
    """A cheap look at the index, which errs only towards yes."""
    names = prometheus.metric_names(start, end)
    read = (source.metric for panel in gpu.PANELS for source in panel.signal.sources)
    signs = (*map(str.lower, read), "kube_pod_container_resource_requests")
    return any(str(name).lower().endswith(signs) for name in names or ())


class Queries:
    """Everything here is about one span of one cluster."""

    def __init__(self, prometheus: Prometheus, start: float, end: float) -> None:
        self.prometheus = prometheus
        self.start, self.end = start, end
        self.survey = survey(prometheus, start, end)
        self.gpu_interval = self.survey.interval_of(Exporter.GPU)
        self.kube_interval = self.survey.interval_of(Exporter.KUBE)
        self._matchers = self.survey.dialect.extra_matchers
        self._namespaces: tuple[Matcher, ...] = ()
        self._lasts: dict[Source, Values] = {}

    def gpus(self) -> list[Presence]:
        """The series of as few metrics as show every card and every owner."""
        probes = {labels["__name__"] for labels in self.survey.series_of(Exporter.GPU)}
        found = [series for metric in sorted(probes) for series in self._gpu_presence(metric)]
        for source in self.survey.sources_of(gpu.UTILIZATION):
            if source.metric in probes:
                continue
            # Metrics with equal labels share one object, so most need no closer look.
            seen = {id(series.labels) for series in found}
            listed = self._last_of(source)
            others = {self._holding(labels) for labels, _ in listed if id(labels) not in seen}
            if others and others - {self._holding(series.labels) for series in found}:
                found += self._gpu_presence(source.metric)
        return found

    def _last_of(self, source: Source) -> Values:
        if source not in self._lasts:
            self._lasts[source] = self._of_gpus(source)
        return self._lasts[source]

    def _holding(self, labels: Labels) -> tuple[str, ...]:
        card, owner = gpu_of(labels), self.survey.workloads.workload_of(labels)
        return card.uuid or instance_of(labels), card.gpu, card.mig, owner

    def _gpu_presence(self, metric: str) -> list[Presence]:
        found = presence(
            self.prometheus,
            metric,
            self._matchers,
            (self.start, self.end),
            interval=self.gpu_interval,
            names=CARD_LABELS,
        )
        for one in found:
            one.labels = self._completed(one.labels, one.stretches[-1][1])
        return found

    def _completed(self, labels: Labels, moment: float) -> Labels:
        return self.survey.hosts.as_of(self.survey.completed(labels), moment)

    def _of_gpus(self, source: Source, seconds: float = 0, keep: str = "") -> Values:
        found = self._over_time("last", source.metric, source.match, seconds, keep, shared=True)
        return [(self._completed(labels, self.end), value) for labels, value in found]

    def utilization(self, *, recent: bool) -> Values:
        """Each series' last percent, where that is plausible. `recent` costs more queries."""
        seconds = max(60, 3 * self.gpu_interval)
        return [
            (labels, value * source.factor if value <= 1 else value)
            for source in self.survey.sources_of(gpu.UTILIZATION)
            for labels, value in (
                self._of_gpus(source, seconds) if recent else self._last_of(source)
            )
            if 0 <= value <= 100
        ]

    def off_the_bus(self) -> list[Labels]:
        """The cards whose last fault froze their readings."""
        seconds, keep = max(60, 3 * self.gpu_interval), f"== {FELL_OFF_THE_BUS}"
        return [
            labels
            for source in self.survey.sources_of(anomalies.XID)
            for labels, _ in self._of_gpus(source, seconds, keep)
        ]

    def latest(
        self, metric: str, matchers: Sequence[Matcher] = (), seconds: float = 0, keep: str = ""
    ) -> Values:
        """Each series' last value in the span, or in its last `seconds`."""
        return self._over_time("last", metric, matchers, seconds, keep)

    def _over_time(
        self,
        function: str,
        metric: str,
        matchers: Sequence[Matcher],
        seconds: float,
        keep: str,
        *,
        shared: bool = False,
    ) -> Values:
        window = math.ceil(seconds or self.end - self.start)
        chosen = selector(metric, [*self._matchers, *matchers])
        query = f"{function}_over_time({chosen}[{window}s]) {keep}"
        return self._values(query, of=chosen, only_metric=metric if shared else "")

    def _values(
        self, query: str, at: float | None = None, of: Selector | None = None, only_metric: str = ""
    ) -> Values:
        samples = self.prometheus.instant(query, at or self.end, only_metric, of)
        return list(zip(samples.labels, samples.values.tolist(), strict=True))

    def gpu_requests(self) -> Values:
        return self.latest("kube_pod_container_resource_requests", [GPU_RESOURCES], keep="> 0")

    def pods(self, namespaces: Iterable[str]) -> list[Presence]:
        """`kube_pod_info` in these namespaces, to which the other pod queries then keep."""
        known = self.survey.pod_labels(Exporter.KUBE)
        for namespace, pod in dict.fromkeys(
            [known, *zip(prefixed("namespace"), prefixed("pod"), strict=True)]
        ):
            self._namespaces = (one_of(namespace, namespaces),)
            found = presence(
                self.prometheus,
                "kube_pod_info",
                [*self._matchers, *self._namespaces],
                (self.start, self.end),
                interval=self.kube_interval,
                names=[pod],
            )
            if found:
                break
        return found

    def of_pods(self, name: str, *, positive: bool = False, recent: bool = False) -> Values:
        seconds = max(60, 2.5 * self.kube_interval) if recent else 0
        return self.latest(f"kube_pod_{name}", self._namespaces, seconds, "> 0" if positive else "")

    def finished_samples(self) -> Values:
        """For how many scrapes each pod has been listed as finished."""
        matchers = [*self._namespaces, one_of("phase", ("Failed", "Succeeded"))]
        return self._over_time("sum", "kube_pod_status_phase", matchers, 0, "> 0")

    def pods_at(self, addresses: Iterable[str]) -> Values:
        return self.latest("kube_pod_info", [one_of("pod_ip", addresses)])

    def of_nodes(self, name: str, label: str = "", values: Iterable[str] = ()) -> Values:
        matchers = [one_of(label, values)] if label else []
        seconds = max(RECENT_SECONDS, 3 * self.kube_interval)
        return self.latest(f"kube_node_{name}", matchers, seconds)

    def machine_cores(self) -> Values:
        idle = selector("node_cpu_seconds_total", [*self._matchers, Matcher("mode", "=", "idle")])
        return self._values(f"count without (cpu, mode) ({idle})", of=idle)

    def machine_memory(self) -> Values:
        return self._values(selector("node_memory_MemTotal_bytes", self._matchers))

    def exporter_pods(self, series: Sequence[Presence]) -> set[tuple[str, str]]:
        """(namespace, pod) of the scraped pods themselves, which `up` alone tells for sure."""
        jobs = {one.labels.get("job", "") for one in series if "pod" in one.labels}
        targets = self.latest("up", [one_of("job", jobs), Matcher("pod", "!=", "")]) if jobs else []
        instances = {one.labels.get("instance") for one in series}
        ours = [labels for labels, _ in targets if labels.get("instance") in instances]
        scraped = {(labels.get("namespace", ""), labels["pod"]) for labels in ours}
        return scraped | {(own(labels, "namespace"), own(labels, "pod")) for labels in ours}

    def targets_down(self) -> set[str]:
        down = self._values(f"{selector('up', self._matchers)} == 0")
        return {instance_of(labels) for labels, _ in down}

    def newest(self, metric: str) -> float:
        """The time of a metric's newest sample in the last minutes, or 0."""
        found = self._values(f"max(timestamp({selector(metric, self._matchers)}))")
        return found[0][1] if found else 0

    def scraped_at(self, moment: float, seconds: float) -> bool:
        """Whether Prometheus took any sample in the seconds before that moment."""
        up = selector("up", self._matchers)
        return bool(self._values(f"count(count_over_time({up}[{math.ceil(seconds)}s]))", moment))
