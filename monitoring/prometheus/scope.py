"""Narrowing a query to some nodes and pods. This only saves work: attribution decides ownership."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from monitoring.catalogue.types import Exporter, Per, Source
from monitoring.frames.rows import Rows
from monitoring.frames.samples import Labels
from monitoring.prometheus.nodes import NodeDirectory
from monitoring.prometheus.survey import Survey
from monitoring.promql import Matcher, escape_regex, one_of

# With so few targets, fetching all of them is cheap and finds even those that the survey missed.
FEW_TARGETS = 8
MOST_LISTED = 256
NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Scope:
    """What a reader cares about. `nodes` of None means the whole cluster."""

    nodes: frozenset[str] | None = None
    workloads: frozenset[str] = frozenset()
    uuids: frozenset[str] = frozenset()
    # With no workloads named: the namespaces whose pods matter. None means all.
    namespaces: frozenset[str] | None = None

    def numbers_in(self, rows: Rows) -> set[int]:
        """Return the rows that are on these nodes, or name one of these workloads or GPUs."""
        wanted = (("node", self.nodes or ()), ("workload", self.workloads), ("uuid", self.uuids))
        return {n for by, keys in wanted for key in keys for n in rows.index_by(by).get(key, ())}

    def named(self, kind: str) -> list[str]:
        return [each.split(":")[1] for each in self.workloads if each.startswith(f"{kind}:")]

    @cached_property
    def pods(self) -> list[tuple[str, str]]:
        parts = (each.partition("/") for each in self.workloads if ":" not in each)
        return [(namespace, pod) for namespace, _, pod in parts]


class Narrower:
    """Turns a scope into matchers, for the targets that a survey found."""

    def __init__(self, survey: Survey, directory: NodeDirectory) -> None:
        self.survey = survey
        self.directory = directory
        self._targets: dict[Exporter, dict[str, set[str]]] = {}
        self._lock = threading.Lock()
        self.instances = lru_cache(maxsize=8)(self._instances)
        self._target_count = cache(self._count_targets)

    def matchers(self, source: Source, per: Per, scope: Scope) -> tuple[Matcher, ...] | None:
        """Return None where nothing of this source can be in scope."""
        own = self._pods(source, scope) if per is Per.POD else self._nodes(source.exporter, scope)
        return None if own is None else (*source.match, *own, *self.survey.dialect.extra_matchers)

    def _instances(self, exporter: Exporter, scope: Scope) -> frozenset[str]:
        """Return the targets of a GPU exporter or node_exporter that speak for the scope."""
        targets = self._targets_of(exporter)
        keys = (*(scope.nodes or ()), *scope.workloads, *scope.uuids)
        return frozenset(instance for key in keys for instance in targets.get(key, ()))

    def _targets_of(self, exporter: Exporter) -> dict[str, set[str]]:
        """Map each node, workload and GPU to its `instance`s."""
        with self._lock:
            if exporter not in self._targets:
                found = defaultdict(set)
                for labels, more in self._series_of(exporter):
                    for key in (*self.directory.nodes_of(labels), *more):
                        found[key].add(labels.get("instance", ""))
                self._targets[exporter] = dict(found)
        return self._targets[exporter]

    def _series_of(self, exporter: Exporter) -> list[tuple[Labels, tuple[str, ...]]]:
        if exporter is not Exporter.GPU:
            return [(labels, ()) for labels in self.survey.series_of(exporter)]
        workload_of = self.survey.workloads.workload_of
        return [(labels, (workload_of(labels), card.uuid)) for labels, card in self.survey.gpus]

    def _nodes(self, exporter: Exporter, scope: Scope) -> tuple[Matcher, ...] | None:
        if scope.nodes is None or exporter is Exporter.KUBE:
            return ()
        if exporter is Exporter.AGENT:
            if len(scope.nodes) > MOST_LISTED:
                return ()
            short = sorted({escape_regex(name.partition(".")[0]) for name in scope.nodes})
            return (Matcher("node", "=~", rf"(?i)({'|'.join(short)})(\..*)?"),) if short else None
        count = self._target_count(exporter)
        if count <= FEW_TARGETS or len(scope.nodes) > NEARLY_ALL * max(count, len(self.directory)):
            return ()
        if len(wanted := self.instances(exporter, scope)) > NEARLY_ALL * count:
            return ()
        return (one_of("instance", wanted),) if wanted else None

    def _count_targets(self, exporter: Exporter) -> int:
        return len({labels.get("instance", "") for labels in self.survey.series_of(exporter)})

    def _pods(self, source: Source, scope: Scope) -> tuple[Matcher, ...] | None:
        everything = not scope.workloads
        if source.exporter is Exporter.WRAPPER:
            return () if everything else _listed("trainvitals_task", scope.named("task"))
        if source.exporter is Exporter.CGROUP:
            jobs = scope.named("slurm")
            if source.job_label == "cgroup" and not everything:
                jobs = [name for (_, name), job in self.survey.cgroup_jobs.items() if job in jobs]
            return () if everything else _listed(source.job_label, jobs)
        namespace, pod = self.survey.pod_labels(source.exporter)
        if everything:
            named = (Matcher(pod, "!=", ""),)
            if scope.namespaces is None:
                return named
            return (*named, one_of(namespace, scope.namespaces)) if scope.namespaces else None
        pods = _listed(pod, [name for _, name in scope.pods])
        namespaces = {name for name, _ in scope.pods}
        if pods is None or "" in namespaces:
            return pods
        return (one_of(namespace, namespaces), *pods)


def _listed(label: str, values: list[str]) -> tuple[Matcher, ...] | None:
    if not values:
        return None
    return (one_of(label, values),) if len(values) <= MOST_LISTED else (Matcher(label, "!=", ""),)
