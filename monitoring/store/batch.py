"""Reads many tasks at once: each signal is fetched one time, for all of them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from monitoring.attribution.attribute import Attribution, by_device
from monitoring.attribution.placements import Placements, union_scope
from monitoring.catalogue.types import Signal
from monitoring.frames.frame import Frame, Window, coarsen
from monitoring.prometheus.client import PrometheusError
from monitoring.store.cluster_reader import ClusterReader, fine_window
from tasks.models import Cluster, Task

logger = logging.getLogger(__name__)


class Batch:
    """Give all tasks the same window. With the last sweep's `now`, recent tiles answer it all."""

    def __init__(self, cluster: ClusterReader, placements: Mapping[Task, Placements]) -> None:
        self.cluster, self.now, self.placements = cluster, cluster.now, placements
        self.failures: dict[Task, str] = {}
        self._scope = union_scope(placements.values())
        self._frames: dict[tuple[Signal, Window, bool], Frame] = {}
        self._is_broken = False

    @classmethod
    def of(cls, cluster: Cluster, tasks: Sequence[Task], now: float) -> "Batch":
        placements = Placements.of_each(tasks)
        reader = ClusterReader(cluster, background=True, now=now)
        return cls(reader, {task: placements[task.pk] for task in tasks})

    @contextmanager
    def reading(self, task: Task) -> Iterator["SharedReader"]:
        """Do one task's work. Its failure goes to `failures`, unless a shared fetch failed."""
        try:
            yield SharedReader(task, self.placements[task], self.cluster, self.now, self)
        except PrometheusError as error:
            if self._is_broken:
                raise
            logger.warning("Task %s could not be read. %s", task.pk, error)
            self.failures[task] = str(error)
        except Exception:
            logger.exception("Task %s could not be read.", task.pk)
            self.failures[task] = "the checks failed; see the log"

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """Fetch for all tasks. If that fails, the next task would fail in the same way."""
        self._is_broken = True
        yield
        self._is_broken = False

    def forget_frames(self) -> None:
        self._frames.clear()

    def fetch(self, signal: Signal, window: Window) -> Frame:
        """Return a row for each device and owner, and keep nothing."""
        with self.sharing():
            return self.cluster.owners(signal, fine_window(window), self._scope)

    def owners(self, signal: Signal, window: Window) -> Frame:
        if (key := (signal, fine_window(window), False)) not in self._frames:
            self._frames[key] = self.fetch(signal, window)
        return self._frames[key]

    def devices(self, signal: Signal, window: Window) -> Frame:
        """Return a row for each device, at the window's step."""
        if (key := (signal, window, True)) not in self._frames:
            frame = self.fetch(signal, window)
            frame = replace(by_device(frame) if signal.per.is_gpu else frame, age=None)
            self._frames[key] = coarsen(frame, window.step, signal.summary)
        return self._frames[key]


@dataclass
class SharedReader:
    """Like `TaskReader`, over a batch's frames. It skips the archive."""

    task: Task
    placements: Placements
    cluster: ClusterReader
    now: float
    batch: Batch

    def held(self, signal: Signal, window: Window) -> Frame:
        return coarsen(self.attribution(signal, window).held(), window.step, signal.summary)

    def on_nodes(self, signal: Signal, window: Window) -> Frame:
        return coarsen(self.attribution(signal, window).on_nodes(), window.step, signal.summary)

    def attribution(self, signal: Signal, window: Window) -> Attribution:
        return Attribution(self.batch.owners(signal, window), signal.per, self.placements)
