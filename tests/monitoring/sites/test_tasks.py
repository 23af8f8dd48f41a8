"""Each GPU-hour belongs to one task, and what holds GPUs for others is none."""

import re
import time
from datetime import UTC, datetime

import pytest

from tasks.models import AuditEntry, Source, Team
from tasks.reporting import PodReport, TaskReport, report, report_all
from tasks.sources.advice import unowned_gpus
from tasks.sources.kubernetes.grouping import task_reports
from tasks.sources.kubernetes.objects import read_item
from tasks.sources.kubernetes.reservations import with_reserved_cards
from tasks.sources.slurm import gres
from tasks.sources.slurm.ingest import ingest
from tasks.sources.slurm.records import Job, Snapshot
from tasks.sources.workloads import LabelRules
from tests.monitoring.pipeline.discovery.conftest import Site as Clocked
from tests.monitoring.pipeline.discovery.conftest import server  # noqa: F401
from tests.rigs.exported import T0, card_uuid, gpu, kube, stamp
from tests.rigs.people import person, signed_in
from tests.tasks.sources.kubernetes import manifests

on_prometheus = pytest.mark.parametrize("store", ["prometheus2"])


def job(number, nodes, gpus, first=0, last=1800, **more):
    times = {"submitted": T0 - 60, "started": T0 + first, "ended": T0 + last}
    return Job(id=number, name=number, state="COMPLETED", nodes=nodes, gpus=gpus, **times, **more)


def hours(site, task, *kinds):
    summary = site.summary(task)
    return [round(summary[f"{kind}_hours"], 2) for kind in kinds]


def cards(node, count):
    return [gpu("DEV_GPU_UTIL", 90, node, n, None, last=1800) for n in range(count)]


def test_a_total_over_several_nodes_keeps_its_hours(load):
    site = load([*cards("ash", 4), *cards("birch", 4), *cards("cedar", 1)])
    for name, count in (("ash", 4), ("birch", 4), ("cedar", 1)):
        site.cluster.nodes.create(name=name, gpu_count=count)
    pair, all_three = ["ash", "birch"], ["ash", "birch", "cedar"]
    totals = [(pair, 4), (["ash"], 2), (pair, 7), (all_three, 8), (all_three, 2), (pair, 8)]

    ingest(site.cluster, Snapshot(jobs=[job(str(n), *each) for n, each in enumerate(totals)]))

    tasks = site.cluster.tasks.order_by("slurm_job_id")
    assert [[task.gpu_count, *hours(site, task, "gpu", "unmeasured")] for task in tasks] == [
        *([gpus, gpus / 2, gpus / 2] for _, gpus in totals[:-1]),
        [8, 4, 0],  # Whole nodes leave no doubt.
    ]


@on_prometheus
@pytest.mark.parametrize("first", ["total", "labels"])
def test_an_even_spread_gives_way_to_what_labels_say(load, first):
    held = [("ash", 0), ("ash", 1), ("ash", 2), ("birch", 0)]
    site = load([gpu("DEV_GPU_UTIL", 90, *each, None, hpc_job="7", last=1800) for each in held])
    steps = [
        lambda: ingest(site.cluster, Snapshot(jobs=[job("7", ["ash", "birch"], 4)])),
        site.sync,
    ]

    for step in steps if first == "total" else reversed(steps):
        step()

    task = site.cluster.tasks.get()
    assert [task.gpu_count, *hours(site, task, "gpu", "unmeasured")] == [4, 2, 0]


def slurm_in_a_pod(name, box, owner):
    """The pod holds both GPUs for an hour, and job 5101 uses them for 50 minutes of it."""
    where = {"pod": name, "namespace": "hpc", "container": box, "last": 3600, "every": 60}
    found = [
        kube(
            "pod_info",
            1,
            name,
            node="ash",
            created_by_kind=owner,
            created_by_name="gpus",
            last=3600,
        )
    ]
    found[0][0]["namespace"] = "hpc"
    for field, idle, busy in (("DEV_GPU_UTIL", 0, 92), ("DEV_POWER_USAGE", 70, 540)):
        for index in (0, 1):
            found += [
                gpu(field, lambda t, v=idle: None if 300 <= t <= 3300 else v, index=index, **where),
                gpu(
                    field,
                    lambda t, v=busy: v + t % 7 / 100 if 300 <= t <= 3300 else None,
                    index=index,
                    hpc_job="5101",
                    **where,
                ),
            ]
    return found


