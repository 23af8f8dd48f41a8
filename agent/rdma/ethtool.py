"""PFC pause counters of a RoCE port. They are in its network interface's ethtool statistics."""

from __future__ import annotations

import array
import fcntl
import re
import socket
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

# From linux/sockios.h and linux/ethtool.h.
SIOCETHTOOL = 0x8946
GET_STRINGS, GET_STATISTICS, GET_SET_INFO = 0x1B, 0x1D, 0x37
STATISTICS_SET = 1
NAME_BYTES = 32
# The kernel writes as many as it has at that moment, whatever the buffer's size.
SPARE_STATISTICS = 8192

PAUSE = re.compile(r"(rx|tx)_(?:prio[0-7]|global)_pause(_duration)?")
DIRECTIONS = {"rx": "receive", "tx": "transmit"}


class Statistics:
    """Reads what `ethtool -S` prints, without starting a process each second."""

    def __init__(self, interface: str, wanted: re.Pattern[str] = PAUSE) -> None:
        self._interface = interface
        self._wanted = wanted
        self._count = -1
        self._places: dict[str, int] = {}
        self._buffer = array.array("B")

    def __call__(self) -> dict[str, int]:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            info = array.array("B", struct.pack("=IIQI", GET_SET_INFO, 0, 1 << STATISTICS_SET, 0))
            self._ask(handle, info)
            (count,) = struct.unpack_from("=I", info, 16)
            if count != self._count:  # Turning PFC on adds counters and moves the others.
                self._read_names(handle, count)
            if not self._places:
                return {}
            struct.pack_into("=II", self._buffer, 0, GET_STATISTICS, count)
            self._ask(handle, self._buffer)
        if struct.unpack_from("=I", self._buffer, 4)[0] != count:
            raise BlockingIOError("the statistics changed while they were read")
        return {
            name: struct.unpack_from("=Q", self._buffer, 8 + 8 * place)[0]
            for name, place in self._places.items()
        }

    def _read_names(self, handle: socket.socket, count: int) -> None:
        self._places = {}
        if count:
            reply = array.array("B", bytes(12 + NAME_BYTES * (count + SPARE_STATISTICS)))
            struct.pack_into("=III", reply, 0, GET_STRINGS, STATISTICS_SET, count)
            self._ask(handle, reply)
            names = struct.iter_unpack(f"{NAME_BYTES}s", reply[12 : 12 + NAME_BYTES * count])
            for place, (padded,) in enumerate(names):
                name = padded.partition(b"\0")[0].decode(errors="replace")
                if self._wanted.fullmatch(name):
                    self._places[name] = place
        self._buffer = array.array("B", bytes(8 + 8 * (count + SPARE_STATISTICS)))
        self._count = count

    def _ask(self, handle: socket.socket, buffer: array.array[int]) -> None:
        request = struct.pack("16sP", self._interface.encode(), buffer.buffer_info()[0])
        fcntl.ioctl(handle, SIOCETHTOOL, request.ljust(40, b"\0"))


class Pauses:
    """A port's pause totals since the agent found it, over all priorities and bond members."""

    def __init__(self, sources: Mapping[str, Callable[[], dict[str, int]]]) -> None:
        self.sources = sources
        self._last: dict[tuple[str, str], int] = {}
        self._totals: dict[str, int] = {}

    def read(self) -> dict[str, float]:
        growth: dict[str, int] = {}
        now = {}
        for interface, source in self.sources.items():
            try:
                statistics = source()
            except OSError:
                continue
            for name, value in statistics.items():
                now[interface, name] = value
                grown = max(value - self._last.get((interface, name), value), 0)
                if name.endswith("_duration"):
                    # Priorities pause at the same time, so their times do not add up.
                    metric = f"{DIRECTIONS[name[:2]]}_pause_seconds_total"
                    growth[metric] = max(growth.get(metric, 0), grown)
                else:
                    metric = f"{DIRECTIONS[name[:2]]}_pause_frames_total"
                    growth[metric] = growth.get(metric, 0) + grown
        self._last = now
        for metric, grown in growth.items():
            self._totals[metric] = self._totals.get(metric, 0) + grown
        return {m: self._totals[m] / (1e6 if "seconds" in m else 1) for m in growth}


def interfaces_of(port: Path, sysfs: Path) -> list[str]:
    """The physical interfaces under `class/infiniband/<device>/ports/<n>`, if it is RoCE."""
    if _text(f"{port}/link_layer") != "Ethernet":
        return []
    if name := _text(port / "gid_attrs/ndevs/0"):
        return _text(sysfs / "class/net" / name / "bonding/slaves").split() or [name]
    try:
        interfaces = sorted((port.parents[1] / "device/net").iterdir())
    except OSError:
        return []
    own = ("", str(int(port.name) - 1))
    return [path.name for path in interfaces if _text(path / "dev_port") in own][:1]


def _text(path: Path | str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
