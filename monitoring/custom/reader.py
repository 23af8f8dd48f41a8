"""A task's own metrics: which there are, and each as a frame."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec

from monitoring import cache
from monitoring.custom.curves import Curves
from monitoring.custom.distributions import mean_observation
from monitoring.custom.filters import LabelFilter
from monitoring.custom.metrics import Metric, is_users, metrics_from
from monitoring.custom.models import Declarations
from monitoring.custom.origins import Origin, origins_of
from monitoring.custom.selection import Selection, life_of
from monitoring.panels.replies import task_key
from monitoring.prometheus.client import Prometheus
from monitoring.prometheus.custom import CustomQueries
from monitoring.series.frame import Window
from monitoring.series.reader import TaskReader
from monitoring.series.resample import Reading
from tasks.models import Pod, Task

# Listing is a GET, and proxies limit a URL's length.
PODS_PER_LISTING = 100
MOST_METRICS = 5000
MOST_HELP_CHARACTERS = 300
LIVE_LISTING_SECONDS = 5
PAST_LISTING_SECONDS = 300


class CustomReader:
    """Reads only what `metrics` lists, and only within the lives of the task's own pods."""

    def __init__(self, task: Task, prometheus: Prometheus | None = None) -> None:
        self.task = task
        self.prometheus = prometheus or Prometheus(task.cluster)
        self.queries = CustomQueries(self.prometheus)

    @cached_property
    def pods(self) -> list[Pod]:
        """The attempts that have started."""
        return list(self.task.pods.exclude(started_at=None).select_related("node"))

    @cached_property
    def attempts(self) -> dict[str, list[Pod]]:
        by_name = defaultdict(list)
        for pod in self.pods:
            by_name[pod.name].append(pod)
        return dict(by_name)

    @cached_property
    def origins(self) -> list[Origin]:
        return origins_of(self.task, self.pods)

    def during_life(self, start: float = 0, end: float = math.inf) -> tuple[float, float]:
        """Cut a span down to when any pod ran. It is then backwards if none did."""
        lives = [life_of(pod) for pod in self.pods] or [(math.inf, 0)]
        first, last = min(born for born, _ in lives), max(ended for _, ended in lives)
        return max(start, first), min(end, last, time.time())

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """The metrics seen in the task's life, by name, the loss first."""

        def encode() -> tuple[bytes, float]:
            found = self._list()
            seconds = PAST_LISTING_SECONDS if self.is_settled else LIVE_LISTING_SECONDS
            complete = found and not self.prometheus.warnings
            return msgspec.json.encode(found), seconds if complete else 0

        encoded = cache.shared(
            cache.key_of("custom-list", self.identity), encode, self.prometheus.timeout_seconds
        )
        return {metric.name: metric for metric in msgspec.json.decode(encoded, type=list[Metric])}

    @property
    def is_settled(self) -> bool:
        return not self.task.is_active and self.during_life()[1] < time.time() - 300

    @property
    def identity(self) -> tuple[object, ...]:
        """Whatever, about the task, changes its metrics or their labels."""
        return *task_key(self.task), self.task.name, self.task.monitor_endpoints

    @property
    def settings_url(self) -> str:
        return f"/tasks/{self.task.pk}/edit/#metrics-monitor"

    @cached_property
    def presets(self) -> TaskReader:
        """The reader of the task's GPU and system signals, and of its archive."""
        return TaskReader(self.task)

    @property
    def used_archive(self) -> bool:
        return False

    @property
    def warnings(self) -> list[str]:
        return [f"Prometheus warns: {text}" for text in self.prometheus.warnings]

    def _list(self) -> list[Metric]:
        start, end = self.during_life()
        origins_by_name: dict[str, list[str]] = defaultdict(list)
        found = []
        for origin in self.origins if start <= end else ():
            names = self._names(origin, start, end)
            for name in names:
                origins_by_name[name].append(origin.name)
            if names:
                found.append(origin)
                if not origin.is_ours:
                    break  # A site labels its pods in one way.
        declared = self._declarations(found, set(origins_by_name)) if found else {}
        return metrics_from(origins_by_name, declared)[:MOST_METRICS]

    def _names(self, origin: Origin, start: float, end: float) -> set[str]:
        keys = list(origin.pods)
        batches = [keys[at : at + PODS_PER_LISTING] for at in range(0, len(keys), PODS_PER_LISTING)]
        asked = [origin.matchers()] if origin.is_ours else map(origin.matchers_of, batches)
        names = {name for matchers in asked for name in self.queries.names(matchers, start, end)}
        return {name for name in names if is_users(name, scraped_by_us=origin.is_ours)}

    def _declarations(self, origins: list[Origin], names: set[str]) -> dict[str, tuple[str, str]]:
        kept = Declarations.objects.filter(task=self.task).first()
        declared = (
            {name: (kind, text) for name, (kind, text) in kept.by_name.items()} if kept else {}
        )
        if self.task.is_active and names - set(declared):
            for origin in origins:
                # The first and last ranks are the ones that expose more than the others.
                keys = sorted(origin.pods, key=lambda key: (len(key), key))
                found = self.queries.declared(origin.matchers_of([keys[0], keys[-1]]))
                for name, (kind, text) in found.items():
                    declared[name] = kind, text[:MOST_HELP_CHARACTERS]
            stored = {name: list(entry) for name, entry in declared.items()}
            if stored and stored != (kept and kept.by_name):
                Declarations.objects.update_or_create(task=self.task, defaults={"by_name": stored})
        return declared

    def select(
        self,
        metric: Metric,
        start: float,
        end: float,
        *,
        filters: Sequence[LabelFilter] = (),
        most: int | None = None,
    ) -> Selection:
        origins = [origin for origin in self.origins if origin.name in metric.origins]
        span = self.during_life(start, end)
        return Selection(
            self.queries, metric, origins, self.attempts, span, filters=filters, most=most
        )

    def read(
        self, name: str, window: Window, *, reading: Reading | None = None, most: int | None = None
    ) -> Curves:
        """Return a row for each series of a metric, or none if the task has no such metric.

        A gauge is read as it is and a counter as its rate, unless `reading` is `GAUGE` or `RATE`.
        A histogram or summary gives its mean observation.
        """
        if not (metric := self.metrics.get(name)):
            return Curves.empty(window)
        selection = self.select(metric, window.opens, window.last, most=most)
        if metric.is_distribution:
            sums, counts = (selection.read(end, Reading.RATE, window) for end in ("_sum", "_count"))
            return mean_observation(sums, counts)
        natural = Reading.RATE if metric.kind == "counter" else Reading.GAUGE
        return selection.read("", reading or natural, window)
