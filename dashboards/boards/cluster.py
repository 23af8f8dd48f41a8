"""The whole cluster: what is there, what is held, what is used and what is broken."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np

from common.formats import percent
from dashboards.boards.base import TASK, VERDICT, Charts
from dashboards.boards.gpus import FAULTY, GPU_COLUMNS, GpuDashboard
from dashboards.counts import Counts, counts_over
from dashboards.figures import Column, Record, Stat, Table, chart, line, no_data, notice
from dashboards.hours import Hours
from dashboards.ledger import Ledger, most_idle
from dashboards.snapshot import Snapshot
from monitoring import conf
from monitoring.frames.frame import Matrix
from tasks.models import Task

WASTERS_SHOWN = 8
NO_READINGS = no_data(
    "metric-not-exported",
    "Prometheus has no GPU readings of this cluster’s nodes in this range. They come from "
    "a GPU exporter; Settings, Data sources checks each link.",
)
GPU_STATES: dict[str, Callable[[Record], bool]] = {
    "allocated": lambda row: row["allocated"],
    "free": lambda row: not row["allocated"],
    "used": lambda row: row["used"],
    "faulty": lambda row: row["health"] == "faulty",
    "unmeasured": lambda row: row["health"] == "unmeasured",
}


class ClusterDashboard(GpuDashboard):
    id = "cluster"

    def stats(self) -> list[Stat]:
        counts, idle_below = self.snapshot.counts, conf.IDLE_BELOW_PERCENT.value
        total, faulty = counts["gpus_total"], counts["gpus_faulty"]
        rate = 100 * faulty / total if faulty is not None and total else None
        unmeasured = counts["gpus_unmeasured"]

        def gpus(id: str, title: str, definition: str, state: str = "", **more: Any) -> Stat:
            url = self.link(table="gpus", **{"state": state} if state else {})
            value = counts[id]
            return Stat(id, title, None if value is None else int(value), definition, url, **more)

        def share(id: str) -> str:
            count = counts[id]
            return f"{percent(100 * count / total)} of all" if count is not None and total else ""

        tasks, workers = (self.link("/training/", table=name) for name in ("tasks", "workers"))
        return [
            *self.worker_stats(self.running.count(), (tasks, workers, f"{tasks}&sort=utilization")),
            replace(
                gpus("gpu_nodes", "GPU nodes", "Nodes with at least one of the GPUs counted here."),
                url=self.link("/nodes/"),
            ),
            gpus(
                "gpus_total",
                "GPUs",
                "Physical cards: those that reported in about the last day, and those of nodes "
                "that the scheduler lists or a task holds. A card split by MIG is one.",
            ),
            gpus(
                "gpus_allocated",
                "Allocated",
                "Cards that a running task holds. A shared card, or one split by MIG, is one.",
                "allocated",
                note=share("gpus_allocated"),
            ),
            gpus(
                "gpus_used",
                "Used",
                f"Cards with a reading of {idle_below:g}% or more in the last five minutes, "
                "whether or not a task holds them.",
                "used",
                note=share("gpus_used"),
            ),
            gpus(
                "gpus_faulty",
                "Faulty",
                FAULTY,
                "faulty",
                alarming=True,
                note="" if rate is None else _faulty_note(rate, self.snapshot),
            ),
            gpus(
                "gpus_unmeasured",
                "Not reporting",
                "Cards with no reading in the last five minutes, because their node or its "
                "exporter is silent. They are neither used nor faulty nor healthy.",
                "unmeasured",
                alarming=bool(unmeasured),
            ),
        ]

    def tables(self) -> list[Table]:
        return [
            Table(
                "waste",
                "Most GPU-hours wasted",
                f"Hours in this range for which a task held a GPU below "
                f"{conf.IDLE_BELOW_PERCENT.value:g}% utilization.",
                (
                    TASK,
                    VERDICT,
                    Column("idle_hours", "Idle", "hours"),
                    Column("gpu_hours", "Held", "hours"),
                    Column("mean_utilization", "Mean utilization", "meter"),
                ),
                lambda: self._waste(self.ledger.by_task),
                "No idle GPU-hours were measured in this range.",
                WASTERS_SHOWN,
                first_rows=lambda count: self._waste(most_idle(self.ledger, count)),
            ),
            Table(
                "gpus",
                "GPUs",
                "Each card, with its mean utilization over the last five minutes."
                + ("" if self.is_admin else " You see the nodes that your tasks are on."),
                GPU_COLUMNS,
                lambda: self.gpu_rows(self.nodes),
                "No GPU is known.",
                shown=0,
                filters={
                    "state": lambda row, state: state in GPU_STATES and GPU_STATES[state](row),
                    "node": lambda row, name: name in (row["node"], row["_source_name"]),
                },
            ),
        ]

    def _waste(self, hours: dict[int, Hours]) -> list[Record]:
        idle = [task for task in hours if hours[task].idle > 0]
        tasks = Task.objects.select_related("team", "verdict").in_bulk(idle)
        ranked = sorted(tasks.values(), key=lambda task: -hours[task.pk].idle)
        return [self.task_row(task) | hours[task.pk].record() for task in ranked]

    def map_data(self) -> bytes:
        """For `static/dashboards/map.js`. Other teams' tasks have no name in it."""
        nodes = self.nodes
        if given := self.cluster.given_names():
            nodes = [msgspec.structs.replace(n, name=given.get(n.name, n.name)) for n in nodes]
        if not self.is_admin:
            nodes = [
                msgspec.structs.replace(
                    node,
                    gpus=[
                        msgspec.structs.replace(gpu, tasks=self._own(gpu.tasks))
                        for gpu in node.gpus
                    ],
                )
                for node in nodes
            ]
        return msgspec.json.encode({"nodes": nodes, "tasks": self.task_names})

    def _own(self, tasks: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(task for task in tasks if task in self.task_names)

    def charts(self) -> Charts:
        titled = {
            "cluster-gpus": ("GPUs", self._gpus),
            "cluster-gpu-utilization": ("GPU utilization", self._utilization),
            "cluster-gpu-failure-rate": ("GPU failure rate", self._failure_rate),
            "cluster-tasks": ("Running tasks", self._tasks),
            "cluster-gpu-workers": ("GPU workers", self._workers),
            "cluster-gpu-nodes": ("GPU nodes", self._gpu_nodes),
        }
        return {id: (title, partial(make, id, title)) for id, (title, make) in titled.items()}

    @cached_property
    def over_time(self) -> Counts:
        return counts_over(self.cluster, self.window)

    def _chart(self, id: str, title: str, help: str, unit: str, lines: dict[str, Matrix]) -> Record:
        problem = self.over_time.problem
        empty = no_data("prometheus-unavailable", problem) if problem else NO_READINGS
        panel = chart(id, title, help, unit, [line(*each) for each in lines.items()], empty)
        if self.over_time.loading:
            panel["notices"].append(notice("loading", "Earlier hours are still being added up."))
            panel["no_data"] = None
        elif problem and panel["series"]:
            panel["notices"].append(notice("warning", f"Some hours are missing. {problem}"))
        return panel

    def _gpus(self, id: str, title: str) -> Record:
        counts = self.over_time
        lines = {
            "allocated": counts["gpus_allocated"],
            "used": counts["gpus_used"],
            "all": counts["gpus_total"],
            "faulty": counts.peaks("gpus_faulty"),
            "not reporting": counts.peaks("gpus_unmeasured"),
        }
        help = "The gap from all to allocated is spare; from allocated to used, it is wasted."
        return self._chart(id, title, help, "count", lines)

    def _utilization(self, id: str, title: str) -> Record:
        counts = self.over_time
        lines = {
            "held by tasks": counts["gpu_utilization"],
            "all GPUs": counts["cluster_utilization"],
        }
        help = "The mean of the cards that reported; a hung task still reads 100%."
        panel = self._chart(id, title, help, "percent", lines)
        reporting, expected = (
            np.nan_to_num(counts[name]).round().astype(int)
            for name in ("gpus_measured", "gpus_total")
        )
        return panel | {"device": "gpu", "coverage": {"reporting": reporting, "expected": expected}}

    @cached_property
    def _own_past(self) -> Ledger:
        return Ledger(self.cluster, self.tasks, self.window.opens, self.question.at)

    def _tasks(self, id: str, title: str) -> Record:
        lines = {"tasks": self.over_time["tasks_running"]}
        if not self.is_admin:
            spans = self._own_past.tasks.values_list("started_at", "ended_at")
            lines = {"your tasks": self.mean_running(spans)}
        return self._chart(id, title, "Tasks that have started and not ended.", "count", lines)

    def _workers(self, id: str, title: str) -> Record:
        lines = {"workers": self.over_time["gpu_workers"]}
        if not self.is_admin:
            lines = {"your workers": self.mean_running(self._own_past.worker_spans)}
        return self._chart(id, title, "Running pods that hold at least one GPU.", "count", lines)

    def _failure_rate(self, id: str, title: str) -> Record:
        rate = 100 * self.over_time.peaks("gpus_faulty") / self.over_time["gpus_total"]
        help = "Faulty cards as a share of all, at the worst moment of each step."
        return self._chart(id, title, help, "percent", {"faulty": rate}) | {"legend": "last"}

    def _gpu_nodes(self, id: str, title: str) -> Record:
        help = "A node that falls silent stays in this count for about a day."
        return self._chart(id, title, help, "count", {"nodes": self.over_time["gpu_nodes"]})


def _faulty_note(rate: float, taken: Snapshot) -> str:
    is_watched = taken.has_xid or taken.has_health
    return f"{rate:.2g}% of all" if rate else "" if is_watched else "No Xid series seen"
