"""Keeps fake `/sys/class/infiniband` trees current, for real agents to read."""

import math
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from simulator.exporters.rdma import Ports
from simulator.simulation import Simulation

# Gradients cross the network in one second of every five, which a 30 s scrape averages away.
BURST_EVERY_SECONDS = 5
SECONDS_AHEAD = 60
BYTES_PER_WORD = 4
FIXED_FILES = {
    "board_id": "MT_0000000838",
    "fw_ver": "28.39.1002",
    "hca_type": "MT4129",
    "ports/1/link_layer": "Ethernet",
    "ports/1/rate": "400 Gb/sec (4X NDR)",
}


class SysfsTrees:
    def __init__(self, simulation: Simulation, roots: Mapping[int, Path]) -> None:
        """`roots` gives the folder that stands for `/sys`, by node."""
        self.simulation, self.roots = simulation, roots
        self._first_second = -math.inf
        self._files: dict[str, np.ndarray] = {}
        self._written: dict[Path, str] = {}

    def write(self, second: int) -> None:
        """Make the trees show the counters as of this Unix second."""
        if not self._first_second <= second < self._first_second + SECONDS_AHEAD:
            self._first_second = second
            self._files = _files(self.simulation, second + np.arange(SECONDS_AHEAD))
        column, ports = int(second - self._first_second), self.simulation.cluster.ports_per_node
        for node, root in self.roots.items():
            for port in range(ports):
                device = root / "class/infiniband" / f"mlx5_{port}"
                for name, text in FIXED_FILES.items():
                    self._put(device / name, text)
                for name, values in self._files.items():
                    self._put(device / "ports/1" / name, str(values[node * ports + port, column]))

    def keep_current(self, stop: threading.Event) -> None:
        # Half a second early, so that an agent reading on the second never sees a change halfway.
        while not stop.wait((0.5 - time.time()) % 1):
            self.write(math.ceil(time.time()))

    def _put(self, path: Path, text: str) -> None:
        if self._written.get(path) == text:
            return
        if path not in self._written:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("")
        # In place, as the kernel's files are: an agent may keep them open.
        with path.open("r+") as file:
            file.write(f"{text}\n")
            file.truncate()
        self._written[path] = text


def _files(simulation: Simulation, seconds: np.ndarray) -> dict[str, np.ndarray]:
    ports = Ports(simulation.state(seconds))
    bursts = Ports(simulation.state(seconds - seconds % BURST_EVERY_SECONDS))
    # A little traffic flows between the bursts.
    words = (0.96 * bursts.bytes + 0.04 * ports.bytes) / BYTES_PER_WORD
    packets = 0.96 * bursts.packets + 0.04 * ports.packets
    counters = {
        "counters/port_xmit_data": words,
        "counters/port_rcv_data": words,
        "counters/port_xmit_packets": packets,
        "counters/port_rcv_packets": packets,
        "counters/link_downed": ports.link_downs,
        "counters/link_error_recovery": ports.recoveries,
        "counters/symbol_error": ports.symbol_errors,
        "counters/port_rcv_errors": ports.receive_errors,
        "counters/port_xmit_discards": ports.discards,
        "hw_counters/np_ecn_marked_roce_packets": bursts.congestion_marks,
    }
    return {name: values.astype(np.int64) for name, values in counters.items()} | {
        "state": np.where(ports.up, "4: ACTIVE", "1: DOWN"),
        "phys_state": np.where(ports.up, "5: LinkUp", "2: Polling"),
    }
