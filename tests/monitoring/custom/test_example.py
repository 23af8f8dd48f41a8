"""examples/train.py as two real processes, seen in Chromium through the real console."""

import re
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect

from tests.rigs.browser import screenshots
from tests.rigs.charts import card, drawn, traces
from tests.rigs.console import Console
from tests.rigs.processes import Server, clean_environment, free_port, wait_until

pytestmark = pytest.mark.slow(seconds=70)
SCRIPT = Path(__file__).resolve().parents[3] / "examples/train.py"
HOSTS = {"worker-0": "127.0.0.2", "worker-1": "127.0.0.3"}


def trainer(folder, host, ports):
    def answers():
        try:
            return "train_loss{" in requests.get(f"http://{host}:{ports[0]}", timeout=5).text
        except requests.ConnectionError:
            return False

    options = ["--host", host, "--port", ports[0], "--loader-port", ports[1], "--seed", host[-1]]
    environment = clean_environment(OPENBLAS_NUM_THREADS="1")
    return Server(
        host,
        [sys.executable, SCRIPT, *options],
        folder / f"{host}.log",
        env=environment,
        ready=answers,
    )


def test_the_examples_falling_loss_shows_by_pod_and_endpoint_and_stays_after_it_ends(
    tmp_path, page
):
    ports = free_port(), free_port()
    task = {
        "name": "example",
        "status": "running",
        "started_at": "now",
        "metrics_monitor": {"enabled": True, "endpoints": [{"port": port} for port in ports]},
        "pods": [{"name": name, "node": "here", "ip": host} for name, host in HOSTS.items()],
    }
    with Console(tmp_path) as console, ExitStack() as trainers:
        console.sign_in(page)
        for host in HOSTS.values():
            trainers.enter_context(trainer(tmp_path, host, ports))
        task_id = console.api.post("tasks/", json=task).json()["id"]
        page.goto(f"{console.url}/tasks/{task_id}/monitoring/?perspective=custom&refresh=2s")

        def scrapes():
            query = {"query": f'train_loss{{split="train",trainvitals_task="{task_id}"}}[10m]'}
            url = f"{console.prometheus_login_url}/api/v1/query"
            found = requests.get(url, query, timeout=30).json()
            return {
                series["metric"]["trainvitals_pod"]: [float(value) for _, value in series["values"]]
                for series in found["data"]["result"]
            }

        wait_until(
            lambda: [len(v) > 1 for v in scrapes().values()] == [True] * 2, "two scrapes", 180
        )
        # No third scrape is needed: what Prometheus has is in the very next reply.
        scraped = {loss for losses in scrapes().values() for loss in losses}
        asked = {"perspective": "custom", "panel": "train_loss", "start": "now-5m"}
        (panel,) = console.api.get(f"tasks/{task_id}/metrics/", params=asked).json()["panels"]
        assert scraped <= {value for series in panel["series"] for value in series["values"]}
        legend = drawn(page, "train_loss").locator(".chart-legend")
        for pod in HOSTS:
            expect(legend).to_contain_text(f"{pod}:{ports[0]} split=train")
        expect(card(page, "loader_queue_length")).to_contain_text(
            f"worker-1:{ports[1]} queue=train"
        )

        trainers.close()
        ended = console.api.patch(
            f"tasks/{task_id}/", json={"status": "succeeded", "ended_at": time.time()}
        )
        assert ended.ok, ended.text
        page.goto(f"{console.url}/tasks/{task_id}/monitoring/?perspective=custom")
        chart = drawn(page, "train_loss")
        screenshots(page, "custom-example")
        for pod, losses in scrapes().items():
            chart.get_by_role("button", name=f"{pod}:{ports[0]} split=train").click()

            def shows_its_fall(losses=losses):
                shown = [y for t in traces(chart) for y in t["y"] if y]
                return {max(shown), min(shown)} == {max(losses), min(losses)}

            wait_until(shows_its_fall, f"the loss of {pod} alone")
            assert losses[-1] < losses[0]

        page.get_by_role("link", name="New chart").click()
        page.get_by_label("train_loss").check()
        page.get_by_role("button", name="split=train", exact=True).click()
        page.get_by_label("Combine series").select_option("mean")
        page.get_by_label("Log scale").check()
        expect(drawn(page, "chart-preview").locator(".chart-legend")).to_contain_text(
            "mean of 2 pods"
        )
        screenshots(page, "custom-editor")
        page.get_by_label("Title").fill("Training loss")
        page.get_by_role("button", name="Save").click()
        page.wait_for_url(re.compile("panel=chart-1"))
        expect(drawn(page, "chart-1").locator("h2")).to_have_text("Training loss")

        card(page, "chart-1").get_by_role("link", name="Edit").click()
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Delete").click()
        drawn(page, "train_loss")
        expect(card(page, "chart-1")).to_have_count(0)
