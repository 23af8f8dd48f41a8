"""The sweep and its tiles, with a real Prometheus and Redis."""

import re
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from common import cache
from console.background import sweep_share
from monitoring.catalogue.gpu import UTILIZATION
from monitoring.charts import replies
from monitoring.frames.frame import Window
from monitoring.models import Event, Sweep
from monitoring.pipeline.sweep import rounds
from monitoring.prometheus import priority
from monitoring.prometheus.client import Prometheus as Client
from monitoring.prometheus.fetch import Fetcher
from monitoring.prometheus.scope import Scope
from monitoring.store import recent
from monitoring.store.cluster_reader import ClusterReader
from tasks.models import Task
from tests.monitoring.archiver.test_archive import assert_same, numbers
from tests.rigs.exported import Api, gpu, pod, port
from tests.rigs.processes import free_port
from tests.rigs.prometheus import Prometheus

pytestmark = pytest.mark.django_db

LIFE = 3000


@pytest.fixture
def origin():
    return int(time.time()) - LIFE


@pytest.fixture
def server(tmp_path, origin):
    span = {"origin": origin, "last": LIFE, "every": 15}
    with Prometheus(tmp_path) as running:
        running.write(
            [
                *(
                    gpu("DEV_GPU_UTIL", lambda t, n=n: (t + n) % 100, index=n, **span)
                    for n in range(2)
                ),
                gpu("DEV_XID_ERRORS", lambda t: 79 * (t >= 2700), index=1, **span),
                port("port_data_transmitted_bytes_total", lambda t: t**2, **span),
            ]
        )
        yield running


@pytest.fixture
def api(server, redis_url):
    return Api(server.url)


@pytest.fixture
def task(api, origin):
    return api.task(pod(last=None, origin=origin, gpus=["0", "1"]))


@pytest.fixture
def fetched(monkeypatch):
    """The length, in seconds, of each fetch of a chart's samples."""
    spans, call = [], Client._call

    def record(client, method, path, form, shape):
        if found := re.fullmatch(
            r'DCGM_FI_DEV_GPU_UTIL\{GPU_I_ID=""\}\[(\d+)s\]', form.get("query", "")
        ):
            spans.append(int(found[1]))
        return call(client, method, path, form, shape)

    monkeypatch.setattr(Client, "_call", record)
    return spans


def sweep(api, now=None, shares=1):
    now = now or time.time()
    for share in range(shares):
        sweep_share(api.cluster.pk, share, shares, now)


def test_after_a_sweep_a_chart_needs_no_query(api, task, fetched, monkeypatch):
    monkeypatch.setattr(recent, "FRESH_SECONDS", 300)
    sweep(api)
    fetched.clear()

    assert api.panel(task).reason is None
    assert fetched == []


def test_tiles_from_before_a_node_was_known_show_it_once_it_is(api, fetched):
    api.cluster.nodes.all().delete()
    sweep(api, now := time.time())
    fetched.clear()

    def nodes():
        frame = ClusterReader(api.cluster, now=now).frame(UTILIZATION, Window.after(now - 900, now))
        return [row.node for row in frame.rows]

    assert nodes() == []
    api.cluster.nodes.create(name="ash")
    assert nodes() == nodes() == ["ash", "ash"]
    assert fetched == []


