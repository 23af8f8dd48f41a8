"""Which simulated cluster a data folder holds, so that every process and restart agrees."""

import math
import time
from pathlib import Path

import msgspec

from simulator import Exporter, Simulation
from simulator.exporters.series import node_target
from simulator.server import target_path
from simulator.showcase import HUNG_TASK, showcase

DEFAULT_GPUS = 256
MAX_GPUS = 4096
MAX_AGENTS = 6
# New short tasks keep arriving for so long after a start.
SCHEDULE_SECONDS = 14 * 86400


class Demo(msgspec.Struct):
    gpus: int
    opened: float  # When the folder was first used: the cluster's story is told from here.
    port: int  # Of the simulated exporters.

    @classmethod
    def load(cls, folder: Path) -> "Demo":
        return msgspec.json.decode((folder / "demo.json").read_bytes(), type=cls)

    def save(self, folder: Path) -> None:
        draft = folder / "demo.json.new"
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(folder / "demo.json")

    def simulation(self) -> Simulation:
        until = time.time() + SCHEDULE_SECONDS
        return Simulation(showcase(self.gpus, self.opened, until, monitor_port=self.port))


def node_folder(folder: Path, node_name: str) -> Path:
    """Holds the node's `sys` tree, and `profiling-paused` while its profiling is paused."""
    return folder / "nodes" / node_name


def agent_nodes(simulation: Simulation) -> list[int]:
    """Nodes with RDMA traffic first, a small task's before a large one's."""
    busy = [
        attempt.nodes
        for attempt in simulation.attempts
        if math.isinf(attempt.end) and len(attempt.nodes) > 1 and attempt.task.name != HUNG_TASK
    ]
    nodes = [node for nodes in sorted(busy, key=len) for node in nodes]
    return list(dict.fromkeys([*nodes, *range(simulation.cluster.nodes)]))[:MAX_AGENTS]


def sysfs_roots(folder: Path, simulation: Simulation) -> dict[int, Path]:
    name = simulation.cluster.node_name
    return {node: node_folder(folder, name(node)) / "sys" for node in agent_nodes(simulation)}


def exporter_urls(folder: Path, node_name: str) -> dict[str, str]:
    demo = Demo.load(folder)
    cluster = showcase(demo.gpus, demo.opened, demo.opened)
    node = [cluster.node_name(node) for node in range(cluster.nodes)].index(node_name)
    targets = [node_target(cluster, exporter, node) for exporter in (Exporter.NODE, Exporter.DCGM)]
    return {it.exporter.value: f"http://127.0.0.1:{demo.port}{target_path(it)}" for it in targets}
