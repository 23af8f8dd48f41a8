"""What the dashboards of the cluster and its nodes share: single GPUs, and who may see them."""

import math
from collections import defaultdict
from functools import cached_property

from django.db.models import QuerySet

from dashboards.boards.base import NODE, Dashboard
from dashboards.figures import Column, Record, weighted_mean
from dashboards.snapshot import NodeState
from monitoring.attribution.devices import merged
from monitoring.attribution.placements import Span
from monitoring.models import Event
from tasks.models import Node, Pod

FAULTY = (
    "Cards with a hardware fault: fallen off the bus, vanished while the node’s other GPUs report, "
    "failed row remapping, or a hardware Xid that no reset has cleared. An application’s Xid is "
    "not one."
)
GPU_COLUMNS = (
    NODE,
    Column("gpu", "GPU"),
    Column("health", "Health", "status", below="fault"),
    Column("utilization", "Utilization", "meter"),
    Column("temperature", "Temperature", "celsius"),
    Column("tasks", "Held by", link="_task_url"),
)
# The history on a node's page reaches back at least this far, whatever its charts show.
FAULTS_SHOWN_SECONDS = 30 * 86400
HEALTH_BY_URGENCY = ("faulty", "unmeasured", "throttled", "healthy")


def node_figures(node: Node, state: NodeState | None) -> Record:
    gpus = state.gpus if state else []
    healths = [gpu.health for gpu in gpus]
    seen = any(health != "unmeasured" for health in healths)
    mean = weighted_mean((gpu.utilization, 1) for gpu in gpus)
    return {
        "address": ", ".join(node.addresses),
        "status": node.status or None,
        "status_reason": node.status_reason,
        "gpu_model": node.gpu_model,
        "gpus": len(state.gpus) if state else node.gpu_count,
        "cpu_cores": node.cpu_cores,
        "memory_bytes": node.memory_bytes,
        "health": min(healths, key=HEALTH_BY_URGENCY.index, default=None),
        "gpus_allocated": state.allocated if state else None,
        "gpus_used": sum(gpu.used for gpu in gpus) if mean is not None else None,
        "gpus_faulty": healths.count("faulty") if seen else None,
        "gpu_utilization": None if mean is None else round(mean, 2),
    }


class GpuDashboard(Dashboard):
    """A dashboard that shows single GPUs."""

    @cached_property
    def nodes(self) -> list[NodeState]:
        """A member sees the readings of a node only while one of their tasks is on it."""
        if self.is_admin:
            return self.snapshot.nodes
        own = {worker.node for worker in self.workers}
        return [node for node in self.snapshot.nodes if node.name in own]

    @cached_property
    def task_names(self) -> dict[int, str]:
        return dict(self.running.values_list("pk", "name"))

    def gpu_rows(self, nodes: list[NodeState]) -> list[Record]:
        rows, given = [], self.cluster.given_names()
        for node in nodes:
            url = self.link(f"/nodes/{node.id}/")
            for gpu in node.gpus:
                own = [task for task in gpu.tasks if task in self.task_names]
                others = ["another task"] * (len(own) < len(gpu.tasks))
                rows.append(
                    {
                        "node": given.get(node.name, node.name),
                        "_source_name": node.name,
                        "gpu": gpu.index,
                        "health": gpu.health,
                        "fault": gpu.fault,
                        "allocated": gpu.allocated,
                        "used": gpu.used,
                        "utilization": gpu.utilization,
                        "temperature": gpu.temperature,
                        "tasks": ", ".join([*(self.task_names[task] for task in own), *others]),
                        "_node_url": url,
                        "_task_url": f"/tasks/{own[0]}/" if own else "",
                    }
                )
        return rows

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
