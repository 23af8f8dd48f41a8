"""How the agent itself is doing, as JSON and as metrics."""

from __future__ import annotations

import mmap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent import VERSION
from agent.rdma.counters import METRICS
from agent.rdma.port import find_ports

if TYPE_CHECKING:
    from agent.service import Agent


def status(agent: Agent) -> dict[str, Any]:
    """Holds no secret: the console is told it too."""
    ports = find_ports(agent.sysfs)
    present = [
        metric.each_second
        for port in ports
        for metric in METRICS
        if any(Path(port, file.path).exists() for file in metric.files)
    ]
    return {
        "version": VERSION,
        "node": agent.node,
        "rdma_enabled": agent.config.rdma_enabled,
        "normal_enabled": agent.config.normal_enabled,
        "config_error": agent.config_file.error,
        "paused": agent.pause.paused,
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
            for queue in agent.outbox.queues
        ],
        "exporters": [
            {"job": exporter.job, "series": exporter.series_count, "error": exporter.error}
            for exporter in agent.exporters
        ],
    }


def metrics(agent: Agent) -> Iterator[tuple[str, dict[str, str], float]]:
    prefix = "trainvitals_agent_"
    yield prefix + "info", {"version": VERSION}, 1
    yield prefix + "config_ok", {}, int(not agent.config_file.error)
    yield prefix + "cpu_seconds_total", {}, time.process_time()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    yield prefix + "memory_bytes", {}, resident_pages * mmap.PAGESIZE
    yield prefix + "rdma_ports", {}, len(agent.sampler.ports)
    yield prefix + "rdma_slow_ports", {}, max(len(agent.sampler.lanes) - 1, 0)
    yield prefix + "rdma_failed_reads_total", {}, agent.sampler.failed_reads
    for queue in agent.outbox.queues:
        # Tenants of one service share a name, so the id tells them apart.
        labels = {"workspace": queue.workspace.name, "id": queue.workspace.key}
        yield prefix + "samples_sent_total", labels, queue.sent
        yield prefix + "samples_queued", labels, queue.spool.samples
        yield prefix + "spool_bytes", labels, queue.spool.bytes
        for reason, count in queue.spool.dropped.items():
            yield prefix + "samples_dropped_total", {**labels, "reason": reason}, count
