"""Rows that run `trainvitals up` whole, with default settings, on a cluster that one task fills."""

import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from benchmarks.speed.loading import Load, Source, Viewer, seconds
from benchmarks.speed.processes import cpu_seconds, family, peak_megabytes
from simulator import Cluster, Fault, Kind
from simulator import Task as Run
from tests.rigs.console import Console
from tests.rigs.processes import wait_until
from tests.rigs.prometheus import Prometheus

Rows = Iterator[tuple[str, str, str]]

HOUR = 3600
# Ten minutes hold one of each of the sweep's rounds: a whole tile is fetched again that often.
WATCHED_SECONDS = 600
# History is loaded this far ahead, so that samples keep arriving.
AHEAD_SECONDS = 45 * 60
OPENINGS = 9

_IS_SETTLED = """
import time
from monitoring.models import Archive
from tasks.models import ClusterSource
print(Archive.objects.filter(due_at__gt=time.time()).exists()
      and all(each.history_percent is None for each in ClusterSource.objects.all()))
"""
_ARCHIVE_AN_HOUR = """
import time
from common import cache
from monitoring.archiver.keeper import archive_due
from monitoring.models import Archive, Tile
from tasks.models import Cluster
cluster = Cluster.objects.get()
with cache.lease(f"archive:{cluster.pk}", 900) as mine:
    assert mine
    Tile.objects.filter(step=30).latest("index").delete()
    Archive.objects.update(due_at=0)
    began = time.process_time()
    while archive_due(cluster, 600):
        pass
    print(time.process_time() - began)
"""
_SIGN_IN = """
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.get())
print(settings.SESSION_COOKIE_NAME, client.session.session_key)
"""


def measure(folder: Path, gpus: int, repeats: int) -> Rows:
    now = time.time()
    start = now - 2 * HOUR
    hot = Fault(Kind.OVERHEATING, start=now - HOUR, node=gpus // 24, gpu=5)
    spec = Cluster(gpus, [Run("large", gpus, start)], [hot])
    with Prometheus(folder, out_of_order=False) as server:
        source = Source(spec, server, (start - 120, now + AHEAD_SECONDS))
        if repeats:
            yield from just_added(folder, source, repeats)
        yield from all_day(folder, source, repeats)


def _console(folder: Path, source: Source) -> Console:
    return Console(tempfile.mkdtemp(dir=folder), "--prometheus", source.server.url)


def _add_task(console: Console, source: Source) -> int:
    [run], [attempt] = source.simulation.cluster.tasks, source.simulation.attempts
    pods = [
        {"name": p.name, "node": p.node_name, "gpus": list(map(str, p.gpus))} for p in attempt.pods
    ]
    began = datetime.fromtimestamp(run.start, UTC).isoformat()
    task = {"name": run.name, "namespace": run.team, "started_at": began, "pods": pods}
    reply = console.api.post("tasks/", json=task | {"status": "running"})
    assert reply.ok, reply.text
    return int(reply.json()["id"])


def just_added(folder: Path, source: Source, repeats: int) -> Rows:
    """Each console is new, so its first sweep, discovery and the archive all have a backlog."""
    spec, directs, firsts, peak = source.simulation.cluster, [], [], 0.0
    for _ in range(repeats):
        directs.append(source.direct(spec.tasks[0].start))
        with _console(folder, source) as console:
            viewer, task_id = Viewer(console.port, console.token), _add_task(console, source)
            firsts.append(viewer.open(task_id))
            viewer.check_drawn(task_id, spec.gpus)
            peak = max(peak, *map(peak_megabytes, family(console.process.pid)))
    direct, first = seconds(directs), median(each.first_seconds for each in firsts)
    measured = f"{seconds(firsts) / direct:.2f} × ({seconds(firsts):.1f} s against {direct:.1f} s"
    measured += f"; first chart {first:.1f} s; most memory {peak:.0f} MB)"
    yield "All charts of a task that was just added, background on", "1.5 × direct", measured


def all_day(folder: Path, source: Source, repeats: int) -> Rows:
    spec = source.simulation.cluster
    with _console(folder, source) as console:
        began = time.monotonic()
        task_id = wait_until(lambda: _judged_task(console), "a verdict", 1200, every=5)
        judged = time.monotonic() - began
        wait_until(lambda: console.shell(_IS_SETTLED) == "True", "the backlog", 1200, every=20)
        time.sleep(60)

        def reading() -> tuple[float, float, float]:
            ours = sum(map(cpu_seconds, family(console.process.pid)))
            return ours, cpu_seconds(source.server.process.pid), source.queries

        before = reading()
        time.sleep(WATCHED_SECONDS)
        ours, theirs, queries = (
            (b - a) / WATCHED_SECONDS for a, b in zip(before, reading(), strict=True)
        )
        assert _judged_task(console), "The background work has fallen behind."
        if repeats:
            yield from running(console, source, task_id, repeats)
        web, worker = (
            max(map(peak_megabytes, family(console.pids[name]))) for name in ("web", "worker")
        )
        ours += float(console.shell(_ARCHIVE_AN_HOUR)) / HOUR
    size = f"{spec.gpus:,} GPUs"
    measured = f"{ours:.3f} core, {60 * queries:.0f} queries a minute; Prometheus {theirs:.2f} core"
    yield f"All background work at {size}", f"{0.15 * spec.gpus / 4096:.2g} core", measured
    peaks = f"web {web:.0f} MB, worker {worker:.0f} MB"
    yield f"Most memory of one process at {size}", "600 MB" if repeats else "", peaks
    yield f"From the start to a verdict at {size}", "", f"{judged:.0f} s"


def _judged_task(console: Console) -> int | None:
    """The task that discovery found, if its verdict is up to date and names the hot GPU."""
    for task in console.api.get("tasks/").json()["results"]:
        until = task["diagnosed_until"] and datetime.fromisoformat(task["diagnosed_until"])
        if until and time.time() - until.timestamp() < 240:
            findings = console.api.get(f"tasks/{task['id']}/findings/").json()["results"]
            if any(each["kind"] == "overheating" for each in findings):
                return int(task["id"])
    return None


def running(console: Console, source: Source, task_id: int, repeats: int) -> Rows:
    """The openings are spread over a minute, so some of them meet the sweep."""
    spec, viewer = source.simulation.cluster, Viewer(console.port, console.token)
    viewer.browser.cookies.set(*console.shell(_SIGN_IN).split())
    ways = {"as the tab does": viewer.open_as_the_tab_does, "chart by chart": viewer.open}
    opens: dict[str, list[Load]] = {name: [] for name in ways}
    for _ in range(OPENINGS):
        for name, way in ways.items():
            opens[name].append(way(task_id))
            time.sleep(60 / OPENINGS / len(ways))
    viewer.check_drawn(task_id, spec.gpus)
    direct = seconds([source.direct(spec.tasks[0].start) for _ in range(repeats)])
    for name, loads in opens.items():
        measured = f"{direct / seconds(loads):.0f} × faster ({seconds(loads):.3f} s against"
        measured += f" {direct:.1f} s; slowest {max(each.seconds for each in loads):.2f} s)"
        yield f"Opening the running task {name}, background on", "100 × faster", measured
