import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.cache import cache

from monitoring.diagnosis import history, rounds
from monitoring.diagnosis.ledger import moment
from monitoring.diagnosis.notifications import outbox
from tasks.models import Cluster
from tasks.models.runs import Status
from tasks.scheduling import every

UNSWEPT_SECONDS = 90


@contextmanager
def _alone(name: str, seconds: int) -> Iterator[bool]:
    """Keeps slow work from filling every worker. Running twice would do no harm."""
    key = f"diagnosis:{name}"
    busy = cache.get(key)
    if not busy:
        cache.set(key, True, seconds)
    try:
        yield not busy
    finally:
        if not busy:
            cache.delete(key)


@every(10)
def judge_the_past() -> None:
    with _alone("history", 45) as free:
        if free:
            history.catch_up(seconds=7)


@every(60)
def judge_unswept_clusters() -> None:
    """A sweep that fails sends no signal, and its tasks must not go on reading as healthy."""
    overdue = moment(time.time() - UNSWEPT_SECONDS)
    waiting = {"tasks__status": Status.RUNNING, "tasks__verdict__due_at__lt": overdue}
    for cluster in Cluster.objects.filter(**waiting).distinct():
        with _alone(f"round:{cluster.pk}", 120) as free:
            if free:
                rounds.judge_running(cluster)


@every(5)
def deliver_notifications() -> None:
    with _alone("deliveries", 20) as free:
        if free:
            outbox.deliver_due()


@every(900)
def tend_notifications() -> None:
    outbox.repeat_open_alerts()
    outbox.forget_old()
