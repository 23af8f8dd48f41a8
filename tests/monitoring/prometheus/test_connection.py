"""Other people's Prometheus, entered through the API and read by the console's client."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from django.contrib.auth.models import User
from rest_framework.test import APIClient

from monitoring.prometheus.client import Prometheus, PrometheusError
from tasks.models import Cluster
from tests.rigs import prometheus as real
from tests.rigs.agent import StandIn
from tests.rigs.certificates import Authority
from tests.rigs.processes import wait_until

EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


def answer(status=200, headers=None, **fields):
    return status, headers or {}, json.dumps(EMPTY | fields).encode()


@pytest.fixture
def admin(db):
    client = APIClient()
    client.force_authenticate(User.objects.create_superuser("admin"))
    return client


@pytest.fixture
def add(admin):
    def add(url, **fields):
        name = f"cluster-{Cluster.objects.count()}"
        reply = admin.post("/api/v1/clusters/", {"name": name, "prometheus_url": url, **fields})
        assert reply.status_code == 201, reply.content
        return Prometheus(Cluster.objects.get(name=name))

    return add


def works(client):
    return client.instant("vector(7)").values.tolist() == [7]


@pytest.mark.parametrize("kind", real.KINDS)
def test_basic_auth_reaches_real_servers_and_their_newest_samples(tmp_path, add, kind):
    with real.Prometheus(tmp_path, kind, basic_auth=("user-17", "p:w @")) as server:
        server.write([({"__name__": "fresh"}, [(int(time.time()) - 1, 5)])])
        client = add(server.url, username="user-17", password="p:w @")

        assert client.instant("fresh").values.tolist() == [5]
        assert works(add(server.url.replace("//", "//user-17:p%3Aw%20%40@")))
        with pytest.raises(PrometheusError, match=r"refused access \(401\)"):
            works(add(server.url, username="user-17", password="wrong"))


def test_raw_samples_include_the_newest_that_victoriametrics_hides(tmp_path, add):
    with real.Prometheus(
        tmp_path, "victoriametrics", flags=["-search.latencyOffset=55s"]
    ) as server:
        now = int(time.time())
        server.write([({"__name__": "fresh"}, [(now - 2, 5)])])

        assert server.query("fresh", at=now) == []
        assert add(server.url).raw("fresh", now - 10, now).values.tolist() == [5]


def test_a_private_ca_and_a_client_certificate(tmp_path, add):
    ours, others = Authority(tmp_path), Authority(tmp_path / "others")
    ca = {"ca_certificate": ours.ca_file.read_text().replace("\n", "\r\n")}
    mine = {
        "client_certificate": ours.client_file.read_text(),
        "client_key": ours.client_key_file.read_text(),
    }
    with ours.prometheus() as server:
        assert works(add(server.url, **ca, **mine))
        for trust in ({}, {"ca_certificate": others.ca_file.read_text()}):
            with pytest.raises(PrometheusError, match="certificate is not trusted"):
                works(add(server.url, **trust, **mine))
        with pytest.raises(PrometheusError, match="cannot be reached"):
            works(add(server.url, **ca))


def test_a_path_prefix_works_also_when_pasted_from_the_browser(tmp_path, add):
    server = real.Prometheus(tmp_path, flags=["--web.route-prefix=/site/a"])
    server.url += "/site/a"
    with server:
        assert works(add(server.url + "/"))
        assert works(add(server.url + "/graph?g0.expr=up"))


@pytest.mark.parametrize(
    ("fields", "path", "header"),
    [
        ({"backend": "mimir", "tenant": "lab"}, "/prometheus", ("X-Scope-OrgID", "lab")),
        ({"backend": "thanos", "tenant": "lab"}, "", ("THANOS-TENANT", "lab")),
        ({"tenant": "lab", "tenant_header": "X-Team"}, "", ("X-Team", "lab")),
        (
            {"backend": "victoriametrics", "tenant": "4:2", "bearer_token": "Bearer t-1"},
            "/select/4:2/prometheus",
            ("Authorization", "Bearer t-1"),
        ),
    ],
)
def test_each_backend_gets_its_tenant_in_its_own_way(add, fields, path, header):
    with StandIn(lambda request: answer()) as server:
        add(server.url, **fields).instant("up")

    assert urlsplit(server.seen[0].path).path == f"{path}/api/v1/query"
    assert server.seen[0].headers[header[0]] == header[1]


@pytest.fixture
def identity(monkeypatch):
    token = {"access_token": "from-identity", "expires_on": str(int(time.time()) + 3600)}
    with StandIn(lambda request: (200, {}, json.dumps(token).encode())) as server:
        monkeypatch.setenv("TRAINVITALS_AZURE_TOKEN_URL", f"{server.url}/token")
        yield server


def test_a_managed_identity_token_is_kept_until_it_is_refused(add, identity):
    statuses = iter([200, 401, 200])
    with StandIn(lambda request: answer(next(statuses))) as server:
        client = add(server.url, auth="azure", azure_client_id="id-1")
        client.instant("up")
        with pytest.raises(PrometheusError):
            client.instant("up")
        assert len(identity.seen) == 1
        client.instant("up")

    assert len(identity.seen) == 2
    assert server.seen[0].headers["Authorization"] == "Bearer from-identity"
    asked = parse_qs(urlsplit(identity.seen[0].path).query)
    assert asked["resource"] == ["https://prometheus.monitor.azure.com"]


def test_an_identity_that_is_not_assigned_is_named(add, identity):
    identity.respond = lambda request: (400, {}, b'{"error_description": "Identity not found"}')

    with StandIn() as server, pytest.raises(PrometheusError, match="400 Identity not found"):
        add(server.url, auth="azure").instant("up")


def test_retry_after_is_waited_out_and_warnings_are_kept(add):
    replies = iter([answer(429, {"Retry-After": 1}), answer(warnings=["a store is down"])])
    with StandIn(lambda request: next(replies)) as server:
        (client := add(server.url)).instant("up")

    assert server.seen[1].time - server.seen[0].time >= 1
    assert client.warnings == ["a store is down"]


def test_a_long_retry_after_stops_further_queries(add):
    with StandIn(lambda request: answer(429, {"Retry-After": 120})) as server:
        client = add(server.url)
        for _ in range(3):
            with pytest.raises(PrometheusError, match="limiting requests"):
                client.instant("up")

    assert len(server.seen) == 1


def test_a_cluster_that_hangs_takes_nothing_from_another(add, monkeypatch):
    monkeypatch.setenv("TRAINVITALS_PROMETHEUS_TIMEOUT_SECONDS", "300")
    release = threading.Event()
    with (
        StandIn(lambda request: release.wait() and answer()) as hung,
        StandIn(lambda request: answer()) as good,
        ThreadPoolExecutor(8) as viewers,
    ):
        stuck, healthy = add(hung.url), add(good.url)
        assert stuck.connection
        waiting = [viewers.submit(stuck.instant, "up") for _ in range(8)]
        try:
            wait_until(lambda: len(hung.seen) == 3)
            for _ in range(8):
                healthy.instant("up")
            assert not any(each.done() for each in waiting)
        finally:
            release.set()


def test_after_a_time_out_a_cluster_fails_at_once(add, monkeypatch):
    monkeypatch.setenv("TRAINVITALS_PROMETHEUS_TIMEOUT_SECONDS", "0.5")
    monkeypatch.setattr("monitoring.prometheus.link.REST_SECONDS", 300)
    release = threading.Event()
    with StandIn(lambda request: release.wait() and answer()) as hung:
        client = add(hung.url)
        for _ in range(5):
            with pytest.raises(PrometheusError, match="did not answer"):
                client.instant("up")
        release.set()

    assert len(hung.seen) <= 1


def test_only_a_probe_waits_for_a_cluster_that_hangs_and_it_notices_the_recovery(add, monkeypatch):
    monkeypatch.setenv("TRAINVITALS_PROMETHEUS_TIMEOUT_SECONDS", "0.5")
    monkeypatch.setattr("monitoring.prometheus.link.REST_SECONDS", 0)
    release = threading.Event()

    def is_answered():
        with suppress(PrometheusError):
            return len(client.instant("up")) == 0

    with StandIn(lambda request: release.wait() and answer()) as hung:
        client = add(hung.url)
        assert not is_answered()
        monkeypatch.setenv("TRAINVITALS_PROMETHEUS_TIMEOUT_SECONDS", "300")
        try:
            assert not any(is_answered() for _ in range(20))
            wait_until(lambda: len(hung.seen) == 2)
        finally:
            release.set()
        wait_until(is_answered)

    asked = [parse_qs(request.body.decode())["query"] for request in hung.seen]
    assert asked == [["up"], ["vector(1)"], ["up"]]


def test_secrets_are_never_shown_and_never_follow_a_new_address(admin, add):
    cluster = add("http://127.0.0.1:1", username="user-17", password="hunter2").cluster
    path = f"/api/v1/clusters/{cluster.pk}/"

    kept = admin.patch(path, {"tenant": "lab", "password": ""})
    moved = admin.patch(path, {"prometheus_url": "http://127.0.0.2:1"})

    assert (kept.json()["stored_secrets"], "hunter2" in kept.text) == (["password"], False)
    assert moved.json() == {"password": ["Enter it again for the new address."]}
    assert admin.patch(path, {"auth": "none"}).json()["stored_secrets"] == []


def test_a_key_pasted_beside_its_certificate_is_not_shown_again(tmp_path, add):
    authority = Authority(tmp_path)
    both = authority.client_key_file.read_text() + authority.client_file.read_text()

    cluster = add("https://127.0.0.1:1", client_certificate=both, client_key=both).cluster

    assert "PRIVATE" not in str(cluster.prometheus_options)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"prometheus_url": "127.0.0.1:1"}, "prometheus_url"),
        ({"prometheus_url": "http://127.0.0.1:99999"}, "prometheus_url"),
        ({"auth": "basic", "username": "user-17"}, "password"),
        ({"bearer_token": "two\nlines"}, "bearer_token"),
        ({"tenant": "a\r\nX-Other: b"}, "tenant"),
        ({"ca_certificate": "/etc/ca.pem"}, "ca_certificate"),
        (
            {"ca_certificate": "-----BEGIN CERTIFICATE-----AAAA-----END CERTIFICATE-----"},
            "ca_certificate",
        ),
    ],
)
def test_a_mistake_names_its_field(admin, fields, field):
    body = {"name": "east", "prometheus_url": "https://127.0.0.1:1", **fields}

    reply = admin.post("/api/v1/clusters/", body)

    assert (reply.status_code, list(reply.json())) == (400, [field])
