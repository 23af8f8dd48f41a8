"""The list of nodes, and one node."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial

from django.db.models import Q, QuerySet

from monitoring.catalogue import PANELS
from monitoring.dashboards import faults
from monitoring.dashboards.boards.base import NODE, TASK, VERDICT, Charts, catalogue_chart, equals
from monitoring.dashboards.boards.cluster import FAULTY, GPU_COLUMNS, GpuDashboard
from monitoring.dashboards.figures import Column, Record, Stat, Table, weighted_mean
from monitoring.dashboards.readings import pods_during
from monitoring.dashboards.snapshot import NodeState
from monitoring.events import xid_cause
from monitoring.models import Event
from monitoring.panels.render import Renderer
from monitoring.prometheus.client import PrometheusError
from monitoring.series.holdings import merged
from monitoring.series.placements import Span
from monitoring.series.reader import TaskReader
from tasks.access import visible_nodes
from tasks.models import Node, Pod, Task
from tasks.templatetags.ui import tone_of

SECTIONS = {
    "GPUs": (
        *("gpu-utilization", "gpu-memory-used", "gpu-power", "gpu-temperature", "gpu-sm-clock"),
        *("gpu-memory-clock", "gpu-memory-copy", "gpu-encoder", "gpu-nvlink-throughput"),
        *("gpu-xid", "gpu-ecc-uncorrected", "gpu-ecc-corrected"),
    ),
    "InfiniBand and RoCE": (
        *("rdma-transmit", "rdma-receive", "rdma-link-state"),
        *("rdma-link-down", "rdma-error-recovery", "rdma-errors"),
    ),
    "System": (
        *("cpu-utilization", "cpu-frequency", "load", "memory-used", "memory-utilization"),
        *("filesystem-used", "filesystem-available", "disk-read", "disk-write"),
        *("network-receive", "network-transmit", "nfs-operations", "nfs-read", "nfs-write"),
    ),
}
FAILURES = (
    "A failure is a hardware Xid, an uncorrected ECC error, a failed row remapping, an RDMA link "
    "going down or the node not being ready. Events less than an hour apart are one."
)
# The history on a node's page reaches back at least this far, whatever its charts show.
HISTORY_SECONDS = 30 * 86400
HEALTH_BY_URGENCY = ("faulty", "unmeasured", "throttled", "healthy")
MOST_LANES = 40


def _summary(state: NodeState | None) -> Record:
    gpus = state.gpus if state else []
    healths = [gpu.health for gpu in gpus]
    seen = any(health != "unmeasured" for health in healths)
    mean = weighted_mean((gpu.utilization, 1) for gpu in gpus)
    return {
        "health": min(healths, key=HEALTH_BY_URGENCY.index, default=None),
        "gpus_allocated": state.allocated if state else None,
        "gpus_used": sum(gpu.used for gpu in gpus) if mean is not None else None,
        "gpus_faulty": healths.count("faulty") if seen else None,
        "gpu_utilization": None if mean is None else round(mean, 2),
    }


class NodeBoard(GpuDashboard):
    @cached_property
    def own_spans(self) -> dict[str, list[Span]]:
        """When a member's tasks were on each node, which is when they may see what it did."""
        spans = defaultdict(list)
        pods = Pod.objects.filter(task__in=self.tasks, node__isnull=False, started_at__isnull=False)
        for node, started, *ends in pods.values_list(
            "node__name", "started_at", "ended_at", "task__ended_at"
        ):
            ended = next((end.timestamp() for end in ends if end), math.inf)
            spans[node].append((started.timestamp() if started else ended, ended))
        return {node: merged(each) for node, each in spans.items()}

    def seen(self, events: QuerySet[Event]) -> list[Event]:
        if self.is_admin:
            return list(events)
        # The fault that ends a task is scraped a little after its end.
        return [
            event
            for event in events
            if any(
                start <= event.time.timestamp() <= end + 2 * event.interval_seconds
                for start, end in self.own_spans.get(event.node, ())
            )
        ]


