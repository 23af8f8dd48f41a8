import time

import pytest

from tests.rigs.fleet import enrolled
from tests.rigs.prometheus import Prometheus

EIGHT_PORTS = {"rdma_ports": 8, "rdma_fast_series": 64, "rdma_slow_series": 200}


@pytest.fixture
def prometheus(cluster, tmp_path):
    with Prometheus(tmp_path) as server:
        cluster.prometheus_url = server.url
        cluster.save()
        yield server


def estimate(jobs, command, **parameters):
    body = {"name": "x", "command": command, "targets": {"nodes": "*"}, "parameters": parameters}
    return jobs.post("jobs/preview/", body)["estimate"]


def test_the_estimate_counts_only_what_the_job_adds(jobs, cluster, prometheus):
    prometheus.write([({"__name__": "other", "n": str(n)}, [(time.time(), 1)]) for n in range(7)])
    enrolled(cluster, "ash", "birch", rdma_enabled=False, **EIGHT_PORTS)
    enrolled(cluster, "cedar", rdma_enabled=True, **EIGHT_PORTS)
    enrolled(cluster, "unreported")
    enrolled(cluster, "closed", commands="none", **EIGHT_PORTS)

    found = estimate(jobs, "second-level-monitoring")

    assert (found["series"], found["samples_per_minute"]) == (528, 2 * (64 * 60 + 200 * 2))
    assert (found["already_on"], found["not_counted"], found["stored_series"]) == (1, 1, 7)
    assert not found["over_limit"]
    cluster.series_limit = 8000
    cluster.save()
    assert estimate(jobs, "second-level-monitoring")["over_limit"]
    assert estimate(jobs, "second-level-monitoring", enable=0) is None


def test_forwarding_warns_of_nodes_that_prometheus_already_scrapes(jobs, cluster, prometheus):
    enrolled(cluster, "ash", "birch", "cedar", normal_enabled=False)
    uname, now = {"__name__": "node_uname_info"}, time.time()
    prometheus.write(
        [
            ({**uname, "instance": "127.0.0.2:9100", "nodename": "ash"}, [(now - 5, 1)]),
            ({**uname, "instance": "127.0.0.3:9100", "nodename": "birch"}, [(now - 900, 1)]),
        ]
    )

    assert estimate(jobs, "normal-collector")["already_scraped"] == ["ash"]


def test_the_proof_tells_arriving_samples_from_none(jobs, cluster, prometheus):
    agents = enrolled(cluster, "ash", "birch", **EIGHT_PORTS) + enrolled(
        cluster, "cpu", rdma_ports=0
    )
    job = jobs.start("second-level-monitoring")
    for agent in agents:
        agent.work_off()
    counter, now = {"__name__": "trainvitals_rdma_transmit_bytes_total"}, time.time()
    prometheus.write(
        ({**counter, "node": node}, [(end - ago, 1) for ago in range(60)])
        for node, end in (("ash", now), ("birch", now - 100))
    )

    rows = {row["node"]: row for row in jobs.get(f"jobs/{job['id']}/proof/")["results"]}

    assert [node for node, row in rows.items() if row["arriving"]] == ["ash"]
    assert rows["cpu"]["reason"] == "It has no RDMA port."
    prometheus.kill()
    assert jobs.session.get(f"/api/v1/jobs/{job['id']}/proof/").status_code == 503
    assert estimate(jobs, "second-level-monitoring")["stored_series"] is None
