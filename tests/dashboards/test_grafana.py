"""The Grafana files are well formed, and agree with the console in each dialect."""

import io
import json
import time
import zipfile

import jsonschema
import pytest
from django.core.management import CommandError, call_command
from prometheus_client.parser import text_string_to_metric_families
from rest_framework.test import APIClient

from dashboards import grafana
from monitoring.catalogue import PANELS
from tasks.models import Cluster, Token
from tests.dashboards.conftest import Dashboards
from tests.rigs.exported import ADDRESSES, gpu, pod, port, series
from tests.rigs.grafana import Viewer
from tests.rigs.prometheus import KINDS, Prometheus

PLACEMENTS = "/api/v1/placements/metrics/"


def test_each_file_passes_grafanas_schemas(small, shared, tmp_path):
    dashboard, options = (
        json.loads((shared / f"rigs/captures/grafana-{name}.schema.json").read_text())
        for name in ("dashboard", "timeseries")
    )
    call_command("grafana", out=tmp_path / "new", stdout=io.StringIO())
    files = {path.stem: json.loads(path.read_text()) for path in (tmp_path / "new").iterdir()}

    assert files.keys() == grafana.FILES.keys()
    assert len({each["uid"] for each in files.values() if len(each["uid"]) <= 40}) == 7
    for each in files.values():
        jsonschema.validate(each, dashboard)
        assert each["templating"]["list"][0]["type"] == "datasource"
        cells = []
        for panel in each["panels"]:
            assert panel["type"] in ("row", "stat", "table", "timeseries")
            if panel["type"] == "timeseries":
                jsonschema.validate(panel["options"], options)
            x, y, w, h = (panel["gridPos"][key] for key in "xywh")
            cells += [(x + across, y + down) for across in range(w) for down in range(h)]
        assert len(cells) == len(set(cells))
        assert max(cells)[0] < 24


def test_the_files_download_one_by_one_and_together(small):
    one = small.client.get("/settings/grafana/default/team.json")
    everything = zipfile.ZipFile(
        io.BytesIO(small.client.get("/settings/grafana/default.zip").content)
    )

    assert everything.read("team.json") == one.content
    assert len(everything.namelist()) == 7
    assert small.client.get("/settings/grafana/default/other.json").status_code == 404
    assert PLACEMENTS in small.client.get("/settings/grafana/").content.decode()


