"""The last two hours of a whole cluster, as tiles in Redis that the sweep keeps up.

They are not attributed, so a corrected placement needs no new tile, and two thousand small tasks
cost no more than one large one.
"""

import math
import struct
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from django.db.models import Q, QuerySet

from common import cache
from monitoring.catalogue.types import Signal
from monitoring.frames import codec
from monitoring.frames.frame import BASE_STEP, Frame, Window, join
from monitoring.prometheus.fetch import Fetcher, Site
from monitoring.prometheus.scope import Scope
from tasks.models import Cluster, Task

TILE_SECONDS = 600
KEPT_SECONDS = 2 * 3600 + TILE_SECONDS
# The newest columns may still change, but a tile this young is as good as asking again.
FRESH_SECONDS = 15
# Each tile is fetched whole once more this long after its end, for samples that came late.
LATE_SECONDS = 300
# A column is settled this long after its time, or two scrape intervals if that is longer.
SETTLE_SECONDS = 60
# How long a page waits for a fetch that the sweep has begun, before it makes its own.
PATIENCE_SECONDS = 4

_SHARED_TILES = 42
_TIMES = struct.Struct("<dd")


class Tile(NamedTuple):
    fetched_at: float
    settled_until: float
    frame: Frame


Load = Callable[[str, str, Iterable[int]], dict[int, Tile]]


def index_of(moment: float) -> int:
    return math.ceil(moment / TILE_SECONDS) - 1


def window_of(index: int) -> Window:
    return Window.after(index * TILE_SECONDS, (index + 1) * TILE_SECONDS)


def closed_between(earlier: float, now: float) -> int | None:
    """Return the first tile whose time for late samples ran out in between."""
    index = index_of(earlier - LATE_SECONDS)
    return index if index < index_of(now - LATE_SECONDS) else None


def oldest_kept(now: float) -> float:
    return window_of(index_of(now - KEPT_SECONDS)).opens


def can_hold(window: Window, now: float) -> bool:
    return window.step == BASE_STEP and window.opens >= oldest_kept(now)


def lately_running(cluster: Cluster, since: float) -> QuerySet[Task]:
    ended_lately = Q(ended_at__gte=datetime.fromtimestamp(since, UTC))
    return cluster.tasks.filter(Q(ended_at=None, status="running") | ended_lately).exclude(
        started_at=None
    )


def swept_scope(cluster: Cluster, now: float) -> Scope:
    """All nodes, but only the namespaces that tasks run in: a cluster has many other pods."""
    tasks = lately_running(cluster, now - KEPT_SECONDS)
    return Scope(
        namespaces=frozenset(tasks.order_by().values_list("namespace", flat=True).distinct()) - {""}
    )


def _key(cluster_key: str, signal_id: str, index: int) -> str:
    return f"recent:{cluster_key}:{signal_id}:{index}"


def load(cluster_key: str, signal_id: str, indexes: Iterable[int]) -> dict[int, Tile]:
    wanted = list(indexes)
    stored = cache.get_many([_key(cluster_key, signal_id, index) for index in wanted])
    return {
        index: Tile._make([*_TIMES.unpack_from(data), codec.decode(data[_TIMES.size :])])
        for index, data in zip(wanted, stored, strict=True)
        if data
    }


def shared_load() -> Load:
    """Return a `load` that keeps a few signals' tiles, for readers that take turns at each."""

    @lru_cache(maxsize=_SHARED_TILES)
    def one(cluster_key: str, signal_id: str, index: int) -> Tile | None:
        return load(cluster_key, signal_id, [index]).get(index)

    return lambda key, signal_id, indexes: {
        index: tile for index in indexes if (tile := one(key, signal_id, index))
    }


