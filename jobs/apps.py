from typing import Any

from django.apps import AppConfig
from django.db import connections
from django.db.models.signals import post_migrate


def _after_migration(using: str, **_: Any) -> None:
    from jobs.builtins import store_builtins

    if "jobs_command" in connections[using].introspection.table_names():
        store_builtins(using)


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        post_migrate.connect(_after_migration, sender=self)
