"""A real Prometheus finds endpoints through the console and scrapes them, or fails to."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monitoring.custom.scrape_config import SAMPLE_LIMIT, scrape_job
from tasks.models import Cluster, Token
from tests.monitoring.custom.conftest import T0, at, known, make_task, scraped
from tests.rigs.processes import free_port, wait_until
from tests.rigs.prometheus import Prometheus

PAGES = {
    "/good": "# HELP steps_total Steps planned\n# TYPE steps_total gauge\nsteps_total 500\n"
    'loss{job="mine",instance="too",trainvitals_task="1"} 2.5 1000\n'
    'DCGM_FI_DEV_GPU_UTIL{gpu="0",Hostname="ash"} 100\n'
    'trainvitals_rdma_link_up{node="ash"} 1\ntrainvitals_process_memory_bytes 7\n',
    "/empty": "",
    "/forged": "DCGM_FI_DEV_POWER_USAGE 1\n",
    "/html": "<html>Sign in</html>",
    "/huge": "".join(f'big{{n="{n}"}} 1\n' for n in range(SAMPLE_LIMIT + 1)),
}
RUNNING = {"end": None, "ips": ["127.0.0.1"], "monitor_enabled": True}


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/moved" else 200 if self.path in PAGES else 404)
        self.send_header("Location", "/good")
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(PAGES.get(self.path, "").encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def why(metrics):
    return lambda task, **asked: metrics(task, **asked)["panels"][0]["no_data"]


@pytest.mark.slow
def test_what_goes_wrong_with_an_endpoint_is_the_reason_given(
    tmp_path, live_server, transactional_db, port, metrics, why, admin_client
):
    _, secret = Token.issue(scope=Token.Scope.DISCOVERY)
    job = scrape_job(
        live_server.url.replace("localhost", "127.0.0.1"), token=secret, interval_seconds=1
    )
    with Prometheus(tmp_path, scrape=[job]) as server:
        cluster = Cluster.objects.create(name="default", prometheus_url=server.url)

        def task_at(*paths, port=port):
            endpoints = [{"port": port, "path": path} for path in paths]
            return make_task(
                cluster, paths[0], start=time.time(), monitor_endpoints=endpoints, **RUNNING
            )

        closed = free_port()
        unreachable = {
            "connection refused": task_at("/metrics", port=closed),
            "404": task_at("/typo"),
            "302": task_at("/moved"),
            "sample limit": task_at("/huge"),
            "token": task_at("/html"),
        }
        empty = [task_at("/empty"), task_at("/forged")]
        good = task_at("/good", "/typo")
        assert why(good)["reason"] == "waiting-for-data"
        server.wait_for("count(up) == 9")

        for error, task in unreachable.items():
            found = wait_until(lambda: why(task)["endpoints"][0]["error"] and why(task), error)  # noqa: B023
            assert found["reason"] == "endpoint-unreachable"
            assert error in found["endpoints"][0]["error"]
            assert found["endpoints"][0]["last_scrape"] >= task.started_at.timestamp() - 1
        refused = unreachable["connection refused"]
        assert why(refused)["fix"] == f"curl -sS http://localhost:{closed}/metrics"
        assert [why(task)["reason"] for task in empty] == ["endpoint-empty"] * 2

        # Our labels and our clock count, and exporters' names are dropped.
        assert not server.query('{__name__=~"DCGM.*|trainvitals_rdma.*|big"}')
        assert server.query("trainvitals_process_memory_bytes")
        loss, planned = metrics(good)["panels"]
        assert loss["series"][0]["labels"] == {
            "job": "mine",
            "instance": "too",
            "trainvitals_task": "1",
            "task": "/good",
            "pod": "w0",
            "endpoint": f"{port}/good",
        }
        assert known(planned["series"][0])[-1] == 500
        failing = admin_client.get(f"/api/v1/tasks/{good.pk}/custom-metrics/").json()["failing"]
        assert [one["endpoint"] for one in failing["endpoints"]] == [f"{port}/typo"]

        # Prometheus forgets types and errors when the targets go. We keep the types.
        for task in (good, refused):
            task.pods.update(ended_at=at(time.time()))
            type(task).objects.filter(pk=task.pk).update(status="failed", ended_at=at(time.time()))
        wait_until(lambda: len(server.get("targets")["activeTargets"]) == 6, "targets to go")
        planned = metrics(good, panel="steps_total")["panels"][0]
        assert (known(planned["series"][0])[-1], planned["help"]) == (500, "Steps planned.")
        assert why(refused)["reason"] == "endpoint-unreachable"
        assert why(refused)["endpoints"][0]["last_scrape"]


def test_a_prometheus_without_the_job_is_given_the_lines_it_needs(cluster, why):
    endpoints = [{"port": 8000, "path": "/metrics"}]
    found = why(make_task(cluster, start=time.time() - 5, monitor_endpoints=endpoints, **RUNNING))

    assert found["reason"] == "not-scraped"
    assert "http_sd_configs" in found["fix"]


def test_a_pod_without_an_address_cannot_be_scraped(cluster, why):
    endpoints = [{"port": 8000, "path": "/metrics"}]
    task = make_task(cluster, monitor_endpoints=endpoints, **RUNNING | {"ips": []})

    assert why(task)["reason"] == "not-scraped"
    assert "no IP address" in why(task)["message"]


def test_a_task_with_the_monitor_off_is_led_to_its_form(cluster, why, admin_client):
    found = why(make_task(cluster, end=None))

    assert found["reason"] == "monitor-disabled"
    assert "Metrics Monitor" in admin_client.get(found["action"]["url"]).text


def test_a_range_outside_the_tasks_life_leads_back_to_it(prometheus, cluster, why, metrics):
    task = make_task(cluster)
    prometheus.write([scraped(task, "loss", [1] * 41)])

    found = why(task, start=T0 + 7200, end=T0 + 9000)

    assert found["reason"] == "outside-task-lifetime"
    assert why(task, start=found["action"]["start"], end=found["action"]["end"]) is None
    assert why(make_task(cluster, start=None, end=None))["reason"] == "not-started"


def test_a_task_older_than_prometheus_keeps_is_past_retention(tmp_path, db, why):
    with Prometheus(tmp_path, retention="1d") as server:
        cluster = Cluster.objects.create(name="default", prometheus_url=server.url)
        start, endpoints = time.time() - 3 * 86400, [{"port": 8000, "path": "/metrics"}]
        task = make_task(
            cluster, start=start, monitor_endpoints=endpoints, **RUNNING | {"end": start + 600}
        )

        assert why(task)["reason"] == "past-retention"


def test_a_prometheus_that_is_down_is_a_503_with_the_cause(db, admin_client):
    cluster = Cluster.objects.create(
        name="default", prometheus_url=f"http://127.0.0.1:{free_port()}"
    )
    task = make_task(cluster)

    for route in ("metrics/?perspective=custom", "custom-metrics/"):
        reply = admin_client.get(f"/api/v1/tasks/{task.pk}/{route}")
        assert (reply.status_code, "refused" in reply.json()["detail"]) == (503, True)


def test_a_chart_with_data_costs_no_looking_for_reasons(prometheus, cluster, metrics, monkeypatch):
    task = make_task(cluster)
    prometheus.write([scraped(task, "loss", [1] * 41)])
    monkeypatch.setattr(
        "monitoring.custom.reasons.Explainer.why_empty", lambda *given: pytest.fail("Looked")
    )

    assert metrics(task)["panels"][0]["series"]
