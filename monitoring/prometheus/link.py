"""What a process keeps for one Prometheus: its connection, and whether to ask it at all."""

import threading
import time
from collections.abc import Callable

from monitoring.prometheus.connection import Connection

# After a time-out, callers fail at once for this long instead of queueing up behind it.
REST_SECONDS = 3
# Callers wait for a probe until it is this old, so that a recovery costs no error.
PROBE_WAIT_SECONDS = 0.5


class Link:
    def __init__(self, connection: Connection, concurrency: int) -> None:
        self.connection = connection
        self.slots = threading.Semaphore(concurrency)
        self._lock = threading.Lock()
        self._resting_until = 0.0
        self._cause = ""
        self._is_silent = False
        self._probe: threading.Thread | None = None
        self._probed_at = 0.0

    def rest(self, seconds: float, cause: str) -> None:
        self._resting_until, self._cause = time.monotonic() + seconds, cause

    def timed_out(self, cause: str) -> None:
        self.rest(REST_SECONDS, cause)
        self._is_silent = True

    def responded(self) -> None:
        """A refused connection counts too: it keeps nobody waiting."""
        self._resting_until, self._cause, self._is_silent = 0, "", False

    def refusal(self, probe: Callable[[], None]) -> str:
        """Return why no query should be sent now, or "".

        After a time-out only `probe` asks, in a thread of its own, so that a Prometheus that
        hangs holds no web thread or worker which another cluster needs.
        """
        with self._lock:
            if time.monotonic() < self._resting_until:
                return self._cause
            if not self._is_silent:
                if self._cause:  # One caller finds out whether a limit still holds.
                    self._resting_until = time.monotonic() + REST_SECONDS
                return ""
            if not (self._probe and self._probe.is_alive()):
                self._probe = threading.Thread(target=probe, daemon=True)
                self._probed_at = time.monotonic()
                self._probe.start()
            thread = self._probe
        thread.join(max(self._probed_at + PROBE_WAIT_SECONDS - time.monotonic(), 0))
        return self._cause
