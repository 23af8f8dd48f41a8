import logging
import time

from django.utils import timezone

from common.scheduling import background, every
from monitoring.pipeline.discovery import history
from monitoring.pipeline.discovery.run import polled_sources, sync_if_free
from tasks.models import Cluster, ClusterSource
from tasks.sources.errors import SourceError
from tasks.sources.state import lease

logger = logging.getLogger(__name__)

SYNC_SECONDS = 15
# A sync of Prometheus reads every GPU, so a large cluster is synced less often, for this much
# of a core. A scheduler keeps its pace, since it soon forgets what has ended.
CPU_SHARE = 0.05
# Just short of a minute, so that the fourth turn is never missed.
LONGEST_WAIT_SECONDS = 55
# History then goes to the back of the queue, so that it holds up nothing.
HISTORY_TURN_SECONDS = 10


@every(SYNC_SECONDS, quick=True)
def sync_clusters() -> None:
    """Send one function for each source of each cluster, so that a dead one delays no other."""
    for cluster in Cluster.objects.all():
        for source in polled_sources(cluster):
            if _is_due(source):
                sync_one.apply_async((source.pk,), expires=4 * SYNC_SECONDS)


def _is_due(source: ClusterSource) -> bool:
    wait = min(source.summary.get("cpu_seconds", 0) / CPU_SHARE, LONGEST_WAIT_SECONDS)
    return not (
        source.synced_at and 0 <= (timezone.now() - source.synced_at).total_seconds() < wait
    )


@background
def sync_one(source_id: int) -> None:
    if not (source := _find(source_id)):
        return
    known = source.error
    try:
        sync_if_free(source)
    except SourceError as error:
        if str(error) != known:
            logger.warning("%s cannot be synced: %s", source, error)
        return
    if source.history_percent is not None:
        load_history.delay(source_id)


@background
def load_history(source_id: int) -> None:
    if not (source := _find(source_id)):
        return
    deadline = time.monotonic() + HISTORY_TURN_SECONDS
    with lease(source, "loading") as ours:
        if not ours:
            return
        try:
            for _ in history.load(source):
                if time.monotonic() > deadline:
                    break
        except SourceError as error:
            logger.warning("The history of %s waits: %s", source.cluster, error)
            return
    if source.history_percent is not None:
        load_history.delay(source_id)


def _find(source_id: int) -> ClusterSource | None:
    return ClusterSource.objects.select_related("cluster").filter(pk=source_id).first()
