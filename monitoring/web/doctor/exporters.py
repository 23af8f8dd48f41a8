"""Which exporter reports on which node, and whether its series can be read."""

import re
from dataclasses import dataclass, field

from django.db.models import Q

from common.formats import counted
from monitoring.catalogue import PANELS
from monitoring.catalogue.types import Exporter, Panel
from monitoring.custom.scrape_config import JOB as CUSTOM_JOB
from monitoring.frames.samples import Labels
from monitoring.prometheus import checkup
from monitoring.prometheus.client import Prometheus
from monitoring.prometheus.intake import is_stood_in
from monitoring.prometheus.nodes import NodeDirectory, known_nodes
from monitoring.prometheus.survey import Survey
from monitoring.web.doctor.checks import NAMES_LISTED, Check, State, some_of
from tasks.models import Pod, Status

GIVES = {
    Exporter.GPU: "every GPU chart",
    Exporter.NODE: "nodes' CPU, memory, disk, network and RDMA",
    Exporter.CADVISOR: "each Kubernetes pod's own CPU and memory",
    Exporter.KUBE: "Kubernetes owners, restarts and outcomes",
    Exporter.CGROUP: "each Slurm job's own CPU and memory",
    Exporter.AGENT: "RDMA by the second",
}
ON_EVERY_NODE = (Exporter.GPU, Exporter.NODE)
ESSENTIAL_PANELS = ("gpu-utilization", "gpu-memory-used", "gpu-power", "gpu-temperature")


@dataclass
class Coverage:
    """One exporter across the nodes, by their names."""

    exporter: Exporter
    name: str
    reporting: set[str] = field(default_factory=set)
    expected: set[str] = field(default_factory=set)
    # Scrapes that fail, with Prometheus's own error.
    down: dict[str, str] = field(default_factory=dict)

    @property
    def silent(self) -> set[str]:
        return (self.expected | set(self.down)) - self.reporting


class Rollcall:
    """A cluster's exporters as they are now."""

    def __init__(self, prometheus: Prometheus, survey: Survey) -> None:
        self.prometheus, self.survey = prometheus, survey
        cluster = prometheus.cluster
        self.directory = NodeDirectory(known_nodes(cluster), survey)
        running = Pod.objects.filter(task__cluster=cluster, ended_at=None, node__isnull=False)
        running = running.filter(started_at__isnull=False).filter(~Q(gpus=[]) | Q(gpu_count__gt=0))
        self.busy_nodes = set(running.values_list("node__name", flat=True))
        self.gpu_nodes = self.busy_nodes | {
            *cluster.nodes.filter(gpu_count__gt=0).values_list("name", flat=True),
            *map(self.node_of, survey.series_of(Exporter.GPU)),
        }
        self._failing = checkup.targets(prometheus, up=False)
        self.coverage = {exporter: self._cover(exporter) for exporter in GIVES}

    def node_of(self, labels: Labels) -> str:
        return self.directory.best_name(self.directory.origin_of(labels)) or "unnamed"

    def _cover(self, exporter: Exporter) -> Coverage:
        seen = self.survey.series_of(exporter)
        fresh = checkup.reporting_now(self.prometheus, self.survey, exporter)
        coverage = Coverage(exporter, self.survey.name_of(exporter), set(map(self.node_of, fresh)))
        if is_stood_in(self.survey, exporter):
            coverage.name = f"{'GPUs' if exporter is Exporter.GPU else 'Host'}, by the agent"
        elif exporter is Exporter.GPU and len(self.survey.vendors) > 1:
            coverage.name = "GPU exporters"
        elif exporter is Exporter.AGENT and is_stood_in(self.survey, Exporter.GPU):
            coverage.name = "RDMA, by the agent"
        if exporter in ON_EVERY_NODE:
            coverage.expected = self.gpu_nodes
        elif exporter is Exporter.AGENT:
            coverage.expected = set(map(self.node_of, seen))
        # One job may scrape several exporters, so its port tells them apart.
        kinds = {_kind_of(labels) for labels in seen}
        instances = {labels.get("instance") for labels in seen}
        others = {
            labels.get("instance")
            for other in Exporter
            if other is not exporter
            for labels in self.survey.series_of(other)
        }
        called = re.compile("|".join(each.called for each in self.survey.vendors), re.I)
        failing = [
            target
            for target in self._failing
            if target.get("instance") in instances
            or (_kind_of(target) in kinds and target.get("instance") not in others)
            or (exporter is Exporter.GPU and called.search(target.get("job", "")))
        ]
        # A target's own labels may not name its node, while its series did.
        names = {labels.get("instance"): self.node_of(labels) for labels in seen}
        errors = checkup.scrape_errors(self.prometheus, {each.get("job", "") for each in failing})
        for target in failing:
            job, instance = target.get("job", ""), target.get("instance", "")
            name = names.get(instance) or self.node_of(target)
            coverage.down[name] = errors.get((job, instance), f"the scrape of {instance} fails")
        return coverage


def _kind_of(target: Labels) -> tuple[str, str]:
    return target.get("job", ""), target.get("instance", "").partition(":")[2]


def exporter_checks(rollcall: Rollcall) -> list[Check]:
    return [_exporter(each, rollcall.busy_nodes) for each in rollcall.coverage.values()]


