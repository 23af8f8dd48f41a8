"""The real console: Celery finds tasks with no one asking."""

import socket
import time

import pytest

from tests.monitoring.sync.conftest import roomy
from tests.rigs.console import Console
from tests.rigs.processes import wait_until

DAY = 86400


def held(pod, gpu, first, last):
    labels = {
        "__name__": "DCGM_FI_DEV_GPU_UTIL",
        "Hostname": "ash",
        "gpu": gpu,
        "UUID": f"GPU-{gpu}",
    }
    return labels | {"namespace": "lab", "pod": pod}, [(t, 90) for t in range(first, last + 1, 30)]


@pytest.mark.slow
def test_history_and_new_tasks_arrive_while_another_cluster_hangs(tmp_path):
    now = int(time.time())
    with roomy(tmp_path) as server, socket.create_server(("127.0.0.1", 0)) as silent:
        server.write([held("heron-worker-0", "0", now - 5 * DAY, now - 4 * DAY)])
        with Console(tmp_path, "--prometheus", server.url) as console:

            def statuses():
                return {t["name"]: t["status"] for t in console.api.get("tasks/").json()["results"]}

            dead = {
                "name": "a-dead",
                "prometheus_url": f"http://127.0.0.1:{silent.getsockname()[1]}",
            }
            assert console.api.post("clusters/", json=dead).status_code == 201
            wait_until(lambda: statuses() == {"heron": "ended"}, "the history", every=0.5)
            server.write([held("otter-worker-0", "0", now - 60, now)])
            wait_until(lambda: statuses().get("otter") == "running", "the new task", every=0.5)
            done = console.run("sync", "--cluster", "default", "--since", "6d")

    assert (done.returncode, done.stderr) == (0, "")
    assert "history 100%" in done.stdout
    assert "0 new tasks, 0 changed, 2 as they were" in done.stdout