@pytest.mark.parametrize(
    ("store", "box", "owner", "slurm_node", "slurm_first"),
    [
        ("prometheus2", "slurmd", "NodeSet", None, False),
        ("victoriametrics", "main", "StatefulSet", None, False),
        ("prometheus2", "slurmd", "NodeSet", "gpus-0", True),
        ("prometheus2", "slurmd", "NodeSet", "gpus-0", False),
        ("prometheus2", "slurmd", "DaemonSet", "ash", True),
    ],
)
def test_a_job_inside_kubernetes_is_the_only_task(load, box, owner, slurm_node, slurm_first):
    site = load(slurm_in_a_pod("batch-gpus-0", box, owner))
    told = job("5101", [slurm_node], 2, 300, 3300, gpu_indices={slurm_node: [0, 1]})

    for is_slurm in [slurm_first, not slurm_first] * 2:
        if not is_slurm:
            site.sync()
        elif slurm_node:
            ingest(site.cluster, Snapshot(jobs=[told]))

    task = site.cluster.tasks.get()
    assert (task.name, task.gpu_count, task.pods.get().node.name) == ("5101", 2, "ash")
    assert hours(site, task, "gpu", "unmeasured") == [1.67, 0]
    assert site.summary(task)["energy_joules"] / 3.6e6 == pytest.approx(0.90, abs=0.01)
    assert site.doctor(T0 + 3600)["Lent GPUs"].state == "note"


def test_a_pod_that_turns_out_to_run_slurms_jobs_stops_being_a_task(server, db, monkeypatch):  # noqa: F811
    site = Clocked(server, monkeypatch)
    site.held("compute-7", "ash", 0, 0, 870, value=0)
    site.tick(870)
    assert [name for name, *_ in site.found()] == ["compute-7"]

    site.held("compute-7", "ash", 0, 900, 1200, hpc_job="88")
    site.held("compute-7", "ash", 0, 1230, 9000, value=0)
    for now in (1000, 1300, 5000, 9000):
        site.tick(now)

    assert site.found() == [("88", "ended", [("compute-7", "ash", ["0"], 900, 1200)])]
    entry = AuditEntry.objects.get()
    assert (entry.actor, entry.action, entry.subject) == ("discovery", "task.delete", "compute-7")
    assert entry.details["before"]["pod compute-7, attempt 1"]["node"] == "ash"


def test_an_admin_makes_such_a_pod_a_task_again(server, db, monkeypatch):  # noqa: F811
    site = Clocked(server, monkeypatch)
    site.held("compute-7", "ash", 0, 0, 870)
    site.held("compute-7", "ash", 0, 900, 1200, hpc_job="88")
    site.held("compute-7", "ash", 0, 1230, 3000)
    site.tick(1300)
    assert [name for name, *_ in site.found()] == ["88"]
    admin_client = signed_in(person("root", admin=True))
    sources = "/settings/sources/"
    [name] = re.findall('name="prometheus-tasks" value="(.*?)"', admin_client.get(sources).text)

    form = {"save": "prometheus", "prometheus-enabled": "on", "prometheus-tasks": name}
    assert admin_client.post(sources, form).status_code == 302
    site.tick(2000)

    assert {name for name, *_ in site.found()} == {"88", "compute-7"}


ADDITIONS = {
    "a description": lambda task: report(task.cluster, TaskReport(description="Mine"), task=task),
    "a chart": lambda task: task.charts.create(title="Loss", metrics=["loss"]),
    "a log": lambda task: task.excerpts.create(source="upload", updated_at=task.started_at),
}


