"""The two ways to load a view: ours, and direct from Prometheus."""

import http.client
import json
import multiprocessing
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median
from typing import Any
from urllib.parse import urlencode

import requests

import simulator
from monitoring.catalogue import panels_of
from monitoring.catalogue.types import Exporter
from monitoring.frames.resample import Reading
from monitoring.promql import selector
from tests.rigs.prometheus import Prometheus

VIEW = panels_of("gpu-rdma")
QUERY_LOG = "queries.log"
DIRECT_AT_ONCE = 6
TAB_AT_ONCE = 3  # As static/charts/board.js does.


@dataclass
class Load:
    seconds: float
    first_seconds: float
    size_bytes: int
    errors: int


def load(port: int, paths: list[str], at_once: int, headers: dict[str, str]) -> Load:
    """Fetch the paths in order, a few at a time, reading the replies but not parsing them."""
    queue, finished = iter(enumerate(paths)), {}

    def work(_: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        for number, path in queue:
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            size = sum(map(len, iter(lambda: reply.read(2**20), b"")))  # noqa: B023
            finished[number] = (time.perf_counter(), size, reply.status)
        connection.close()

    began = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(work, range(at_once)))
    times, sizes, statuses = zip(*finished.values(), strict=True)
    errors = sum(status != 200 for status in statuses)
    return Load(max(times) - began, finished[0][0] - began, sum(sizes), errors)


def seconds(loads: Sequence[Load]) -> float:
    assert not any(each.errors for each in loads), "A request failed: see the web log."
    return median(each.seconds for each in loads)


class Viewer:
    def __init__(self, port: int, token: str) -> None:
        self.port = port
        self.headers = {"Authorization": f"Bearer {token}", "Accept-Encoding": "gzip"}
        self.browser = requests.Session()

    def open_as_the_tab_does(self, task_id: int) -> Load:
        """It takes all charts in one request if the sweep has drawn them, as its page says."""
        page = self.browser.get(f"http://127.0.0.1:{self.port}/tasks/{task_id}/monitoring/")
        assert "data-board" in page.text, "The viewer is not signed in."
        if "data-drawn-ahead" not in page.text:
            return self.open(task_id)
        base = f"/api/v1/tasks/{task_id}"
        paths = [f"{base}/metrics/?category=gpu-rdma", f"{base}/events/"]
        return load(self.port, paths, TAB_AT_ONCE, self.headers)

    def open(self, task_id: int, **query: Any) -> Load:
        """Load the whole GPU & RDMA view chart by chart, and the events."""
        base = f"/api/v1/tasks/{task_id}"
        paths = [f"{base}/metrics/?{urlencode({'panel': panel.id} | query)}" for panel in VIEW]
        paths.insert(1, f"{base}/events/")
        return load(self.port, paths, TAB_AT_ONCE, self.headers)

    def check_drawn(self, task_id: int, gpus: int | None) -> None:
        """An empty chart would be quick too."""
        for name in ("gpu-utilization", "rdma-transmit"):
            url = f"http://127.0.0.1:{self.port}/api/v1/tasks/{task_id}/metrics/?panel={name}"
            [panel] = requests.get(url, headers=self.headers, timeout=600).json()["panels"]
            reporting = panel["coverage"]["reporting"]
            whole = sum(count == gpus for count in reporting)
            assert whole > 0.95 * len(reporting), f"{name} is not whole."


class Source:
    """A simulated cluster in a Prometheus of its own."""

    def __init__(
        self, spec: simulator.Cluster, server: Prometheus, span: tuple[float, float]
    ) -> None:
        self.server, self.simulation = server, simulator.Simulation(spec)
        # In a process of its own, so that its memory is not counted as the sweep's.
        loader = multiprocessing.get_context("fork").Process(
            target=simulator.load_history, args=(self.simulation, server.url, *span)
        )
        loader.start()
        loader.join()
        assert loader.exitcode == 0

    def counter(self, pattern: str) -> float:
        text = self.server.session.get(f"{self.server.url}/metrics").text
        return sum(map(float, re.findall(rf"^{pattern} (\S+)", text, re.M)))

    @property
    def queries(self) -> float:
        return self.counter(
            r'prometheus_http_requests_total\{[^}]*handler="/api/v1/(?:query|series|label)[^}]*\}'
        )

    @property
    def logged(self) -> list[str]:
        return (self.server.folder / QUERY_LOG).read_text().splitlines()

    def samples_returned(self, logged: list[str]) -> int:
        """Ask the logged queries again, and count the samples in their answers."""
        total = 0
        for asked in (json.loads(line)["params"] for line in logged):
            path = "query_range" if asked["step"] else "query"
            reply = self.server.session.post(
                f"{self.server.url}/api/v1/{path}",
                asked | {"time": asked["end"]},
                headers={"Accept-Encoding": "identity"},
            )
            reply.raise_for_status()
            total += reply.content.count(b'"]')
        return total

    def direct(self, start: float) -> Load:
        """One per-device range query for each of the view's signals."""
        paths = []
        for panel in VIEW:
            usual = [each for each in panel.signal.sources if each.exporter is not Exporter.AGENT]
            query = selector(
                next((each for each in usual if each.part == "prio3"), usual[0]).metric
            )
            if panel.signal.reading is Reading.RATE:
                query = f"rate({query}[2m])"
            form = {"query": query, "start": int(start), "end": int(time.time()), "step": 30}
            paths.append(f"/api/v1/query_range?{urlencode(form)}")
        return load(self.server.port, paths, DIRECT_AT_ONCE, {"Accept-Encoding": "identity"})
