"""What differs between sites: the labels that name pods and nodes, and the scrape interval."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from monitoring.catalogue.vendors import VENDORS, labels_for, vendor_of
from monitoring.frames.samples import Labels
from monitoring.promql import Matcher, is_label_name

HOST_LABELS = labels_for("host")
# What scrapers and collectors commonly call a target's node, besides `node`.
NODE_LABELS = ("kubernetes_node", "k8s_node_name")
# Each scrape without `honor_labels` puts one more before a label that its target has too.
PREFIXES = ("exported_exported_", "exported_", "")
# Pod and namespace labels, the least ambiguous first.
WORKLOAD_LABELS = (
    ("exported_exported_pod", "exported_exported_namespace"),
    ("exported_pod", "exported_namespace"),
    ("pod_name", "pod_namespace"),
    ("pod", "namespace"),
)
_OWN_MACHINE = re.compile(r"(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])(:\d+)?")
GPU_EXPORTER = re.compile("|".join(["gpu-exporter", *(each.called for each in VENDORS)]))


def prefixed(name: str) -> tuple[str, ...]:
    return tuple(prefix + name for prefix in PREFIXES)


def unprefixed(name: str) -> str:
    return name.removeprefix("exported_").removeprefix("exported_")


def own(labels: Labels, name: str) -> str:
    """The value that the exporter gave a label, whatever scraped it since."""
    return (
        labels.get(f"exported_exported_{name}")
        or labels.get(f"exported_{name}")
        or labels.get(name, "")
    )


def instance_of(labels: Labels) -> str:
    """The exporter's address. A relay on the same machine knows it only as localhost."""
    if "exported_instance" not in labels:
        return labels.get("instance", "")
    given = filter(None, map(labels.get, prefixed("instance")))
    return next(
        (each for each in given if not _OWN_MACHINE.fullmatch(each)), own(labels, "instance")
    )


@dataclass(frozen=True)
class Dialect:
    """An admin's overrides, as stored in `Cluster.dialect`. What is left blank is detected."""

    pod_label: str = ""
    namespace_label: str = ""
    node_label: str = ""
    scrape_interval_seconds: float = 0
    matchers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, stored: Any) -> "Dialect":
        """Raise ValueError, naming the entry, for anything that cannot be a dialect."""
        known = [each.name for each in fields(cls)]
        if not isinstance(stored, Mapping):
            raise ValueError(f"Give an object with any of: {', '.join(known)}.")
        if unknown := [key for key in stored if key not in known]:
            raise ValueError(f"Unknown entry {unknown[0]!r}. Known are: {', '.join(known)}.")
        dialect = cls(**{key: value for key, value in stored.items() if value})
        matchers, seconds = dialect.matchers, dialect.scrape_interval_seconds
        if not isinstance(matchers, Mapping) or not all(type(v) is str for v in matchers.values()):
            raise ValueError('matchers must map label names to text, as in {"cluster": "a"}.')
        named = filter(None, [dialect.pod_label, dialect.namespace_label, dialect.node_label])
        for name in (*named, *matchers):
            if not (isinstance(name, str) and is_label_name(name)) or name == "__name__":
                raise ValueError(f"{name!r} is not a label name.")
        if type(seconds) not in (int, float) or not (seconds == 0 or 1 <= seconds <= 3600):
            raise ValueError("scrape_interval_seconds must be from 1 to 3600.")
        return dialect

    @property
    def extra_matchers(self) -> tuple[Matcher, ...]:
        """What every query of this cluster must carry."""
        return tuple(Matcher(label, "=", value) for label, value in sorted(self.matchers.items()))


def pod_workload(namespace: str, pod: str) -> str:
    return f"{namespace}/{pod}"


def slurm_workload(raw_job_id: str) -> str:
    return f"slurm:{raw_job_id}"


def wrapper_workload(task_id: int | str, pod: str) -> str:
    return f"task:{task_id}:{pod}"


@dataclass(frozen=True)
class WorkloadLabels:
    """Tells from a GPU series' labels who holds the GPU."""

    dialect: Dialect
    # Scraped without `honor_labels`, a free GPU's `pod` is the exporter itself, or its relay.
    carriers: frozenset[tuple[str, str]] = frozenset()  # A pod label, and a namespace.

    @classmethod
    def detect(cls, dialect: Dialect, gpu_series: Iterable[Labels]) -> "WorkloadLabels":
        carriers = {
            (pod, _namespace_beside(pod, labels)[1])
            for labels in gpu_series
            for pod in ("pod", "exported_pod")
            if labels.get(f"exported_{pod}")
        }
        return cls(dialect, frozenset(carriers))

    def pod_label_of(self, labels: Labels) -> tuple[str, str] | None:
        """Return the pod and namespace labels that name this series' workload, if any do."""
        if chosen := self.dialect.pod_label:
            namespace = self.dialect.namespace_label or dict(WORKLOAD_LABELS).get(
                chosen, "namespace"
            )
            return (chosen, namespace) if labels.get(chosen) else None
        for pod, _ in WORKLOAD_LABELS:
            if name := labels.get(pod):
                label, namespace = _namespace_beside(pod, labels)
                is_relayed = pod == "exported_pod" and "exported_instance" in labels
                is_exporter = (pod == "pod" or is_relayed) and GPU_EXPORTER.search(name)
                return None if is_exporter or (pod, namespace) in self.carriers else (pod, label)
        return None

    def workload_of(self, labels: Labels) -> str:
        """Return "namespace/pod", "slurm:<raw job id>", or "" for a GPU with no named owner."""
        if job := next(filter(None, map(labels.get, vendor_of(labels).labels.job)), ""):
            return slurm_workload(job)
        found = self.pod_label_of(labels)
        return pod_workload(labels.get(found[1], ""), labels[found[0]]) if found else ""


def _namespace_beside(pod_label: str, labels: Labels) -> tuple[str, str]:
    """Return its label and value. It has fewer prefixes where a target had only a `pod`."""
    label = dict(WORKLOAD_LABELS)[pod_label]
    while label not in labels and label.startswith("exported_"):
        label = label.removeprefix("exported_")
    return label, labels.get(label, "")
