"""One RDMA port, read once a second through files that stay open."""

from __future__ import annotations

import errno
import os
import time
from array import array
from collections.abc import Collection, Mapping
from itertools import repeat
from pathlib import Path

from agent.rdma.counters import METRICS, PREFIX, Metric
from agent.rdma.ethtool import Pauses, Statistics, interfaces_of
from agent.remote_write.encoding import Entry, Group, Row, Series, reading, stamp

SLOW_SECONDS = 30
LOOK_SECONDS = 15
# In 30 s. A second that is not routine is read twice, and at some ports none is.
MOST_ROUTINES = 3
FOLDERS = ("", "counters", "counters_ext", "hw_counters")
SETTLED_NS = 50_000_000  # File times are coarse: a newer change may hide a second one.
END = reading(None)
SIZES, STARTS = repeat(64), repeat(0)  # Of each read.
# A value read this soon after its second bears the nominal time; a later one bears its own, so
# that rates stay true. Nominal is 1 ms past, which puts both into the same one-second column.
ON_TIME_SECONDS = 0.02
NOMINAL_MS = 1


class Tick:
    """The samples of one second."""

    __slots__ = ("_milliseconds", "_until", "points", "second")

    def __init__(self, second: int) -> None:
        self.second = second
        self.points: list[Entry] = []
        self._milliseconds = second * 1000 + NOMINAL_MS
        self._until = second + ON_TIME_SECONDS

    def now(self) -> int:
        """The milliseconds that a value bears which has just been read."""
        if (now := time.time()) >= self._until:
            self._milliseconds, self._until = int(now * 1000), now + 0.001
        return self._milliseconds

    def add(self, series: Series, value: bytes) -> None:
        self.points.append((series, value + stamp(self.now())))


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

    __slots__ = ("counts_in", "handles", "metric", "output", "stuck", "text", "value")

    def __init__(self, metric: Metric, labels: Mapping[str, str]) -> None:
        self.metric = metric
        self.output = Output(Series(PREFIX + metric.name, labels), metric.each_second)
        stuck = Series(PREFIX + "counter_stuck", {**labels, "counter": metric.name})
        self.stuck = Output(stuck, each_second=False)
        self.handles: dict[int, int] = {}  # Index in `metric.files`: descriptor.
        self.text = b""  # What a lone file last held, and what that meant.
        self.value: float = 0
        self.counts_in: int | None = None  # The first file's index, while it gives a plain count.

    def open(self, folder: Path) -> None:
        self.close()
        for index, file in enumerate(self.metric.files):
            try:
                self.handles[index] = os.open(f"{folder}/{file.path}", os.O_RDONLY)
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    raise

    def close(self) -> None:
        self.text, self.counts_in = b"", None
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
                self.counts_in = None
                file = self.metric.files[index]
                number = file.parse(text)
            except (OSError, ValueError):  # "N/A (no PMA)", or a device that has gone.
                self.counts_in = None
                continue
            if not 0 <= number < 2**64:
                continue
            stuck = number == file.maximum
            if self.metric.sent_when_stuck or not stuck:
                value = self.value = number * file.factor
                self.text = text if len(self.handles) == 1 else b""
                if file.parse is int and not stuck and index == min(self.handles):
                    self.counts_in = index
                break
        self.output.set(value, due, tick)
        if stuck or self.stuck.last != END:
            self.stuck.set(1 if stuck else None, due, tick)


class Routine:
    """A second in which nothing but traffic happens at a port, read in few steps of Python.

    It is made of counters that have just been read one by one, and gives what they would.
    """

    def __init__(self, counters: list[Counter]) -> None:
        self.apart: list[Counter] = []  # Still to be read one by one.
        self.moved = False
        self._counting: list[int] = []
        self._maxima: set[int | None] = set()
        self._numbers: array[int] | None = None
        factors, repeated, slow, resting = {}, {}, {}, {}
        for counter in counters:
            files, handles = counter.metric.files, counter.handles
            if counter.metric.each_second and (index := counter.counts_in) is not None:
                factors[counter.output.series] = files[index].factor
                self._counting.append(handles[index])
                self._maxima.add(files[index].maximum)
            elif counter.text:
                ((index, handle),) = handles.items()
                resting[files[index].path, counter.text] = handle
                if counter.metric.each_second:
                    repeated[counter.output.series] = int(counter.value)
                else:
                    slow[counter.output.series] = counter.value
                if counter.stuck.last != END:
                    slow[counter.stuck.series] = 1
            elif handles or counter.output.last != END:
                self.apart.append(counter)
        self._group = Group(factors | dict.fromkeys(repeated, 1))
        self._repeated = array("Q", repeated.values())
        self.slow = Group(dict.fromkeys(slow, 1)), list(slow.values())  # What goes every 30 s.
        self._resting = list(resting.values())
        self._texts = [text for _, text in resting]

    def read(self, tick: Tick) -> Row | None:
        """None if the second is not routine, or if its values need stamps of their own."""
        moment = tick.now()
        try:
            numbers = array("Q", map(int, map(os.pread, self._counting, SIZES, STARTS)))
            if (
                tick.now() != moment
                or not self._maxima.isdisjoint(numbers)
                or list(map(os.pread, self._resting, SIZES, STARTS)) != self._texts
            ):
                return None
        except (OSError, ValueError, OverflowError):
            return None
        self.moved = self._numbers is not None and numbers != self._numbers
        self._numbers = numbers
        return self._group, numbers + self._repeated, moment


