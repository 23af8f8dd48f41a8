"""Against a real kube-apiserver, as the service account of the shipped RBAC."""

import itertools
import json
import sys
import time
from datetime import timedelta
from io import StringIO
from pathlib import Path

import pytest
import requests
import yaml
from django.core.management import call_command

from diagnosis.collection.following import follow_logs
from diagnosis.collection.pod_logs import GONE, read_pod_logs
from diagnosis.evidence.digest import explain_due
from monitoring.pipeline.discovery.run import sync_source
from tasks.models import Cluster, Node, Source, Task
from tasks.sources.errors import SourceError
from tasks.sources.kubernetes import client, kubeconfig
from tasks.sources.kubernetes import sync as kubernetes_sync
from tasks.sources.state import recording, source_of, update
from tasks.waiting.queue import waiting_of
from tests.diagnosis.causes.stories import traceback
from tests.diagnosis.collection.readings import logged
from tests.monitoring.pipeline.discovery.conftest import stored
from tests.rigs.kubelet import kubelet
from tests.rigs.kubernetes import Kubernetes
from tests.rigs.processes import wait_until
from tests.tasks.sources.kubernetes.manifests import (
    at,
    condition,
    exited,
    pod,
    running,
    stamp,
    template,
    thing,
    unread_owner,
)

pytestmark = pytest.mark.slow

RBAC = Path(__file__).parents[4] / "deploy/kubernetes/rbac.yaml"
PYTORCH = ("kubeflow.org/v1", "PyTorchJob")
MPI = ("kubeflow.org/v2beta1", "MPIJob")
TRAIN = ("trainer.kubeflow.org/v1alpha1", "TrainJob")
JOBSET = ("jobset.x-k8s.io/v1alpha2", "JobSet")
VOLCANO = ("batch.volcano.sh/v1alpha1", "Job")
RAY_JOB = ("ray.io/v1", "RayJob")
RAY_CLUSTER = ("ray.io/v1", "RayCluster")
BATCH = ("batch/v1", "Job")
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Kubernetes(tmp_path_factory.mktemp("kubernetes")) as started:
        started.apply(RBAC.read_text())
        for kind in (PYTORCH, MPI, TRAIN, JOBSET, VOLCANO, RAY_JOB, RAY_CLUSTER):
            started.define(*kind)
        started.path_of(thing(*RAY_CLUSTER, "any", {}))
        started.token = started.token_of("trainvitals", "trainvitals")
        yield started


class Lab:
    """A namespace of its own, and a console that reads the server."""

    def __init__(self, server):
        self.server, self.namespace = server, f"lab-{next(_numbers)}"
        server.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
        )
        self.source = source_of(Cluster.objects.create(name="default"), Source.KUBERNETES)
        self.use(server.kubeconfig(server.token))

    def use(self, text):
        update(
            self.source, enabled=True, options={"access": "pasted"}, secrets={"kubeconfig": text}
        )

    def create(self, manifest, status=None):
        manifest["metadata"]["namespace"] = self.namespace
        created = self.server.apply(manifest)
        return self.server.set_status(created, **status) if status else created

    def sync(self):
        with recording(self.source):
            kubernetes_sync.sync(self.source, timedelta())
        return {task.name: task for task in Task.objects.filter(namespace=self.namespace)}


@pytest.fixture
def lab(server, db, redis_url):
    return Lab(server)


def placements(task):
    return [
        (p.name, p.attempt, p.node and p.node.name, p.started_at, p.ended_at, p.status)
        for p in task.pods.all()
    ]


def pytorch_job(name, **metadata):
    replicas = {
        "Master": {"replicas": 1, "template": template()},
        "Worker": {"replicas": 3, "template": template()},
    }
    return thing(*PYTORCH, name, {"pytorchReplicaSpecs": replicas}, **metadata)


def worker(job, node="ash"):
    name = job["metadata"]["name"]
    labels = {
        "training.kubeflow.org/job-name": name,
        "training.kubeflow.org/replica-type": "worker",
    }
    return pod(f"{name}-worker-0", job, node=node, labels=labels)


