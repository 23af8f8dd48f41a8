"""Which task a Kubernetes pod belongs to, whether the API or Prometheus tells of it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar

from tasks.models import Cluster, ClusterSource, Source, Status
from tasks.reporting import PodReport
from tasks.reporting.matching import RESTART_WINDOW, pod_span

T = TypeVar("T")

MONITOR_ANNOTATION = "trainvitals/metrics"
DEFAULT_LABELS = {
    field: [f"trainvitals/{field}", f"ai.vke.volcengine.com/{field}"]
    for field in ("task", "job", "team", "user")
}

# (kind, the label with the job's name, the labels with the pod's role). The plain Job comes last,
# because JobSet's and MPI's pods carry its label too.
OPERATORS = (
    (
        "PyTorchJob",
        "training.kubeflow.org/job-name",
        ("training.kubeflow.org/replica-type", "training.kubeflow.org/job-role"),
    ),
    ("JobSet", "jobset.sigs.k8s.io/jobset-name", ("jobset.sigs.k8s.io/replicatedjob-name",)),
    ("Volcano Job", "volcano.sh/job-name", ("volcano.sh/task-spec",)),
    ("RayCluster", "ray.io/cluster", ("ray.io/node-type",)),
    ("LeaderWorkerSet", "leaderworkerset.sigs.k8s.io/name", ()),
    ("Job", "batch.kubernetes.io/job-name", ()),
    ("Job", "job-name", ()),
    # Bare pods that are scheduled as one.
    ("Pod", "kueue.x-k8s.io/pod-group-name", ()),
)

# Kubernetes draws generated suffixes from these characters, so `-train` is none.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_ROLE = "master|worker|launcher|chief|ps|evaluator|trainer|learner|server|scheduler"
_BARE_ROLE = f"{_ROLE}|head|rank"
_JOBSET_ROLE = "node|workers?|trainer|launcher|driver|dataset-initializer|model-initializer"
_POD_NAMES = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<name>.+?)(-raycluster)?-{_RANDOM}{{5}}-(?P<role>head)(-{_RANDOM}{{5}})?",
        rf"(?P<name>.+?)(-raycluster)?-{_RANDOM}{{5}}-(.+-)?(?P<role>worker)-(.+-)?{_RANDOM}{{5}}",
        rf"(?P<name>.+)-(?P<role>{_JOBSET_ROLE})-\d+-\d+(-{_RANDOM}{{5}})?",
        rf"(?P<name>.+)-(?P<role>{_ROLE})-\d+",
        rf"(?P<name>.+?)(-{_RANDOM}{{5}})?-(?P<role>{_BARE_ROLE})\d+",
        r"(?P<name>.+)-(?P<role>head|rank)-\d+",
        rf"(?P<name>.+)-(?P<role>launcher|head|worker)(-{_RANDOM}{{5}})?",
        rf"(?P<name>.+)-{_RANDOM}{{8,10}}-{_RANDOM}{{5}}",
        rf"(?P<name>.+)-\d{{1,4}}-{_RANDOM}{{5}}",
        rf"(?P<name>.+)-{_RANDOM}{{5}}",
    )
]
_BARE_POD = re.compile(
    rf"(?P<name>.+)-(?P<role>(?:{_BARE_ROLE}|node)(?=-?\d+$)|(?:head|master|chief|launcher)$)-?\d*"
)
_JOB_NAMES = re.compile(rf"(?P<name>.+?)-((?P<role>launcher)|({_JOBSET_ROLE})-\d+)")
_REPLICA_SET = re.compile(rf"(.+)-{_RANDOM}{{5,10}}")
_DAEMON = re.compile(
    r"(^|-)(dcgm|dcgm-exporter|(node|gpu)-exporter|device-plugin|gpu-feature-discovery|mig-manager"
    r"|(operator|cuda|plugin)-validator|(driver|toolkit)-daemonset|kube-state-metrics"
    r"|mps-control-daemon|overprovision(ing|er)|(gpu|capacity)-placeholder)"
    rf"(-daemonset|-ds)?(-{_RANDOM}{{8,10}})?(-{_RANDOM}{{5}})?$"
)
# KAI's and Run:ai's reservations for fractions of a GPU, and the pods of Slurm's operators.
_LENDING_POD = re.compile(r"(gpu-reservation|runai-reservation-gpu)-.+-[a-z0-9]{5}")
_LENDING_NAMESPACE = re.compile(r"(.+-)?(resource|runai)-reservation")
_LENDING_CONTAINERS = {"resource-reservation", "runai-reservation", "slurmd"}
# In the summary of the Prometheus source: the workloads in whose pods Slurm's jobs were seen.
LENDERS = "lenders"
NO_LENDERS = "no_lenders"  # In its options: those of them that an admin says are tasks.
_GPU_RESOURCE = re.compile(r"(nvidia|amd)_com_(gpu|gpu_shared|vgpu|mig_.+)")


@lru_cache(maxsize=4096)
def plain(key: str) -> str:
    """A label's or resource's name as kube-state-metrics spells it."""
    return re.sub(r"[^a-z0-9]", "_", re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", key).lower())


def is_gpu_resource(name: str) -> bool:
    return bool(_GPU_RESOURCE.fullmatch(plain(name)))


@lru_cache(maxsize=4096)
def is_daemon(pod: str, owner_kind: str = "") -> bool:
    return owner_kind in ("DaemonSet", "Node") or bool(_DAEMON.search(pod))


def lends_gpus(namespace: str, pod: str, containers: Iterable[str], owner_kind: str = "") -> bool:
    """Whether a pod holds its GPUs for others, whose work would otherwise count twice."""
    return (
        owner_kind == "NodeSet"
        or not _LENDING_CONTAINERS.isdisjoint(containers)
        or is_reservation(namespace, pod)
    )


def is_reservation(namespace: str, pod: str) -> bool:
    return bool(_LENDING_NAMESPACE.fullmatch(namespace) or _LENDING_POD.fullmatch(pod))


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str = ""
    role: str = ""


def identify(
    pod: str, labels: Mapping[str, str], owner_kind: str | None = None, owner_name: str = ""
) -> Workload:
    """Go by the operators' labels, then the owner, then the name.

    Label names are `plain`. An `owner_kind` of "" says it has no owner; None, that this is unknown.
    """
    guess = _by_name(pod)
    for kind, name_label, role_labels in OPERATORS:
        if name := labels.get(plain(name_label)):
            role = next(filter(None, (labels.get(plain(label)) for label in role_labels)), "")
            if kind == "PyTorchJob" and owner_kind != kind:
                # Kubeflow's operators share the label; only MPI's launcher is owned by a Job.
                kind = "MPIJob" if owner_kind == "Job" else owner_kind or ""
            return Workload(name, kind, role.lower() or guess.role)
    if owner_kind == "ReplicaSet":
        match = _REPLICA_SET.fullmatch(owner_name)
        return Workload(match[1], "Deployment") if match else Workload(owner_name, owner_kind)
    if owner_kind == "Job" and (match := _JOB_NAMES.fullmatch(owner_name)):
        return Workload(match["name"], "MPIJob" if match["role"] else "JobSet", guess.role)
    if owner_kind and owner_name:
        return Workload(owner_name, owner_kind, guess.role)
    if owner_kind == "":
        # Workers made by a script are named like an operator's; any other bare pod is a task.
        if match := _BARE_POD.fullmatch(pod):
            return Workload(match["name"], "Pod", match["role"])
        return Workload(guess.name, "Pod", guess.role) if guess.role else Workload(pod, "Pod")
    return guess


def _by_name(pod: str) -> Workload:
    for pattern in _POD_NAMES:
        if match := pattern.fullmatch(pod):
            return Workload(match["name"], role=match.groupdict().get("role") or "")
    return Workload(pod)


class LabelRules:
    """The labels that name a pod's task, job, team and user. The first that is set wins."""

    def __init__(
        self, labels: Mapping[str, list[str]] | None = None, lenders: Iterable[list[str]] = ()
    ) -> None:
        self.lenders = {(namespace, name) for namespace, name in lenders}
        self.labels = {**DEFAULT_LABELS, **(labels or {})}
        self._plain = {field: [plain(key) for key in keys] for field, keys in self.labels.items()}

    @classmethod
    def of(cls, cluster: Cluster) -> "LabelRules":
        rows = ClusterSource.objects.filter(cluster=cluster, kind=Source.PROMETHEUS)
        options, summary = rows.values_list("options", "summary").first() or ({}, {})
        overruled = options.get(NO_LENDERS, ())
        lenders = [each for each in summary.get(LENDERS, ()) if each not in overruled]
        return cls(options.get("labels"), lenders)

    @property
    def wanted(self) -> set[str]:
        """Every label that discovery reads, as Kubernetes spells them."""
        operators = {label for _, name, roles in OPERATORS for label in (name, *roles)}
        return operators | {key for keys in self.labels.values() for key in keys}

    def task(self, labels: Mapping[str, str]) -> str:
        return self._first("task", [labels])

    def details(self, label_sets: Iterable[Mapping[str, str]]) -> dict[str, Any]:
        """A TaskReport's job, team and user, where a label gives them."""
        label_sets = list(label_sets)
        found = {field: self._first(field, label_sets) for field in ("job", "team", "user")}
        return {field: value for field, value in found.items() if value}

    def _first(self, field: str, label_sets: list[Mapping[str, str]]) -> str:
        values = (labels.get(key) for key in self._plain[field] for labels in label_sets)
        return next(filter(None, values), "")


def episodes(
    items: Iterable[T], life: Callable[[T], PodReport], now: datetime
) -> Iterable[list[T]]:
    """Split what shares a name into separate runs: after a long gap, or after a success."""
    episode: list[T] = []
    end, outcome = 0.0, None
    for item in sorted(items, key=lambda item: pod_span(life(item), now)):
        first, last = pod_span(life(item), now)
        patience = 0 if outcome == Status.SUCCEEDED else RESTART_WINDOW.total_seconds()
        if episode and first > end + patience:
            yield episode
            episode = []
        episode.append(item)
        if last >= end:
            end, outcome = last, life(item).status
    if episode:
        yield episode
