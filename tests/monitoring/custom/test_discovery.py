import re
import subprocess
import time

import pytest
import yaml

from monitoring.catalogue import METRIC_NAMES
from monitoring.custom.scrape_config import (
    DISCOVERY_PATH,
    reserved_names,
    scrape_job,
    scrape_job_yaml,
)
from tasks.models import Cluster, Node, Token
from tests.monitoring.custom.conftest import at, make_task
from tests.rigs.prometheus import promtool

ENDPOINTS = [{"port": 8000, "path": "/metrics"}, {"port": 8001, "path": "/loader"}]
MONITORED = {"monitor_enabled": True, "monitor_endpoints": ENDPOINTS, "end": None}


@pytest.fixture
def cluster(db):
    return Cluster.objects.create(name="default")


def bearer(**fields):
    return {"Authorization": f"Bearer {Token.issue(**fields)[1]}"}


@pytest.fixture
def targets(client, cluster):
    headers = bearer(scope=Token.Scope.DISCOVERY, cluster=cluster)
    return lambda: client.get(DISCOVERY_PATH, headers=headers).json()


def test_each_endpoint_of_each_running_pod_is_published(cluster, targets):
    task = make_task(
        cluster, pods=["a", "b", "c", "d"], ips=["127.0.0.2", "::1", "127.0.0.4"], **MONITORED
    )
    task.pods.filter(name="c").update(ended_at=at(time.time()))
    make_task(cluster, "ended", ips=["127.0.0.5"], **MONITORED | {"end": time.time()})
    make_task(cluster, "off", ips=["127.0.0.6"], **MONITORED | {"monitor_enabled": False})
    make_task(Cluster.objects.create(name="other"), ips=["127.0.0.7"], **MONITORED)

    groups = targets()

    assert [group["targets"] for group in groups] == [
        ["127.0.0.2:8000"],
        ["127.0.0.2:8001"],
        ["[::1]:8000"],
        ["[::1]:8001"],
    ]
    assert groups[1]["labels"] == {
        "__metrics_path__": "/loader",
        "trainvitals_task": str(task.pk),
        "trainvitals_pod": "a",
        "trainvitals_endpoint": "8001/loader",
    }


def test_a_wrapped_command_is_published_even_with_the_monitor_off(cluster, targets):
    make_task(cluster, ips=["127.0.0.2"], end=None).pods.update(process_port=9000)

    assert [(g["targets"], g["labels"]["trainvitals_endpoint"]) for g in targets()] == [
        (["127.0.0.2:9000"], "process")
    ]


def test_a_pod_without_an_address_takes_its_nodes_unless_a_member_placed_it(cluster, targets):
    task = make_task(cluster, **MONITORED)
    Node.objects.update(addresses=["fe80::1", "127.0.0.3"])
    assert targets()[0]["targets"] == ["127.0.0.3:8000"]

    task.pods.update(trusted=False)
    assert targets() == []


def test_the_token_does_nothing_else_and_sees_no_other_cluster(client, cluster):
    Cluster.objects.create(name="other")
    task = make_task(cluster)
    headers = bearer(scope=Token.Scope.DISCOVERY, cluster=cluster)

    assert client.get(DISCOVERY_PATH, {"cluster": "other"}, headers=headers).status_code == 404
    for path in ("", f"{task.pk}/metrics/", f"{task.pk}/custom-metrics/", f"{task.pk}/charts/"):
        assert client.get(f"/api/v1/tasks/{path}", headers=headers).status_code in (401, 403)
    for others in ({}, bearer(scope=Token.Scope.REPORTER, cluster=cluster)):
        assert client.get(DISCOVERY_PATH, headers=others).status_code in (401, 403)


def test_a_person_is_told_only_of_their_own_tasks(client, cluster, django_user_model):
    make_task(cluster, ips=["127.0.0.2"], user="user-17", **MONITORED)
    make_task(cluster, "theirs", ips=["127.0.0.3"], user="user-18", **MONITORED)
    client.force_login(django_user_model.objects.create(username="user-17"))

    found = {group["targets"][0] for group in client.get(DISCOVERY_PATH).json()}

    assert found == {"127.0.0.2:8000", "127.0.0.2:8001"}


def test_every_catalogue_name_is_reserved_but_the_wrappers_and_likely_names_are_free():
    free = {"train_loss", "node_embedding_loss", "update_norm", "process_cpu_seconds_total"}

    passing = {name for name in METRIC_NAMES | free if not re.fullmatch(reserved_names(), name)}

    wrapper = {"trainvitals_process_cpu_seconds_total", "trainvitals_process_memory_bytes"}
    assert passing == free | wrapper


def test_the_lines_to_paste_are_the_job_and_prometheus_accepts_them(tmp_path):
    text = scrape_job_yaml("http://127.0.0.1:8000/", cluster="a")
    (tmp_path / "prometheus.yml").write_text(text)

    checked = subprocess.run(
        [promtool(), "check", "config", "--syntax-only", tmp_path / "prometheus.yml"],
        capture_output=True,
        text=True,
    )

    assert checked.returncode == 0, checked.stderr
    assert yaml.safe_load(text) == {
        "scrape_configs": [scrape_job("http://127.0.0.1:8000", cluster="a")]
    }
