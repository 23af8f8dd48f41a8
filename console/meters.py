"""The console's own counters. They add up in Redis, so any web process can report them all."""

import contextlib
import json
import math
import threading
import time
from collections import defaultdict

from django.conf import settings
from redis import RedisError

from common import cache

TOTALS_KEY = "trainvitals:meters"
LAST_SUCCESS_KEY = "trainvitals:last-success"
BUCKETS_SECONDS = (0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, math.inf)
FLUSH_SECONDS = 2

_unsent: defaultdict[tuple[str, ...], float] = defaultdict(float)
_successes: dict[str, float] = {}
_lock = threading.Lock()


def request(route: str, status: int, seconds: float) -> None:
    bucket = next(bound for bound in BUCKETS_SECONDS if seconds <= bound)
    _add(
        {
            ("requests", route, str(status)): 1,
            ("request_bucket", route, str(bucket)): 1,
            ("request_seconds", route): seconds,
        }
    )


def background_run(function: str, outcome: str, seconds: float) -> None:
    successes = {function: time.time()} if outcome == "succeeded" else {}
    _add({("runs", function, outcome): 1, ("run_seconds", function): seconds}, successes)


def _add(amounts: dict[tuple[str, ...], float], successes: dict[str, float] | None = None) -> None:
    if not settings.REDIS_URL:
        return
    with _lock:
        if not _unsent:  # Sent later and by another thread, so a slow Redis delays no request.
            timer = threading.Timer(FLUSH_SECONDS, _flush, [settings.REDIS_URL])
            timer.daemon = True
            timer.start()
        for key, amount in amounts.items():
            _unsent[key] += amount
        _successes.update(successes or {})


def flush() -> None:
    if settings.REDIS_URL:
        _flush(settings.REDIS_URL)


def _flush(redis_url: str) -> None:
    with _lock:
        amounts, successes = dict(_unsent), dict(_successes)
        _unsent.clear()
        _successes.clear()
    with contextlib.suppress(RedisError), cache.client_of(redis_url).pipeline() as batch:
        for key, amount in amounts.items():
            batch.hincrbyfloat(TOTALS_KEY, json.dumps(key), amount)
        for function, moment in successes.items():
            batch.hset(LAST_SUCCESS_KEY, function, moment)
        batch.execute()


def totals() -> dict[str, dict[tuple[str, ...], float]]:
    """Each counter's values by their labels. Raises RedisError."""
    _flush(settings.REDIS_URL)
    client = cache.client_of(settings.REDIS_URL)
    found: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
    for key, value in client.hscan_iter(TOTALS_KEY):
        name, *labels = json.loads(key)
        found[name][tuple(labels)] = float(value)
    for function, moment in client.hscan_iter(LAST_SUCCESS_KEY):
        found["last_success"][(function.decode(),)] = float(moment)
    return found