def test_with_the_sweep_stopped_only_the_newest_samples_are_fetched(api, task, fetched):
    sweep(api, time.time() - 60)
    fetched.clear()

    assert None not in api.panel(task).lines["mean"]["values"][1:-3]
    # The second looks a little further back, and only because a GPU has fallen off the bus.
    assert [seconds // 300 for seconds in fetched] in ([0, 1], [0, 2])


@pytest.fixture
def filling(api, origin, monkeypatch):
    """A task on every node of a cluster where each fetch counts as costly."""
    monkeypatch.setattr("monitoring.prometheus.fetch.COSTLY_SAMPLES", 0)
    api.cluster.nodes.exclude(name="ash").delete()
    return api.task(pod(last=None, origin=origin, gpus=["0", "1"]))


@pytest.mark.parametrize("ends_ago", [0, 700])
def test_the_first_sweep_takes_over_what_a_page_has_fetched(
    api, filling, origin, fetched, monkeypatch, ends_ago
):
    monkeypatch.setattr(priority, "LINGER_SECONDS", 0.01)
    api.panel(filling, end=int(time.time()) - ends_ago)
    fetched.clear()
    sweep(api)

    # Less its two ends, the page's span is made of whole tiles that need no second look.
    assert 0 < sum(fetched) < recent.KEPT_SECONDS + 600 - (LIFE - 1500 - ends_ago)
    tiled = api.panel(filling, start=origin + 60, end=origin + 2400, step=30)
    expected = [
        sum((t - origin) % 100 for t in range(origin, origin + LIFE, 15) if at - 30 < t <= at) / 2
        for at in tiled.reply["timestamps"]
    ]
    assert tiled.lines["mean"]["values"] == pytest.approx([each + 0.5 for each in expected])


def test_a_page_waits_for_the_fetch_that_the_first_sweep_has_begun(api, task, fetched, monkeypatch):
    monkeypatch.setattr(recent, "PATIENCE_SECONDS", 120)
    monkeypatch.setattr(recent, "FRESH_SECONDS", 300)
    begun, waited, fetch, wait_for = (
        threading.Event(),
        threading.Event(),
        recent.fetch,
        cache.wait_for,
    )
    fetcher = Fetcher(Client(api.cluster, background=True))
    assert fetcher.nodes  # Read here: the other thread cannot see this test's database.
    monkeypatch.setattr(recent, "fetch", lambda *given: (begun.set(), waited.wait(), fetch(*given)))
    monkeypatch.setattr(
        cache,
        "wait_for",
        lambda *given: threading.Timer(0.2, waited.set).start() or wait_for(*given),
    )
    with ThreadPoolExecutor(1) as pool:
        swept = pool.submit(recent.catch_up, fetcher, UTILIZATION, Scope())
        assert begun.wait(60)
        try:
            assert api.panel(task).reason is None
        finally:
            waited.set()
    swept.result()

    # The sweep's, and the one that looks into the GPU that fell off the bus.
    assert len([seconds for seconds in fetched if seconds > LIFE - 100]) == 2


@pytest.mark.parametrize("is_known", [True, False])
def test_tiles_stand_in_for_a_formulas_input_only_with_their_nodes_named(api, is_known):
    now = time.time()
    if not is_known:
        api.cluster.nodes.all().delete()
    fetcher = Fetcher(Client(api.cluster, background=True), now)
    recent.catch_up(fetcher, UTILIZATION, Scope())

    window = Window.after(now - 1200, now - 600)
    assert bool(recent.whole(fetcher.prometheus.key, UTILIZATION, window, now)) == is_known


def test_background_work_waits_for_a_person_but_only_for_a_turn(api, filling, monkeypatch):
    monkeypatch.setattr(priority, "TURN_SECONDS", 3600)
    monkeypatch.setattr(priority, "LINGER_SECONDS", 3600)
    api.panel(filling)
    behind = Client(api.cluster, background=True)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(behind.instant, "vector(1)")
        # What a person may be waiting for in turn is never held back.
        awaited = Client(api.cluster, background=True)
        assert awaited.shared("k", lambda: (b"%d" % len(awaited.instant("vector(1)")), 1)) == b"1"
        assert api.panel(filling, "rdma-transmit").reason is None
        assert not held.done()

        began = float(cache.get(f"turn:{behind.key}"))
        monkeypatch.setattr(priority, "TURN_SECONDS", time.time() - began + 0.5)
        while not held.done():
            priority.note_waiting(behind.key)
            assert time.time() < began + 120
    assert len(held.result()) == 1


def test_a_large_task_is_drawn_before_anyone_opens_it(api, task, monkeypatch):
    monkeypatch.setattr("monitoring.pipeline.sweep.rounds.LARGE_TASK_GPUS", 2)
    sweep(api)
    monkeypatch.setattr(replies, "metrics_reply", lambda *_: pytest.fail("It was not warm."))

    assert api.panel(task).reason is None
    assert len(api.get(task, "metrics")["panels"]) > 20


def test_large_tasks_are_drawn_from_one_reading_of_the_tiles(api, origin, monkeypatch):
    tasks = [api.task(pod(f"pod-{n}", last=None, origin=origin, gpus=[str(n)])) for n in range(2)]
    monkeypatch.setattr("console.background.STEPS", ())
    sweep(api, now := time.time())
    monkeypatch.setattr(rounds, "LARGE_TASK_GPUS", 1)
    loaded, load = [], recent.load

    def record(key, signal_id, indexes):
        loaded.extend(indexes if signal_id == "rdma-transmit" else ())
        return load(key, signal_id, indexes)

    monkeypatch.setattr(recent, "load", record)
    rounds.warm_charts(rounds.swept_batch(api.cluster, now))
    monkeypatch.setattr(replies, "metrics_reply", lambda *_: pytest.fail("It was not warm."))

    assert len(loaded) == len(set(loaded)) > 0
    # The second GPU always reads one more than the first, until that wraps around.
    first, second = (api.panel(task).lines["mean"]["values"][1:40] for task in tasks)
    assert statistics.median(b - a for a, b in zip(first, second, strict=True)) == 1


def test_a_sweep_in_shares_finds_events_and_sums_the_task_up(api, task, origin):
    now = time.time()
    sweep(api, now, shares=3)

    assert list(Event.objects.values_list("code", "gpu")) == [(79, "1")]
    summary = Task.objects.get(pk=task).summary if origin // 3600 == (now - 600) // 3600 else None
    if summary:  # An hour that closed longer ago is the archive's.
        assert summary.gpu_hours == pytest.approx(2 * (now - origin) / 3600)
    assert len(api.events(task)) == 1


def test_after_downtime_the_sweep_catches_up(api, task, fetched):
    now = time.time()
    sweep(api, now - 2400)
    assert not Event.objects.exists()
    sweep(api, now)

    assert Event.objects.count() == 1
    # It goes back to the start of the tile that still took late samples, and a little further.
    assert 2400 < fetched[-1] < 2400 + recent.LATE_SECONDS + 2 * recent.TILE_SECONDS
    assert Sweep.objects.get().since < now - 2400


def test_samples_that_arrive_after_the_sweep_still_show(api, server, origin):
    sweep(api)
    server.write([gpu("DEV_GPU_UTIL", 42, "birch", origin=origin, last=LIFE, every=15)])
    task = api.task(pod(node="birch", last=None, origin=origin, gpus=["0"]))

    assert set(api.panel(task).lines["mean"]["values"][1:-3]) == {42}


def test_tiles_and_fresh_answers_agree(api, origin, settings, redis_url):
    for ago in (1500, 700, 640, 0):
        sweep(api, time.time() - ago)

    @examples(max_examples=15)
    @given(
        st.integers(0, 1400),
        st.integers(1, 1400),
        st.integers(0, 2000),
        st.sampled_from([30, 60, 90, 600]),
    )
    def check(first, long, since, step):
        task = api.task(pod(first=first, last=first + long, origin=origin, gpus=["0", "1"]))
        query = {
            "start": origin + since,
            "end": origin + LIFE - 100,
            "step": step,
            "perspective": "pod",
        }
        stored = numbers(api, task, **query)
        settings.REDIS_URL = ""
        try:
            assert_same(stored, numbers(api, task, **query))
        finally:
            settings.REDIS_URL = redis_url

    check()


def test_without_redis_charts_and_sweeps_still_work(api, task, settings):
    settings.REDIS_URL = f"redis://127.0.0.1:{free_port()}"
    sweep(api)

    assert api.panel(task).reason is None
    assert Event.objects.count() == 1


def test_a_partial_answer_never_becomes_a_tile(api, task, monkeypatch, redis_url):
    opened = Client._open
    monkeypatch.setattr(
        Client,
        "_open",
        lambda client, *reply: client.warnings.append("a store is down") or opened(client, *reply),
    )
    sweep(api)

    assert "a store is down" in api.panel(task).notices["warning"]["message"]
    keys = b" ".join(redis.Redis.from_url(redis_url).keys())
    assert b"recent" not in keys
    assert b"reply" not in keys


def test_the_cache_stays_under_its_cap_by_dropping_the_oldest(redis_url, monkeypatch):
    monkeypatch.setenv("TRAINVITALS_CACHE_MEGABYTES", "1")
    for number in range(5):
        cache.put(f"tile-{number}", bytes(300_000), 60)

    assert [bool(cache.get(f"tile-{number}")) for number in range(5)] == [
        False,
        False,
        True,
        True,
        True,
    ]


def test_viewers_of_one_thing_share_one_computation(redis_url):
    computed, together = [], threading.Barrier(8)

    def view(_):
        together.wait()
        return cache.shared("chart", lambda: (computed.append(time.sleep(0.2)) or b"drawn", 60), 30)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(view, range(8))) == {b"drawn"}
    assert len(computed) == 1


def test_a_fetch_that_is_too_large_for_prometheus_is_split(tmp_path):
    with Prometheus(tmp_path, flags=["--query.max-samples=150"]) as server:
        server.write([gpu("DEV_GPU_UTIL", 70, index=n, last=3000) for n in range(4)])
        api = Api(server.url)

        assert set(api.panel(api.task(pod(last=3000))).lines["mean"]["values"]) == {70}