def test_a_job_waits_runs_is_restarted_elsewhere_and_fails(lab):
    labels = {
        f"ai.vke.volcengine.com/{k}": v
        for k, v in [("job", "tune"), ("team", "nlp"), ("user", "user-17")]
    }
    job = lab.create(
        pytorch_job("otter", labels=labels, annotations={"trainvitals/metrics": "8000"})
    )
    task = lab.sync()["otter"]
    assert (task.status, task.status_reason, task.gpu_count) == (
        "pending",
        "No pods have been created yet",
        8,
    )
    assert (task.kind, task.job, task.team.name, task.user) == (
        "PyTorchJob",
        "tune",
        "nlp",
        "user-17",
    )
    assert (task.monitor_enabled, task.monitor_endpoints) == (
        True,
        [{"port": 8000, "path": "/metrics"}],
    )

    why = {"reason": "Unschedulable", "message": "2 Insufficient nvidia.com/gpu."}
    first = lab.create(worker(job, node=None), condition("PodScheduled", 0, "False", **why))
    assert lab.sync()["otter"].status_reason == "Unschedulable: 2 Insufficient nvidia.com/gpu."

    binding = {"metadata": {"name": "otter-worker-0"}, "target": {"kind": "Node", "name": "ash"}}
    lab.server.request("POST", f"{lab.server.path_of(first)}/binding", binding)
    lab.server.set_status(first, **running(10))
    task = lab.sync()["otter"]
    assert (task.status, task.status_reason, task.started_at) == ("running", "", at(10))
    assert (task.pods.get().ip, task.pods.get().role) == ("127.1.0.1", "worker")

    # All between two syncs: it is killed, deleted and made again.
    lab.server.set_status(first, **exited(10, 100, 137, "OOMKilled"))
    lab.server.delete(first)
    second = lab.create(worker(job, node="birch"), running(120))
    assert lab.sync()["otter"].pods.first().status_reason == "OOMKilled"

    lab.server.set_status(second, **exited(120, 300, 3, "Error"))
    lab.server.set_status(
        job, completionTime=stamp(305), **condition("Failed", 305, reason="BackoffLimitExceeded")
    )
    task = lab.sync()["otter"]
    assert (task.status, task.exit_code, task.started_at, task.ended_at) == (
        "failed",
        3,
        at(10),
        at(305),
    )
    assert task.status_reason == "otter-worker-0: Exit code 3. BackoffLimitExceeded"
    assert placements(task) == [
        ("otter-worker-0", 1, "ash", at(10), at(100), "failed"),
        ("otter-worker-0", 2, "birch", at(120), at(300), "failed"),
    ]
    before = stored()
    sync_source(lab.source, timedelta())
    assert stored() == before

    lab.server.delete(second)
    lab.server.delete(job)
    lab.create(pytorch_job("otter"))
    lab.sync()
    again = Task.objects.filter(namespace=lab.namespace).order_by("pk")
    assert [task.status for task in again] == ["failed", "pending"]


