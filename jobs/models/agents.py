import re
from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone

from jobs import conf
from tasks.models import Node, Token


def version_key(version: str) -> tuple[int, ...]:
    numbers = [int(part) for part in re.findall(r"[0-9]+", version)[:3]]
    return (*numbers, 0, 0, 0)[:3]


def offline_before() -> datetime:
    """An agent not heard since then has missed several polls."""
    return timezone.now() - timedelta(seconds=max(10, 5 * conf.POLL_SECONDS.value))


class Agent(models.Model):
    """The program on a node. Once revoked, its row passes to the next that enrols there."""

    class Commands(models.TextChoices):
        NONE = "none", "None"
        BUILTIN = "builtin", "Built-in"
        ALL = "all", "All"

    node = models.OneToOneField(Node, models.CASCADE, related_name="agent")
    token = models.OneToOneField(Token, models.CASCADE, related_name="agent")
    enrolled_at = models.DateTimeField()
    last_seen_at = models.DateTimeField()
    # What it says of itself.
    version = models.CharField(max_length=40, blank=True)
    commands = models.CharField(max_length=10, choices=Commands, default=Commands.NONE)
    can_upgrade = models.BooleanField(default=False)
    settings = models.JSONField(default=dict, blank=True)

    def __str__(self) -> str:
        return self.node.name

    @property
    def state(self) -> str:
        if self.token.revoked_at:
            return "revoked"
        return "offline" if self.last_seen_at < offline_before() else "online"

    @property
    def outdated(self) -> bool:
        return version_key(self.version) < version_key(conf.MINIMUM_VERSION.value)


def agent_of(node: Node) -> Agent | None:
    """The node's agent, unless it has none or that was revoked."""
    agent: Agent | None = getattr(node, "agent", None)
    return agent if agent and not agent.token.revoked_at else None


class EnrollmentToken(models.Model):
    """What a node becomes when it enrols with this token."""

    token = models.OneToOneField(Token, models.CASCADE, related_name="enrollment")
    project = models.CharField(max_length=100, blank=True)
    tags = models.JSONField(default=dict, blank=True)
    # Set where it was made for one installation, and then good for that node only.
    node = models.ForeignKey(Node, models.CASCADE, null=True, blank=True, related_name="+")
    created_by = models.CharField(max_length=150, blank=True)
    uses = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"enrolment token {self.pk}"


class Installation(models.Model):
    """One attempt to install the agent over SSH. The key is never stored."""

    class Status(models.TextChoices):
        PENDING = "pending"
        RUNNING = "running"
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        UNKNOWN = "unknown"

    batch = models.UUIDField(db_index=True)
    node = models.ForeignKey(Node, models.CASCADE, related_name="installations")
    host = models.CharField(max_length=253)
    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING, db_index=True)
    message = models.TextField(blank=True)
    output = models.TextField(blank=True)
    created_by = models.CharField(max_length=150, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)
    started_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"installation on {self.host}"
