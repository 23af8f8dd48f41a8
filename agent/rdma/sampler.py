"""Reads every port on each whole second, and keeps a port that hangs from holding up the rest."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from agent.rdma.port import Port, Tick, find_ports
from agent.remote_write.encoding import Entry

log = logging.getLogger(__name__)

FIND_DEVICES_SECONDS = 5
FIND_PORTS_SECONDS = 30  # A driver makes all of a device's ports at once.
REJOIN_AFTER_SECONDS = 30
# Workspaces refuse samples from further ahead, so after a larger step back none can collide.
LONGEST_CLOCK_STEP_SECONDS = 600


class Lane:
    """A thread that reads some ports in turn. One serves all until a port proves slow."""

    def __init__(self, sampler: Sampler, ports: list[Port], turn: deque[Port], second: int) -> None:
        self.ports = ports
        self.turn = turn  # Those still to be read for `second`.
        self.second = second
        self.reading: Port | None = None
        self.slow_at = time.monotonic()
        self._sampler = sampler
        threading.Thread(target=self._run, name="rdma", daemon=True).start()

    def _run(self) -> None:
        sampler = self._sampler
        while True:
            self._read_turn()
            time.sleep(1 - time.time() % 1)
            second = int(time.time())
            with sampler.lock:
                if self not in sampler.lanes:
                    return
                if 0 <= self.second - second < LONGEST_CLOCK_STEP_SECONDS:
                    continue  # The clock went back: these seconds have been sent.
                self.second = second
                self.turn = deque(self.ports)

    def _read_turn(self) -> None:
        sampler, tick = self._sampler, Tick(self.second)
        while True:
            with sampler.lock:
                if tick.points:  # Before `reading` moves on, which lets the port be closed.
                    sampler.emit(tick.points)
                    tick.points = []
                port = self.reading = self.turn.popleft() if self.turn else None
            if port is None:
                return
            try:
                port.read(tick)
            except Exception:  # Whatever is wrong with this port, the others go on.
                sampler.failed_reads += 1
                if not port.failing:
                    log.exception("RDMA port %s cannot be read", port.name)
                port.failing = True
            else:
                port.failing = False


class Sampler:
    def __init__(self, sysfs: Path, emit: Callable[[list[Entry]], None]) -> None:
        self.emit = emit
        self.lock = threading.Lock()
        self.ports: dict[str, Port] = {}
        self.failed_reads = 0
        self._sysfs = sysfs
        self._labels: Mapping[str, str] | None = None
        self.lanes: list[Lane] = []  # The first is the shared one.
        self._leaving: list[Port] = []
        self._find_at = self._find_ports_at = 0.0

    def configure(self, labels: Mapping[str, str] | None) -> None:
        """Sample with these labels, or not at all."""
        if labels != self._labels:
            self._keep(set())
            self._labels = labels
            self._find_at = 0.0

    def supervise(self) -> None:
        """Call halfway through each second, when every healthy port has long been read."""
        if len(self.lanes) != 1 or self.lanes[0].reading:
            self._isolate_slow_port()
        if (now := time.monotonic()) >= self._find_at:
            self._find_at, known = now + FIND_DEVICES_SECONDS, set(self.ports)
            if now >= self._find_ports_at:
                self._find_ports_at, known = now + FIND_PORTS_SECONDS, set()
            found = set() if self._labels is None else find_ports(self._sysfs, known)
            if found != self.ports.keys():
                self._keep(found)
        if self._leaving:
            self._end_leaving()

    def _isolate_slow_port(self) -> None:
        with self.lock:
            for lane in self.lanes[1:]:
                if lane.reading:
                    lane.slow_at = time.monotonic()
                elif not lane.ports or time.monotonic() - lane.slow_at > REJOIN_AFTER_SECONDS:
                    self.lanes[0].ports += lane.ports
                    lane.ports = []
                    self.lanes.remove(lane)
            if self.lanes and (port := self.lanes[0].reading) and len(self.lanes[0].ports) > 1:
                lane = self.lanes[0]
                others = [other for other in lane.ports if other is not port]
                self.lanes.insert(0, Lane(self, others, lane.turn, lane.second))
                lane.ports = [port] if port in lane.ports else []
                lane.turn, lane.slow_at = deque(), time.monotonic()
                log.warning("RDMA port %s is slow to read, and gets a thread of its own", port.name)

    def _keep(self, folders: set[str]) -> None:
        with self.lock:
            gone = [self.ports.pop(folder) for folder in self.ports.keys() - folders]
            self._leaving += gone
            for lane in self.lanes if gone else ():
                lane.ports = [port for port in lane.ports if port not in gone]
                lane.turn = deque(port for port in lane.turn if port not in gone)
            new = sorted(folders - self.ports.keys())
            for folder in new:
                self.ports[folder] = Port(Path(folder), self._sysfs, self._labels or {})
            if new and not self.lanes:
                self.lanes.append(Lane(self, [], deque(), int(time.time())))
            if new:
                self.lanes[0].ports += [self.ports[folder] for folder in new]
        for port in gone:
            log.info("RDMA port %s is no longer read", port.name)
        if new:
            log.info("Reading RDMA ports %s", ", ".join(self.ports[f].name for f in new))

    def _end_leaving(self) -> None:
        with self.lock:
            busy = [lane.reading for lane in self.lanes]
        tick = Tick(int(time.time()) - 1)  # Long past, so the marks bear the present time.
        for port in [port for port in self._leaving if port not in busy]:
            self._leaving.remove(port)
            port.close(tick)
        self.emit(tick.points)
