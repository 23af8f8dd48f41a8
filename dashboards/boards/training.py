"""Running tasks side by side: which are slow, which wait, and their GPU and RDMA charts."""

from functools import cached_property, partial

from django.db.models import QuerySet

from dashboards import conf
from dashboards.boards.base import (
    NODE,
    TASK,
    VERDICT,
    Charts,
    Dashboard,
    catalogue_chart,
    equals,
    utilization_of,
)
from dashboards.figures import Column, Record, Stat, Table, chart, no_data, weighted_mean
from dashboards.readings import without_workers
from dashboards.snapshot import Worker
from monitoring.catalogue import PANELS
from monitoring.charts.render import Renderer
from monitoring.frames.frame import Window
from monitoring.store.task_reader import TaskReader
from tasks.access import visible_nodes
from tasks.models import Task

SECTIONS = {
    "GPU": (
        *("gpu-utilization", "gpu-memory-used", "gpu-power"),
        *("gpu-temperature", "gpu-tensor-activity", "gpu-xid"),
    ),
    "RDMA": (
        *("rdma-receive", "rdma-transmit", "rdma-receive-packets", "rdma-transmit-packets"),
        *("rdma-pause-received", "rdma-pause-sent", "rdma-link-down", "rdma-error-recovery"),
    ),
}
USUALLY_CHOSEN = 6
MOST_CHOSEN = 12
# Before this, a worker is still starting.
YOUNG_SECONDS = 300


