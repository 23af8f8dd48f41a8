"""Declares the Celery functions that beat runs, beside their code."""

from collections.abc import Callable
from typing import Any

from celery import shared_task

SCHEDULE: dict[str, dict[str, Any]] = {}


def every(seconds: float) -> Callable[[Callable[[], None]], Any]:
    """Make a function a Celery function that beat sends at this interval."""

    def register(function: Callable[[], None]) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        # A run that waited a whole interval is covered by the next one.
        SCHEDULE[name] = {"task": name, "schedule": seconds, "options": {"expires": seconds}}
        return shared_task(name=name)(function)

    return register