class NodesDashboard(NodeBoard):
    id = "nodes"
    default_range = ("Last 30 days", HISTORY_SECONDS)

    def stats(self) -> list[Stat]:
        return []

    def tables(self) -> list[Table]:
        return [
            Table(
                "repeated_failures",
                "Nodes that fail again and again",
                f"Two or more failures in this range. {FAILURES}",
                (
                    NODE,
                    Column("failures", "Failures", "count"),
                    Column("last_failure_at", "Last", "time"),
                    Column("last_failure", "What happened last", "prose"),
                ),
                lambda: sorted(
                    (row for row in self._rows if row["failures"] > 1),
                    key=lambda row: (-row["failures"], -row["last_failure_at"].timestamp()),
                ),
                "No node is known to have failed twice in this range.",
                shown=5,
            ),
            Table(
                "nodes",
                "Nodes",
                "Status is the scheduler’s. Health is that of the node’s worst GPU."
                + ("" if self.is_admin else " You see readings while one of your tasks is on it."),
                (
                    replace(NODE, below="address"),
                    Column("status", "Status", "status", below="status_reason"),
                    Column("health", "GPU health", "status"),
                    Column("gpu_model", "GPU model"),
                    Column("gpus", "GPUs", "count"),
                    Column("gpus_allocated", "Allocated", "count"),
                    Column("gpu_utilization", "Utilization", "meter"),
                    Column("cpu_cores", "Cores", "count"),
                    Column("memory_bytes", "Memory", "bytes"),
                    Column("failures", "Failures", "count"),
                ),
                lambda: self._rows,
                "No node is known yet. Nodes appear once Prometheus has their exporters’ metrics.",
                shown=50,
                filters={"health": equals("health"), "status": equals("status")},
            ),
        ]

    @cached_property
    def _rows(self) -> list[Record]:
        question = self.question
        states = {state.name: state for state in self.nodes}
        failed = defaultdict(list)
        events = faults.events_in(self.cluster, question.start, question.at)
        for event in self.seen(events.filter(faults.failure())):
            failed[event.node].append(event)
        rows = []
        for node in visible_nodes(question.person).filter(cluster=self.cluster):
            state, own = states.get(node.name), failed[node.name]
            rows.append(
                {"id": node.pk, "node": node.name, "_node_url": f"/nodes/{node.pk}/"}
                | _facts(node, state)
                | _summary(state)
                | {
                    "failures": faults.failures(event.time for event in own),
                    "last_failure_at": own[-1].time if own else None,
                    "last_failure": _described(own[-1]) if own else "",
                }
            )
        return rows


def _facts(node: Node, state: NodeState | None) -> Record:
    return {
        "address": ", ".join(node.addresses),
        "status": node.status or None,
        "status_reason": node.status_reason,
        "gpu_model": node.gpu_model,
        "gpus": len(state.gpus) if state else node.gpu_count,
        "cpu_cores": node.cpu_cores,
        "memory_bytes": node.memory_bytes,
    }


def _place(event: Event) -> str:
    return f"GPU {event.gpu}" if event.gpu else event.device


def _described(event: Event) -> str:
    return ": ".join(filter(None, (_place(event), event.message)))