def test_every_operators_pods_become_one_task_with_its_outcome(lab, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 3)
    done = {"completionTime": stamp(60)}
    job_spec = {"template": template()}

    train = lab.create(
        thing(*TRAIN, "train", {"runtimeRef": {"name": "torch"}}), condition("Complete", 60)
    )
    inner = lab.create(thing(*JOBSET, "train", {}, train))
    lab.create(
        pod("train-node-0-0-bcdfg", lab.create(thing(*BATCH, "train-node-0", job_spec, inner))),
        exited(0, 50),
    )

    jobset = lab.create(thing(*JOBSET, "set", {}), condition("Failed", 60, reason="FailedJobs"))
    lab.create(
        pod("set-a-0-0-bcdfg", lab.create(thing(*BATCH, "set-a-0", job_spec, jobset))),
        exited(0, 50, 1, "Error"),
    )

    mpi = lab.create(thing(*MPI, "mpi", {}), done | condition("Succeeded", 60))
    launcher = lab.create(thing(*BATCH, "mpi-launcher", {"template": template(0)}, mpi))
    lab.create(pod("mpi-launcher-bcdfg", launcher, gpus=0), exited(0, 50))
    lab.create(pod("mpi-worker-0", mpi), running(0))

    aborted = {"state": {"phase": "Aborted", "lastTransitionTime": stamp(60)}}
    lab.create(
        pod("volcano-ps-0", lab.create(thing(*VOLCANO, "volcano", {}), aborted)), exited(0, 50)
    )

    ray = lab.create(thing(*RAY_JOB, "ray", {}), {"jobStatus": "SUCCEEDED", "endTime": stamp(60)})
    rays = lab.create(thing(*RAY_CLUSTER, "ray-raycluster-bcdfg", {}, ray))
    labels = {"ray.io/cluster": "ray-raycluster-bcdfg", "ray.io/node-type": "head"}
    lab.create(pod("ray-raycluster-bcdfg-head", rays, gpus=0, labels=labels), exited(0, 50))

    lab.create(pod("batch-bcdfg", lab.create(thing(*BATCH, "batch", job_spec))), running(0))
    lab.create(pod("bare"), exited(0, 60))
    lab.create(pod("custom-0-0", unread_owner("RunaiJob", "custom")), running(0))
    lab.create(thing(*BATCH, "queued", job_spec | {"suspend": True}))
    for name in ("one", "two"):
        lab.create(pod(name, labels={"ai.vke.volcengine.com/task": "labelled"}), running(0))
    # None of these is training.
    lab.create(
        pod("backup-bcdfg", lab.create(thing(*BATCH, "backup", {"template": template(0)})), gpus=0),
        running(0),
    )
    lab.create(pod("agent-bcdfg", unread_owner("DaemonSet", "agent")), running(0))
    lab.create(pod("web", gpus=0), running(0))

    tasks = lab.sync()

    assert {name: (t.kind, t.status, t.ended_at, t.pods.count()) for name, t in tasks.items()} == {
        "train": ("TrainJob", "succeeded", at(60), 1),
        "set": ("JobSet", "failed", at(60), 1),
        "mpi": ("MPIJob", "succeeded", at(60), 2),
        "volcano": ("Volcano Job", "cancelled", at(60), 1),
        "ray": ("RayJob", "succeeded", at(60), 1),
        "batch": ("Job", "running", None, 1),
        "bare": ("Pod", "succeeded", at(60), 1),
        "custom": ("RunaiJob", "running", None, 1),
        "queued": ("Job", "pending", None, 0),
        "labelled": ("Pod", "running", None, 2),
    }
    assert tasks["queued"].status_reason.startswith("Suspended")
    assert {task.team.name for task in tasks.values()} == {lab.namespace}
    assert lab.source.summary["warnings"] == []


def test_deleting_a_running_job_cancels_its_task(lab):
    job = lab.create(pytorch_job("otter"))
    member = lab.create(worker(job), running(0))
    lab.sync()

    lab.server.delete(job)
    lab.server.delete(member)

    task = lab.sync()["otter"]
    assert (task.status, task.status_reason, task.pods.get().status) == (
        "cancelled",
        "Deleted",
        "cancelled",
    )


def test_nodes_bring_their_status_and_capacity(lab):
    def node(name, gpus, ready, **spec):
        capacity = {"cpu": "96", "memory": "1Ti", "nvidia.com/gpu": str(gpus)}
        made = lab.server.apply(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec}
        )
        addresses = [{"type": "InternalIP", "address": "127.0.1.1"}]
        return lab.server.set_status(
            made,
            capacity=capacity,
            addresses=addresses,
            **condition("Ready", 0, ready, reason="Why"),
        )

    nodes = [
        node("n1", 8, "True"),
        node("n2", 8, "Unknown"),
        node("n3", 4, "True", unschedulable=True),
        node("n4", 0, "True"),
    ]
    lab.sync()
    lab.server.delete(nodes[0])
    assert Node.objects.get(name="n1").status == "ready"
    lab.sync()

    facts = (
        "name",
        "status",
        "status_reason",
        "gpu_count",
        "cpu_cores",
        "memory_bytes",
        "addresses",
    )
    assert list(Node.objects.filter(name__startswith="n").values_list(*facts)) == [
        ("n1", "removed", "", 8, 96, 2**40, ["127.0.1.1"]),
        ("n2", "not-ready", "Why", 8, 96, 2**40, ["127.0.1.1"]),
        ("n3", "cordoned", "", 4, 96, 2**40, ["127.0.1.1"]),
    ]


def test_the_shipped_role_reads_no_secret_and_writes_nothing(server):
    headers = {"Authorization": f"Bearer {server.token}"}
    for method, path in [
        ("GET", "secrets"),
        ("GET", "configmaps"),
        ("POST", "pods"),
        ("DELETE", "pods"),
    ]:
        reply = server.session.request(
            method, f"{server.url}/api/v1/namespaces/default/{path}", headers=headers
        )
        assert reply.status_code == requests.codes.forbidden


