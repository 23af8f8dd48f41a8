from collections.abc import Iterable
from typing import Any

from jobs.models import AuditEntry, Job

ACTIONS = {
    "job.start": "Started a job",
    "job.schedule": "Scheduled a job",
    "job.cancel": "Cancelled a job",
    "job.stop-keeping": "Stopped keeping a setting",
    "command.create": "Created a command",
    "command.edit": "Edited a command",
    "command.delete": "Deleted a command",
    "token.create": "Created an enrolment token",
    "token.revoke": "Revoked an enrolment token",
    "agent.enroll": "Enrolled an agent",
    "agent.revoke": "Revoked an agent",
    "agent.install": "Installed agents over SSH",
}


def record(
    actor: str,
    action: str,
    subject: object,
    nodes: Iterable[str] = (),
    **details: Any,
) -> None:
    """Call it in the transaction that makes the change. Details must hold no secret."""
    AuditEntry.objects.create(
        actor=actor,
        action=action,
        subject=str(subject)[:300],
        job_id=subject.pk if isinstance(subject, Job) else None,
        nodes=list(nodes),
        details=details,
    )
