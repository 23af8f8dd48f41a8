"""Registers a simulated cluster's nodes and tasks directly, where discovery is not the subject."""

from datetime import UTC, datetime
from itertools import groupby

from tasks.reporting import NodeReport, PodReport, Source, TaskReport, report, report_nodes


def register(simulation, cluster, now=None):
    """Report everything as it stands at `now`, and return the tasks by name."""
    now = datetime.now(UTC).timestamp() if now is None else now
    spec = simulation.cluster

    def when(seconds):
        return datetime.fromtimestamp(seconds, UTC) if seconds <= now else None

    nodes = [
        NodeReport(
            name=spec.node_name(node),
            addresses=[spec.node_address(node)],
            gpu_model=spec.model.name,
            gpu_count=spec.gpus_on(node),
            cpu_cores=spec.cpu_cores,
            memory_bytes=spec.memory_bytes,
        )
        for node in range(spec.nodes)
    ]
    report_nodes(cluster, nodes, source=Source.PROMETHEUS)
    tasks = {}
    for number, attempts in groupby(simulation.attempts, key=lambda attempt: attempt.number):
        task = spec.tasks[number]
        if task.submitted_at > now:
            continue
        pods = [
            PodReport(
                name=pod.name,
                node=pod.node_name,
                ip=pod.ip,
                gpus=[str(gpu) for gpu in pod.gpus],
                started_at=when(attempt.start),
                ended_at=when(attempt.end),
            )
            for attempt in attempts
            for pod in attempt.pods
            if attempt.start <= now
        ]
        status = "pending" if task.start > now else "running" if task.end > now else task.outcome
        seen = TaskReport(
            name=task.name,
            namespace="" if task.slurm_job_id else task.team,
            slurm_job_id=str(task.slurm_job_id or ""),
            team=task.team,
            user=task.user,
            status=status,
            started_at=when(task.start),
            ended_at=when(task.end),
            pods=pods,
        )
        tasks[task.name] = report(cluster, seen)
    return tasks
