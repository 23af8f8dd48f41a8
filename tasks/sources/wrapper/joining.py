"""Turns one wrapper's report into a pod of the task that it starts or joins."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from tasks.access import Person
from tasks.models import Cluster, Task
from tasks.reporting import UNSET, PodReport, ReportError, TaskReport, report

# Six heartbeats: long enough for a restart of the console.
SILENCE_SECONDS = 90
POD_FIELDS = ("node", "ip", "gpus", "gpu_count", "process_port", "started_at", "ended_at")
OUTCOME_FIELDS = ("status", "status_reason", "exit_code")


def join(cluster: Cluster, said: Mapping[str, Any], person: Person) -> tuple[Task, list[str]]:
    """Returns the task, and what its owner should be told. Its status follows from its pods.

    The caller has checked that the person may see the task of any `task_id`.
    """
    pod = PodReport(
        name=said["pod"],
        heartbeat_timeout_seconds=SILENCE_SECONDS,
        **{field: said[field] for field in (*POD_FIELDS, *OUTCOME_FIELDS) if field in said},
    )
    seen = TaskReport(external_id=said["external_id"], pods=[pod])
    known = Task.objects.filter(cluster=cluster, external_id=said["external_id"]).first()
    joined = known if known and known.pk == said.get("task_id") else None
    # A heartbeat must not undo what someone has since changed in the console.
    if joined is None:
        seen.team = said.get("team", UNSET)
    if known is None:
        seen.name, seen.user = said["name"], person.get_username()
    if "task_id" not in said and said.get("endpoints"):
        endpoints = known.monitor_endpoints if known else []
        added = [dict(endpoint) for endpoint in said["endpoints"] if endpoint not in endpoints]
        seen.monitor_enabled, seen.monitor_endpoints = True, [*endpoints, *added]
    try:
        return report(cluster, seen, task=joined, by=person), []
    except ReportError as error:
        if not pod.ip:
            raise
        # An address outside the team's networks costs the scraped charts, not the whole task.
        seen.pods = [structs.replace(pod, ip=UNSET, process_port=UNSET)]
        task = report(cluster, seen, task=joined, by=person)
        return task, [f"{error.messages[0]} Its CPU, memory and own metrics are not collected."]
