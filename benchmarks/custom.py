"""A custom metric of 10,000 series: its chart against a plain range query of the same metric."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.rigs.console import Console
from tests.rigs.prometheus import Prometheus

SERIES, SAMPLES, INTERVAL_SECONDS, REPEATS = 10_000, 120, 15, 5


def fill(prometheus: Prometheus, task_id: int, start: int) -> None:
    random = np.random.default_rng(0)
    target = {"trainvitals_task": task_id, "trainvitals_pod": "w0", "trainvitals_endpoint": "8000/"}
    times = range(start, start + SAMPLES * INTERVAL_SECONDS, INTERVAL_SECONDS)
    prometheus.write(
        (
            {"__name__": "gradient_norm", "layer": layer, **target},
            list(zip(times, random.lognormal(size=SAMPLES).round(4).tolist(), strict=True)),
        )
        for layer in range(SERIES)
    )


def measure(folder: Path) -> dict[str, tuple[float, int]]:
    start = int(time.time()) - 3000
    end = start + SAMPLES * INTERVAL_SECONDS
    task = {"name": "wide", "status": "succeeded", "started_at": start, "ended_at": end}
    with (
        Prometheus(folder) as prometheus,
        Console(folder, "--prometheus", prometheus.url) as console,
    ):
        task_id = console.api.post("tasks/", json=task | {"pods": [{"name": "w0"}]}).json()["id"]
        fill(prometheus, task_id, start)
        total = {"title": "Sum", "metrics": ["gradient_norm"], "aggregation": "sum"}
        saved = console.api.post(f"tasks/{task_id}/charts/", json=total).json()["panel"]

        def direct(until: int) -> bytes:
            asked = {
                "query": "gradient_norm",
                "start": start,
                "end": until,
                "step": INTERVAL_SECONDS,
            }
            url, plain = f"{prometheus.url}/api/v1/query_range", {"Accept-Encoding": "identity"}
            return prometheus.session.get(url, params=asked, headers=plain).content

        def ours(panel: str, until: int, kind: str = "json") -> bytes:
            asked = {"perspective": "custom", "panel": panel, "end": until, "format": kind}
            reply = console.api.get(f"tasks/{task_id}/metrics/", params=asked)
            reply.raise_for_status()
            assert b'no_data":{' not in reply.content, reply.text[:300]
            return reply.content

        cases: dict[str, Callable[[int], bytes]] = {
            "Direct: every series, read but not parsed": direct,
            "Its chart (top 20)": lambda until: ours("gradient_norm", until),
            "Its CSV": lambda until: ours("gradient_norm", until - REPEATS, "csv"),
            "A saved chart of the sum of all": lambda until: ours(saved, until),
        }
        runs: dict[str, list[tuple[float, int]]] = {name: [] for name in cases}
        # Each request has an end of its own, so none is answered from the cache.
        for until in range(end, end - REPEATS, -1):
            for name, fetch in cases.items():
                began = time.perf_counter()
                size = len(fetch(until))
                runs[name].append((time.perf_counter() - began, size))
    return {name: (statistics.median(s for s, _ in own), own[0][1]) for name, own in runs.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder))
    direct_seconds, direct_bytes = next(iter(results.values()))
    print("| Request | Median | Against direct | Bytes against direct |\n|---|---|---|---|")
    for name, (seconds, size) in results.items():
        ratios = f"{seconds / direct_seconds:.2f} | {size / direct_bytes:.2%}"
        print(f"| {name} | {seconds:.2f} s | {ratios} |")


if __name__ == "__main__":
    main()
