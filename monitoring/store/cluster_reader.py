"""Reads a cluster's signals: from recent tiles where it can, else from Prometheus."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from common import cache
from monitoring.attribution.attribute import by_device
from monitoring.catalogue.anomalies import EXPORTER_STALE, GPU_LOST
from monitoring.catalogue.types import Per, Signal
from monitoring.frames import codec, merge
from monitoring.frames.frame import BASE_STEP, Frame, Window, coarsen, join
from monitoring.frames.rows import Rows, card_of
from monitoring.prometheus.client import Prometheus
from monitoring.prometheus.fetch import Fetcher
from monitoring.prometheus.scope import NEARLY_ALL, Scope
from monitoring.store import recent
from tasks.models import Cluster

# Given what is stored, says which part of it to ask Prometheus about again.
Doubts = Callable[[Frame], tuple[Scope, Window] | None]

_FROZEN = (GPU_LOST, EXPORTER_STALE)
SETTLED_SECONDS = 120
UNSETTLED_SHARED_SECONDS = 10


def fine_window(window: Window) -> Window:
    """Return the window at the step at which it is fetched and attributed."""
    return window if window.step % BASE_STEP else window.at_step(BASE_STEP)


class ClusterReader:
    """Reads a whole cluster, or some nodes of it, as of one moment."""

    def __init__(
        self,
        cluster: Cluster,
        nodes: Iterable[str] | None = None,
        *,
        background: bool = False,
        now: float | None = None,
        use_tiles: bool = True,
    ) -> None:
        self.cluster = cluster
        self.prometheus = Prometheus(cluster, background=background)
        self.fetcher = Fetcher(self.prometheus, now)
        self.now = self.fetcher.now
        self.scope = Scope(None if nodes is None else frozenset(nodes))
        self.use_tiles = use_tiles
        self.load_tiles: recent.Load = recent.load
        self._frozen: dict[tuple[Scope, Window], list[Frame]] = {}
        if use_tiles:
            self.fetcher.stored = partial(recent.whole, self.prometheus.key, now=self.now)

    def frame(self, signal: Signal, window: Window) -> Frame:
        """Return a row for each device (or pod, as `Row.workload`) on known nodes, at any step."""
        nodes = self.scope.nodes
        pieces = []
        for piece in self.pieces(signal, window, self.scope):
            frame = self.owners(signal, fine_window(piece), self.scope)
            if signal.per is not Per.POD:
                frame = by_device(
                    frame.where(lambda row: row.node in nodes if nodes else bool(row.node))
                )
            pieces.append(coarsen(replace(frame, age=None), window.step, signal.summary))
        return join(pieces, window)

    def pieces(self, signal: Signal, window: Window, scope: Scope) -> list[Window]:
        """Split a window so that each piece's samples fit in memory with ease."""
        window = window.clip(window.first, self.now)
        fine = fine_window(window)
        if fine.step == BASE_STEP and fine.opens >= self.now - recent.KEPT_SECONDS:
            return [window] if window.count else []
        columns = self.fetcher.columns_per_query(signal, fine.step, scope, self.fetcher.site(fine))
        return window.split(max(columns * fine.step // window.step, 1))

    def owners(
        self, signal: Signal, window: Window, scope: Scope, doubts: Doubts | None = None
    ) -> Frame:
        """Return a row for each device and owner, with frozen readings blanked."""
        frame, stored = self._read(signal, window, scope)
        again = doubts(frame) if doubts and stored else None
        if again:
            frame = self._overlay(frame, signal, *again)
        if not (signal.freezes and frame.rows):
            return frame
        if (scope, window) not in self._frozen:
            self._frozen = {
                (scope, window): [self._read(each, window, scope)[0] for each in _FROZEN]
            }
        for cause, frozen in zip(_FROZEN, self._frozen[scope, window], strict=True):
            frame = without_frozen(frame, self._overlay(frozen, cause, *again) if again else frozen)
        return frame

    def _read(self, signal: Signal, window: Window, scope: Scope) -> tuple[Frame, bool]:
        parts: list[Frame] = []
        missing = [window]
        if self.use_tiles and window.step == BASE_STEP:
            key = self.prometheus.key
            parts, missing = recent.read(key, signal.id, window, self.now, self.load_tiles)
            is_much = any(each.count * BASE_STEP > recent.TILE_SECONDS for each in missing)
            if is_much and not signal.sparse and recent.waited_for_sweep(key, signal):
                parts, missing = recent.read(key, signal.id, window, self.now)
            parts = [self._in_scope(part, scope) for part in parts]
        fetched = [self._fetch_missing(signal, each, scope) for each in missing]
        return join([*parts, *fetched], window), bool(parts)

    def _fetch_missing(self, signal: Signal, window: Window, scope: Scope) -> Frame:
        """A fetch of nearly all the cluster takes the rest too, and leaves it for the sweep."""
        fetcher = self.fetcher
        if (
            self.use_tiles
            and recent.can_hold(window, self.now)
            and not (signal.sparse or signal.per is Per.POD)
            and len(scope.nodes or fetcher.nodes) > NEARLY_ALL * len(fetcher.nodes)
            and fetcher.is_costly(signal, window, scope, site := fetcher.site(window))
        ):
            frame = recent.fetch(fetcher, signal, window, Scope(), site)
            return self._in_scope(frame, scope)
        return self._fetch(signal, window, scope)

    def _fetch(self, signal: Signal, window: Window, scope: Scope) -> Frame:
        if not (signal.sparse and self.use_tiles and cache.is_available()):
            return self.fetcher.frame(signal, window, scope)

        # Every GPU chart needs these, and they are costly to find but tiny to keep.
        settled = (self.now - SETTLED_SECONDS) // SETTLED_SECONDS * SETTLED_SECONDS
        older = window.clip(window.first, settled // window.step * window.step)
        newer = window.clip(older.last + window.step, window.last) if older.count else window
        parts = ((older, SETTLED_SECONDS), (newer, UNSETTLED_SHARED_SECONDS))
        return join(
            [self._shared(signal, part, scope, seconds) for part, seconds in parts if part.count],
            window,
        )

    def _shared(self, signal: Signal, window: Window, scope: Scope, seconds: float) -> Frame:
        def fetch() -> tuple[bytes, float]:
            frame = self.fetcher.frame(signal, window, scope)
            return codec.encode(frame), 0 if self.prometheus.warnings else seconds

        named = (sorted(scope.nodes or ()), sorted(scope.workloads), sorted(scope.uuids), window)
        key = cache.key_of("sparse", self.prometheus.key, signal.id, scope.nodes is None, named)
        return codec.decode(self.prometheus.shared(key, fetch, queries=4))

    def _in_scope(self, tile: Frame, scope: Scope) -> Frame:
        """Drop other nodes' rows early, and name the nodes that became known since the sweep."""
        housed = None
        if any(tile.index_by("origin")):
            housed = self.fetcher.site(tile.window).directory.housed(Rows.of(tile.rows))
        rows = housed or Rows.of(tile.rows)
        if scope.nodes is not None:
            numbers, rows = _rows_in(rows, scope)
            tile = tile if len(rows) == len(tile.rows) else tile.take(numbers, rows)
        return merge.by_row(tile, rows) if housed else tile

    def _overlay(self, frame: Frame, signal: Signal, scope: Scope, window: Window) -> Frame:
        fresh = self._fetch(signal, window, scope)
        return join([frame, fresh], frame.window) if fresh.has_data else frame


def without_frozen(frame: Frame, frozen: Frame) -> Frame:
    if not frozen.rows:
        return frame
    mask = np.zeros(frame.values.shape, bool)
    on_node = frame.index_by("node")
    for card, is_frozen in zip(frozen.rows, frozen.values > 0, strict=True):
        for number in on_node.get(card.node, ()):
            if card_of(frame.rows[number]) == card_of(card):
                mask[number] |= is_frozen
    return frame.without(mask)


@lru_cache(maxsize=64)
def _rows_in(rows: Rows, scope: Scope) -> tuple[list[int], Rows]:
    found = scope.numbers_in(rows)
    found.update(
        n for origin, numbers in rows.index_by("origin").items() if origin for n in numbers
    )
    numbers = sorted(found)
    return numbers, Rows.of([rows[number] for number in numbers])
