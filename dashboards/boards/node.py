"""One node: its GPUs, its faults, the tasks that ran on it, and its charts."""

import math
from dataclasses import replace
from functools import cached_property, partial

from django.db.models import Q

from common.templatetags.ui import tone_of
from dashboards import faults
from dashboards.boards.base import STATUS, TASK, VERDICT, Charts, catalogue_chart
from dashboards.boards.gpus import (
    FAULTS_SHOWN_SECONDS,
    FAULTY,
    GPU_COLUMNS,
    GpuDashboard,
    node_figures,
)
from dashboards.figures import Column, Record, Stat, Table, notice
from dashboards.readings import pods_during
from dashboards.snapshot import NodeState
from monitoring.catalogue import PANELS
from monitoring.catalogue.faults import xid_cause
from monitoring.charts.render import Renderer
from monitoring.events.searched import DAY, search_node
from monitoring.models import Event
from monitoring.store.task_reader import TaskReader
from repairs.faults import place_of
from tasks.models import Node, Pod, Task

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
MOST_LANES = 40


class NodeDashboard(GpuDashboard):
    id = "node"
    unsearched = ""

    @property
    def node(self) -> Node:
        return self.question.options["node"]

    @cached_property
    def _state(self) -> NodeState | None:
        return next((state for state in self.nodes if state.name == self.node.name), None)

    def stats(self) -> list[Stat]:
        values = node_figures(self.node, self._state)
        gpus = self.link(table="gpus")

        def stat(id: str, title: str, definition: str, url: str = "", unit: str = "count") -> Stat:
            value = None if values[id] == "" else values[id]
            return Stat(id, title, value, definition, url, unit, alarming=id == "gpus_faulty")

        # A drain's reason stands in the service card below.
        why = "" if self.node.status == "drain" else self.node.status_reason
        status = "As Kubernetes or Slurm reports it now."
        return [
            replace(stat("status", "Status", status, unit="text"), note=why, of_now=True),
            stat("address", "Address", "As reported, or as an admin gave it.", unit="text"),
            replace(
                stat("gpu_model", "GPU model", "From the GPU exporter.", unit="text"),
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
            told.append(notice("note", message))
        if self._events is not None and self.unsearched and not self.snapshot.problem:
            told.append(notice("warning", self.unsearched))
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
                    STATUS,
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
        day = question.start // DAY * DAY
        self.unsearched = search_node(self.cluster, self.node.name, day, question.at)
        start = min(question.start, question.at - FAULTS_SHOWN_SECONDS)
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
                "where": place_of(event),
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
            series["name"] = series["name"].removeprefix(f"{self.node} ")
        return panel
