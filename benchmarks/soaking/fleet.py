"""A simulated fleet whose every reading follows one formula, so that any chart can be checked."""

import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TASKS, NODES_PER_TASK, GPUS_PER_NODE = 8, 2, 8
SCRAPE_SECONDS = 15
HISTORY_SECONDS = 3600
LEVEL_SECONDS = 300
METRIC = "DCGM_FI_DEV_GPU_UTIL"


def utilization(task: int, gpu: int, at: float) -> int:
    """Differs by task, GPU and time, so a mix-up of any of them shows."""
    return 20 + 5 * task + gpu + 7 * (int(at // LEVEL_SECONDS) % 3)


def expected(task: int, at: float) -> dict[str, float]:
    values = [utilization(task, gpu, at) for gpu in range(GPUS_PER_NODE)]
    return {"mean": sum(values) / len(values), "min": min(values), "max": max(values)}


def nodes_of(task: int) -> list[str]:
    return [f"node-{task}-{index}" for index in range(NODES_PER_TASK)]


def _gpus() -> Iterator[tuple[int, int, dict[str, str]]]:
    for task in range(TASKS):
        for node in nodes_of(task):
            for gpu in range(GPUS_PER_NODE):
                yield task, gpu, {"Hostname": node, "gpu": str(gpu), "UUID": f"GPU-{node}-{gpu}"}


def history(until: float, target: dict[str, str]) -> Iterator[tuple[dict[str, str], list]]:
    times = range(int(until) - HISTORY_SECONDS, int(until), SCRAPE_SECONDS)
    for task, gpu, labels in _gpus():
        samples = [(at, utilization(task, gpu, at)) for at in times]
        yield {"__name__": METRIC, **labels, **target}, samples


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        now, lines = time.time(), []
        for task, gpu, labels in _gpus():
            pairs = ",".join(f'{name}="{value}"' for name, value in labels.items())
            lines.append(f"{METRIC}{{{pairs}}} {utilization(task, gpu, now)}\n")
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("".join(lines).encode())

    def log_message(self, *_: object) -> None:
        pass


def serve_exporter() -> str:
    """Start it in the background, and return its address."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"127.0.0.1:{server.server_port}"
