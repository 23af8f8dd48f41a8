"""Every count, on the cluster that conftest.py works out by hand."""

import time

import pytest

from dashboards.counts import roll_up
from dashboards.models import ClusterHour
from diagnosis.models import Verdict
from monitoring.archiver.keeper import archive_due
from monitoring.events import task_events
from monitoring.events.searched import Account
from monitoring.models import Sweep
from monitoring.prometheus.client import cluster_key
from repairs.models import Fault
from tasks.models import Task, Team
from tests.dashboards.conftest import END, RANGE, T0, Dashboards, by, values
from tests.rigs.exported import Chart, gpu, pod, stamp
from tests.rigs.processes import free_port
from tests.rigs.prometheus import Prometheus


def test_the_clusters_figures(small):
    assert small.board("cluster")["stats"] == {
        "tasks_running": 8,
        "gpu_workers": 8,  # Two of otter's, and none of the task without a GPU.
        "gpu_utilization": (80 + 60 + 90 + 0 + 50 + 10 + 40 + 40) / 8,
        "gpu_nodes": 4,
        "gpus_total": 11,  # The MIG card once; the vanished and the silent ones too.
        "gpus_allocated": 8,  # ash 0 to 2, birch 0 and 1, cedar 0, elm 0 and 1.
        "gpus_used": 5,  # ash 0 and 1, birch 0 and 1, elm 1. Not the frozen 100%.
        "gpus_faulty": 3,  # ash 3, elm 0 and 2. Not the application's Xid.
        "gpus_unmeasured": 2,
    }


def test_a_past_range_has_only_the_nodes_that_were_there(db, tmp_path):
    lives = {"ash": (0, 9000), "birch": (0, 600), "cedar": (6000, 9000), "elm": (8400, 9000)}
    with Prometheus(tmp_path) as server:
        server.write(
            gpu("DEV_GPU_UTIL", 90, node=node, pod=None, first=first, last=last)
            for node, (first, last) in lives.items()
        )
        site = Dashboards(server.url)
        site.cluster.nodes.create(name="fir", status="ready", gpu_indices={"GPU-1": "0"})
        reply = site.board("cluster", start=T0 + 3600, end=T0 + 7000)

    stats, (gpus, *_) = reply["stats"], reply["panels"]
    assert (stats["gpu_nodes"], stats["gpus_total"], stats["gpus_unmeasured"]) == (3, 3, 1)
    chart = Chart(reply, gpus)
    assert [chart.at(offset)["all"] for offset in (5700, 6300)] == [2, 3]
    assert {chart.at(offset)["not reporting"] for offset in (5700, 6300)} == {1}


def test_a_renamed_node_has_its_given_name_on_every_page(small):
    node = small.cluster.nodes.get(name="elm")
    Fault.objects.create(node=node, kind="gpu-lost", started_at=stamp(T0), last_event_at=stamp(T0))
    otter = small.ids["otter"]
    assert small.panel(otter, **RANGE)["heatmap"]["rows"][-1]["name"] == "elm GPU 1"
    small.client.patch(f"/api/v1/nodes/{node.pk}/", {"name": "rack-9"})

    for board, table in (("cluster", "gpus"), ("nodes", "nodes"), ("training", "workers")):
        names = {row["node"] for row in small.board(board, table=table)["tables"][table]}
        assert names & {"elm", "rack-9"} == {"rack-9"}
    chart = small.panel(otter, perspective="node", node="rack-9", **RANGE)
    assert {name: line["labels"]["node"] for name, line in chart.lines.items()} == {
        f"rack-9 GPU {index}": "elm" for index in range(3)
    }
    assert small.panel(otter, **RANGE)["heatmap"]["rows"][-1]["name"] == "rack-9 GPU 1"
    assert small.client.get("/api/v1/node-faults/").json()["results"][0]["node"] == "rack-9"
    page = small.client.get(f"/tasks/{otter}/monitoring/?node=rack-9").text
    assert ("<span>rack-9</span>" in page, "has no node" in page) == (True, False)


def test_before_anything_broke(small):
    stats = small.board("cluster", end=T0 + 240)["stats"]

    assert (stats["tasks_running"], stats["gpus_allocated"], stats["gpus_used"]) == (9, 9, 8)
    assert (stats["gpus_total"], stats["gpus_faulty"], stats["gpus_unmeasured"]) == (11, 0, 0)


