"""What `trainvitals up` holds in memory for 24 simulated GPUs, after two minutes and some pages."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import requests

from benchmarks.speed.processes import family, proportional_megabytes
from simulator import Simulation, load_history
from simulator.server import Exporters, scrape_job
from simulator.showcase import HISTORY_SECONDS, HUNG_TASK, showcase
from tests.rigs.console import Console
from tests.rigs.processes import free_port, wait_until
from tests.rigs.prometheus import Prometheus

GPUS = 24
SECONDS = 120
PAGES = (
    "/tasks/",
    "/tasks/{task}/",
    "/tasks/{task}/findings/",
    "/tasks/{task}/monitoring/",
    "/api/v1/tasks/{task}/metrics/?category=gpu-rdma",
    "/api/v1/tasks/{task}/metrics/?category=cpu-system",
    "/api/v1/tasks/{task}/events/",
    "/cluster/",
    "/api/v1/dashboards/cluster/",
    "/nodes/",
)


def measure(folder: Path) -> Iterator[tuple[str, str, str]]:
    port, now = free_port(), time.time()
    simulation = Simulation(showcase(GPUS, now // 60 * 60, now + 3600, monitor_port=port))
    with (
        _exporting(simulation, port),
        Prometheus(folder, scrape=[scrape_job(port)]) as prometheus,
    ):
        load_history(simulation, prometheus.url, now - HISTORY_SECONDS, now)
        with Console(folder / "small-site", "--prometheus", prometheus.url) as console:
            until = time.monotonic() + SECONDS
            _open_pages(console)
            time.sleep(max(until - time.monotonic(), 0))
            pids = family(console.process.pid)
            total = sum(map(proportional_megabytes, pids))
        server = proportional_megabytes(prometheus.process.pid)
    what = f"Proportional memory of `up` on {GPUS} GPUs, after two minutes and a few pages"
    yield what, "450 MB", f"{total:.0f} MB in {len(pids)} processes"
    yield "The Prometheus that it reads", "", f"{server:.0f} MB"


@contextlib.contextmanager
def _exporting(simulation: Simulation, port: int) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=Exporters(simulation, port).serve, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _open_pages(console: Console) -> None:
    def judged() -> list[int]:
        tasks = console.api.get("tasks/", params={"name": HUNG_TASK}).json()["results"]
        return [task["id"] for task in tasks if task["diagnosed_until"]]

    [task] = wait_until(judged, "a task to be found and judged", seconds=300, every=2)
    with requests.Session() as browser:
        browser.trust_env = False
        form = browser.get(console.sign_in_link).text
        fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
        browser.post(console.sign_in_link, fields)
        for page in PAGES:
            # A connection for each, so that they reach both web processes.
            url, once = console.url + page.format(task=task), {"Connection": "close"}
            reply = browser.get(url, headers=once, allow_redirects=False)
            assert reply.status_code == 200, f"{page} answered {reply.status_code}."