def test_wrong_credentials_or_a_foreign_certificate_name_their_cause(lab):
    lab.server.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "plain"}})
    untrusting = yaml.safe_load(lab.server.kubeconfig(lab.server.token))
    del untrusting["clusters"][0]["cluster"]["certificate-authority-data"]
    for text, cause in [
        (lab.server.kubeconfig("wrong-secret"), "does not accept the credentials"),
        (lab.server.kubeconfig(lab.server.token_of("default", "plain")), "list and watch pods"),
        (yaml.safe_dump(untrusting), "certificate that is not trusted"),
    ]:
        lab.use(text)
        with pytest.raises(SourceError, match=cause):
            lab.sync()
        assert "wrong-secret" not in lab.source.error


def test_it_signs_in_by_a_plugin_or_from_inside_the_cluster(lab, tmp_path, monkeypatch):
    lab.create(pod("bare"), running(0))
    config = yaml.safe_load(lab.server.kubeconfig())
    answer = json.dumps({"status": {"token": lab.server.token}})
    config["users"][0]["user"] = {
        "exec": {"command": sys.executable, "args": ["-c", f"print({answer!r})"]}
    }
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    call_command("sync", f"--kubeconfig={tmp_path / 'config'}", stdout=StringIO())
    assert Task.objects.filter(namespace=lab.namespace).delete()[0]

    (tmp_path / "token").write_text(lab.server.token)
    (tmp_path / "ca.crt").write_bytes(lab.server.authority.read_bytes())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", lab.server.url.rpartition(":")[2])
    monkeypatch.setenv("TRAINVITALS_IN_CLUSTER", "inside")
    lab.source = source_of(Cluster.objects.create(name="inside"), Source.KUBERNETES)
    assert lab.source.enabled
    assert lab.sync()["bare"].status == "running"


def test_a_restart_of_the_server_ends_no_task_and_misses_nothing(lab):
    names = ("stays", "finishes", "vanishes")
    pods = {name: lab.create(pod(name), running(0)) for name in names}
    lab.sync()
    last_seen = lab.source.synced_at.replace(microsecond=0)
    # The server forgets these changes before the console has asked for them.
    lab.server.set_status(pods["finishes"], **exited(0, 90))
    lab.server.delete(pods["vanishes"])
    lab.create(pod("arrives"), running(30))

    lab.server.server.kill()
    with pytest.raises(SourceError, match="cannot be reached"):
        lab.sync()
    assert lab.source.is_stale
    assert {task.status for task in Task.objects.filter(namespace=lab.namespace)} == {"running"}
    lab.server.server.start()

    assert {name: (task.status, task.ended_at) for name, task in lab.sync().items()} == {
        "stays": ("running", None),
        "finishes": ("succeeded", at(90)),
        "vanishes": ("ended", last_seen),
        "arrives": ("running", None),
    }
    assert not lab.source.is_stale


def resource_claim(lab, name, driver, count, *, allocated=True):
    request = {"name": "devices", "exactly": {"deviceClassName": driver, "count": count}}
    results = [
        {"request": "devices", "driver": driver, "pool": "ash", "device": f"gpu-{number}"}
        for number in range(count)
    ]
    manifest = thing(
        "resource.k8s.io/v1", "ResourceClaim", name, {"devices": {"requests": [request]}}
    )
    return lab.create(manifest, allocated and {"allocation": {"devices": {"results": results}}})


def claiming(name, **source):
    made = pod(name, gpus=0)
    made["spec"]["resourceClaims"] = [{"name": "devices", **source}]
    return made


def test_gpus_held_by_resource_claim_count_once_and_other_devices_not_at_all(lab):
    resource_claim(lab, "four", "gpu.nvidia.com", 4)
    resource_claim(lab, "card", "dra.net", 1)
    resource_claim(lab, "wanted", "gpu.amd.com", 8, allocated=False)
    for name, claim in (("first", "four"), ("second", "four"), ("proxy", "card")):
        lab.create(claiming(name, resourceClaimName=claim), running(0))
    lab.create(claiming("waits", resourceClaimName="wanted"))
    made = {"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": "own-x7"}]}
    lab.create(claiming("templated", resourceClaimTemplateName="two"), running(0) | made)
    lab.sync()
    resource_claim(lab, "own-x7", "gpu.nvidia.com", 2)

    counts = {name: task.pods.get().gpu_count for name, task in lab.sync().items()}

    assert counts == {"first": 4, "second": None, "waits": 8, "templated": 2}


