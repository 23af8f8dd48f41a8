"""Pods that are known to run Slurm's node daemon only by the jobs that come and go in them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from math import inf

from django.utils import timezone

from monitoring.pipeline.discovery.attempts import workload_of
from monitoring.pipeline.discovery.holdings import Holding, Owner
from monitoring.pipeline.discovery.kube_state import Life
from tasks.models import Cluster, Source
from tasks.reporting.retracting import retract_lender
from tasks.sources import conf
from tasks.sources.state import source_of, update
from tasks.sources.workloads import LENDERS, NO_LENDERS, LabelRules


def learn(cluster: Cluster, holdings: Iterable[Holding], lives: Iterable[Life]) -> None:
    """Remember them, and take back the tasks that were made of them while they were idle."""
    users: defaultdict[Owner, set[Owner]] = defaultdict(set)
    began: dict[Owner, float] = {}
    for held in holdings:
        users[held.inside or held.owner].add(held.owner)
        if held.inside:
            began[held.inside] = min(began.get(held.inside, inf), held.first)
    # One job's label throughout may be a stale one, on a GPU that a pod has to itself.
    if not (pods := [pod for pod, own in users.items() if len(own) > 1]):
        return
    rules, known = (
        LabelRules.of(cluster),
        {Owner(life.namespace, life.name): life for life in lives},
    )
    first_jobs: dict[tuple[str, str], float] = {}
    for pod in pods:
        key = pod.namespace, workload_of(known.get(pod) or Life(*pod), rules).name
        first_jobs[key] = min(first_jobs.get(key, inf), began[pod])
    if first_jobs.keys() - rules.lenders:
        source = source_of(cluster, Source.PROMETHEUS)
        seen = set(map(tuple, source.summary.get(LENDERS, ())))
        if first_jobs.keys() - seen:
            update(source, summary=source.summary | {LENDERS: sorted({*first_jobs, *seen})})
        for namespace, name in source.options.get(NO_LENDERS, ()):
            first_jobs.pop((namespace, name), None)
    # Prometheus may no longer have what is older.
    recent = timezone.now() - timedelta(days=conf.HISTORY_DAYS.value)
    for (namespace, name), first in first_jobs.items():
        retract_lender(cluster, namespace, name, datetime.fromtimestamp(first, UTC), recent)