class NodeDashboard(NodeBoard):
    id = "node"
    unsearched = ""

    @property
    def node(self) -> Node:
        return self.question.options["node"]

    @cached_property
    def _state(self) -> NodeState | None:
        return next((state for state in self.nodes if state.name == self.node.name), None)

    def stats(self) -> list[Stat]:
        values = _facts(self.node, self._state) | _summary(self._state)
        gpus = self.link(table="gpus")

        def stat(id: str, title: str, definition: str, url: str = "", unit: str = "count") -> Stat:
            value = None if values[id] == "" else values[id]
            return Stat(id, title, value, definition, url, unit, alarming=id == "gpus_faulty")

        status = "As Kubernetes or Slurm reports it now."
        return [
            replace(stat("status", "Status", status, unit="text"), note=self.node.status_reason),
            stat("address", "Address", "As reported, or as an admin gave it.", unit="text"),
            replace(
                stat("gpu_model", "GPU model", "From dcgm-exporter.", unit="text"),
                note=self.node.gpu_driver and f"Driver {self.node.gpu_driver}",
            ),
            stat("cpu_cores", "CPU cores", "Logical cores."),
            stat("memory_bytes", "Memory", "The machine’s own memory.", unit="bytes"),
            stat("gpus", "GPUs", "Physical cards. One that MIG splits is one.", gpus),
            stat("gpus_allocated", "Allocated", "Cards that a running task holds.", gpus),
            stat(
                "gpu_utilization",
                "GPU utilization",
                "The mean of all its cards over the last five minutes.",
                gpus,
                "percent",
            ),
            stat("gpus_faulty", "Faulty", FAULTY, gpus),
        ]

    def notices(self) -> list[Record]:
        told = super().notices()
        if not self.is_admin:
            message = "You see this node’s readings for the times when one of your tasks was on it."
            told.append({"kind": "note", "message": message})
        if self._events is not None and self.unsearched and not self.snapshot.problem:
            told.append({"kind": "warning", "message": self.unsearched})
        return told

    def tables(self) -> list[Table]:
        return [
            Table(
                "gpus",
                "GPUs",
                "Each card, with its mean utilization over the last five minutes.",
                GPU_COLUMNS[1:],
                lambda: self.gpu_rows([self._state] if self._state else []),
                "No GPU of this node is known."
                if self.is_admin
                else "None of your tasks is on it.",
                shown=16,
            ),
            Table(
                "faults",
                "Fault history",
                "Errors and reboots in this range and the last 30 days, newest first.",
                (
                    Column("time", "Time", "time"),
                    Column("severity", "Severity", "status"),
                    Column("message", "What happened", "prose", below="where"),
                ),
                self._fault_rows,
                "No event is on record.",
                shown=5,
            ),
            Table(
                "tasks",
                "Tasks that ran here",
                "Each pod that was on this node in this range, newest first.",
                (
                    TASK,
                    Column("pod", "Pod"),
                    Column("status", "Status", "status"),
                    VERDICT,
                    Column("gpus", "GPUs"),
                    Column("started_at", "Started", "time"),
                    Column("ended_at", "Ended", "time"),
                ),
                self._task_rows,
                "No task ran here in this range.",
                shown=0,
            ),
        ]

    @cached_property
    def _events(self) -> list[Event]:
        question = self.question
        try:
            if not faults.search_node(self.cluster, self.node.name, question.start, question.at):
                self.unsearched = "This range’s earlier events are still being searched for."
        except PrometheusError as error:
            self.unsearched = f"The fault history may be incomplete. {error}"
        start = min(question.start, question.at - HISTORY_SECONDS)
        events = faults.events_in(self.cluster, start, question.at).filter(node=self.node.name)
        events = events.exclude(Q(kind="profiling-paused") | Q(kind="restart"))
        return self.seen(events.order_by("-time", "gpu"))

    def _fault_rows(self) -> list[Record]:
        return [
            {
                "time": event.time,
                "kind": event.kind,
                "severity": event.severity,
                "gpu": event.gpu or None,
                "device": event.device or None,
                "code": event.code,
                "cause": xid_cause(event.code) if event.kind == "xid" and event.code else None,
                "where": _place(event),
                "message": event.message,
            }
            for event in self._events
        ]

    @cached_property
    def _pods(self) -> list[Pod]:
        everyone = Task.objects.filter(cluster=self.cluster)
        pods = pods_during(everyone, self.question.start, self.question.at).filter(node=self.node)
        related = ("node", "task__team", "task__verdict")
        return list(
            pods.filter(task__in=self.tasks).select_related(*related).order_by("-started_at")
        )

    def _task_rows(self) -> list[Record]:
        return [
            self.task_row(pod.task)
            | {
                "pod": pod.name,
                "status": pod.status,
                "gpus": ", ".join(pod.gpu_names),
                "started_at": pod.started_at,
                "ended_at": pod.ended_at,
            }
            for pod in self._pods
        ]

    def timeline(self) -> Record:
        """A lane for each task, with a bar for each of its pods here."""
        start, end = self.question.start, self.question.at
        lanes: dict[int, Record] = {}
        for pod in self._pods:
            assert pod.started_at
            ended = pod.ended_at or pod.task.ended_at
            left = max(pod.started_at.timestamp(), start)
            right = min(ended.timestamp() if ended else end, end)
            lane = lanes.setdefault(pod.task_id, {"task": pod.task, "bars": []})
            lane["bars"].append(
                {
                    "pod": pod,
                    "tone": tone_of(pod.status),
                    "left": f"{100 * (left - start) / max(end - start, 1):.2f}",
                    "width": f"{100 * (right - left) / max(end - start, 1):.2f}",
                }
            )
        shown = list(lanes.values())[:MOST_LANES]
        return {"lanes": shown, "tasks": len(lanes), "start": start, "end": end}

    @cached_property
    def _renderer(self) -> Renderer:
        spans = [(0.0, math.inf)] if self.is_admin else self.own_spans.get(self.node.name, [])
        reader = TaskReader.for_node(self.cluster, self.node.name, spans)
        return Renderer(reader, "node", self.window)

    def charts(self) -> Charts:
        return {
            id: (PANELS[id].title, partial(self._chart, id))
            for section in SECTIONS.values()
            for id in section
        }

    def _chart(self, id: str) -> Record:
        panel = catalogue_chart(self._renderer, PANELS[id])
        for series in panel["series"]:
            # The page is about one node, so each line need not repeat its name.
            series["name"] = series["name"].removeprefix(f"{self.node.name} ")
        return panel
