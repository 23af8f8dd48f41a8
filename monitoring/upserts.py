"""Writing many tasks' rows at once."""

from collections.abc import Sequence
from typing import Any

from tasks.models import Task

_BATCH = 500


def upsert(model: Any, rows: Sequence[Any], unique: list[str], fields: list[str]) -> None:
    """Skips the rows of a task that was deleted while they were being worked out."""
    for first in range(0, len(rows), _BATCH):
        batch = rows[first : first + _BATCH]
        tasks = Task.objects.filter(pk__in={row.task_id for row in batch})
        alive = set(tasks.values_list("pk", flat=True))
        kept = [row for row in batch if row.task_id in alive]
        model.objects.bulk_create(
            kept, update_conflicts=True, unique_fields=unique, update_fields=fields
        )
