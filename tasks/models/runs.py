from django.db import models

from tasks.models.inventory import Cluster, Node
from tasks.models.teams import Team


class Status(models.TextChoices):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ENDED = "ended"  # The outcome is unknown.


class Task(models.Model):
    """One training run."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="tasks")
    name = models.CharField(max_length=253, db_index=True)
    namespace = models.CharField(max_length=253, blank=True)
    job = models.CharField(max_length=253, blank=True)
    external_id = models.CharField(max_length=300, blank=True)
    # Slurm's raw job id, as exporters give it in `hpc_job`.
    slurm_job_id = models.CharField(max_length=40, blank=True)
    team = models.ForeignKey(Team, models.SET_NULL, null=True, blank=True, related_name="tasks")
    user = models.CharField(max_length=150, blank=True, db_index=True)
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING, db_index=True)
    started_at = models.DateTimeField(null=True, blank=True, db_index=True)
    ended_at = models.DateTimeField(null=True, blank=True, db_index=True)
    monitor_enabled = models.BooleanField(default=False)
    # [{"port": 8000, "path": "/metrics"}]
    monitor_endpoints = models.JSONField(default=list, blank=True)
    # Rises whenever a pod's node, GPUs or times change, or a pod comes or goes.
    placement_revision = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "external_id"],
                condition=~models.Q(external_id=""),
                name="task_external_id",
            )
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/tasks/{self.pk}/"


class Pod(models.Model):
    """A placement: one attempt of one worker. It alone says whose a number is."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="pods")
    name = models.CharField(max_length=253)
    node = models.ForeignKey(Node, models.RESTRICT, null=True, blank=True, related_name="pods")
    ip = models.GenericIPAddressField(null=True, blank=True)
    # "0", "GPU-<uuid>", either with "/<MIG instance>", or "minor:0". Empty: ask the exporter.
    gpus = models.JSONField(default=list, blank=True)
    # How many GPUs it holds, where `gpus` cannot say.
    gpu_count = models.PositiveIntegerField(null=True, blank=True)
    # No start: it has not started. No end: it still runs.
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["name", "started_at"]

    def __str__(self) -> str:
        return self.name
