import json
import shutil
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.remote_write.client import WriteError, probe
from agent.remote_write.encoding import Group, Series, encode, encode_in_parts, reading, stamp
from agent.remote_write.outbox import Outbox
from agent.remote_write.spool import Spool
from agent.workspaces import parse_workspaces
from tests.rigs.agent import STALE, StandIn, decode, pick
from tests.rigs.certificates import Authority
from tests.rigs.processes import wait_until
from tests.rigs.prometheus import KINDS, Prometheus

NOW_MS = 1_790_000_400_000
LABELS = st.dictionaries(
    st.sampled_from(["UUID", "node", "a"]), st.sampled_from(["é", "x" * 70, "y" * 300, "z" * 40000])
)


def workspace(url, **more):
    return parse_workspaces([{"url": url, **more}])[0]


def point(value):
    return [(Series("m", {}), reading(value) + stamp(NOW_MS + value))]


@pytest.fixture
def outbox(tmp_path):
    box = Outbox(tmp_path)
    yield box
    box.close(0)


@given(
    st.dictionaries(
        st.tuples(st.sampled_from("abc"), LABELS.map(lambda labels: tuple(sorted(labels.items())))),
        st.lists(st.none() | st.sampled_from([0.0, 1.5, -1e300]), min_size=1, max_size=9),
    )
)
def test_a_real_snappy_decoder_reads_back_what_was_encoded(given_series):
    points, expected = [], {}
    for (name, labels), values in given_series.items():
        series = Series(name, dict(labels))
        points += [(series, reading(v) + stamp(NOW_MS + n)) for n, v in enumerate(values)]
        expected[tuple(sorted([("__name__", name), *labels]))] = [
            (NOW_MS + n, STALE if value is None else value) for n, value in enumerate(values)
        ]

    assert decode(encode(points)) == expected


def test_rows_and_points_keep_their_order_and_are_counted_in_bounded_requests():
    a, b, c = (Series(name, {}) for name in "abc")
    group = Group({a: 4, b: 1, c: 1})
    entries = [
        (group, [1, 2, 0], NOW_MS),
        (a, reading(None) + stamp(NOW_MS + 1)),
        (group, [3, 4, 0], NOW_MS + 2),
    ]

    bodies, counts = zip(*encode_in_parts(entries, 6), strict=True)

    assert counts == (5, 2)
    assert pick(decode(*bodies), "a") == [(NOW_MS, 4), (NOW_MS + 1, STALE), (NOW_MS + 2, 12)]
    assert pick(decode(*bodies), "b") == [(NOW_MS, 2), (NOW_MS + 2, 4)]


@pytest.mark.parametrize("kind", KINDS)
def test_real_servers_take_a_write_and_a_wrong_password_is_named(tmp_path, kind):
    with Prometheus(tmp_path, kind, basic_auth=("user-17", "pa:ss")) as server:
        probe(workspace(server.url, user="user-17", passwd="pa:ss"), "ash")
        with pytest.raises(WriteError, match=r"401.*check the user and passwd"):
            probe(workspace(server.url, user="user-17", passwd="wrong"), "ash")
        server.write([])

        assert server.wait_for('trainvitals_agent_test_write{node="ash"}[5m]')


@pytest.mark.parametrize(
    ("status", "received", "rejected"),
    [
        (500, [1, 1, 2], 0),
        (429, [1, 1, 2], 0),
        (400, [1, 2], 1),
        *((s, [1, 1, 2], 0) for s in (401, 403, 404)),
    ],
)
def test_samples_are_dropped_only_if_they_themselves_are_refused(
    outbox, status, received, rejected
):
    statuses = iter([status])
    with StandIn(lambda request: (next(statuses, 204), {}, b"")) as server:
        outbox.configure([workspace(server.url)], 1 << 20)
        outbox.send(point(1))
        outbox.send(point(2))
        wait_until(lambda: not outbox.queues[0].spool.samples)

    assert [value for _, value in pick(server.samples(), "m")] == received
    assert outbox.queues[0].spool.dropped["rejected"] == rejected
    assert server.seen[0].headers["Content-Encoding"] == "snappy"
    assert server.seen[0].headers["X-Prometheus-Remote-Write-Version"] == "0.1.0"


def test_retry_after_is_honoured(outbox):
    replies = iter([(429, {"Retry-After": 1}, b"")])
    with StandIn(lambda request: next(replies, (204, {}, b""))) as server:
        outbox.configure([workspace(server.url)], 1 << 20)
        outbox.send(point(1))
        wait_until(lambda: outbox.queues[0].sent)

    assert server.seen[1].time - server.seen[0].time >= 1


def test_a_workspace_that_hangs_delays_no_other(outbox):
    release = threading.Event()
    with StandIn(lambda request: release.wait() and (204, {}, b"")) as hung, StandIn() as good:
        outbox.configure([workspace(hung.url), workspace(good.url)], 1 << 20)
        for value in range(5):
            outbox.send(point(value))
        wait_until(lambda: outbox.queues[1].sent == 5)
        assert (outbox.queues[0].sent, outbox.queues[0].error) == (0, "")
        release.set()
        wait_until(lambda: outbox.queues[0].sent == 5)

    assert hung.samples() == good.samples()


