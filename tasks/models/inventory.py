from typing import Any

from django.db import models

from common.encryption import EncryptedJSONField
from tasks.models.names import Nicknamed, Renamable


class Cluster(Renamable):
    """A set of nodes whose metrics are in one Prometheus."""

    name = models.SlugField(max_length=63, unique=True)
    prometheus_url = models.CharField(max_length=2000, blank=True)
    # How to reach it, and the secrets among that: see monitoring.prometheus.connection.
    prometheus_options = models.JSONField(default=dict, blank=True)
    prometheus_secrets = EncryptedJSONField(default=dict, blank=True)
    # {host: [options, secrets]} of those that `up --prometheus` took it away from.
    earlier_logins: Any = EncryptedJSONField(null=True, blank=True)
    # An admin's overrides of what is detected: see monitoring.prometheus.dialect.
    dialect = models.JSONField(default=dict, blank=True)
    series_limit = models.PositiveIntegerField(default=1_000_000)
    # Shown on every page, as in "Simulated data".
    banner = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def given_names(self) -> dict[str, str]:
        """Of the nodes that people have renamed, by their source names."""
        return dict(self.nodes.exclude(given_name="").order_by().values_list("name", "given_name"))


class Node(Nicknamed):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=253)
    addresses = models.JSONField(default=list, blank=True)
    project = models.CharField(max_length=100, blank=True)
    tags = models.JSONField(default=dict, blank=True)
    # What a scheduler or exporter reports; blank or null where none has.
    # Status: ready, not-ready or cordoned; from Slurm idle, mixed, allocated, drain or down.
    status = models.CharField(max_length=40, blank=True)
    status_reason = models.CharField(max_length=500, blank=True)
    # By scheduler, whether it gives the node new work: see tasks.reporting.reports.Standing.
    standings = models.JSONField(default=dict, blank=True)
    partitions = models.JSONField(default=list, blank=True)
    gpu_model = models.CharField(max_length=100, blank=True)
    gpu_driver = models.CharField(max_length=40, blank=True)
    gpu_count = models.PositiveIntegerField(null=True, blank=True)
    # {UUID: DCGM index}
    gpu_indices = models.JSONField(default=dict, blank=True)
    cpu_cores = models.FloatField(null=True, blank=True)
    memory_bytes = models.BigIntegerField(null=True, blank=True)
    # Who last set each field: see tasks.reporting.precedence.
    origins = models.JSONField(default=dict, blank=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="node_name")]
