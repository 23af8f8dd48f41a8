from django.conf import settings
from django.db import models


class Team(models.Model):
    """People who see each other's tasks."""

    name = models.CharField(max_length=150, unique=True)
    members = models.ManyToManyField(settings.AUTH_USER_MODEL, related_name="teams", blank=True)
    # Where members may place pods themselves: a placement grants sight of a node's metrics.
    granted_nodes = models.JSONField(default=list, blank=True)
    granted_namespaces = models.JSONField(default=list, blank=True)
    granted_networks = models.JSONField(default=list, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
