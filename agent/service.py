"""The running agent: its collectors, its settings and the loop that tends them."""

from __future__ import annotations

import logging
import mmap
import threading
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from agent import VERSION
from agent.config import Config, ConfigFile
from agent.forwarding.exporter import INTERVAL_SECONDS, Exporter
from agent.forwarding.selection import Selection
from agent.profiling.pause import ProfilerPause, Refused
from agent.rdma.counters import METRICS
from agent.rdma.port import find_ports
from agent.rdma.sampler import Sampler
from agent.remote_write.encoding import Series, reading, stamp
from agent.remote_write.outbox import Outbox

log = logging.getLogger(__name__)

FLUSH_SECONDS = 5
DRAIN_SECONDS = 2


@lru_cache(maxsize=256)
def _series(name: str, *labels: tuple[str, str]) -> Series:
    return Series(name, dict(labels))


class Agent:
    def __init__(self, node: str, config_file: ConfigFile, sysfs: Path, state_dir: Path) -> None:
        self.node = node
        self.sysfs = sysfs
        self.config_file = config_file
        self.config = Config()
        self.outbox = Outbox(state_dir / "spool")
        self.sampler = Sampler(sysfs, self.outbox.add)
        self.exporters: list[Exporter] = []
        self.pause = ProfilerPause(state_dir, on_change=self._report_pause)
        self._forwarding: object = None
        self._health_at = 0.0
        self._pause_reported_ms = 0
        self._reporting = threading.Lock()

    @property
    def labels(self) -> dict[str, str]:
        return {**dict(self.config.labels), "node": self.node}

    def run(self, stop: threading.Event) -> None:
        self._apply()
        ticks = 0
        while not stop.is_set():
            if self.config_file.refresh():
                self._apply()
            self.sampler.supervise()
            self.pause.resume_if_due()
            if time.monotonic() >= self._health_at:
                self._report_health()
            ticks += 1
            if ticks % FLUSH_SECONDS == 0:
                self.outbox.flush()
            # Half a second away from the RDMA reads, so as never to delay them.
            time.sleep(1 - (time.time() + 0.5) % 1)
        self._finish()

    def status(self) -> dict[str, Any]:
        """Holds no secret: the console is told it too."""
        ports = find_ports(self.sysfs)
        present = [
            metric.each_second
            for port in ports
            for metric in METRICS
            if any(Path(port, file.path).exists() for file in metric.files)
        ]
        return {
            "version": VERSION,
            "node": self.node,
            "rdma_enabled": self.config.rdma_enabled,
            "normal_enabled": self.config.normal_enabled,
            "config_error": self.config_file.error,
            "paused": self.pause.paused,
            "rdma_ports": len(ports),
            "rdma_fast_series": present.count(True),
            "rdma_slow_series": present.count(False),
            "workspaces": [
                {
                    "name": queue.workspace.name,
                    "sent": queue.sent,
                    "queued": queue.spool.samples,
                    "dropped": sum(queue.spool.dropped.values()),
                    "error": queue.error,
                }
                for queue in self.outbox.queues
            ],
            "exporters": [
                {"job": exporter.job, "series": exporter.series_count, "error": exporter.error}
                for exporter in self.exporters
            ],
        }

    def metrics(self) -> Iterator[tuple[str, dict[str, str], float]]:
        prefix = "trainvitals_agent_"
        yield prefix + "info", {"version": VERSION}, 1
        yield prefix + "config_ok", {}, int(not self.config_file.error)
        yield prefix + "cpu_seconds_total", {}, time.process_time()
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        yield prefix + "memory_bytes", {}, resident_pages * mmap.PAGESIZE
        yield prefix + "rdma_ports", {}, len(self.sampler.ports)
        yield prefix + "rdma_slow_ports", {}, max(len(self.sampler.lanes) - 1, 0)
        yield prefix + "rdma_failed_reads_total", {}, self.sampler.failed_reads
        for queue in self.outbox.queues:
            # Tenants of one service share a name, so the id tells them apart.
            labels = {"workspace": queue.workspace.name, "id": queue.workspace.key}
            yield prefix + "samples_sent_total", labels, queue.sent
            yield prefix + "samples_queued", labels, queue.spool.samples
            yield prefix + "spool_bytes", labels, queue.spool.bytes
            for reason, count in queue.spool.dropped.items():
                yield prefix + "samples_dropped_total", {**labels, "reason": reason}, count

    def _apply(self) -> None:
        if self.config_file.config is None:
            return
        config = self.config = self.config_file.config
        self.outbox.flush()
        self.outbox.configure(config.workspaces, config.spool_megabytes << 20)
        sending = bool(config.workspaces)
        self.sampler.configure(self.labels if config.rdma_enabled and sending else None)
        self._forward(config.exporters if config.normal_enabled and sending else ())
        self._health_at = 0
        log.info(
            "Per-second RDMA is %s and the normal collector %s; writing to %s",
            "on" if config.rdma_enabled else "off",
            "on" if config.normal_enabled else "off",
            ", ".join(workspace.name for workspace in config.workspaces) or "no workspace",
        )

    def _forward(self, exporters: tuple[tuple[str, str], ...]) -> None:
        wanted = exporters, self.labels, self.config.extra_metrics
        if wanted == self._forwarding:
            return
        self._forwarding = wanted
        for exporter in self.exporters:
            self.outbox.send(exporter.stop())
        selection = Selection(self.config.extra_metrics)
        self.exporters = [Exporter(job, url, self.labels, selection) for job, url in exporters]
        for exporter in self.exporters:
            exporter.start(self.outbox.send)

    def _report_health(self) -> None:
        self._health_at = time.monotonic() + INTERVAL_SECONDS - 0.5
        collecting = self.config.rdma_enabled or self.config.normal_enabled
        if collecting:
            moment = stamp(int(time.time() * 1000))
            self.outbox.add(
                [
                    (_series(name, *self.labels.items(), *labels.items()), reading(value) + moment)
                    for name, labels, value in self.metrics()
                ]
            )
        if collecting or self.pause.paused:
            self._report_pause()

    def _report_pause(self) -> None:
        series = _series("trainvitals_profiling_paused", *self.labels.items())
        with self._reporting:
            now = self._pause_reported_ms = max(
                int(time.time() * 1000), self._pause_reported_ms + 1
            )
            self.outbox.add([(series, reading(int(self.pause.paused)) + stamp(now))])

    def _finish(self) -> None:
        if self.pause.paused:  # Nothing says that the agent will be back.
            try:
                self.pause.resume()
            except Refused as error:
                log.error("Profiling could not be resumed. %s", error)
        self.outbox.close(DRAIN_SECONDS)
