"""A person who waits for a costly chart comes before the background work on that cluster."""

import time

from common import cache

# Charts follow each other within this long.
LINGER_SECONDS = 3
# People come first for this long in each period, so findings are never much later for it.
TURN_SECONDS, PERIOD_SECONDS = 30, 150
POLL_SECONDS = 0.1


def note_waiting(cluster_key: str) -> None:
    now, turn = time.time(), f"turn:{cluster_key}"
    if (began := cache.get(turn)) is None:
        cache.put(turn, began := str(now).encode(), PERIOD_SECONDS)
    if (left := float(began) + TURN_SECONDS - now) > 0:
        cache.put(f"waiting:{cluster_key}", b"1", min(left, LINGER_SECONDS))


def give_way(cluster_key: str) -> None:
    while cache.get(f"waiting:{cluster_key}"):
        time.sleep(POLL_SECONDS)
