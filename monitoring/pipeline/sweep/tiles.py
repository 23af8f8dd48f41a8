"""The sweep's first half: fetching a cluster's newest samples, once for all of its tasks."""

import logging
import struct
from collections.abc import Sequence

from common import cache
from monitoring.catalogue import related_signals
from monitoring.catalogue.types import Signal
from monitoring.frames.frame import Window
from monitoring.prometheus.client import Prometheus
from monitoring.prometheus.fetch import Fetcher
from monitoring.store import recent
from tasks.models import Cluster

logger = logging.getLogger(__name__)

# A cluster of more nodes than this is swept in shares, which Celery's workers divide.
ONE_SHARE_NODES = 64
SHARES = 4

_PROGRESS = struct.Struct("<dd")


def share_count(cluster: Cluster) -> int:
    return SHARES if cluster.nodes.count() > ONE_SHARE_NODES else 1


def signals_in_share(share: int, shares: int) -> list[Signal]:
    return [signal for group in related_signals()[share::shares] for signal in group]


def sweep_signals(cluster: Cluster, signals: Sequence[Signal], now: float) -> None:
    """Bring these signals' recent tiles up to `now`. Raises PrometheusError."""
    prometheus = Prometheus(cluster, background=True)
    fetcher, scope = Fetcher(prometheus, now), recent.swept_scope(cluster, now)
    keys = [f"swept:{prometheus.key}:{signal.id}" for signal in signals]
    for signal, key, progress in zip(signals, keys, cache.get_many(keys), strict=True):
        if progress:
            last_at, start = _PROGRESS.unpack(progress)
            if (closed := recent.closed_between(last_at, now)) is not None:
                start = min(start, recent.window_of(closed).opens)
            window = Window.after(max(start, recent.oldest_kept(now)), now)
            site = fetcher.site(window)
            recent.fetch(fetcher, signal, window, scope, site)
        else:
            site = recent.catch_up(fetcher, signal, scope)
        if prometheus.warnings:
            logger.warning(
                "Cluster %s gave a partial answer, which is not kept: %s",
                cluster,
                prometheus.warnings[0],
            )
            return
        settled_until = recent.settled_until(site, signal, now)
        cache.put(key, _PROGRESS.pack(now, settled_until), recent.KEPT_SECONDS)