def read(
    cluster_key: str, signal_id: str, window: Window, now: float, load: Load = load
) -> tuple[list[Frame], list[Window]]:
    """Return the stored parts of a base-step window, and the parts that have to be fetched."""
    first = max(index_of(window.first), index_of(now - KEPT_SECONDS))
    last = index_of(min(window.last, now))
    parts, missing, position = [], [], window.opens
    for _, tile in sorted(load(cluster_key, signal_id, range(first, last + 1)).items()):
        usable = tile.frame.window.clip(window.first, window.last)
        if now - tile.fetched_at > FRESH_SECONDS:
            usable = usable.clip(usable.first, tile.settled_until // BASE_STEP * BASE_STEP)
        if usable.count:
            if usable.opens > position:
                missing.append(Window.after(position, usable.opens))
            parts.append(tile.frame.columns(usable))
            position = usable.last
    if position < min(window.last, now - FRESH_SECONDS if parts else now):
        missing.append(Window.after(position, window.last))
    return parts, missing


def whole(cluster_key: str, signal: Signal, window: Window, now: float) -> Frame | None:
    """Return the window's frame if tiles hold all of it, under the rows that a fetch would give."""
    if not can_hold(window, now):
        return None
    parts, missing = read(cluster_key, signal.id, window, now)
    # A row that was stored before its node was known would match no other signal's.
    if missing or any(any(part.index_by("origin")) for part in parts):
        return None
    return join(parts, window)


def catch_up(fetcher: Fetcher, signal: Signal, scope: Scope) -> Site:
    """Make the tiles that the first sweep finds missing. It waits for pages, or they for it."""
    prometheus = fetcher.prometheus
    prometheus.give_way()
    with cache.lease(_catching_up(prometheus.key, signal), PATIENCE_SECONDS), prometheus.awaited():
        for window in _unfinished(prometheus.key, signal.id, fetcher.now):
            fetch(fetcher, signal, window, scope, site := fetcher.site(window))
    return site


def waited_for_sweep(cluster_key: str, signal: Signal) -> bool:
    return cache.wait_for(_catching_up(cluster_key, signal), PATIENCE_SECONDS)


def _catching_up(cluster_key: str, signal: Signal) -> str:
    return f"catching-up:{cluster_key}:{signal.id}"


def _unfinished(cluster_key: str, signal_id: str, now: float) -> list[Window]:
    """Return the kept spans without a tile that is whole and has had its late samples.

    The newest is always among them.
    """
    indexes = range(index_of(now - KEPT_SECONDS), index_of(now) + 1)
    tiles = load(cluster_key, signal_id, indexes)

    def is_final(index: int) -> bool:
        tile, span = tiles.get(index), window_of(index)
        return bool(
            tile and tile.frame.window == span and tile.fetched_at >= span.last + LATE_SECONDS
        )

    runs = (list(run) for is_done, run in groupby(indexes, is_final) if not is_done)
    return [
        Window.after(window_of(run[0]).opens, min(window_of(run[-1]).last, now)) for run in runs
    ]


def settled_until(site: Site, signal: Signal, now: float) -> float:
    return now - max(SETTLE_SECONDS, 2 * site.interval_of(signal))


def fetch(fetcher: Fetcher, signal: Signal, window: Window, scope: Scope, site: Site) -> Frame:
    """Fetch a frame of all nodes, and keep it unless the answer was partial."""
    frame = fetcher.frame(signal, window, scope, site)
    if not fetcher.prometheus.warnings:
        settled = min(settled_until(site, signal, fetcher.now), window.last)
        extend(fetcher.prometheus.key, signal.id, frame, fetcher.now, settled)
    return frame


def extend(
    cluster_key: str, signal_id: str, fresh: Frame, now: float, settled_until: float
) -> None:
    """Write the fresh columns over their tiles, keeping the first tile's earlier ones."""
    first, last = index_of(fresh.window.first), index_of(fresh.window.last)
    earlier = load(cluster_key, signal_id, [first]) if fresh.window.opens % TILE_SECONDS else {}
    tiles = {}
    for index in range(first, last + 1):
        window = fresh.window.clip(window_of(index).first, window_of(index).last)
        frame = fresh.columns(window)
        # A tile has no holes: it begins later where the part before was lost.
        if (
            old := earlier.get(index)
        ) and old.frame.window.first < window.first <= old.settled_until + BASE_STEP:
            kept = old.frame.columns(Window.covering(old.frame.window.first, window.opens))
            frame = join([kept, frame], Window.covering(kept.window.first, window.last))
        tiles[_key(cluster_key, signal_id, index)] = _TIMES.pack(now, settled_until) + codec.encode(
            frame
        )
    cache.put_many(tiles, KEPT_SECONDS + TILE_SECONDS)
