"""The sweep. Each cluster has its own calls, so one that is down slows no other."""

import logging
import time

from common import cache
from common.scheduling import background, every
from diagnosis.alerts.judging import judge_rules
from diagnosis.goodput import keeping as goodput
from diagnosis.rounds import judge_running
from monitoring.events.searched import search_present
from monitoring.pipeline.sweep.rounds import swept_batch, update_usage, warm_charts
from monitoring.pipeline.sweep.tiles import share_count, signals_in_share, sweep_signals
from monitoring.prometheus.client import PrometheusError
from tasks.models import Cluster

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 60
# A worker that is killed leaves its lease for this long.
LEASE_SECONDS = 150

# What follows the fetching of the tiles, in order. Each takes the batch of running tasks.
STEPS = (
    warm_charts,
    update_usage,
    search_present,
    lambda batch: judge_running(batch.cluster.cluster, batch.now),
    lambda batch: goodput.refresh(batch.cluster.cluster.tasks.filter(ended_at=None)),
    judge_rules,
)


@every(SWEEP_SECONDS, quick=True)
def sweep() -> None:
    now = time.time()
    for cluster in Cluster.objects.exclude(prometheus_url=""):
        shares = share_count(cluster)
        for share in range(shares):
            sweep_share.apply_async((cluster.pk, share, shares, now), expires=SWEEP_SECONDS)


@background
def sweep_share(cluster_id: int, share: int, shares: int, now: float) -> None:
    """Fetch one share of the signals. Whoever fetches the last one takes the steps."""
    cluster = Cluster.objects.filter(pk=cluster_id).first()
    if cluster is None:
        return
    try:
        with cache.lease(f"sweep:{cluster_id}:{share}", LEASE_SECONDS) as mine:
            if not mine:
                return
            if cache.is_available():
                sweep_signals(cluster, signals_in_share(share, shares), now)
        done = cache.count_up(f"sweep:{cluster_id}:done:{now}", LEASE_SECONDS)
        if done == shares or (done, share) == (0, 0):
            with cache.lease(f"sweep:{cluster_id}:finish", LEASE_SECONDS) as mine:
                if mine:
                    batch = swept_batch(cluster, now)
                    for step in STEPS:
                        step(batch)
                        batch.forget_frames()  # Each step has its own windows.
    except PrometheusError as error:
        logger.warning("Cluster %s was not swept. %s", cluster, error)
