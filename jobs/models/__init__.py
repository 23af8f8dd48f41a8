"""All the state of batch jobs. Redis and Celery hold none."""

from jobs.models.agents import Agent, EnrollmentToken, Installation
from jobs.models.audit import AuditEntry
from jobs.models.commands import Command
from jobs.models.jobs import Job, Result

__all__ = ["Agent", "AuditEntry", "Command", "EnrollmentToken", "Installation", "Job", "Result"]
