"""Celery finds tasks with no one asking."""

import itertools
import socket
import time

import pytest

from monitoring.pipeline.discovery import background
from tests.monitoring.pipeline.discovery.conftest import roomy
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


@pytest.mark.parametrize(("cpu_seconds", "pace"), [(0.2, 15), (1.2, 30), (2.8, 60), (30, 60)])
def test_the_pace_follows_the_cost_but_is_at_least_once_a_minute(
    site, monkeypatch, cpu_seconds, pace
):
    site.held("otter-worker-0", "ash", 0, 0, 900)
    monkeypatch.setattr("time.thread_time", itertools.count(step=cpu_seconds).__next__)
    sent, synced = [], []
    monkeypatch.setattr(background.sync_one, "apply_async", lambda ids, **_: sent.extend(ids))

    for now in range(600, 721, 15):
        site.move_to(now)
        background.sync_clusters()
        if sent:
            assert sent.pop() == site.source.pk
            site.tick(now + 1)  # A worker takes it up a moment later.
            synced.append(now)

    assert synced == list(range(600, 721, pace))


@pytest.mark.slow(seconds=40)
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