def test_without_prometheus_nothing_is_written_in_a_guessed_dialect(admin_client, tmp_path):
    Cluster.objects.create(name="default")

    with pytest.raises(CommandError, match="has no Prometheus URL"):
        call_command("grafana", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert admin_client.get("/settings/grafana/default.zip").status_code == 503


def test_a_metrics_token_reads_the_placements_of_its_own_cluster_only(small):
    Cluster.objects.create(name="other")
    client = APIClient()

    def status(scope, **query):
        secret = Token.issue(scope=scope, cluster=small.cluster)[1]
        return client.get(
            PLACEMENTS, query, headers={"Authorization": f"Bearer {secret}"}
        ).status_code

    assert status(Token.Scope.METRICS) == 200
    assert status(Token.Scope.METRICS, cluster="other") == 404
    assert status(Token.Scope.DISCOVERY) in (401, 403)


def site(origin):
    """The names of dcgm-exporter 4.9, no label that names a node or a job, and a twin site."""
    for name, factor in (("a", 1), ("b", 0.5)):
        common = {"origin": origin, "site": name, "last": 630}
        for node, ratios in (("ash", (0.8, 0.6)), ("birch", (0.1, 1.0))):
            for index, ratio in enumerate(ratios):
                where = {
                    "node": node,
                    "index": index,
                    "pod": None,
                    "Hostname": "3f2a91c0",
                    **common,
                }
                yield gpu("DEV_GPU_UTIL_RATIO", ratio * factor, **where)
                yield gpu("DEV_BOARD_POWER_WATTS", 400, **where)
                yield gpu("DEV_XID_ERROR", 79 * (ratio == 1), **where)
            yield port("port_data_transmitted_bytes_total", lambda t: 2e9 * t, node=node, **common)
        # The agent reads a port that node_exporter reads too.
        agent = {"node": "ash", "device": "mlx5_0", "port": "1", "every": 1, **common}
        yield series("trainvitals_rdma_transmit_bytes_total", lambda t: 2e9 * t, **agent)


@pytest.mark.parametrize("kind", KINDS)
def test_tasks_and_teams_work_on_slurm_with_no_workload_or_node_label(db, tmp_path, kind):
    origin = int(time.time()) // 30 * 30 - 600
    with Prometheus(tmp_path, kind) as prometheus:
        prometheus.write(site(origin))
        api = Dashboards(prometheus.url, {name: ADDRESSES[name] for name in ("ash", "birch")})
        api.cluster.dialect = {"matchers": {"site": "a"}}
        api.cluster.save()
        for name, team, node in (('a "b" \\c', "nlp", "ash"), ("heron", "vision", "birch")):
            held = pod(node, node, last=None, origin=origin, gpus=["minor:0", "minor:1"])
            api.task(held, name=name, team=team, user="user-1")
        exported = text_string_to_metric_families(api.client.get(PLACEMENTS).content.decode())
        prometheus.write(
            series(sample.name, sample.value, first=300, origin=origin, **sample.labels)
            for family in exported
            for sample in family.samples
        )
        files = {name: json.loads(text) for name, text in grafana.export(api.cluster).items()}

        def view(name, **chosen):
            return Viewer(prometheus.url, files[name], origin + 600, **chosen)

        stats, cluster = api.board("cluster", start="now-10m", end="now")["stats"], view("cluster")
        assert (stats["gpu_utilization"], stats["gpus_used"], stats["gpus_faulty"]) == (50, 3, 1)
        assert cluster.value("Task utilization") == pytest.approx(50)
        assert [cluster.value(title) for title in ("GPUs", "Allocated", "Used", "Faulty")] == [
            4,
            4,
            3,
            1,
        ]
        tasks = view("training-task-link")
        assert tasks.by("GPU utilization", "task") == pytest.approx({'a "b" \\c': 70, "heron": 10})
        assert tasks.by("RDMA out", "task") == pytest.approx({'a "b" \\c': 2e9, "heron": 2e9})
        assert list(tasks.by("Tasks with low GPU utilization", "task")) == ["heron"]
        assert tasks.value("Tasks with no workers") == 0
        assert view("team", team="nlp").by("GPU utilization by member", "user") == pytest.approx(
            {"user-1": 70}
        )
        node = view("node-gpu", node="ash")
        assert node.by("GPU utilization", "gpu") == pytest.approx({"0": 80, "1": 60})
        assert node.value("RDMA out") == pytest.approx(2e9)
        assert "Encoder utilization" in files["node-gpu"]["description"]
        for name in files:  # Every query is valid here, whether or not it finds anything.
            view(name).without_data()


def troubles(origin):
    """GPU 0 is busy until just now, 1 came back from Xid 79, 2 has just had it, and 3 is frozen."""
    powers = (lambda t: 300 + t % 90, lambda t: 300 + t % 90, lambda t: 300 + min(t, 540) % 90, 300)
    for index, power in enumerate(powers):
        where = {"index": index, "origin": origin}
        yield gpu("DEV_GPU_UTIL", 100 if index else lambda t: 100 * (t < 600), **where)
        yield gpu("DEV_POWER_USAGE", power, **where)
        yield gpu("DEV_TOTAL_ENERGY_CONSUMPTION", 7 if index == 3 else lambda t: 3e5 * t, **where)
        yield gpu("DEV_XID_ERRORS", (0, 79, lambda t: 79 * (t >= 540), 0)[index], **where)
    errors = {300: 6, 330: None, 360: 8, 390: 8}  # One, a missed scrape, two, and then a reset.
    yield port("link_downed_total", lambda t: errors.get(t, 5 * (t < 300)), origin=origin)


@pytest.mark.parametrize("kind", KINDS)
def test_errors_count_once_and_only_live_readings_count(db, tmp_path, kind):
    origin = int(time.time()) // 30 * 30 - 600
    with Prometheus(tmp_path, kind) as prometheus:
        prometheus.write(troubles(origin))
        api = Dashboards(prometheus.url, {"ash": ADDRESSES["ash"]})
        own = {"trainvitals_cluster": "default", "task_id": "1", "node": "ash", "origin": origin}
        prometheus.write([series("trainvitals_gpu_placement", 1, gpu="0", **own)])
        prometheus.write([series("trainvitals_node_target", 1, target="192.0.2.11:9100", **own)])
        files = {name: json.loads(text) for name, text in grafana.export(api.cluster).items()}

        def view(name, seconds=600):
            return Viewer(prometheus.url, files[name], origin + seconds)

        title = PANELS["rdma-link-down"].title
        bars = [view("node-gpu", t).by(title, "device").get("mlx5_0") for t in range(270, 451, 30)]
        assert bars == [0, 1, 0, 2, 0, None, 0]
        assert view("node-gpu").by("GPU utilization", "gpu") == {"0": 0, "1": 100}
        assert view("cluster").value("Task utilization") == pytest.approx(90, abs=1)