@pytest.mark.parametrize("addition", ADDITIONS)
def test_such_a_task_with_additions_stays_and_ends_at_the_first_job(
    server,  # noqa: F811
    db,
    monkeypatch,
    addition,
):
    site = Clocked(server, monkeypatch)
    site.held("compute-7", "ash", 0, 0, 870, value=0)
    site.sync(870)
    ADDITIONS[addition](site.cluster.tasks.get())

    site.held("compute-7", "ash", 0, 900, 1200, hpc_job="88")
    site.held("compute-7", "ash", 0, 1230, 9000, value=0)
    for now in (1000, 1300, 9000):
        site.tick(now)
    site.sync()

    assert site.found() == [
        ("88", "ended", [("compute-7", "ash", ["0"], 900, 1200)]),
        ("compute-7", "ended", [("compute-7", "ash", ["0"], 0, 900)]),
    ]
    assert AuditEntry.objects.filter(actor="discovery").get().action == "task.edit"


def test_a_namesake_older_than_the_history_is_left_alone(server, db, monkeypatch):  # noqa: F811
    site = Clocked(server, monkeypatch)
    first, last = -60 * 86400, -59 * 86400
    pod = PodReport(name="compute-7", node="ash", started_at=site.at(first), ended_at=site.at(last))
    old = TaskReport(name="compute-7", namespace="lab", pods=[pod])
    report_all(site.cluster, [old], source=Source.PROMETHEUS)
    site.held("compute-7", "ash", 0, 0, 870, value=0)
    site.held("compute-7", "ash", 0, 900, 1200, hpc_job="88")

    site.sync()

    assert site.found()[1] == ("compute-7", "ended", [("compute-7", "ash", [], first, last)])
    assert not AuditEntry.objects.exists()


@pytest.mark.parametrize("addition", ADDITIONS)
def test_additions_outlive_a_schedulers_regrouping(server, db, monkeypatch, addition):  # noqa: F811
    site = Clocked(server, monkeypatch)
    for index, name in enumerate(("ant", "bee")):
        site.held(name, "ash", index, 0, 600)
    site.tick(600)
    ADDITIONS[addition](site.cluster.tasks.get(name="bee"))
    pods = [PodReport(name=name, node="ash", started_at=site.at(0)) for name in ("ant", "bee")]

    hive = TaskReport(name="hive", namespace="lab", uid="u", pods=pods)
    report_all(site.cluster, [hive], source=Source.KUBERNETES)

    assert {name: len(pods) for name, _, pods in site.found()} == {"bee": 0, "hive": 2}


def test_a_stale_job_label_does_not_make_a_pod_infrastructure(server, db, monkeypatch):  # noqa: F811
    site = Clocked(server, monkeypatch)
    site.held("otter-worker-0", "ash", 0, 0, 900, hpc_job="88")
    site.held("otter-worker-1", "birch", 0, 0, 900)

    site.sync()

    assert [name for name, *_ in site.found()] == ["88", "otter"]


def test_bare_pods_of_one_run_are_one_task(load):
    runs = {
        "tapir-6d0e41ab": ["head", "worker1", "worker2"],
        "yak-x7k2p": ["head", "worker1"],
        "lynx": ["rank0", "rank1", "rank10"],
        "mole-v2": ["master-0", "worker-0"],
        "sweep-1": [""],
        "sweep-2": [""],
    }
    pods = [f"{run}-{role}".rstrip("-") for run, roles in runs.items() for role in roles]
    site = load(
        each
        for index, name in enumerate(pods)
        for each in (
            gpu("DEV_GPU_UTIL", 92, index=index, pod=name),
            kube("pod_info", 1, name, node="ash", created_by_kind="<none>"),
        )
    )

    assert {name: (task.pods.count(), task.gpu_count) for name, task in site.sync().items()} == {
        run: (len(roles), len(roles)) for run, roles in runs.items()
    }


@pytest.mark.parametrize(
    ("namespace", "name"),
    [
        ("kai-resource-reservation", "gpu-reservation-larch-x7k2p"),
        ("runai-reservation", "runai-reservation-gpu-node.lab-b2c4d"),
        ("scheduling", "gpu-reservation-ip-10-0-3-7-9qzzt"),
    ],
)
def test_a_reservation_is_no_task_and_its_busy_card_is_explained(
    load, monkeypatch, namespace, name
):
    own = {"namespace": namespace, "pod": name}
    site = load(
        [
            gpu("DEV_GPU_UTIL", 71, **own),
            ({**kube("pod_info", 1, node="ash")[0], **own}, kube("pod_info", 1)[1]),
            kube("pod_info", 1, "puffin", node="ash", created_by_kind="<none>"),
        ]
    )
    monkeypatch.setattr("django.utils.timezone.now", lambda: datetime.fromtimestamp(T0 + 600, UTC))

    assert site.sync(time.time()) == {}
    assert not Team.objects.exists()
    [busy] = unowned_gpus(site.cluster.sources.get(kind=Source.PROMETHEUS))
    assert (busy.count, "only holds them for others" in busy.why) == (1, True)