def _exporter(coverage: Coverage, busy_nodes: set[str]) -> Check:
    exporter, title, silent = coverage.exporter, coverage.name, coverage.silent
    is_gpu = exporter is Exporter.GPU
    details = [f"{name}: {error}" for name, error in sorted(coverage.down.items())[:NAMES_LISTED]]
    if not coverage.reporting:
        if exporter not in ON_EVERY_NODE and not silent:
            return Check(title, State.NOTE, f"Not found. It would give {GIVES[exporter]}.")
        return Check(
            title,
            State.BROKEN if is_gpu else State.WARNING,
            f"Prometheus has no current series from it. It gives {GIVES[exporter]}.",
            f"Run it{' on ' + some_of(silent) if silent else ' on each GPU node'}, and have "
            "this Prometheus scrape it. Check the cluster's extra matchers too.",
            details,
        )
    if not silent:
        where = (
            "" if exporter is Exporter.KUBE else f" on {counted(len(coverage.reporting), 'node')}"
        )
        return Check(title, State.OK, f"Reporting{where}.")
    # A node that is idle and has no target may simply be switched off.
    is_broken = is_gpu and bool(silent & (busy_nodes | set(coverage.down)))
    return Check(
        title,
        State.BROKEN if is_broken else State.WARNING,
        f"Silent on {len(silent):,} of {counted(len(silent | coverage.reporting), 'node')}: "
        f"{some_of(silent)}.",
        "Start it there. If it runs, its series do not name the node: give the node its "
        "address, or set the node label in the cluster's dialect.",
        details,
    )


def dialect_check(survey: Survey) -> Check:
    series, found = survey.series_of(Exporter.GPU), survey.detected()
    if not series:
        return Check("Dialect", State.NOTE, "There are no GPU series to tell it from.")
    present = {name for labels in series for name in labels} - {"__name__"}
    details = [f"The GPU series' labels: {', '.join(sorted(present))}."]
    for chosen in filter(None, (survey.dialect.pod_label, survey.dialect.namespace_label)):
        if chosen not in present:
            summary = f"The cluster's settings name the label {chosen}, which no GPU series has."
            return Check("Dialect", State.WARNING, summary, "Correct it, or clear it.", details)
    nodes = survey.dialect.node_label or found["node_label"]
    advice = " ".join(each.name_owners for each in survey.vendors)
    if not found["pod_label"] and not any(each.can_name_owners for each in survey.vendors):
        return Check("Dialect", State.NOTE, f"Nodes are named by {nodes}.", advice)
    if not found["pod_label"]:
        return Check(
            "Dialect",
            State.WARNING,
            f"No GPU series names its owner, so tasks cannot be found in Prometheus. "
            f"Nodes are named by {nodes}.",
            f"{advice} An idle cluster has no owners either.",
            details,
        )
    summary = f"GPUs' owners are named by {found['pod_label']}, and nodes by {nodes}."
    return Check("Dialect", State.OK, summary)


def signals_check(survey: Survey) -> Check:
    if not survey.names:
        return Check("Signals", State.NOTE, "There is no exporter to tell them from.")
    missing = [
        panel
        for panel in PANELS.values()
        if not any(map(survey.exports, filter(None, (panel.signal, panel.node_signal))))
    ]
    summary = f"{len(PANELS) - len(missing)} of {len(PANELS)} charts have their metric."
    if not missing:
        return Check("Signals", State.OK, summary)
    essential = [panel.title for panel in missing if panel.id in ESSENTIAL_PANELS]
    return Check(
        "Signals",
        State.WARNING if essential else State.NOTE,
        summary + (f" Among the missing: {', '.join(essential)}." if essential else ""),
        " ".join(f"For a GPU's metric: {v.enable}" for v in survey.vendors if v.enable),
        [_what_it_needs(panel, survey) for panel in missing],
    )


def _what_it_needs(panel: Panel, survey: Survey) -> str:
    signal = panel.node_signal or panel.signal
    programs = {"", *(vendor.exporter for vendor in survey.vendors if vendor.enable)}
    if not (sources := [each for each in signal.all_sources if each.program in programs]):
        return f"{panel.title}: not reported by this GPU."
    source = survey.advised(sources)
    exporter = source.program or source.exporter
    return f"{panel.title}: {source.metric}, from {exporter}. {signal.enable}".strip()


def custom_metrics_check(prometheus: Prometheus) -> Check:
    title = "Custom metrics"
    up, down = (
        len(checkup.targets(prometheus, up=state, job=CUSTOM_JOB)) for state in (True, False)
    )
    if up or down:
        summary = f"Prometheus scrapes {counted(up + down, 'endpoint')} of running tasks"
        failing = f"; {down:,} cannot be read, and each task's Custom perspective says why"
        state = State.NOTE if down else State.OK
        return Check(title, state, f"{summary}{failing if down else ''}.")
    waiting = prometheus.cluster.tasks.filter(status=Status.RUNNING, monitor_enabled=True).count()
    if not waiting:
        return Check(title, State.NOTE, "No running task has Metrics Monitor on.")
    return Check(
        title,
        State.WARNING,
        f"Metrics Monitor is on for {counted(waiting, 'running task')}, and Prometheus has no "
        f"target in the job {CUSTOM_JOB}.",
        "Unless it scrapes those pods already, add the lines shown in the cluster's settings.",
    )
