"""How many processes a queue has under `up`: half of them while that keeps no work waiting."""

import math
from time import monotonic
from typing import Any

from celery.worker.autoscale import Autoscaler

LOOK_SECONDS = 0.5
# Beat sends many short functions at once, and they are through before this.
PATIENCE_SECONDS = 1.5
# Longer than from one sweep to the next, so that a large cluster keeps all its processes.
LINGER_SECONDS = 70


class OnDemand(Autoscaler):
    """Celery's own grows at each burst of messages, and shrinks only when none come."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.keepalive = LOOK_SECONDS  # Celery asks at this interval, and at each message.
        self._crowded_since = math.inf
        self._needed_at = -math.inf

    def _maybe_scale(self, req: object = None) -> bool:
        now = monotonic()
        crowded = self.qty > self.min_concurrency
        self._crowded_since = min(self._crowded_since, now) if crowded else math.inf
        if now - self._crowded_since >= PATIENCE_SECONDS:
            self._needed_at = now
        needed = now - self._needed_at < LINGER_SECONDS
        if needed and self.processes < self.max_concurrency:
            self.scale_up(self.max_concurrency - self.processes)
            return True
        # With no work at all, none can be on its way to a process that ends.
        if not needed and not self.qty and self.processes > self.min_concurrency:
            self._shrink(self.processes - self.min_concurrency)  # type: ignore[attr-defined]
            return True
        return False
