"""The rows of the table. Times are medians of interleaved repeats."""

import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

from benchmarks.speed import alerts, small_site, whole
from benchmarks.speed.bench import Bench, Site
from benchmarks.speed.loading import Load, seconds
from benchmarks.speed.month import extend_to_a_month
from benchmarks.speed.processes import peak_megabytes
from benchmarks.speed.whole import HOUR, Rows
from diagnosis.backlog import judge_life
from diagnosis.rounds import MANY_NEW_TASKS, judged_tasks
from monitoring.archiver.keeper import archive_due
from monitoring.archiver.tiles import DELAY_SECONDS
from monitoring.attribution.placements import Placements
from monitoring.events import task_events
from monitoring.events.search import search_together
from monitoring.models import Archive
from simulator import Cluster, Exporter, Fault, Kind
from simulator import Task as Run
from tasks.models import Task
from tasks.reporting import PodReport, TaskReport, report
from tests.rigs.browser import chromium, sign_in, watched_page

VIEWERS = 50
CROWD_TASKS = 2000
SWEEPS = 10  # One of every ten fetches a whole tile again.
# History is loaded this far ahead, so that samples keep arriving while the measures run.
AHEAD_SECONDS = 30 * 60

_VISIBLE_CHARTS_DRAWN = """() => {
  const seen = [...document.querySelectorAll('.chart-card')].filter((card) => {
    const box = card.getBoundingClientRect();
    return box.height > 0 && box.top < innerHeight;
  });
  return seen.length && seen.every((card) => 'drawn' in card.dataset) && performance.now();
}"""


