import time

from monitoring.cache import claim
from monitoring.diagnosis import history, rounds
from monitoring.diagnosis.ledger import moment
from monitoring.diagnosis.notifications import outbox
from tasks.models import Cluster
from tasks.models.runs import Status
from tasks.scheduling import every

UNSWEPT_SECONDS = 90


@every(10)
def judge_the_past() -> None:
    with claim("diagnosis:history", 45) as mine:
        if mine:
            history.catch_up(seconds=7)


@every(60)
def judge_unswept_clusters() -> None:
    """A sweep that fails sends no signal, and its tasks must not go on reading as healthy."""
    overdue = moment(time.time() - UNSWEPT_SECONDS)
    waiting = {"tasks__status": Status.RUNNING, "tasks__verdict__due_at__lt": overdue}
    for cluster in Cluster.objects.filter(**waiting).distinct():
        with claim(f"diagnosis:round:{cluster.pk}", 120) as mine:
            if mine:
                rounds.judge_running(cluster)


@every(5)
def deliver_notifications() -> None:
    with claim("diagnosis:deliveries", 20) as mine:
        if mine:
            outbox.deliver_due()


@every(900)
def tend_notifications() -> None:
    outbox.repeat_open_alerts()
    outbox.forget_old()
