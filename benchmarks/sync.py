"""A week of history into an empty SQLite database, for 1,000 tasks and for ten times as many.

The data is made up: two-GPU pods back to back, on a cluster sized to fit them, scraped each minute
by dcgm-exporter and kube-state-metrics into a real Prometheus. Every task found is checked.
"""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import django

from benchmarks.speed.processes import cpu_seconds

WEEK, INTERVAL = 7 * 86400, 60
TASKS_PER_SLOT = 125

Plan = dict[str, tuple[int, int, int]]  # Slot, first sample and last, by task.
Series = tuple[dict[str, str], list[tuple[int, float]]]


def plan(tasks: int, start: int) -> Plan:
    chance, planned = random.Random(1), {}
    for slot in range(tasks // TASKS_PER_SLOT):
        cuts = sorted(chance.sample(range(1, WEEK // INTERVAL // 4 - 8), TASKS_PER_SLOT + 1))
        for number in range(TASKS_PER_SLOT):
            first, following = (start + 4 * INTERVAL * cut for cut in cuts[number : number + 2])
            planned[f"run{slot}x{number}"] = (slot, first, following - INTERVAL)
    return planned


def series(planned: Plan) -> Iterator[Series]:
    for name, (slot, first, last) in sorted(planned.items(), key=lambda item: item[1][1]):
        node, times = f"node-{slot // 4}", range(first, last + 1, INTERVAL)
        pod = {"namespace": f"team-{slot % 7}", "pod": f"{name}-worker-0"}
        for gpu in (2 * (slot % 4), 2 * (slot % 4) + 1):
            card = {
                "gpu": str(gpu),
                "UUID": f"GPU-{slot}-{gpu}",
                "Hostname": node,
                "instance": node,
            }
            yield {"__name__": "DCGM_FI_DEV_GPU_UTIL", **card, **pod}, [(t, 90) for t in times]
        pod["uid"] = name
        owner = {"node": node, "created_by_kind": "PyTorchJob", "created_by_name": name}
        yield {"__name__": "kube_pod_info", **pod, **owner}, [(t, 1) for t in times]
        yield {"__name__": "kube_pod_status_phase", **pod, "phase": "Succeeded"}, [(last, 1)]
        yield {"__name__": "kube_pod_completion_time", **pod}, [(last, last)]


def measure(tasks: int, folder: Path) -> tuple[float, float, float, int]:
    """Return wall seconds, CPU seconds in all and Prometheus's, and the list's queries."""
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from monitoring.pipeline.discovery.run import sync_cluster
    from tasks.models import Cluster, Pod
    from tests.monitoring.pipeline.discovery.conftest import roomy

    planned = plan(tasks, int(time.time()) // INTERVAL * INTERVAL - WEEK + 600)
    with roomy(folder) as server:
        server.write(series(planned))
        cluster = Cluster.objects.create(name=f"week-{tasks}", prometheus_url=server.url)
        pid = server.process.pid
        before = time.perf_counter(), time.process_time(), cpu_seconds(pid)
        sync_cluster(cluster)
        after = time.perf_counter(), time.process_time(), cpu_seconds(pid)
    rows = Pod.objects.values_list("task__name", "started_at", "ended_at", "gpus", "task__status")
    found = sorted((n, a.timestamp(), b.timestamp(), len(g), s) for n, a, b, g, s in rows)
    assert found == sorted((n, a, b, 2, "succeeded") for n, (_, a, b) in planned.items())
    assert cluster.tasks.count() == tasks

    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get_or_create(username="admin", is_superuser=True)[0])
    with CaptureQueriesContext(connection) as queries:
        assert client.get("/tasks/").status_code == 200
    list_queries = len(queries)
    cluster.tasks.all().delete()
    cluster.delete()
    wall, console, prometheus = (end - start for start, end in zip(before, after, strict=True))
    return wall, console + prometheus, prometheus, list_queries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000, help="the baseline; a multiple of 125")
    baseline = parser.parse_args().tasks
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRAINVITALS_DATA_DIR"] = folder
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        django.setup()
        from django.core.management import call_command

        call_command("migrate", verbosity=0)
        measure(TASKS_PER_SLOT, Path(folder))  # So that the baseline pays for no imports.
        small, large = (measure(tasks, Path(folder)) for tasks in (baseline, 10 * baseline))
    print(f"| A week of history | {baseline:,} tasks | {10 * baseline:,} tasks | Ratio |")
    print("|---|---|---|---|")
    titles = (
        "Wall time, s",
        "CPU time, s",
        "Prometheus's part of it, s",
        "Task list's SQL queries",
    )
    for title, one, other in zip(titles, small, large, strict=True):
        print(f"| {title} | {one:.3g} | {other:.3g} | {other / one:.1f} |")


if __name__ == "__main__":
    main()
