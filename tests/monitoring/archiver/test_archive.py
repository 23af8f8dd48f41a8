"""The archive and summaries, over a real Prometheus whose data is then deleted."""

import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import redis
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from monitoring.archiver import tiles
from monitoring.archiver.keeper import archive_due, expire
from monitoring.catalogue import PANELS
from monitoring.models import Tile
from tasks.models import Task
from tests.rigs.agent import StandIn
from tests.rigs.exported import MIB, T0, Api, container, gpu, host, pod, port, stamp
from tests.rigs.prometheus import Prometheus

pytestmark = pytest.mark.django_db

HOURS = 20
END = HOURS * 3600
SPIKE_AT = 30_030


def history():
    span = {"last": END, "pod": None}
    return [
        gpu("DEV_GPU_UTIL", lambda t: 80 if t <= 36_000 else 0, **span),
        gpu("DEV_GPU_UTIL", lambda t: None if 7200 < t <= 10_800 else 100, index=1, **span),
        gpu("DEV_GPU_UTIL", lambda t: t // 30 % 97, index=2, **span),
        gpu("DEV_XID_ERRORS", lambda t: 79 * (t > END - 7200), index=1, **span),
        gpu("DEV_POWER_USAGE", lambda t: 700 if t == SPIKE_AT else 100, **span),
        gpu("DEV_FB_USED", lambda t: 9000 if t == SPIKE_AT else 1000, **span),
        port(
            "port_data_transmitted_bytes_total",
            lambda t: 1e9 * t + 1e9 * (t // 90),
            last=END,
            every=15,
        ),
        host("load1", lambda t: t % 7, last=END, every=15),
        container("memory_working_set_bytes", lambda t: t * 4096, last=END),
    ]


@pytest.fixture
def storage(settings, tmp_path):
    options = {"OPTIONS": {"location": tmp_path / "storage"}}
    settings.STORAGES = settings.STORAGES | {"default": settings.STORAGES["default"] | options}
    return tmp_path / "storage"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("archive")) as running:
        running.write(history())
        yield running


@pytest.fixture(scope="module")
def emptied(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("emptied")) as running:
        yield running


@pytest.fixture
def api(server, storage):
    return Api(server.url)


def archive(api):
    while archive_due(api.cluster, 60):
        pass


def forget(api, emptied):
    api.cluster.prometheus_url = emptied.url
    api.cluster.save()


@pytest.fixture
def task(api):
    task = api.task(pod(last=END, gpus=["0", "1"]))
    archive(api)
    return task


def numbers(api, task, **query):
    reply = api.get(task, "metrics", panel=",".join(PANELS), **query)
    return {
        (panel["id"], line["name"], field): np.array(line.get(field, line["values"]), float)
        for panel in reply["panels"]
        for line in panel["series"]
        for field in ("values", "peaks")
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=3e-5, err_msg=str(key))


def test_the_hours_held_split_exactly(task):
    summary = Task.objects.get(pk=task).summary
    split = (summary.busy_hours, summary.idle_hours, summary.faulty_hours, summary.unmeasured_hours)

    # GPU 0 is busy for 10 h and idle for 10. GPU 1 is unseen for 1 h and lost for 2.
    assert (summary.gpu_hours, *split) == pytest.approx((40, 10 + 17, 10, 2, 1))
    assert summary.mean_utilization == pytest.approx((80 * 10 + 100 * 17) / 37)
    assert summary.peak_memory_bytes == 9000 * MIB
    assert summary.energy_joules == pytest.approx(100 * END + 600 * 30)
    assert (summary.sparkline[0], summary.sparkline[-1], len(summary.sparkline)) == (90, 0, 40)


def test_with_its_data_deleted_and_redis_flushed_a_task_opens_as_before(
    tmp_path, storage, redis_url
):
    with Prometheus(tmp_path) as server:
        server.write(history())
        api = Api(server.url)
        task = api.task(pod(last=END, gpus=["0", "1"]))
        fresh = {each: numbers(api, task, perspective=each) for each in ("task", "pod", "node")}
        archive(api)
        before = api.client.get(f"/api/v1/tasks/{task}/").json()
        server.session.post(
            f"{server.url}/api/v1/admin/tsdb/delete_series", {"match[]": '{job!=""}'}
        ).raise_for_status()
        assert server.query("DCGM_FI_DEV_GPU_UTIL", T0 + 600) == []
        redis.Redis.from_url(redis_url).flushall()

        for perspective, expected in fresh.items():
            assert_same(numbers(api, task, perspective=perspective), expected)
        assert api.panel(task).reply["archived"]
        assert api.client.get(f"/api/v1/tasks/{task}/").json() == before
        assert before["summary"]["gpu_hours"] == pytest.approx(40)
        assert [(e["code"], e["time"]) for e in api.events(task)] == [(79, stamp(T0 + END - 7170))]
    assert api.panel(task).at(600)["mean"] == 90  # Nor does it need Prometheus to be up.


def test_a_thinned_archive_keeps_500_points_and_the_peaks(api, emptied, monkeypatch):
    monkeypatch.setattr(tiles, "THIN_ABOVE_BYTES", 0)
    task = api.task(pod(last=END, gpus=["0", "1"]))
    archive(api)
    forget(api, emptied)
    chart = api.panel(task, "gpu-power", perspective="pod", step=30)

    assert set(Tile.objects.values_list("step", flat=True)) == {120}
    assert (chart.reply["step"], "archived" in chart.notices) == (120, True)
    assert len(list(filter(None, chart.lines["ash GPU 0"]["values"]))) >= 500
    assert max(chart.lines["ash GPU 0"]["peaks"]) == 700


placements = st.lists(
    st.tuples(
        st.integers(0, END // 2),
        st.integers(1, END // 2),
        st.sets(st.sampled_from("012"), min_size=1),
    ),
    min_size=1,
    max_size=2,
)
views = st.lists(
    st.tuples(
        st.integers(-3600, END),
        st.integers(60, END),
        st.sampled_from([30, 60, 90, 120, 600, 840, 3600, 7200]),
        st.sampled_from(["task", "pod", "node"]),
    ),
    min_size=2,
    max_size=2,
)


def test_stored_and_fresh_answers_agree(api, server, emptied):
    @examples(max_examples=12)
    @given(placements, views)
    def check(placed, asked):
        pods = [
            pod(f"otter-worker-{n}", "ash", at, at + long, gpus=sorted(held))
            for n, (at, long, held) in enumerate(placed)
        ]
        task = api.task(*pods)
        queries = [
            {"start": T0 + at, "end": T0 + at + long, "step": step, "perspective": view}
            for at, long, step, view in asked
        ]
        fresh = [numbers(api, task, **query) for query in queries]
        archive(api)
        forget(api, emptied)
        try:
            for query, expected in zip(queries, fresh, strict=True):
                assert_same(numbers(api, task, **query), expected)
        finally:
            forget(api, server)
            Task.objects.all().delete()

    check()


def test_a_corrected_placement_shows_at_once_and_replaces_the_tiles(api, task, emptied, storage):
    before = set(storage.rglob("*.tile"))
    api.client.patch(f"/api/v1/tasks/{task}/", {"pods": [pod(last=END, gpus=["1"])]})
    assert api.panel(task).at(600)["mean"] == 100
    archive(api)
    forget(api, emptied)

    assert api.panel(task).at(600)["mean"] == 100
    assert before.isdisjoint(storage.rglob("*.tile"))
    assert Task.objects.get(pk=task).summary.gpu_hours == pytest.approx(20)


def test_a_correction_after_retention_does_not_destroy_the_archive(api, task, emptied):
    forget(api, emptied)
    api.client.patch(f"/api/v1/tasks/{task}/", {"pods": [pod(last=END, gpus=["0", "1", "2"])]})
    archive(api)

    assert (api.panel(task).at(600)["mean"], api.panel(task).coverage_at(600)) == (90, (2, 3))


@pytest.mark.parametrize("is_thinned", [False, True])
def test_edits_after_retention_count_and_can_be_undone(api, emptied, monkeypatch, is_thinned):
    monkeypatch.setattr(tiles, "THIN_ABOVE_BYTES", 0 if is_thinned else 2**40)
    task = api.task(whole := pod(last=END, gpus=["0", "1"]))
    archive(api)
    forget(api, emptied)
    before = numbers(api, task, perspective="pod")

    def hours_after(*pods):
        assert api.client.patch(f"/api/v1/tasks/{task}/", {"pods": pods}).status_code == 200
        archive(api)
        summary = api.client.get(f"/api/v1/tasks/{task}/").json()["summary"]
        return summary and pytest.approx((summary["gpu_hours"], summary["busy_hours"]), abs=0.1)

    assert hours_after(pod(last=5400, gpus=["0"])) == (1.5, 1.5)
    assert api.panel(task).at(1200)["mean"] == 80
    assert hours_after() is None
    assert hours_after(whole) == (40, 27)
    assert_same(numbers(api, task, perspective="pod"), before)


def test_a_renamed_node_and_pod_keep_their_history(api, task, emptied):
    before = {
        (panel, name.replace("ash", "rack-1"), field): values
        for (panel, name, field), values in numbers(api, task, perspective="pod").items()
    }
    node = api.cluster.nodes.get(name="ash")

    api.client.patch(f"/api/v1/nodes/{node.pk}/", {"name": "rack-1"})
    reply = api.client.get(f"/api/v1/tasks/{task}/").json()
    reply["pods"][0]["name"] = "chief"
    (renamed,) = api.client.put(f"/api/v1/tasks/{task}/", reply).json()["pods"]

    assert (renamed["name"], renamed["node"]) == ("chief", "rack-1")
    for _ in range(2):
        archive(api)
        assert_same(numbers(api, task, perspective="pod", pod="chief"), before)
        assert api.panel(task, perspective="node", node="rack-1").at(600)["rack-1 GPU 0"] == 80
        assert len(api.events(task)) == 1
        forget(api, emptied)


def test_correcting_a_mistyped_node_finds_its_series(server, storage):
    api = Api(server.url, nodes={"ahs": ""})
    task = api.task(pod(node="ahs", gpus=["0"]))

    api.client.patch(f"/api/v1/nodes/{api.cluster.nodes.get().pk}/", {"name": "ash"})

    assert api.panel(task).at(300)["mean"] == 80


def test_an_archived_task_opens_without_waiting_for_a_prometheus_that_hangs(
    api, task, redis_url, monkeypatch
):
    monkeypatch.setenv("TRAINVITALS_PROMETHEUS_TIMEOUT_SECONDS", "20")
    release = threading.Event()
    with StandIn(lambda request: release.wait() and (503, {}, b"")) as hung:
        forget(api, hung)
        try:
            assert api.panel(task).at(600)["mean"] == 90
            assert len(api.events(task)) == 1
            assert api.client.get(f"/api/v1/tasks/{task}/custom-metrics/").status_code < 504
            # Only a probe was sent, and nothing has waited for its end.
            assert [request.body for request in hung.seen] == [b"query=vector%281%29"]
        finally:
            release.set()


def test_a_truncated_file_says_so_and_spoils_nothing_else(api, task, emptied, storage):
    tile = Tile.objects.get(step=30, index=(T0 + 5 * 3600) // 3600)
    [path] = [Path(storage, name) for name in tile.files]
    path.write_bytes(path.read_bytes()[:40])
    assert api.panel(task, step=30).at(5 * 3600)["mean"] == 90  # Prometheus still has it.
    forget(api, emptied)
    chart = api.panel(task, step=30)

    assert f"{path.name} is damaged" in chart.notices["warning"]["message"]
    assert [chart.at(hour * 3600)["mean"] for hour in (4, 5, 6)] == [90, None, 90]
    only_there = api.panel(task, start=T0 + 5 * 3600, end=T0 + 5 * 3600 + 300)
    assert "is damaged" in only_there["no_data"]["message"]


def test_deleting_a_task_deletes_its_archive(
    api, task, storage, django_capture_on_commit_callbacks
):
    assert list(storage.rglob("*.tile"))
    with django_capture_on_commit_callbacks(execute=True):
        assert api.client.delete(f"/api/v1/tasks/{task}/").status_code == 204

    assert not list(storage.rglob("*.tile"))


def test_retention_ends_the_tiles_and_keeps_the_summary(api, task, monkeypatch):
    monkeypatch.setenv("TRAINVITALS_ARCHIVE_RETENTION_DAYS", "30")
    expire(datetime.now(UTC) + timedelta(days=29))
    assert Tile.objects.exists()
    expire(datetime.now(UTC) + timedelta(days=31))
    archive(api)

    assert not Tile.objects.exists()
    assert Task.objects.get(pk=task).summary.gpu_hours == pytest.approx(40)


def test_an_hour_with_a_gap_is_made_again_for_late_samples(tmp_path, storage, emptied):
    origin = int(time.time()) // 3600 * 3600 - 2 * 3600
    with Prometheus(tmp_path) as server:
        server.write(
            [
                gpu(
                    "DEV_GPU_UTIL",
                    lambda t: None if 900 < t <= 1800 else 50,
                    last=3000,
                    origin=origin,
                )
            ]
        )
        api = Api(server.url)
        task = api.task(pod(last=3000, origin=origin))
        archive_due(api.cluster, 60, now=origin + 4000)
        assert Task.objects.get(pk=task).summary.unmeasured_hours == pytest.approx(0.25)
        server.write([gpu("DEV_GPU_UTIL", 50, first=930, last=1800, origin=origin)])
        assert set(api.panel(task).lines["mean"]["values"]) == {50}
        archive(api)
    forget(api, emptied)

    assert set(api.panel(task).lines["mean"]["values"]) == {50}
    assert Task.objects.get(pk=task).summary.unmeasured_hours == 0
