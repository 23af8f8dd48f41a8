"""Why a chart is empty, or partly so: the one reason that the evidence supports, and what to do."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from monitoring.attribution.placements import Placements
from monitoring.catalogue import spelled
from monitoring.catalogue.types import Exporter, Per, Signal
from monitoring.catalogue.vendors import gpu_of, labels_for
from monitoring.catalogue.vendors.record import Vendor
from monitoring.frames.frame import Window
from monitoring.prometheus import evidence
from monitoring.prometheus.dialect import HOST_LABELS
from monitoring.prometheus.fetch import Site
from monitoring.prometheus.intake import is_stood_in
from monitoring.store.task_reader import TaskReader
from tasks.models import Task

Reason = dict[str, Any]

# An exporter's refresh, a scrape, and a second sample for a rate.
FIRST_SAMPLE_INTERVALS = 3
FIRST_SAMPLE_SECONDS = 30
LATELY_SECONDS = 300
MOST_NAMED = 3


def reason(kind: str, message: str, **next_step: Any) -> Reason:
    return {"reason": kind, "message": message, **next_step}


def some(names: Iterable[str]) -> str:
    """List a few names, and count the rest."""
    unique = sorted(set(names))
    more = len(unique) - MOST_NAMED
    return ", ".join(unique[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def lifetime_reason(
    task: Task, placements: Placements, start: float, end: float, now: float
) -> Reason | None:
    """Return the reason, if no pod ran in the range. This asks Prometheus nothing."""
    if not placements or placements.life[0] > now:
        if task.started_at and task.started_at.timestamp() <= now and not task.pods.exists():
            return reason(
                "not-applicable",
                "This task has no pods yet. Add them, with their nodes, to see charts.",
            )
        return reason(
            "not-started", "Nothing has started yet. Charts begin when the first pod runs."
        )
    if placements.during(start, min(end, now)) and start <= now:
        return None
    first, last = placements.life
    action = {"label": "Show the task's life", "start": int(first), "end": int(min(last, now)) + 1}
    return reason(
        "outside-task-lifetime", "Nothing of this task ran in the chosen range.", action=action
    )


def inapplicable(signal: Signal, placements: Placements, *, whole_nodes: bool) -> Reason | None:
    if signal.per.is_gpu and not whole_nodes:
        if all(each.gpu_count == 0 and not each.gpus for each in placements.all):
            return reason("not-applicable", "No GPU was requested.")
    elif signal.per is not Per.POD and not placements.by_node:
        return reason("not-applicable", "No node is recorded for this task's pods.")
    return None


def retention_reason(reader: TaskReader, start: float, end: float) -> Reason | None:
    """Return the reason, if Prometheus has forgotten the span."""
    fetcher = reader.cluster.fetcher
    if reader.now - end < 3600 or any(map(fetcher.holds_samples_at, (end - 30, (start + end) / 2))):
        return None
    kept = evidence.retention_seconds(fetcher.prometheus)
    if kept is not None and end < reader.now - kept:
        span = f"{kept / 86400:g} days" if kept >= 2 * 86400 else f"{kept / 3600:g} hours"
        cause = f"Prometheus keeps {span}, and this is older."
    elif not fetcher.site(Window.covering(start, end)).survey.names and fetcher.holds_samples_at(
        reader.now - 60
    ):
        cause = "Prometheus has nothing from that time, although it has newer samples."
    else:
        return None
    return reason("past-retention", f"{cause} It was not archived in time.")


def missing_reason(
    reader: TaskReader, signals: Sequence[Signal], silent: Placements, window: Window
) -> Reason:
    """Explain why these placements have none of the signals, the most general of which is last."""
    start, end = max(window.opens, silent.life[0]), min(window.last, silent.life[1], reader.now)
    site = reader.cluster.fetcher.site(window.clip(start, end))
    signal = signals[-1]
    exporter = _exporter_of(signal, site)
    vendor = _vendor_of(signal, site, silent)
    if vendor and signal.id not in vendor.sources:
        return _not_reported(vendor, site)
    interval, called = site.survey.interval_of(exporter), vendor.exporter if vendor else exporter
    if vendor and signal.sources:
        signal = replace(signal, sources=tuple(s for s in signal.sources if s.program == called))
    down = evidence.down_targets(reader.cluster.prometheus, site, exporter, start, end)
    if concerned := [
        each for each in down if each.node in silent.by_node or exporter is Exporter.KUBE
    ]:
        where = f" on {some(each.node for each in concerned)}" if concerned[0].node else ""
        fix = f"curl -s http://{concerned[0].instance}/metrics | head"
        is_over = reader.now - end > LATELY_SECONDS + 2 * interval
        state = (
            f"was down{where} then" if is_over else f"is down{where}: Prometheus cannot scrape it"
        )
        return reason("exporter-down", f"{called} {state}.", fix=fix)
    is_exported = (
        bool(spelled(signal.sources, site.survey.names))
        if vendor
        else any(map(site.survey.exports, signals))
    )
    youngest = min(each.start for each in silent.all)
    wait = FIRST_SAMPLE_INTERVALS * interval + FIRST_SAMPLE_SECONDS
    is_young = (
        reader.now - max(youngest, window.opens) < wait and silent.life[1] >= reader.now - wait
    )
    if is_young and (is_exported or not site.survey.names):
        return reason(
            "waiting-for-data", f"The first samples are due within {wait:.0f} s of the start."
        )
    if forgotten := retention_reason(reader, start, end):
        return forgotten
    if is_exported and end - start < interval and silent.life[1] < reader.now:
        return reason(
            "not-applicable", f"This is shorter than the {interval:g} s between two scrapes."
        )
    if not is_exported:
        return _not_exported(signal, exporter, site, vendor)
    if evidence.was_silent(reader.cluster.prometheus, site, exporter, silent.scope, start + 1, end):
        where = some(silent.by_node)
        return reason("exporter-down", f"Nothing arrived from {called} on {where} at that time.")
    return _unmatched(signal, exporter, site, silent, vendor)


def _vendor_of(signal: Signal, site: Site, silent: Placements) -> Vendor | None:
    """Return whose exporter speaks for these GPUs; of several, one that has the signal."""
    if not signal.per.is_gpu:
        return None
    there = {site.vendors[node] for node in silent.by_node if node in site.vendors}
    vendors = [vendor for vendor in site.survey.vendors if vendor in there or not there]
    return next((vendor for vendor in vendors if signal.id in vendor.sources), vendors[0])


def _not_reported(vendor: Vendor, site: Site) -> Reason:
    through = "nvidia-smi" if is_stood_in(site.survey, Exporter.GPU) else vendor.exporter
    message = f"This is not reported by this GPU, through {through}. That is no fault."
    return reason("not-applicable", message)


def _exporter_of(signal: Signal, site: Site) -> Exporter:
    """Return the exporter that should have given the signal here."""
    if signal.per.is_gpu:
        return Exporter.GPU
    usual = [each for each in signal.all_sources if each.exporter is not Exporter.AGENT]
    present = [
        each for each in site.survey.sources_of(signal) if each.exporter is not Exporter.AGENT
    ]
    return (present or usual or signal.all_sources)[0].exporter


def _metric_of(signal: Signal, exporter: Exporter, site: Site) -> str:
    while signal.formula:
        lacking = [each for each in signal.formula.inputs if not site.survey.exports(each)]
        signal = (lacking or signal.formula.inputs)[0]
    sources = [each for each in signal.sources if each.exporter is exporter] or signal.sources
    return site.survey.advised(sources).metric


def _not_exported(signal: Signal, exporter: Exporter, site: Site, vendor: Vendor | None) -> Reason:
    metric = _metric_of(signal, exporter, site)
    message = f"Prometheus has no {metric}."
    if vendor is None and is_stood_in(site.survey, Exporter.NODE):
        if signal.per is Per.PORT:
            advice = "If this machine has RDMA ports, turn on second-level monitoring."
            return reason("not-applicable", f"No RDMA port is reported. {advice}")
        if exporter is Exporter.NODE:
            return reason("metric-not-exported", f"The agent does not read this; {exporter} does.")
        if exporter is Exporter.CADVISOR and not site.survey.has(Exporter.KUBE):
            return reason("not-applicable", "Only Kubernetes pods have this.")
    if not site.survey.has(exporter):
        return reason(
            "metric-not-exported",
            f"{message} Is {site.survey.name_of(exporter)} installed and scraped?",
        )
    if vendor is None:
        advice = (
            signal.enable or f"Check that {exporter} gives it, and that no relabelling drops it."
        )
        return reason("metric-not-exported", f"{message} {advice}")
    if not vendor.enable:
        return _not_reported(vendor, site)
    needs = f" {vendor.enable_profiling}" if signal.profiled else ""
    kind = "counter" if signal.unit == "count" else "gauge"
    fix = vendor.enable_line.format(metric=metric, kind=kind, signal=signal.id)
    return reason("metric-not-exported", f"{message} {vendor.enable}{needs}", fix=fix)


def _unmatched(
    signal: Signal, exporter: Exporter, site: Site, silent: Placements, vendor: Vendor | None
) -> Reason:
    """The metric exists, but not for these pods or nodes."""
    nodes, directory, called = (
        some(silent.by_node),
        site.directory,
        vendor.exporter if vendor else exporter,
    )
    if signal.per is Per.POD:
        if not silent.scope.pods:
            return reason("not-applicable", "Only Kubernetes pods have this.")
        if signal.formula and signal.formula.needs_all:
            return reason("not-applicable", "Only a pod with a limit has this.")
        pods = some(f"{namespace}/{pod}" for namespace, pod in silent.scope.pods)
        return reason(
            "labels-do-not-match",
            f"Looked for the namespace and pod {pods}, but {exporter} has no such series.",
        )
    series = site.survey.series_of(exporter)
    named = {*silent.by_workload}
    workload_of = site.survey.workloads.workload_of
    theirs = [
        each
        for each in series
        if directory.node_of(each) in silent.by_node or workload_of(each) in named
    ]
    if series and not theirs:
        shown = ("node", *HOST_LABELS, "nodename", "instance")
        found = some(
            " ".join(f"{n}={each[n]}" for n in shown if n in each)
            for each in series
            if not directory.node_of(each)
        )
        return reason(
            "labels-do-not-match",
            f"Looked for {nodes or 'the pods'} by name and address in {called}'s series. "
            + (f"Found instead: {found}. " if found else "All of them belong to other nodes. ")
            + "Give the node its address, or set the node label in the cluster's settings.",
        )
    undeclared = [each for each in silent.all if not each.gpus]
    if vendor and undeclared and not any(workload_of(each) in named for each in theirs):
        job = (*vendor.labels.job, *labels_for("job"))[0]
        wanted = some(
            each.workloads[0].replace("slurm:", f"{job}=") for each in undeclared if each.workloads
        )
        labels = {name for each in theirs for name in each} & {
            "pod",
            "exported_pod",
            "pod_name",
            job,
        }
        # The other owners are not named: they may be another team's.
        found = (
            f"other values of {some(labels)}"
            if labels
            else f"no pod, exported_pod, pod_name or {job} label"
        )
        if wanted:
            return reason(
                "labels-do-not-match",
                f"Looked for {wanted} on the GPUs of {nodes or 'the cluster'}, and found {found}. "
                "List the pod's GPUs, or check its namespace and name.",
            )
    listed = [name for each in silent.all for name in each.gpus if name.by in ("gpu", "uuid")]
    cards = [gpu_of(site.survey.completed(each)) for each in theirs if signal.per.is_gpu]
    if listed and cards and not any(name.card in (c.gpu, c.uuid) for name in listed for c in cards):
        found = some(card.gpu for card in cards)
        return reason(
            "labels-do-not-match",
            f"Looked for GPU {some(name.card for name in listed)} on {nodes}; found GPU {found}.",
        )
    if cards and all(card.mig for card in cards):
        return reason(
            "not-applicable",
            "This is not reported by this GPU while it is split into instances, as with MIG.",
        )
    if vendor and not vendor.enable:
        return _not_reported(vendor, site)
    metric = _metric_of(signal, exporter, site)
    return reason(
        "metric-not-exported",
        f"{called} gave no plausible {metric} for these devices then. {signal.enable}".strip(),
    )