@pytest.mark.parametrize(
    ("state", "cards"),
    [
        ("allocated", "ash/0 ash/1 ash/2 birch/0 birch/1 cedar/0 elm/0 elm/1"),
        ("used", "ash/0 ash/1 birch/0 birch/1 elm/1"),
        ("faulty", "ash/3 elm/0 elm/2"),
        ("unmeasured", "cedar/0 cedar/1"),
    ],
)
def test_each_gpu_figure_leads_to_the_gpus_behind_it(small, state, cards):
    rows = small.board("cluster", table="gpus", state=state)["tables"]["gpus"]

    assert [f"{row['node']}/{row['gpu']}" for row in rows] == cards.split()


def test_each_gpu_has_its_own_fault_reading_and_holders(small):
    rows = {(r["node"], r["gpu"]): r for r in small.board("cluster")["tables"]["gpus"]}

    assert "Vanished" in rows["ash", "3"]["fault"]
    assert "Xid 79" in rows["elm", "0"]["fault"]
    assert "Xid 48" in rows["elm", "2"]["fault"]
    assert (rows["elm", "0"]["utilization"], rows["elm", "0"]["temperature"]) == (None, None)
    assert (rows["birch", "0"]["utilization"], rows["birch", "0"]["tasks"]) == (20, "mig-a, mig-b")
    assert (rows["birch", "1"]["utilization"], rows["birch", "1"]["tasks"]) == (
        40,
        "share-a, share-b",
    )


def test_the_figures_over_time(small):
    reply = small.board("cluster", panel="all")

    def at(panel, name):
        return [values(reply, panel, name)[offset] for offset in (240, 750, 1500, END)]

    assert at("cluster-gpus", "all") == [11, 11, 11, 11]
    assert at("cluster-gpus", "allocated") == [9, 8, 8, 8]
    assert at("cluster-gpus", "used") == [8, 8, 5, 5]
    assert at("cluster-gpus", "faulty") == [0, 1, 3, 3]
    assert at("cluster-gpus", "not reporting") == [0, 0, 2, 2]
    assert at("cluster-tasks", "tasks") == [9, 8, 8, 8]
    assert at("cluster-gpu-workers", "workers") == [9, 8, 8, 8]
    assert at("cluster-gpu-failure-rate", "faulty") == [0, 9.091, 27.273, 27.273]
    assert at("cluster-gpu-utilization", "held by tasks")[-1] == 46.25
    assert at("cluster-gpu-utilization", "all GPUs")[-1] == pytest.approx(290 / 7, abs=0.001)


def test_a_dead_exporter_never_makes_its_gpus_look_faulty_on_the_way(small):
    reply = small.board("cluster", panel="cluster-gpus")

    assert max(filter(None, values(reply, "cluster-gpus", "faulty").values())) == 3


def test_a_coarse_step_keeps_the_worst_moment_and_time_before_any_record_is_unknown(small):
    reply = small.board("cluster", panel="all", start=T0 - 7200, step=1200)

    assert values(reply, "cluster-gpus", "faulty")[1200] == 3
    assert values(reply, "cluster-gpus", "all")[-3600] is None
    assert values(reply, "cluster-tasks", "tasks")[-3600] is None


def test_a_task_reported_late_corrects_the_stored_hours(small):
    small.board("cluster", panel="all")
    small.task(pod("late", "elm", last=1000, gpus=["2"]), name="late")

    assert values(small.board("cluster"), "cluster-gpus", "allocated")[750] == 9


def test_without_prometheus_stored_hours_remain_and_readings_are_unknown_not_zero(small):
    small.board("cluster", panel="all")
    assert ClusterHour.objects.exists()
    small.cluster.prometheus_url = f"http://127.0.0.1:{free_port()}"
    small.cluster.save()

    reply = small.board("cluster")

    assert values(reply, "cluster-gpus", "faulty")[1500] == 3
    assert {reply["stats"][f"gpus_{name}"] for name in ("used", "faulty", "unmeasured")} == {None}
    assert reply["stats"]["gpu_utilization"] is None
    assert reply["stats"]["tasks_running"] == 8
    assert "cannot be reached" in reply["notices"][0]["message"]


def test_a_node_that_left_the_cluster_is_not_counted(small):
    Task.objects.filter(name="heron").delete()
    small.cluster.nodes.filter(name="cedar").update(status="removed")

    stats = small.board("cluster", end=T0 + 3000)["stats"]

    assert (stats["gpu_nodes"], stats["gpus_total"]) == (3, 9)


