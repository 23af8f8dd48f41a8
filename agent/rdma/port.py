"""One RDMA port, read once a second through files that stay open."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Mapping
from pathlib import Path

from agent.rdma.counters import METRICS, PREFIX, Metric
from agent.rdma.ethtool import Pauses, Statistics, interfaces_of
from agent.remote_write.encoding import Point, Series, reading, stamp

SLOW_SECONDS = 30
FOLDERS = ("", "counters", "counters_ext", "hw_counters")
SETTLED_NS = 50_000_000  # File times are coarse: a newer change may hide a second one.
END = reading(None)
# A value read this soon after its second bears the nominal time; a later one bears its own, so
# that rates stay true. Nominal is 1 ms past, which puts both into the same one-second column.
ON_TIME_SECONDS = 0.02
NOMINAL_MS = 1


class Tick:
    """The samples of one second."""

    __slots__ = ("_moment", "_until", "points", "second")

    def __init__(self, second: int) -> None:
        self.second = second
        self.points: list[Point] = []
        self._moment = stamp(second * 1000 + NOMINAL_MS)
        self._until = second + ON_TIME_SECONDS

    def add(self, series: Series, value: bytes) -> None:
        if (now := time.time()) >= self._until:
            self._moment, self._until = stamp(int(now * 1000)), now + 0.001
        self.points.append((series, value + self._moment))


class Output:
    """A series that goes each second, or else when it changes and every 30 s."""

    __slots__ = ("each_second", "last", "series")

    def __init__(self, series: Series, each_second: bool) -> None:
        self.series = series
        self.each_second = each_second
        self.last = END

    def set(self, value: float | None, due: bool, tick: Tick) -> None:
        now = reading(value)
        if now != self.last or (value is not None and (due or self.each_second)):
            tick.add(self.series, now)
        self.last = now


class Counter:
    """One metric of one port, and the files that can give it."""

    __slots__ = ("handles", "metric", "output", "stuck", "text")

    def __init__(self, metric: Metric, labels: Mapping[str, str]) -> None:
        self.metric = metric
        self.output = Output(Series(PREFIX + metric.name, labels), metric.each_second)
        stuck = Series(PREFIX + "counter_stuck", {**labels, "counter": metric.name})
        self.stuck = Output(stuck, each_second=False)
        self.handles: dict[int, int] = {}  # Index in `metric.files`: descriptor.
        self.text = b""  # What a lone file last held.

    def open(self, folder: Path) -> None:
        self.close()
        for index, file in enumerate(self.metric.files):
            try:
                self.handles[index] = os.open(f"{folder}/{file.path}", os.O_RDONLY)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    raise

    def close(self) -> None:
        while self.handles:
            os.close(self.handles.popitem()[1])

    def read(self, due: bool, tick: Tick) -> None:
        value, stuck, last_text, self.text = None, False, self.text, b""
        for index, handle in self.handles.items():
            try:
                text = os.pread(handle, 64, 0)
                if not text:  # Not known this second, and no reason to end the series.
                    return
                if text == last_text and not due:  # Most counters, most seconds.
                    self.text = text
                    if self.metric.each_second:
                        tick.add(self.output.series, self.output.last)
                    return
                file = self.metric.files[index]
                number = file.parse(text)
            except (OSError, ValueError):  # "N/A (no PMA)", or a device that has gone.
                continue
            if not 0 <= number < 2**64:
                continue
            stuck = file.bits > 0 and number == 2**file.bits - 1
            if self.metric.sent_when_stuck or not stuck:
                value = number * file.factor
                self.text = text if len(self.handles) == 1 else b""
                break
        self.output.set(value, due, tick)
        if stuck or self.stuck.last != END:
            self.stuck.set(1 if stuck else None, due, tick)


class Port:
    def __init__(self, folder: Path, sysfs: Path, labels: Mapping[str, str]) -> None:
        self.folder = folder
        self.name = f"{folder.parents[1].name}/{folder.name}"
        self.pauses = Pauses({})
        self._sysfs = sysfs
        self._labels = {**labels, "device": folder.parents[1].name, "port": folder.name}
        self._all = [Counter(metric, self._labels) for metric in METRICS]
        self._fast: list[Counter] = []
        self._slow: list[Counter] = []
        self._slow_handles: list[int] = []
        self._slow_texts: list[bytes] | None = None
        self._pause_outputs: dict[str, Output] = {}
        self._folders: list[str] = []
        self._layout: list[tuple[int, int]] | None = None
        self._period = -1

    def read(self, tick: Tick) -> None:
        due = tick.second // SLOW_SECONDS != self._period
        if self._layout is None or self._layout != self._look():
            self._open(self._all)
        elif due:  # A new file in sysfs does not change its folder's time.
            self._open([counter for counter in self._all if not counter.handles])
        if due:
            self._period = tick.second // SLOW_SECONDS
            self._find_interfaces()
        for counter in self._fast:
            counter.read(due, tick)
        if due or self._slow_have_changed():
            for counter in self._slow:
                counter.read(due, tick)
            self._slow_texts = [counter.text for counter in self._slow]
        if self.pauses.sources or self._pause_outputs:
            self._read_pauses(due, tick)

    def close(self, tick: Tick) -> None:
        """Let go of the files, and end every series."""
        for counter in self._all:
            counter.close()
            counter.read(True, tick)
        self.pauses.sources = {}
        self._read_pauses(True, tick)

    def _slow_have_changed(self) -> bool:
        """Most files are error counters at rest, and this is the cheapest way to see that."""
        try:
            return [os.pread(handle, 64, 0) for handle in self._slow_handles] != self._slow_texts
        except OSError:
            return True

    def _look(self) -> list[tuple[int, int]] | None:
        """Changes when files come, go or are replaced, as after a driver is reloaded."""
        try:
            return [(s.st_ino, s.st_mtime_ns) for s in map(os.stat, self._folders)]
        except OSError:
            return None

    def _open(self, counters: list[Counter]) -> None:
        self._layout = self._slow_texts = None
        self._folders = list(filter(os.path.isdir, (f"{self.folder}/{name}" for name in FOLDERS)))
        layout = self._look()
        now = time.time_ns()
        for counter in counters:
            counter.open(self.folder)
        live = [c for c in self._all if c.handles or c.output.last != END or c.stuck.last != END]
        self._fast = [counter for counter in live if counter.metric.each_second]
        self._slow = [counter for counter in live if not counter.metric.each_second]
        self._slow_handles = [fd for counter in self._slow for fd in counter.handles.values()]
        if layout and not any(abs(now - changed) < SETTLED_NS for _, changed in layout):
            self._layout = layout

    def _find_interfaces(self) -> None:
        known = self.pauses.sources
        self.pauses.sources = {
            name: known.get(name) or Statistics(name)
            for name in interfaces_of(self.folder, self._sysfs)
        }

    def _read_pauses(self, due: bool, tick: Tick) -> None:
        values = self.pauses.read()
        for name in values.keys() - self._pause_outputs.keys():
            series = Series(PREFIX + name, self._labels)
            self._pause_outputs[name] = Output(series, each_second="seconds" in name)
        for name, output in self._pause_outputs.items():
            output.set(values.get(name), due, tick)


def find_ports(sysfs: Path) -> set[str]:
    """The folder of every port. A device that cannot be listed hides no other."""
    devices = f"{sysfs}/class/infiniband"
    return {
        f"{devices}/{device}/ports/{number}"
        for device in _names(devices)
        for number in _names(f"{devices}/{device}/ports")
        if number.isascii() and number.isdigit()
    }


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
