import logging

from celery import shared_task

from monitoring import cache
from monitoring.dashboards import history, slurm, snapshot
from monitoring.prometheus.client import PrometheusError
from tasks.models import Cluster
from tasks.scheduling import every

logger = logging.getLogger(__name__)

BACKFILL_BUDGET_SECONDS = 8


@every(60)
def refresh_dashboards() -> None:
    for pk in Cluster.objects.exclude(prometheus_url="").values_list("pk", flat=True):
        refresh_cluster.apply_async((pk,), expires=60)


@shared_task
def refresh_cluster(pk: int) -> None:
    cluster = Cluster.objects.filter(pk=pk).first()
    with cache.claim(f"dashboards:{pk}", 300) as mine:
        if not (cluster and mine):
            return
        try:
            snapshot.refresh(cluster)
            slurm.look_for_exporter(cluster)
            history.keep_up(cluster, BACKFILL_BUDGET_SECONDS)
        except PrometheusError as error:
            logger.warning("The dashboards of %s were not refreshed: %s", cluster, error)