class Port:
    def __init__(self, folder: Path, sysfs: Path, labels: Mapping[str, str]) -> None:
        self.folder = folder
        self.name = f"{folder.parents[1].name}/{folder.name}"
        self.pauses = Pauses({})
        self.failing = False
        self._sysfs = sysfs
        self._labels = {**labels, "device": folder.parents[1].name, "port": folder.name}
        self._all = [Counter(metric, self._labels) for metric in METRICS]
        self._live: list[Counter] = []
        self._routine: Routine | None = None
        self._routines_left = 0
        self._pause_outputs: dict[str, Output] = {}
        self._folders: list[str] = []
        self._absent: list[str] = []  # The files of the metrics that this port lacks.
        self._layout: list[tuple[int, int]] | None = None
        self._period = -1

    def read(self, tick: Tick) -> None:
        due = tick.second // SLOW_SECONDS != self._period
        if due:
            self._period = tick.second // SLOW_SECONDS
            self._routines_left = MOST_ROUTINES
            self._find_interfaces()
            # A new file in sysfs does not change its folder's time.
            if any(map(os.access, self._absent, repeat(os.R_OK))):
                self._layout = self._routine = None
        if not self._read_routine(due, tick):
            self._read_counters(due, tick)
        if self.pauses.sources or self._pause_outputs:
            self._read_pauses(due, tick)

    def close(self, tick: Tick) -> None:
        """Let go of the files, and end every series."""
        self._routine = None
        for counter in self._all:
            counter.close()
            counter.read(True, tick)
        self.pauses.sources = {}
        self._read_pauses(True, tick)

    def _read_routine(self, due: bool, tick: Tick) -> bool:
        if not (routine := self._routine) or not (row := routine.read(tick)):
            return False
        # Files that have gone fail or stand still, so a port in motion needs a look less often.
        trusted = routine.moved and tick.second % LOOK_SECONDS
        if not trusted and self._layout != self._look():
            return False
        tick.points.append(row)
        if due:
            tick.points.append((*routine.slow, tick.now()))
        for counter in routine.apart:
            counter.read(due, tick)
        return True

    def _read_counters(self, due: bool, tick: Tick) -> None:
        self._routine = None
        if self._layout is None or self._layout != self._look():
            self._open()
        for counter in self._live:
            counter.read(due, tick)
        if self._routines_left and self._layout:
            self._routines_left -= 1
            self._routine = Routine(self._live)

    def _look(self) -> list[tuple[int, int]] | None:
        """Changes when files come, go or are replaced, as after a driver is reloaded."""
        try:
            return [(s.st_ino, s.st_mtime_ns) for s in map(os.stat, self._folders)]
        except OSError:
            return None

    def _open(self) -> None:
        self._layout = None
        self._folders = list(filter(os.path.isdir, (f"{self.folder}/{name}" for name in FOLDERS)))
        layout = self._look()
        now = time.time_ns()
        for counter in self._all:
            counter.open(self.folder)
        lacking = (counter.metric for counter in self._all if not counter.handles)
        self._absent = [f"{self.folder}/{file.path}" for each in lacking for file in each.files]
        live = [c for c in self._all if c.handles or c.output.last != END or c.stuck.last != END]
        self._live = sorted(live, key=lambda counter: not counter.metric.each_second)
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


def find_ports(sysfs: Path, known: Collection[str] = ()) -> set[str]:
    """The folder of every port. A device that cannot be listed hides no other.

    A device that is still there is taken to have the `known` ports, if any are its.
    """
    devices = f"{sysfs}/class/infiniband"
    present = {f"{devices}/{device}/ports" for device in _names(devices)}
    folders = {port: port.rpartition("/")[0] for port in known}
    return {port for port, folder in folders.items() if folder in present} | {
        f"{folder}/{number}"
        for folder in present.difference(folders.values())
        for number in _names(folder)
        if number.isascii() and number.isdigit()
    }


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