def test_gpus_held_with_no_telling_which_are_allocated_up_to_the_nodes_size(small):
    small.task(pod("slices", "cedar", last=None, gpu_count=7), name="slices")

    assert small.board("cluster")["stats"]["gpus_allocated"] == 9


def test_the_node_list(small):
    rows = small.board("nodes")["tables"]["nodes"]

    assert by(
        "node", rows, "gpus", "gpus_allocated", "gpus_faulty", "health", "gpu_utilization"
    ) == {
        "ash": (4, 3, 1, "faulty", 46.67),
        "birch": (2, 2, 0, "healthy", 30),
        "cedar": (2, 1, None, "unmeasured", None),
        "elm": (3, 2, 2, "faulty", 45),
    }


def test_a_nodes_page_has_its_gpus_tasks_and_faults_also_those_of_a_free_gpu(small):
    reply = small.board("node", node="elm")

    assert (reply["stats"]["address"], reply["stats"]["gpus"]) == ("192.0.2.14", 3)
    assert by("code", reply["tables"]["faults"], "gpu", "cause", "time") == {
        79: ("0", "hardware", stamp(T0 + 1200)),
        48: ("2", "hardware", stamp(T0 + 600)),
    }
    assert by("pod", reply["tables"]["tasks"], "gpus") == {"otter-worker-1": "0, 1"}
    assert [values(reply, "gpu-utilization", "GPU 0")[t] for t in (900, 1500)] == [100, None]
    assert values(reply, "rdma-transmit", "mlx5_0")[900] == 3e9


def test_nodes_that_fail_again_and_again_are_ranked(small):
    def fail(node, *minutes, kind="xid", code=79, severity="critical"):
        for minute in minutes:
            small.cluster.events.create(
                key=f"{node}{kind}{minute}",
                kind=kind,
                code=code,
                severity=severity,
                node=node,
                time=stamp(T0 - 60 * minute),
                interval_seconds=30,
            )

    fail("ash", 10, 30, 50, 500)
    fail("birch", 100, 300, 700, kind="link-down", code=None)
    fail("cedar", 100, 300, 700, code=43, severity="warning")
    # The search of this range finds the one failure that elm has in Prometheus.

    ranked = small.board("nodes", start=T0 - 86400)["tables"]["repeated_failures"]

    assert [(row["node"], row["failures"]) for row in ranked] == [("birch", 3), ("ash", 2)]


def test_low_utilization_follows_its_threshold_and_never_judges_the_unmeasured(small):
    chosen = {"tasks": small.ids["notebook"]}
    usual = small.board("training", **chosen)
    strict = small.board("training", threshold=45, window=5, **chosen)

    assert by("name", usual["tables"]["low_tasks"], "window_utilization") == {
        "notebook": 0,
        "mig-b": 10,
    }
    assert usual["stats"]["tasks_low_utilization"] == usual["stats"]["workers_low_utilization"] == 2
    assert set(by("worker", strict["tables"]["low_workers"], "low")) == {
        *("notebook", "mig-b", "share-a", "share-b")
    }
    assert by("name", strict["tables"]["tasks"], "low")["heron"] is None


def test_a_task_with_no_worker_is_listed_until_one_is_placed(small):
    task = small.client.post("/api/v1/tasks/", {"name": "waits", "pods": [{"name": "w"}]}).json()

    def listed():
        reply = small.board("training", table="unassigned", start="now-1h", end="now")
        return [row["name"] for row in reply["tables"]["unassigned"]]

    assert listed() == ["waits"]
    small.client.post(f"/api/v1/tasks/{task['id']}/pods/", {"name": "w", "node": "ash"})
    assert listed() == []


def test_the_chosen_tasks_each_get_a_line(small):
    chosen = f"{small.ids['otter']},{small.ids['mig-a']}"
    reply = small.board("training", tasks=chosen, panel="gpu-utilization,rdma-transmit,gpu-xid")

    assert values(reply, "gpu-utilization", "otter")[900] == (80 + 60 + 100 + 90) / 4
    assert values(reply, "gpu-utilization", "otter")[1500] == pytest.approx(
        (80 + 60 + 90) / 3, abs=0.01
    )
    assert values(reply, "gpu-utilization", "mig-a")[900] == 50
    assert values(reply, "rdma-transmit", "otter")[900] == 2e9
    assert sum(filter(None, values(reply, "gpu-xid", "otter").values())) == 1