def test_a_new_password_keeps_the_backlog(outbox):
    def respond(request):
        return 204 if request.headers["Authorization"] == "Basic dTpuZXc=" else 503, {}, b""

    with StandIn(respond) as server:
        outbox.configure([workspace(server.url, user="u", passwd="old")], 1 << 20)
        outbox.send(point(1))
        wait_until(lambda: outbox.queues[0].error)
        outbox.configure([workspace(server.url, user="u", passwd="new")], 1 << 20)

        assert wait_until(lambda: outbox.queues[0].sent) == 1


@pytest.mark.parametrize("between", ["nothing", "a restart", "an empty list"])
def test_a_corrected_url_gets_the_backlog(outbox, tmp_path, between):
    with (
        StandIn(lambda r: (404 if "typo" in r.path else 204, {}, b"")) as server,
        StandIn() as other,
    ):
        outbox.configure([workspace(other.url), workspace(f"{server.url}/typo")], 1 << 20)
        outbox.send(point(1))
        wait_until(lambda: outbox.queues[0].sent and outbox.queues[1].error)
        if between == "a restart":
            outbox.close(0)
            outbox = Outbox(tmp_path)
        elif between == "an empty list":
            outbox.configure([], 1 << 20)
        outbox.configure([workspace(server.url), workspace(other.url)], 1 << 20)
        outbox.send(point(2))
        wait_until(lambda: not any(queue.spool.samples for queue in outbox.queues))
        outbox.close(0)

    taken = decode(*(each.body for each in server.seen if "typo" not in each.path))
    assert [value for _, value in pick(taken, "m")] == [1, 2]
    assert [value for _, value in pick(other.samples(), "m")] == [1, 2]
    assert len(list(tmp_path.iterdir())) == 2


def drain(spool):
    bodies = []
    while request := spool.oldest():
        bodies.append(request[0])
        spool.finish()
    return bodies


def test_a_full_spool_drops_the_oldest_and_counts_them(tmp_path):
    spool = Spool(tmp_path, 3 * 4096)
    for number in range(5):
        spool.put(b"%d" % number, 10)

    assert spool.dropped["overflow"] == 20
    assert drain(Spool(tmp_path, 3 * 4096)) == [b"2", b"3", b"4"]
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_spool_file_costs_only_itself(tmp_path):
    spool = Spool(tmp_path, 1 << 20)
    for body in (b"first", b"second", b"third"):
        spool.put(body, 7)
    sorted(tmp_path.iterdir())[1].write_bytes(b"sec")

    reopened = Spool(tmp_path, 1 << 20)

    assert drain(reopened) == [b"first", b"third"]
    assert reopened.dropped["damaged"] == 7


def test_samples_wait_in_memory_while_the_disk_takes_nothing(tmp_path):
    spool = Spool(tmp_path / "spool", 1 << 20)
    shutil.rmtree(tmp_path / "spool")
    spool.put(b"kept", 1)

    assert drain(spool) == [b"kept"]


def test_an_error_page_that_echoes_the_credentials_is_censored():
    with (
        StandIn(lambda request: (400, {}, f"{request.headers} hunter2".encode()[-150:])) as server,
        pytest.raises(WriteError) as caught,
    ):
        probe(workspace(server.url, user="u", passwd="hunter2"), "ash")

    assert "Basic ***" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_token_file_is_read_afresh_and_a_tenant_header_is_sent(tmp_path):
    path = tmp_path / "token"
    with StandIn() as server:
        target = workspace(server.url, bearer_token_file=str(path), headers={"X-Scope-OrgID": "a"})
        for token in ("one", "two"):
            path.write_text(token + "\n")
            probe(target, "ash")

    assert [each.headers["Authorization"] for each in server.seen] == ["Bearer one", "Bearer two"]
    assert server.seen[0].headers["X-Scope-OrgID"] == "a"


def test_a_private_ca_and_a_client_certificate_reach_a_real_prometheus(tmp_path):
    authority = Authority(tmp_path)
    with authority.prometheus() as server:
        files = {
            "cert_file": str(authority.client_file),
            "key_file": str(authority.client_key_file),
        }
        with pytest.raises(WriteError, match="certificate verify failed"):
            probe(workspace(server.url, **files), "ash")
        probe(workspace(server.url, ca_file=str(authority.ca_file), **files), "ash")

        assert server.wait_for("trainvitals_agent_test_write")


def test_a_managed_identity_token_is_fetched_once_and_its_outage_loses_nothing(outbox):
    token = {"access_token": "from-identity", "expires_on": str(int(time.time()) + 3600)}
    replies = iter([(410, {}, b"")])
    with (
        StandIn(lambda request: next(replies, (200, {}, json.dumps(token).encode()))) as identity,
        StandIn() as server,
    ):
        target = workspace(server.url, azure_client_id="id-1", azure_token_url=identity.url + "/t")
        outbox.configure([target], 1 << 20)
        outbox.send(point(1))
        outbox.send(point(2))
        wait_until(lambda: outbox.queues[0].sent == 2)

    assert [each.headers["Authorization"] for each in server.seen] == ["Bearer from-identity"] * 2
    assert len(identity.seen) == 2
    assert identity.seen[1].headers["Metadata"] == "true"
    assert parse_qs(urlsplit(identity.seen[1].path).query) == {
        "api-version": ["2018-02-01"],
        "resource": ["https://monitor.azure.com"],
        "client_id": ["id-1"],
    }
