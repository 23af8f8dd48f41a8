"""Stands in for `trainvitals sync --slurm` on the simulated cluster's login node."""

import sys
import threading
import time
from datetime import timedelta

from simulator import Simulation
from simulator.exporters.slurm import STATE_BY_OUTCOME, partitions
from simulator.placement import Attempt
from simulator.showcase import HISTORY_SECONDS
from tasks.sources.errors import SourceError
from tasks.sources.slurm.records import Job, SlurmNode, Snapshot, snapshot_of
from tasks.sources.slurm.reporter import Reporter

REPORT_EVERY_SECONDS = 30


def snapshot(simulation: Simulation, now: float) -> Snapshot:
    """What Slurm's commands would say."""
    cluster = simulation.cluster
    jobs = [
        _job(attempt, now)
        for attempt in simulation.attempts
        if attempt.task.slurm_job_id and attempt.created <= now < attempt.end + HISTORY_SECONDS
    ]
    for job in [job for job in jobs if job.state == "PENDING"][1:]:
        job.reason = "Priority"
    nodes = []
    for node in filter(cluster.is_slurm, range(cluster.nodes)):
        name = cluster.node_name(node)
        used = sum(job.gpu_counts.get(name, 0) for job in jobs if not job.ended)
        state = "allocated" if used == cluster.gpus_on(node) else "mixed" if used else "idle"
        nodes.append(
            SlurmNode(
                name=name,
                address=cluster.node_address(node),
                state="drain" if node in cluster.drained else state,
                reason=cluster.drained.get(node, ""),
                partitions=[each for each, held in partitions(cluster).items() if node in held],
                cpus=cluster.cpu_cores,
                memory_bytes=cluster.memory_bytes,
                gpus=cluster.gpus_on(node),
            )
        )
    queued, finished = [job for job in jobs if not job.ended], [job for job in jobs if job.ended]
    return snapshot_of(queued, finished, nodes)


def _job(attempt: Attempt, now: float) -> Job:
    task = attempt.task
    job = Job(
        id=str(task.slurm_job_id),
        name=task.name,
        user=task.user,
        account=task.team,
        partition=task.partition,
        state="PENDING",
        reason="Resources",
        submitted=int(attempt.created),
        gpus=task.gpus,
    )
    if attempt.start <= now:
        job.state, job.reason, job.started = "RUNNING", "", int(attempt.start)
        job.nodes = [pod.node_name for pod in attempt.pods]
        job.gpu_counts = {pod.node_name: len(pod.gpus) for pod in attempt.pods}
        job.gpu_indices = {pod.node_name: list(pod.gpus) for pod in attempt.pods}
    if attempt.end <= now:
        job.state, job.ended = STATE_BY_OUTCOME[attempt.outcome].upper(), int(attempt.end)
        job.exit_code = int(attempt.outcome == "failed")
    return job


def keep_reporting(simulation: Simulation, url: str, token: str, stop: threading.Event) -> None:
    reporter = Reporter(url, token, None, timedelta(seconds=HISTORY_SECONDS))
    while not stop.wait(REPORT_EVERY_SECONDS):
        try:
            reporter.send(snapshot(simulation, time.time()))
        except SourceError as error:
            print(error, file=sys.stderr)
