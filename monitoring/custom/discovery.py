"""Which endpoints Prometheus should scrape."""

import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet

from monitoring.custom.scrape_config import ENDPOINT_LABEL, POD_LABEL, PROCESS_ENDPOINT, TASK_LABEL
from tasks.models import Pod, Task
from tasks.models.runs import ACTIVE

_HOST_NAME = re.compile(r"[A-Za-z][A-Za-z0-9.-]*")


@dataclass(frozen=True)
class Endpoint:
    name: str
    port: int
    path: str


def endpoints_of(task: Task) -> list[Endpoint]:
    """The endpoints that the task names, whether or not Metrics Monitor is on."""
    return [
        Endpoint(f"{entry['port']}{entry['path']}", entry["port"], entry["path"])
        for entry in task.monitor_endpoints
    ]


def host_of(task: Task, pod: Pod) -> str | None:
    """Where the pod listens, as it is written before `:port`."""
    candidates = [pod.ip] if pod.ip else []
    # Outside Kubernetes a process listens on its node's address. A member's own placement has to
    # name an address, which is then checked against the team's networks.
    if not candidates and pod.node and pod.trusted and not task.namespace:
        candidates = [*pod.node.addresses, *([pod.node.name] if task.slurm_job_id else [])]
    for candidate in candidates:
        try:
            address = ipaddress.ip_address(candidate)
        except ValueError:
            if _HOST_NAME.fullmatch(candidate):
                return candidate
            continue
        plain = getattr(address, "ipv4_mapped", None) or address
        if not (plain.is_link_local or plain.is_unspecified or plain.is_multicast):
            return f"[{plain}]" if plain.version == 6 else str(plain)
    return None


def target_groups(tasks: QuerySet[Task]) -> Iterator[dict[str, Any]]:
    """The running pods' endpoints, in the format of Prometheus's HTTP service discovery."""
    pods = (
        Pod.objects.filter(task__in=tasks.filter(status__in=ACTIVE))
        .filter(started_at__isnull=False, ended_at=None)
        .filter(Q(task__monitor_enabled=True) | Q(process_port__isnull=False))
        .select_related("node", "task")
        .order_by("task_id", "name")
    )
    for pod in pods:
        host = host_of(pod.task, pod)
        endpoints = endpoints_of(pod.task) if pod.task.monitor_enabled else []
        if pod.process_port:
            endpoints.append(Endpoint(PROCESS_ENDPOINT, pod.process_port, "/metrics"))
        for endpoint in endpoints if host else ():
            yield {
                "targets": [f"{host}:{endpoint.port}"],
                "labels": {
                    "__metrics_path__": endpoint.path,
                    TASK_LABEL: str(pod.task_id),
                    POD_LABEL: pod.name,
                    ENDPOINT_LABEL: endpoint.name,
                },
            }