def run(folder: Path, parts: Sequence[str], gpus: int, repeats: int) -> Rows:
    if "whole" in parts:
        yield from whole.measure(folder, gpus, repeats)
    if "huge" in parts:
        yield from whole.measure(folder, 4 * gpus, 0)
    if "small" in parts:
        yield from small_site.measure(folder)
    if not set(parts) - {"whole", "huge", "small"}:
        return
    with ExitStack() as stack:
        bench = Bench(folder, stack)
        if {"tab", "sweep", "month", "browser"} & set(parts):
            yield from large_task(bench, parts, gpus, repeats)
        if "crowd" in parts:
            yield from crowd(bench, CROWD_TASKS * gpus // 4096)
        if "alerts" in parts:
            yield from alerts.measure(bench, gpus)
        if "scaling" in parts:
            yield from scaling(bench, gpus, repeats)
        peaks = f"web {bench.web_megabytes:.0f} MB, worker {peak_megabytes(os.getpid()):.0f} MB"
        yield "Most memory of one process, over all of the above", "600 MB", peaks


def large_task(bench: Bench, parts: Sequence[str], gpus: int, repeats: int) -> Rows:
    now = time.time()
    start = now - 2 * HOUR
    hot = Fault(Kind.OVERHEATING, start=now - HOUR, node=gpus // 24, gpu=5)
    spec = Cluster(gpus, [Run("large", gpus, start, custom_metrics=False)], [hot])
    with bench.site("large", spec, start - 120, now + AHEAD_SECONDS) as site:
        task = site.tasks["large"]
        if "tab" in parts:
            yield from nothing_stored(bench, site, task, repeats)
        if "sweep" in parts:
            yield from sweeping(bench, site, f"one task of {gpus:,} GPUs", "0.1 core")
        if "tab" in parts:
            yield from running(bench, site, task, repeats)
        if "browser" in parts:
            yield from drawing(bench, site, task, repeats)
        if "month" in parts:
            yield from month(bench, site, task, repeats)


def nothing_stored(bench: Bench, site: Site, task: Task, repeats: int) -> Rows:
    directs, colds = [], []
    for _ in range(repeats):
        directs.append(site.direct(task.started_at.timestamp()))
        bench.forget(site)
        before = site.queries
        colds.append(bench.open(task))
        alone = site.queries - before
        bench.check_drawn(task)
    direct, first = seconds(directs), median(each.first_seconds for each in colds)
    yield "Direct: the baseline", "", f"{direct:.1f} s, {directs[0].size_bytes / 1e6:.0f} MB"
    yield (
        "Opening with nothing stored: first chart",
        "0.6 × direct",
        f"{first / direct:.2f} × ({first:.1f} s)",
    )
    yield (
        "Opening with nothing stored: all charts",
        "1 × direct",
        f"{seconds(colds) / direct:.2f} × ({seconds(colds):.1f} s)",
    )
    share = colds[0].size_bytes / directs[0].size_bytes
    yield (
        "Bytes sent to the browser",
        "2% of direct",
        f"{share:.3%} ({colds[0].size_bytes / 1e3:.0f} kB)",
    )
    bench.forget(site)
    before = site.queries
    with ThreadPoolExecutor(VIEWERS) as pool:
        errors = sum(each.errors for each in pool.map(lambda _: bench.open(task), range(VIEWERS)))
    together = site.queries - before
    measured = f"{together / alone:.2f} × ({together:.0f} against {alone:.0f}), {errors} errors"
    yield (
        f"{VIEWERS} viewers at once, nothing stored",
        "1.2 × one viewer's queries, no error",
        measured,
    )


def sweeping(bench: Bench, site: Site, what: str, target: str) -> Rows:
    """Replay the last ten minutes' sweeps, and add a sixtieth of an hour's archiving to each."""
    first = time.time() - 60 * (SWEEPS + 1)
    closes = first // HOUR * HOUR + DELAY_SECONDS + 1

    def archive(now: float) -> None:
        while archive_due(site.cluster, 600, now):
            pass

    site.sweep(first - 60)
    site.sweep(first)
    placements = Placements.of_each(list(site.tasks.values()))
    lives = {task: placements[task.pk] for task in site.tasks.values()}
    search_together(site.cluster, lives, time.time(), math.inf)
    if len(site.tasks) <= MANY_NEW_TASKS:
        began = time.perf_counter()
        for task in judged_tasks().filter(cluster=site.cluster):
            judge_life(task, first)
        yield f"The first verdict on {what}", "a minute", f"{time.perf_counter() - began:.0f} s"
    archive(closes - HOUR)
    Archive.objects.update(due_at=0)
    swept = bench.cost(site, lambda: [site.sweep(first + 60 * n) for n in range(1, SWEEPS + 1)])
    judged = judged_tasks().filter(cluster=site.cluster)
    assert all(task.verdict.diagnosed_until.timestamp() > first + 60 for task in judged)
    archived = bench.cost(site, lambda: archive(closes))
    ours, theirs, queries = (a / SWEEPS + b / 60 for a, b in zip(swept, archived, strict=True))
    measured = f"{ours / 60:.3f} core, {queries:.1f} queries a minute"
    measured += f"; Prometheus {theirs / 60:.3f} core"
    yield f"Sweeping, judging and archiving {what}", target, measured


def running(bench: Bench, site: Site, task: Task, repeats: int) -> Rows:
    directs, opens, refreshes, tails, queries, shares = [], [], [], [], [], []
    site.sweep()
    task_events(task)
    for _ in range(repeats):
        site.sweep()
        opens.append(bench.open(task))
        site.sweep()
        stopped, before = time.time(), site.queries
        refreshes.append(bench.open(task))
        queries.append(site.queries - before)
        before = len(site.logged)
        directs.append(site.direct(task.started_at.timestamp()))
        direct_samples = site.samples_returned(site.logged[before:])
        time.sleep(max(stopped + 60 - time.time(), 0))
        before = len(site.logged)
        tails.append(bench.open(task))
        shares.append(site.samples_returned(site.logged[before:]) / direct_samples)
        bench.check_drawn(task)
    direct = seconds(directs)

    def faster(loads: Sequence[Load]) -> str:
        return f"{direct / seconds(loads):.1f} × faster ({seconds(loads):.2f} s)"

    yield "Opening the running task", "100 × faster than direct", faster(opens)
    yield (
        "Refresh after a sweep",
        "as fast, no query",
        f"{faster(refreshes)}, {max(queries):.0f} queries",
    )
    measured = f"{faster(tails)}, {median(shares):.1%} of its samples"
    yield "Refresh with the sweep stopped for a minute", "3 × faster, 5% of its samples", measured


def part_of(task: Task, gpus: int) -> Task:
    """Register a task over the first nodes of the large one."""
    pods = [
        PodReport(name=pod.name, node=pod.node.name, gpus=pod.gpus, started_at=pod.started_at)
        for pod in task.pods.order_by("node__name")[: gpus // 8]
    ]
    seen = TaskReport(
        name=f"part-{gpus}",
        namespace=task.namespace,
        status="running",
        started_at=task.started_at,
        pods=pods,
    )
    return report(task.cluster, seen)


def drawing(bench: Bench, site: Site, task: Task, repeats: int) -> Rows:
    def drawn_seconds(page: Page, shown: Task) -> float:
        page.goto(f"{bench.url}/tasks/{shown.pk}/monitoring/")
        return (
            page.wait_for_function(_VISIBLE_CHARTS_DRAWN, polling=20, timeout=120_000).json_value()
            / 1000
        )

    tasks = [part_of(task, 8), part_of(task, task.gpu_count // 8), task]
    times: list[list[float]] = [[] for _ in tasks]
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "true"
    with chromium() as browser, watched_page(browser) as page:
        sign_in(page, bench.url, bench.user)
        drawn_seconds(page, tasks[0])  # The scripts are cached from here on.
        for _ in range(repeats):
            page.goto("about:blank")
            site.sweep()
            for each, taken in zip(tasks, times, strict=True):
                taken.append(drawn_seconds(page, each))
    measured = ", ".join(
        f"{each.gpu_count:,} GPUs {median(taken):.2f} s"
        for each, taken in zip(tasks, times, strict=True)
    )
    ratio = median(times[-1]) / median(times[0])
    yield (
        "Until Chromium has drawn the visible charts",
        "largest 2 × smallest",
        f"{ratio:.2f} × ({measured})",
    )
    for each in tasks[:-1]:
        each.delete()


def month(bench: Bench, site: Site, task: Task, repeats: int) -> Rows:
    site.sweep()
    short = seconds([bench.open(task) for _ in range(3 * repeats)])
    size = extend_to_a_month(task, time.time())
    task_events(task)
    unswept = seconds([bench.open(task)])
    site.sweep()
    long = seconds([bench.open(task) for _ in range(3 * repeats)])
    bench.check_drawn(task)
    measured = f"{long / short:.2f} × ({long:.2f} s; {unswept:.1f} s before the sweep has drawn it)"
    yield "Opening 30 days of that task, from generated tiles", "3 × the two hours", measured
    yield "Its archive", "under 1 GB", f"{size / 1e9:.2f} GB"


def crowd(bench: Bench, count: int) -> Rows:
    now = time.time()
    start = (now - 60 * (SWEEPS + 1)) // HOUR * HOUR - HOUR - 600
    runs = [Run(f"small-{number}", 1, start, custom_metrics=False) for number in range(count)]
    with bench.site("crowd", Cluster(count, runs), start - 120, now + AHEAD_SECONDS) as site:
        yield from sweeping(bench, site, f"{count:,} one-GPU tasks", "0.25 core, no more queries")


def scaling(bench: Bench, gpus: int, repeats: int) -> Rows:
    """With nothing stored, since a warm view costs the same at any size."""
    end, exporters = time.time() - 600, [Exporter.DCGM, Exporter.NODE]
    few = round(gpus / 10.24 / 8) * 8

    def cold(name: str, size: int, spans: Sequence[int]) -> list[float]:
        start = end - max(spans) * HOUR
        spec = Cluster(
            size,
            [Run(name, size, start, end)],
            exporters=exporters,
            only_metrics="DCGM.*|node_(infiniband|ethtool|uname).*",
        )
        loads: list[list[Load]] = [[] for _ in spans]
        with bench.site(name, spec, start - 120, end + 120) as site:
            for _ in range(repeats):
                for hours, taken in zip(spans, loads, strict=True):
                    bench.forget(site)
                    task = site.tasks[name]
                    task_events(task)
                    taken.append(bench.open(task, start=int(end - hours * HOUR)))
        return [seconds(taken) for taken in loads]

    base, longer = cold("few", few, (2, 20))
    [wider] = cold("many", gpus, (2,))
    for what, taken in ((f"GPUs ({few} to {gpus:,})", wider), ("range (2 to 20 hours)", longer)):
        measured = f"{taken / base:.1f} × ({base:.1f} s to {taken:.1f} s)"
        yield f"Ten times the {what}, nothing stored", "12 × the time", measured
