"""What can go wrong, where and when."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np


class Kind(StrEnum):
    # At one GPU, and so in the task that holds it.
    HANG = "hang"  # That rank falls to 0% and the others wait for it at 100%.
    DEADLOCK = "deadlock"  # Every rank waits at 100%.
    STRAGGLER = "straggler"
    SLOWDOWN = "slowdown"  # All ranks alike.
    IDLE_GPU = "idle-gpu"  # Held and never used.
    CPU_BOUND = "cpu-bound"
    STORAGE_BOUND = "storage-bound"
    OVERHEATING = "overheating"
    XID = "xid"  # The gauge keeps `code` until the fault's end.
    GPU_LOST = "gpu-lost"  # Xid 79: readings freeze and the task hangs.
    GPU_VANISHED = "gpu-vanished"  # Its series stop.
    ECC = "ecc"  # One double-bit error and a remapped row.
    REMAP_FAILURE = "remap-failure"
    NVLINK_ERRORS = "nvlink-errors"
    PCIE_REPLAYS = "pcie-replays"
    OOM_KILL = "oom-kill"  # The container restarts in place.
    MEMORY_LEAK = "memory-leak"  # Reaches the limit at the fault's end.
    LOSS_NAN = "loss-nan"
    LOSS_DIVERGES = "loss-diverges"
    LOSS_SPIKE = "loss-spike"  # Harmless: gone within minutes.
    # At one RDMA port.
    LINK_DOWN = "link-down"
    LINK_FLAP = "link-flap"
    LINK_ERRORS = "link-errors"
    PAUSE_STORM = "pause-storm"
    # At one node.
    DISK_FILLING = "disk-filling"  # Full at the fault's end.
    PROFILER_PAUSE = "profiler-pause"
    EXPORTER_DOWN = "exporter-down"
    NODE_DOWN = "node-down"  # Not ready and silent; boots again at the fault's end.


PORT_KINDS = frozenset({Kind.LINK_DOWN, Kind.LINK_FLAP, Kind.LINK_ERRORS, Kind.PAUSE_STORM})
NODE_KINDS = frozenset({Kind.DISK_FILLING, Kind.PROFILER_PAUSE, Kind.EXPORTER_DOWN, Kind.NODE_DOWN})

FLAP_EVERY_SECONDS = 180
FLAP_DOWN_SECONDS = 40
MAX_FLAPS = 120
OPEN_RAMP_SECONDS = 2 * 3600


@dataclass(frozen=True)
class Fault:
    kind: Kind
    start: float
    end: float = math.inf
    node: int = 0  # Position in the cluster.
    gpu: int = 0  # Index on that node.
    port: int = 0
    # For the kinds that slow a task: the share of its step rate that is lost.
    strength: float = 0.4
    code: int = 43
    exporter: str = "dcgm"

    def __post_init__(self) -> None:
        if self.end <= self.start:
            raise ValueError(f"The {self.kind} fault ends before it starts.")
        if not 0 <= self.strength < 1:
            raise ValueError(f"strength must be from 0 to below 1, not {self.strength}.")

    def active(self, times: np.ndarray) -> np.ndarray:
        return (times >= self.start) & (times < self.end)

    def elapsed(self, times: np.ndarray) -> np.ndarray:
        """Seconds for which the fault has lasted."""
        return np.clip(times, self.start, self.end) - self.start

    def ramp(self, times: np.ndarray) -> np.ndarray:
        """Rises from 0 to 1 over the fault, and is 0 again after it."""
        seconds = self.end - self.start if math.isfinite(self.end) else OPEN_RAMP_SECONDS
        return np.minimum(self.elapsed(times) / seconds, 1) * self.active(times)

    def episodes(self) -> Iterator["Fault"]:
        """The fault itself or, for a flapping link, each time it goes down."""
        if self.kind is not Kind.LINK_FLAP:
            yield self
            return
        for flap in range(MAX_FLAPS):
            start = self.start + flap * FLAP_EVERY_SECONDS
            if start >= self.end:
                return
            yield replace(self, kind=Kind.LINK_DOWN, start=start, end=start + FLAP_DOWN_SECONDS)