class TrainingDashboard(Dashboard):
    id = "training"
    default_range = ("Last hour", 3600)

    @property
    def threshold(self) -> float:
        return self.question.options.get("threshold", conf.LOW_UTILIZATION_PERCENT.value)

    @property
    def minutes(self) -> int:
        return self.question.options.get("window", conf.LOW_UTILIZATION_MINUTES.value)

    def _judged(self, workers: list[Worker]) -> Record:
        """The mean over the window, and whether it is low: None while that cannot be told."""
        old_enough = [w for w in workers if self.snapshot.at - w.started >= YOUNG_SECONDS]
        mean = weighted_mean((w.window_utilization, w.measured or w.gpus) for w in old_enough)
        return {
            "utilization": utilization_of(workers),
            "window_utilization": None if mean is None else round(mean, 2),
            "low": None if mean is None else mean < self.threshold,
        }

    @cached_property
    def _tasks(self) -> list[Record]:
        rows = self.task_rows(self.running)
        for row in rows:
            workers = self.workers_by_task.get(row["id"], [])
            row |= {"workers": len(workers), "gpus": sum(worker.gpus for worker in workers)}
            row |= self._judged(workers)
        return sorted(rows, key=lambda row: (-row["gpus"], row["name"]))

    @cached_property
    def _workers(self) -> list[Record]:
        tasks = {row["id"]: row for row in self._tasks}
        nodes = visible_nodes(self.question.person).filter(cluster=self.cluster)
        node_ids = dict(nodes.values_list("name", "pk"))
        given = self.cluster.given_names()
        return [
            {
                "worker": worker.name,
                "task_id": worker.task,
                "name": task["name"],
                "node": given.get(worker.node, worker.node),
                "gpus": worker.gpus,
                **self._judged([worker]),
                "_url": task["_url"],
                "_owner": task["_owner"],
                "_worker_url": self.link(
                    f"{task['_url']}monitoring/", perspective="pod", pod=worker.name
                ),
                "_node_url": f"/nodes/{node_ids[worker.node]}/" if worker.node in node_ids else "",
            }
            for worker in sorted(self.workers, key=lambda each: (len(each.name), each.name))
            if (task := tasks.get(worker.task))
        ]

    @cached_property
    def _unassigned(self) -> QuerySet[Task]:
        at = None if self.question.is_present else self.question.at
        return without_workers(self.tasks, at).order_by("submitted_at", "pk")

    def stats(self) -> list[Stat]:
        def low(id: str, title: str, rows: list[Record], table: str) -> Stat:
            unknown = sum(row["low"] is None for row in rows)
            return Stat(
                id,
                title,
                None if rows and unknown == len(rows) else sum(bool(row["low"]) for row in rows),
                f"{self._low} Those that started in the last five minutes are not judged yet.",
                self.link(table=table),
                note=f"{unknown:,} not judged" if unknown else "",
            )

        tasks, workers = self.link(table="tasks"), self.link(table="workers")
        return [
            *self.worker_stats(len(self._tasks), (tasks, workers, f"{tasks}&sort=utilization")),
            low("tasks_low_utilization", "Low-utilization tasks", self._tasks, "low_tasks"),
            low("workers_low_utilization", "Low-utilization workers", self._workers, "low_workers"),
            Stat(
                "tasks_without_workers",
                "Tasks with no workers",
                self._unassigned.count(),
                "Pending or running tasks of which no pod is assigned to a node.",
                self.link(table="unassigned"),
            ),
        ]

    @property
    def _low(self) -> str:
        return (
            f"Mean GPU utilization below {self.threshold:g}% over the last {self.minutes} minutes."
        )

    def tables(self) -> list[Table]:
        def only_low(rows: list[Record]) -> list[Record]:
            return sorted(
                (row for row in rows if row["low"]), key=lambda r: r["window_utilization"]
            )

        gpus, now = Column("gpus", "GPUs", "count"), Column("utilization", "Last 5 min", "meter")
        mean = Column("window_utilization", f"Last {self.minutes} min", "meter")
        worker = Column("worker", "Worker", link="_worker_url")
        return [
            Table(
                "low_tasks",
                "Tasks with low GPU utilization",
                self._low,
                (TASK, VERDICT, gpus, mean),
                lambda: only_low(self._tasks),
                "None of the tasks that could be judged.",
                shown=5,
            ),
            Table(
                "low_workers",
                "Workers with low GPU utilization",
                self._low,
                (Column("worker", "Worker", link="_worker_url", below="name"), NODE, gpus, mean),
                lambda: only_low(self._workers),
                "None of the workers that could be judged.",
                shown=5,
            ),
            Table(
                "tasks",
                "Running tasks",
                "The largest first, with their mean GPU utilization.",
                (TASK, VERDICT, Column("workers", "Workers", "count"), gpus, now),
                lambda: self._tasks,
                "No task is running.",
                shown=6,
                filters={"team": equals("team"), "user": equals("user")},
            ),
            Table(
                "unassigned",
                "Tasks with no workers assigned",
                "The longest waiting first.",
                (
                    TASK,
                    Column("requested_gpus", "GPUs", "count"),
                    Column("submitted_at", "Submitted", "time"),
                    Column("reason", "Why it waits", "prose", of_now=True),
                ),
                self._unassigned_rows,
                "Every task has a worker.",
                shown=6,
            ),
            Table(
                "workers",
                "GPU workers",
                "Running pods that hold GPUs, with their mean utilization.",
                (worker, TASK, NODE, gpus, now, mean),
                lambda: self._workers,
                "No pod holds a GPU.",
                shown=0,
            ),
        ]

    def _unassigned_rows(self) -> list[Record]:
        rows = self.task_rows(self._unassigned)
        for row in rows:
            task = row["_task"]
            row["requested_gpus"] = task.requested_gpus or task.gpu_count
            row |= {"submitted_at": task.submitted_at, "reason": task.status_reason}
        return rows

    @cached_property
    def chosen(self) -> list[Task]:
        if "tasks" in self.question.options:
            return self.question.options["tasks"]
        largest = self.running.filter(gpu_count__gt=0).order_by("-gpu_count", "name")
        return list(largest[:USUALLY_CHOSEN]) or list(
            self.running.order_by("name")[:USUALLY_CHOSEN]
        )

    @cached_property
    def _readers(self) -> list[TaskReader]:
        return [TaskReader(task) for task in self.chosen]

    @cached_property
    def window(self) -> Window:
        """An archive may hold a task's past only at a coarser step, which all lines then share."""
        asked = self.question.window
        steps = [reader.archive.usable_step(asked) for reader in self._readers]
        return Window.covering(self.question.start, self.question.end, max([asked.step, *steps]))

    @cached_property
    def _renderers(self) -> list[Renderer]:
        return [Renderer(reader, "task", self.window) for reader in self._readers]

    def charts(self) -> Charts:
        return {
            id: (PANELS[id].title, partial(self._chart, id))
            for section in SECTIONS.values()
            for id in section
        }

    def _chart(self, id: str) -> Record:
        panel = PANELS[id]
        wanted = "total" if panel.style == "bars" else "mean"
        names = [task.name for task in self.chosen]
        series, notices, reasons = [], [], []
        for task, renderer in zip(self.chosen, self._renderers, strict=True):
            drawn = catalogue_chart(renderer, panel)
            name = task.name if names.count(task.name) == 1 else f"{task.name} #{task.pk}"
            labels = {"task": task.name, "task_id": str(task.pk)}
            series += [
                {"name": name, "labels": labels, "values": each["values"]}
                for each in drawn["series"]
                if each["name"] == wanted
            ]
            told = [each for each in drawn["notices"] if each["kind"] != "shared"]
            if why := drawn["no_data"]:
                reasons.append(why)
                told.append({"kind": why["reason"], "message": why["message"]})
            # A span is shaded for every line, so one task's trouble is told in words alone.
            notices += [
                {
                    "kind": "loading" if each["kind"] == "loading" else "partial",
                    "message": f"{name}: {each['message']}",
                    "start": None,
                    "end": None,
                }
                for each in told
            ]
        device = "port" if id.startswith("rdma") else "GPU"
        how = f"the {'sum over' if wanted == 'total' else 'mean of'} its {device}s"
        if device == "port":
            how += ", which are its nodes’"
        # A reason that someone can act on says more than one task's "not applicable".
        reasons.sort(key=lambda why: why["reason"] == "not-applicable")
        empty = reasons[0] if reasons else no_data("not-applicable", "No task is chosen.")
        help = f"A line for each task: {how}. {panel.help}"
        body = chart(id, panel.title, help, panel.unit.value, series, empty, style=panel.style)
        return body | {"notices": notices if series else []}