def test_a_job_with_several_completions_is_one_task_that_ends_with_the_last(lab):
    wide = {"parallelism": 8, "completions": 2, "template": template()}
    lab.create(thing(*BATCH, "wide", wide))
    job = lab.create(thing(*BATCH, "folds", {"completions": 3, "template": template()}))
    lab.create(pod("folds-a1b2c", job), exited(0, 60))
    between = lab.sync()
    lab.create(pod("folds-d3e4f", job), exited(700, 760))
    lab.create(pod("folds-g5h6j", job), running(900))
    folds = lab.sync()["folds"]

    assert (between["wide"].requested_gpus, between["folds"].requested_gpus) == (4, 2)
    assert (between["folds"].status, between["folds"].ended_at) == ("running", None)
    assert (folds.pk, folds.status, folds.pods.count()) == (between["folds"].pk, "running", 3)


def test_a_failed_pod_s_logs_explain_it_and_outlive_it(lab):
    ended = int(time.time() - at(0).timestamp()) - 100  # Only recent failures are read.
    crash = traceback("KeyError: 'hf_Abcdefghijklmnopqrstuvwx'", rank=1)
    logs = {("otter", "main", True): crash, ("otter", "main", False): "starting again\n"}
    status = exited(0, ended, code=1, reason="Error")
    status["containerStatuses"][0] |= {
        "restartCount": 1,
        "lastState": {"terminated": {"exitCode": 1}},
    }
    with kubelet(lab.server, "logged", logs):
        created = lab.create(pod("otter", node="logged"), status)
        lab.create(pod("heron", node="logged"), exited(0, ended, code=137, reason="OOMKilled"))
        tasks = lab.sync()
        read_pod_logs(60)
    lab.server.delete(created)
    explain_due(60)

    otter, heron = (tasks[name].findings.get() for name in ("otter", "heron"))
    assert otter.summary == "Rank 1 raised KeyError at data/shards.py:31: '[masked]'."
    assert [each.name for each in otter.task.excerpts.all()] == [
        "otter (previous container)",
        "otter",
    ]
    assert (heron.reason, heron.task.excerpts.get().problem) == ("host-out-of-memory", GONE)


def test_a_running_pod_s_log_is_followed_for_its_progress(lab):
    logs = {("otter", "main", False): "starting\nstep 1 loss 4.5\n"}
    with kubelet(lab.server, "logged", logs):
        lab.create(pod("otter", node="logged"), running(0))
        task = lab.sync()["otter"]
        follow_logs(60)
        logs["otter", "main", False] += "step 2 loss 3.5\n"
        follow_logs(60)
        assert logged(task, "loss") == [4.5]

        task.followed_logs.update(asked_at=0)
        follow_logs(60)

    assert logged(task, "loss") == [4.5, 3.5]


def test_the_real_schedulers_refusal_is_put_in_plain_words(lab):
    room = {"cpu": "8", "memory": "8Gi", "pods": "10", "nvidia.com/gpu": "4"}
    only = {"pool": lab.namespace}
    for name in ("fir", "yew"):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": only}}
        made = lab.server.apply(node | {"spec": {"unschedulable": name == "yew"}})
        lab.server.set_status(made, capacity=room, allocatable=room, **condition("Ready", 0))
        patch = {"spec": {"taints": None}}
        lab.server.request("PATCH", f"/api/v1/nodes/{name}", patch, "application/merge-patch+json")
    lab.create(pod("holder", gpus=3, node="fir"), running(0))
    wanting = pod("wanting", gpus=2, node=None)
    wanting["spec"]["nodeSelector"] = only
    lab.create(wanting)

    with lab.server.scheduler():
        wait_until(lambda: "gpu" in lab.sync()["wanting"].status_reason, "its refusal", every=0.5)
    (waiting,) = waiting_of(lab.sync().values()).values()
    for name in ("fir", "yew"):
        lab.server.request("DELETE", f"/api/v1/nodes/{name}")

    assert "1 node has too few free GPUs" in waiting.summary
    assert "been cordoned" in waiting.summary
    assert waiting.requested_gpus == 2