@on_prometheus
def test_pods_that_share_a_reserved_card_get_its_charts_and_not_its_energy(load):
    reservation = {"namespace": "kai-resource-reservation", "pod": "gpu-reservation-ash-x7k2p"}
    fields = {"DEV_GPU_UTIL": 71, "DEV_POWER_USAGE": lambda t: 500 + t % 7}
    site = load(
        gpu(field, value, index=index, **(reservation if index else {"pod": None}))
        for field, value in fields.items()
        for index in (0, 1)
    )
    half, card = {"gpu-fraction": "0.5"}, {"run.ai/reserve_for_gpu_index": card_uuid("ash", 1)}
    found = [
        manifests.pod(name, gpus=0, node=node, annotations=notes, labels={label: "g"}, uid=name)
        for name, node, label, notes in (
            (reservation["pod"], "ash", "runai-gpu-group", card),
            ("puffin", "ash", "runai-gpu-group", half),
            ("quail", "ash", "runai-gpu-group/g", half),
            ("elsewhere", "elm", "runai-gpu-group", half),
        )
    ]
    for each in found:
        ended = {"state": {"terminated": {"exitCode": 0, "finishedAt": stamp(T0 + 600)}}}
        each["status"] = {"phase": "Succeeded", "startTime": stamp(T0)}
        each["status"]["containerStatuses"] = [ended]
    items = {item.uid: item for item in (read_item("Pod", each, set()) for each in found)}

    changed = {reservation["pod"]}
    items = with_reserved_cards(items, changed)
    reports = task_reports(items, LabelRules(), datetime.now(UTC), [])
    report_all(site.cluster, reports, source=Source.KUBERNETES)

    tasks = site.sync()
    assert changed == {reservation["pod"], "puffin", "quail"}
    assert tasks.pop("elsewhere").pods.get().gpus == []
    assert sorted(tasks) == ["puffin", "quail"]
    for task in tasks.values():
        chart = site.panel(task.pk)
        assert (chart.at()["mean"], "shared" in chart.notices) == (71, True)
        assert not site.summary(task)["energy_joules"]


@pytest.mark.parametrize(
    ("store", "gres_conf", "percent", "is_assumed"),
    [
        ("prometheus2", "", 97, True),
        ("victoriametrics", "AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", 97, True),
        ("prometheus2", "NodeName=ash,elm Name=gpu File=/dev/nvidia[0-3]", 20, False),
        ("prometheus2", "name=gpu file=/dev/nvidia1,/dev/nvidia3 # AutoDetect=nvml", 30, False),
        (
            "prometheus2",
            "AutoDetect=nvml\nNodeName=ash AutoDetect=off Name=gpu File=/dev/nvidia[0-3]",
            20,
            False,
        ),
    ],
)
def test_slurm_counts_in_pci_order_unless_files_are_listed_by_hand(
    load, gres_conf, percent, is_assumed
):
    site = load(
        gpu("DEV_GPU_UTIL", value, index=index, pod=None, DCGM_FI_DEV_MINOR_NUMBER=str(minor))
        for index, (minor, value) in enumerate([(2, 97), (3, 10), (0, 20), (1, 30)])
    )
    told = job("7100", ["ash"], 1, last=600, gpu_indices={"ash": [0]})

    ingest(site.cluster, Snapshot(jobs=[gres.with_minors(told, gres.listed_minors(gres_conf))]))

    chart = site.panel(site.cluster.tasks.get().pk)
    assert (chart.at()["mean"], "assumed" in chart.notices) == (percent, is_assumed)
    assert "Slurm's GPU numbers" in site.doctor(T0 + 600)
