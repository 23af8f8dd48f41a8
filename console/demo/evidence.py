"""Stands in for `trainvitals-agent run` around the simulated tasks that crashed or hang."""

import io
import logging
import time

from django.db import DatabaseError, connection

from diagnosis.causes.logs.excerpts import cut_down
from diagnosis.evidence import keeping
from diagnosis.evidence.asking import wanted_request
from diagnosis.evidence.models import Excerpt
from simulator import Simulation
from simulator.evidence import crash_log, hung_stacks
from simulator.placement import Attempt
from tasks.models import Cluster

log = logging.getLogger(__name__)

EVERY_SECONDS = 4


def keep_collecting(cluster: Cluster, simulation: Simulation) -> None:
    """The tasks are found later, by discovery. The hung one goes on answering requests."""
    troubled = [
        attempt
        for attempt in simulation.attempts
        if attempt.faults
        and (crash_log(attempt) or hung_stacks(attempt, attempt.pods[0], time.time()))
    ]
    while True:
        time.sleep(EVERY_SECONDS)
        try:
            troubled = [attempt for attempt in troubled if not collect(cluster, attempt)]
        except DatabaseError as error:
            log.warning("The simulated logs and stacks could not be stored: %s", error)
            connection.close()


def collect(cluster: Cluster, attempt: Attempt) -> bool:
    """Whether it has no more to send."""
    task = cluster.tasks.filter(name=attempt.task.name).first()
    pods = {pod.name: pod for pod in task.pods.all()} if task else {}
    if task is None or any(pod.name not in pods for pod in attempt.pods):
        return False
    if text := crash_log(attempt):
        pod = pods[attempt.pods[0].name]
        cut = cut_down(pod.name, io.BytesIO(text.encode()))
        keeping.store_log(task, Excerpt.Source.WRAPPER, "simulated", cut, pod=pod, name=pod.name)
        return True
    request = wanted_request(task)
    unanswered = task.snapshots.filter(pk=request or 0, taken_at=None).exists()
    if unanswered or not task.snapshots.exclude(taken_at=None).exists():
        for each in attempt.pods:
            if snapshot := hung_stacks(attempt, each, time.time()):
                keeping.store_snapshot(task, pods[each.name], {**snapshot, "request": request})
    return False
