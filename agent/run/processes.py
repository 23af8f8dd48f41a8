"""The CPU time and memory of a process and all that it starts."""

from __future__ import annotations

import mmap
import os
import re
import threading
from pathlib import Path
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    parent: int
    started: int  # With the pid, it names a process for good.
    own_ticks: int
    reaped_ticks: int  # Of children that it has waited for.
    resident_pages: int


class ProcessTree:
    def __init__(self, root: int, proc: Path = Path("/proc")) -> None:
        self._root: int | None = root
        self._proc = proc
        self._known: dict[tuple[int, int], Process] = {}
        self._ticks = 0
        self._owed = 0
        self._lock = threading.Lock()

    def measure(self) -> tuple[float, int]:
        """CPU seconds so far, which never fall, and bytes of memory now."""
        with self._lock:
            members = self._members()
            reaped = 0
            for key, process in members.items():
                before = self._known.get(key)
                self._ticks += process.own_ticks - (before.own_ticks if before else 0)
                reaped += process.reaped_ticks - (before.reaped_ticks if before else 0)
            # An ended child's whole time reappears in its parent, now or by the next look.
            # Only the part that was never seen in the child itself is new.
            ended = sum(
                process.own_ticks + process.reaped_ticks
                for key, process in self._known.items()
                if key not in members
            )
            reaped = max(reaped - self._owed, 0)
            self._ticks += max(reaped - ended, 0)
            self._owed = max(ended - reaped, 0)
            self._known = members
            return self._ticks / TICKS_PER_SECOND, sum(map(self._memory, members.values()))

    def _members(self) -> dict[tuple[int, int], Process]:
        children: dict[int, list[Process]] = {}
        waiting = []
        for name in os.listdir(self._proc):  # noqa: PTH208
            if name.isdigit() and (process := self._read(name)):
                children.setdefault(process.parent, []).append(process)
                # One seen before stays a member after its parent has gone.
                if process.pid == self._root or (process.pid, process.started) in self._known:
                    waiting.append(process)
        self._root = None
        members = {}
        while waiting:
            process = waiting.pop()
            members[process.pid, process.started] = process
            waiting += children.pop(process.pid, ())
        return members

    def _read(self, pid: str) -> Process | None:
        try:
            # The name in brackets may hold anything, brackets included.
            fields = (self._proc / pid / "stat").read_bytes().rpartition(b")")[2].split()
            user, system, reaped_user, reaped_system = map(int, fields[11:15])
        except (OSError, ValueError):
            return None
        parent, started, pages = int(fields[1]), int(fields[19]), int(fields[21])
        return Process(int(pid), parent, started, user + system, reaped_user + reaped_system, pages)

    def _memory(self, process: Process) -> int:
        """Proportional size, so that pages shared by forked data loaders count once."""
        try:
            text = (self._proc / str(process.pid) / "smaps_rollup").read_bytes()
        except OSError:
            text = b""
        match = re.search(rb"^Pss:\s+([0-9]+) kB", text, re.MULTILINE)
        return int(match[1]) * 1024 if match else process.resident_pages * mmap.PAGESIZE
