"""PromQL for the Grafana dashboards: the catalogue's signals, joined with the console's placements.

The variables are Grafana's: `$node`, `$device`, `$team` and `$task`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from monitoring.catalogue import anomalies, faults, gpu
from monitoring.catalogue.types import Exporter, Per, Signal, Source
from monitoring.prometheus.dialect import HOST_LABELS, NODE_LABELS
from monitoring.prometheus.fetch import Site
from monitoring.prometheus.slurm import Query, SlurmQueries
from monitoring.prometheus.standalone import (
    GPU_LABEL,
    MIG_LABEL,
    MatchersFor,
    renamed,
    signal_promql,
)
from monitoring.promql import Matcher, selector

CLUSTER_LABEL = "trainvitals_cluster"
RATE_WINDOW, STEP = "$__rate_interval", "$__interval"
SAME_CARD = "on (instance, node, gpu)"
OF_TASK = "task_id, task"
TEAM = (Matcher("team", "=~", "$team"),)
CHOSEN = (*TEAM, Matcher("task", "=~", "$task"))
RUNNING = Matcher("status", "=", "running")


class Queries:
    """Each method that takes `only` narrows to those tasks, and `by` groups by their labels."""

    def __init__(self, cluster_name: str, site: Site) -> None:
        self.site, self.survey = site, site.survey
        self.extra = self.survey.dialect.extra_matchers
        self._cluster = Matcher(CLUSTER_LABEL, "=", cluster_name)

    def has(self, signal: Signal, exporter: Exporter | None = None) -> bool:
        """False only where the exporter is there and leaves this out."""
        sources = [each for each in signal.all_sources if exporter in (None, each.exporter)]
        if any(exporter in (None, each.exporter) for each in self.survey.sources_of(signal)):
            return True
        # Newer exporters have no Xid series until there is an error.
        absent = not any(self.survey.has(each.exporter) for each in sources)
        may_come = signal is anomalies.XID and any(
            signal.id in v.sources for v in self.survey.vendors
        )
        return may_come or (absent and bool(sources))

    # What the console exports.

    def ours(self, name: str, *matchers: Matcher) -> str:
        return selector(f"trainvitals_{name}", [self._cluster, *matchers])

    def _once(self, name: str, labels: str, *matchers: Matcher) -> str:
        """One series for each thing, however often the console is scraped."""
        return f"max by ({labels}) ({self.ours(name, *matchers)})"

    def _or_zero(self, count: str) -> str:
        """Zero while the console is scraped, and no value while it is not."""
        return f"{count} or 0 * max({self.ours('placements_timestamp_seconds')})"

    def _counted(self, series: str, by: str) -> str:
        return f"count by ({by}) ({series})" if by else self._or_zero(f"count({series})")

    def label_values(self, label: str, *only: Matcher) -> str:
        return f"label_values({self.ours('task_info', *only)}, {label})"

    def tasks(self, only: Sequence[Matcher] = (), by: str = "") -> str:
        return self._counted(self._once("task_info", "task_id, user", RUNNING, *only), by)

    def workers(self, only: Sequence[Matcher] = (), by: str = "") -> str:
        return self._counted(self._once("worker_gpus", "task_id, user, worker", *only), by)

    def task_list(self, only: Sequence[Matcher]) -> str:
        return self._once("task_info", f"{OF_TASK}, team, user, status", *only)

    def without_workers(self, only: Sequence[Matcher]) -> str:
        return f"{self._once('task_waiting', f'{OF_TASK}, team, user, reason', *only)} == 1"

    def count_without_workers(self, only: Sequence[Matcher]) -> str:
        return self._counted(self.without_workers(only), "")

    def abnormal_list(self, only: Sequence[Matcher]) -> str:
        return self._once("task_abnormal", f"{OF_TASK}, team, user, why", *only)

    def abnormal(self, only: Sequence[Matcher]) -> str:
        return self._counted(self._once("task_abnormal", "task_id", *only), "")

    def xid_errors(self, only: Sequence[Matcher], by: str) -> str:
        return f"sum by ({by}) ({self._once('task_xid_errors', f'task_id, {by}', *only)})"

    def gpus(self, which: str = "", *matchers: Matcher) -> str:
        """All, `allocated` or `faulty`."""
        name = f"node_gpus_{which}" if which else "node_gpus"
        return f"sum({self._once(name, 'node', *matchers)})"

    def gpu_nodes(self) -> str:
        return self._counted(self._once("node_gpus", "node"), "")

    def failure_rate(self) -> str:
        return f"100 * {self.gpus('faulty')} / {self.gpus()}"

    def node_facts(self) -> str:
        labels = "node, address, gpu_model, status"
        return self._once("node_info", labels, Matcher("node", "=", "$node"))

    # The exporters' series, with the console's name for their node.

    def _node_label(self, exporter: Exporter) -> str:
        """The label that holds the node's name on all of an exporter's series, if one does."""
        series, directory = self.survey.series_of(exporter), self.site.directory
        if exporter is Exporter.AGENT:
            return "node"
        for label in filter(
            None,
            (self.survey.hosts.node_label, "exported_node", "node", *NODE_LABELS, *HOST_LABELS),
        ):
            names = ((each.get(label), directory.node_of(each)) for each in series)
            if series and all(given and known in ("", given) for given, known in names):
                return label
        return ""

    def _signal(self, signal: Signal, exporter: Exporter, *more: Matcher) -> str:
        def matchers(source: Source) -> Sequence[Matcher] | None:
            return (*self.extra, *more) if source.exporter is exporter else None

        keep = [label] if (label := self._node_label(exporter)) else []
        names = self.survey.names
        text = signal_promql(
            signal, matchers, names=names, window=RATE_WINDOW, step=STEP, keep=keep
        )
        for frozen in self._frozen(matchers) if signal.freezes else ():
            text = f"({text}) unless {SAME_CARD} ({frozen})"
        return text

    def _frozen(self, matchers: MatchersFor) -> Iterator[str]:
        """The cards whose readings only repeat: off the bus, or behind an exporter that hangs."""
        read = partial(signal_promql, matchers=matchers, names=self.survey.names)
        power = read(gpu.POWER)
        if self.survey.exports(anomalies.XID):
            lost = f"({read(anomalies.GPU_LOST)}) == 1"
            # The code outlives the fault, so power that moves again tells of a recovery.
            since = f"(({power}) and {SAME_CARD} ({lost}))[{faults.RECOVERY_SECONDS}s:30s]"
            moves = f"changes({since}) >= {faults.POWER_CHANGES_OF_A_LIVE_GPU}"
            yield f"({lost}) unless {SAME_CARD} ({moves})"
        if self.survey.exports(anomalies.ENERGY_RATE):
            span = f"{faults.STILL_SECONDS}s"
            uses_none = f"({read(anomalies.EXPORTER_STALE, window=span)}) == 1"
            yield f"({uses_none}) and {SAME_CARD} (changes(({power})[{span}:30s]) == 0)"

    def _exporters(self, signal: Signal) -> list[Exporter]:
        """Those that give the signal here, the best first."""
        sources = signal.all_sources
        present = [each.exporter for each in self.survey.sources_of(signal)]
        usual = [each.exporter for each in sources if each.exporter is not Exporter.AGENT]
        return list(dict.fromkeys(present or usual[:1]))

    def _by_node(self, signal: Signal, device_labels: str) -> str:
        """A series for each device, with `node`. A node counts under one exporter only."""
        choices = []
        for exporter in self._exporters(signal):
            text, label = self._signal(signal, exporter), self._node_label(exporter)
            if not label:
                targets = renamed(self._once("node_target", "node, target"), "target", "instance")
                text = f"({text}) * on (instance) group_left (node) {targets}"
            elif label != "node":
                text = renamed(text, label, "node")
            choices.append(f"max by (node, {device_labels}) ({text})")
        return f"({' or on (node) '.join(choices)})"

    def held(self, signal: Signal, only: Sequence[Matcher], labels: str = OF_TASK) -> str:
        """A GPU signal, with a series for each device of each task."""
        device = f"{GPU_LABEL}, {MIG_LABEL}" if signal.per is Per.GPU else GPU_LABEL
        placed = self._once("gpu_placement", f"{labels}, node, {device}", *only)
        return f"{placed} * on (node, {device}) group_left () {self._by_node(signal, device)}"

    def per_task(self, signal: Signal, only: Sequence[Matcher], how: str = "avg") -> str:
        if signal.per.is_gpu:
            return f"{how} by ({OF_TASK}) ({self.held(signal, only)})"
        there = f"({self._once('worker_gpus', f'{OF_TASK}, node', *only)} > bool 0)"
        ports = f"{how} by (node) {self._by_node(signal, 'device, port')}"
        return f"{how} by ({OF_TASK}) ({there} * on (node) group_left () {ports})"

    def utilization(self, only: Sequence[Matcher] = (), by: str = "") -> str:
        return f"avg by ({by}) ({self.held(gpu.UTILIZATION, only, 'task_id, user')})"

    def recent_utilization(self, only: Sequence[Matcher]) -> str:
        held = self.held(gpu.UTILIZATION, only, "task_id")
        return f"avg(avg_over_time(({held})[5m:30s]) and ({held}))"

    def cluster_utilization(self) -> str:
        return f"avg({self._signal(gpu.UTILIZATION, Exporter.GPU)})"

    def gpus_used(self, idle_below_percent: float) -> str:
        peaks = f"max_over_time(({self._signal(gpu.UTILIZATION, Exporter.GPU)})[5m:30s])"
        return f"sum(max by (instance, node, gpu) ({peaks}) >= bool {idle_below_percent:g})"

    def low(self, only: Sequence[Matcher], percent: float, minutes: int, *, workers: bool) -> str:
        by = f"{OF_TASK}, worker" if workers else OF_TASK
        each = f"avg by ({by}) ({self.held(gpu.UTILIZATION, only, by)})"
        running = self._once("worker_gpus", by, *only)
        return f"(avg_over_time(({each})[{minutes}m:30s]) and {running}) < {percent:g}"

    def count_of(self, series: str) -> str:
        return self._counted(series, "")

    # One node, by the exporters' own labels where they allow it: that needs no placements.

    @cached_property
    def _uname_names_nodes(self) -> bool:
        series = self.survey.findings.identities.get("node_uname_info", [])
        names = ((each.get("nodename"), self.site.directory.node_of(each)) for each in series)
        return bool(series) and all(known in ("", given) for given, known in names)

    def node_variables(self) -> dict[str, str]:
        """The queries of `$node`, and of the hidden variables that list its targets."""
        variables = {"node": f"label_values({self.ours('node_gpus')}, node)"}
        if label := self._node_label(Exporter.GPU):
            probe = self.survey.series_of(Exporter.GPU)[0]["__name__"]
            variables["node"] = f"label_values({selector(probe, self.extra)}, {label})"
        for exporter in (Exporter.GPU, Exporter.NODE):
            if self._node_label(exporter):
                continue
            if exporter is Exporter.NODE and self._uname_names_nodes:
                named = [*self.extra, Matcher("nodename", "=", "$node")]
                query = f"label_values({selector('node_uname_info', named)}, instance)"
            else:
                targets = self.ours("node_target", Matcher("node", "=", "$node"))
                query = f"label_values({targets}, target)"
            variables[_targets_variable(exporter)] = query
        return variables

    def on_node(self, signal: Signal) -> str:
        def narrowed(exporter: Exporter) -> str:
            if label := self._node_label(exporter):
                return self._signal(signal, exporter, Matcher(label, "=", "$node"))
            targets = Matcher("instance", "=~", f"${_targets_variable(exporter)}")
            return self._signal(signal, exporter, targets)

        return " or on () ".join(f"({narrowed(each)})" for each in self._exporters(signal))

    def cards_on_node(self) -> str:
        return f"count(count by (gpu) ({self.on_node(gpu.TEMPERATURE)}))"

    # The agent's series, second by second.

    def agent_variables(self) -> dict[str, str]:
        metric, on_node = "trainvitals_rdma_transmit_bytes_total", Matcher("node", "=~", "$node")
        return {
            "node": f"label_values({selector(metric, self.extra)}, node)",
            "device": f"label_values({selector(metric, [*self.extra, on_node])}, device)",
        }

    def each_second(self, signal: Signal) -> str:
        def matchers(source: Source) -> Sequence[Matcher] | None:
            chosen = (Matcher("node", "=~", "$node"), Matcher("device", "=~", "$device"))
            return (*self.extra, *chosen) if source.exporter is Exporter.AGENT else None

        # Grafana's window holds four samples at least, over which `rate` would flatten a burst.
        return signal_promql(signal, matchers, window=RATE_WINDOW).replace("(rate(", "(irate(")

    # Slurm, where only our own sync knows it.

    def slurm_nodes(self) -> str:
        members = self._once("node_partition", "node")
        return f"{self._once('node_info', 'node, status, reason')} and on (node) {members}"

    def synced_slurm(self) -> SlurmQueries:
        def jobs(state: str, by: str = "") -> str:
            mine = (Matcher("status", "=", state), Matcher("partition", "!=", ""))
            return self._counted(self._once("task_info", "task_id, partition", *mine), by)

        def gpus(name: str) -> str:
            members = self._once("node_partition", "node, partition")
            each = self._once(name, "node")
            return f"sum by (partition) ({members} * on (node) group_left () {each})"

        def by_partition(state: str) -> Query:
            return Query(
                f"{jobs(state, 'partition')} or 0 * {gpus('node_gpus')}", label="partition"
            )

        share = f"100 * {gpus('node_gpus_allocated')} / {gpus('node_gpus')}"
        return SlurmQueries(
            "the console’s own sync",
            [Query(jobs(state), name=state) for state in ("running", "pending")],
            [Query(f"count by (status) ({self.slurm_nodes()})", label="status")],
            Query(share, label="partition"),
            "GPUs",
            by_partition("pending"),
            by_partition("running"),
        )


def _targets_variable(exporter: Exporter) -> str:
    return "gpu_targets" if exporter is Exporter.GPU else "node_targets"
