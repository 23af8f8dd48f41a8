"""Declares the Celery functions that beat runs, beside their code."""

from collections.abc import Callable
from typing import Any

from celery import shared_task

DEFAULT_QUEUE = "default"
# Has processes of its own, for functions that take a moment and must not wait behind long ones.
QUICK_QUEUE = "quick"
SCHEDULE: dict[str, dict[str, Any]] = {}


def every(seconds: float, *, quick: bool = False) -> Callable[[Callable[[], None]], Any]:
    """Make a function a Celery function that beat sends when it starts, then at this interval."""

    def register(function: Callable[[], None]) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        # A run that waited a whole interval is covered by the next one.
        SCHEDULE[name] = {"task": name, "schedule": seconds, "options": {"expires": seconds}}
        return shared_task(name=name, queue=QUICK_QUEUE if quick else DEFAULT_QUEUE)(function)

    return register
