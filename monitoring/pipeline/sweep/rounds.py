"""The sweep's steps that keep charts and usage up, from the tiles just fetched."""

from collections import deque

from common import cache
from monitoring.archiver.tiles import DELAY_SECONDS
from monitoring.attribution.placements import LARGE_TASK_GPUS
from monitoring.charts.replies import warming
from monitoring.store import recent
from monitoring.store.batch import Batch
from monitoring.store.levels import hours_of
from monitoring.usage import measure
from monitoring.usage.summaries import save_usage, summarise, usage_of
from tasks.models import Cluster

# With more tasks than this, their summaries take turns.
SUMMARIES_PER_SWEEP = 400
MOST_TURNS = 5
# So many tasks' charts are drawn from one decoding of the tiles. More would overflow the caches
# of attribution.
DRAWN_TOGETHER = 6


def swept_batch(cluster: Cluster, now: float) -> Batch:
    return Batch.of(cluster, list(recent.lately_running(cluster, now - 2 * DELAY_SECONDS)), now)


def warm_charts(batch: Batch) -> None:
    large = [t for t, own in batch.placements.items() if own.size >= LARGE_TASK_GPUS]
    large = [task for task in large if task.ended_at is None] if cache.is_available() else []
    for first in range(0, len(large), DRAWN_TOGETHER):
        tasks = large[first : first + DRAWN_TOGETHER]
        load = recent.shared_load() if len(tasks) > 1 else recent.load
        turns = deque((task, warming(task, batch.now, load)) for task in tasks)
        while turns:
            task, panels = turns.popleft()
            with batch.reading(task):
                if next(panels, None):
                    turns.append((task, panels))


def update_usage(batch: Batch) -> None:
    """Measure the hours that the archive has not closed yet."""
    now, turns = batch.now, min(len(batch.placements) // SUMMARIES_PER_SWEEP + 1, MOST_TURNS)
    due = {t: own for t, own in batch.placements.items() if t.pk % turns == now // 60 % turns}
    rows = []
    for task, own in due.items():
        with batch.reading(task) as reader:
            for slot in hours_of(own.during(now - 2 * 3600, now), now)[-2:]:
                if slot.window.last > now - 2 * DELAY_SECONDS:
                    frames = [reader.held(signal, slot.window) for signal in measure.SIGNALS]
                    rows.append(usage_of(task.pk, slot, frames, own, now))
    save_usage(rows)
    summarise({task.pk: own for task, own in due.items() if task not in batch.failures}, now)