def test_teams_and_members(small):
    for name in ("otter", "notebook"):
        task_events(Task.objects.get(name=name))
    fields = ("tasks_running", "gpu_workers", "gpu_utilization", "tasks_abnormal", "xid_errors")

    assert by("team", small.board("team")["tables"]["teams"], *fields) == {
        "nlp": (2, 3, (80 + 60 + 90 + 0) / 4, 1, 2),
        "vision": (4, 4, (50 + 10 + 40 + 40) / 4, 0, 0),
        "speech": (2, 1, None, 1, 0),
    }
    nlp = small.board("team", team="nlp")
    assert by("user", nlp["tables"]["members"], *fields) == {
        "user-1": (1, 2, 76.67, 1, 1),
        "user-2": (1, 1, 0, 0, 1),  # An application's Xid is counted, but is no hardware event.
    }
    assert by("name", nlp["tables"]["abnormal"], "abnormal") == {"otter": "hardware event"}


def test_a_restart_and_an_open_finding_each_make_a_task_abnormal(small):
    attempts = pod("again", "birch", last=300), pod("again", "birch", first=400)
    small.task(*attempts, name="again", team="vision")
    Verdict.objects.create(task_id=small.ids["mig-a"], state="abnormal")

    rows = small.board("team", team="vision")["tables"]["abnormal"]

    assert by("name", rows, "abnormal") == {"again": "restarted", "mig-a": "open finding"}
    page = small.client.get(f"/teams/{Team.objects.get(name='vision').pk}/", RANGE)
    assert "in this range; 1 now" in page.text


@pytest.mark.parametrize("name", ["team", "nodes"])
def test_counts_of_events_are_called_incomplete_until_the_range_is_searched(small, name):
    hour = int(time.time()) // 3600 * 3600 - 5 * 3600

    def is_incomplete(start=hour):
        reply = small.board(name, start=start, end=hour + 3 * 3600)
        return any("still being searched" in each["message"] for each in reply["notices"])

    assert is_incomplete()
    sweep = {"cluster": small.cluster, "cluster_key": cluster_key(small.cluster)}
    Sweep.objects.create(**sweep, since=hour + 5400, until=time.time())
    assert is_incomplete()
    assert not is_incomplete(start=hour + 6000)
    for opens in (hour, hour + 3600):
        roll_up(small.cluster, opens)
    assert is_incomplete()
    Account(small.cluster, background=True).record(hour, hour + 5400, 600)
    assert not is_incomplete()
    Sweep.objects.update(until=hour + 7200)
    assert is_incomplete()


def test_measured_hours_energy_and_waste(small):
    for name in ("otter", "notebook", "heron"):
        ended = {"status": "succeeded", "ended_at": stamp(T0 + END)}
        assert small.client.patch(f"/api/v1/tasks/{small.ids[name]}/", ended).status_code == 200
    Task.objects.exclude(name__in=("otter", "notebook", "heron")).delete()
    archive_due(small.cluster, 60)
    fields = ("gpu_hours", "busy_hours", "idle_hours", "faulty_hours", "unmeasured_hours")

    rows = small.board("team")["tables"]["usage_by_user"]

    assert rows[0]["user"] == "user-2"  # The most idle comes first.
    assert by("user", rows, *fields) == {
        "user-1": pytest.approx((2, 2 - 1 / 6, 0, 1 / 6, 0), abs=0.02),
        "user-2": pytest.approx((0.5, 0, 0.5, 0, 0), abs=0.02),
        "user-5": pytest.approx((0.5, 0.25, 0, 0, 0.25), abs=0.02),
    }
    assert rows[0]["energy_kwh"] == pytest.approx(0.303 / 2, rel=0.02)
    assert by("name", small.board("cluster")["tables"]["waste"], "idle_hours") == {"notebook": 0.5}
    cut = small.board("team", team="nlp", start=T0 + 600, end=T0 + 960)["tables"]["usage_by_user"]
    assert (cut[0]["gpu_hours"], cut[0]["idle_hours"]) == pytest.approx((0.1, 0.1))
    chart = small.board("team", team="nlp", panel="all")
    assert values(chart, "team-gpus", "user-1")[900] == 4
    assert values(chart, "team-gpu-utilization", "user-1")[900] == pytest.approx(82.5, abs=0.5)
