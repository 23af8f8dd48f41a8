"""One workspace's unsent requests, oldest first, a file each."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import threading
import zlib
from collections import Counter, deque
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger(__name__)

BLOCK_BYTES = 4096  # What the smallest file takes on disk.
MEMORY_BYTES = 4 << 20  # The bound while the disk takes nothing.
FILE_NAME = re.compile(r"(\d{16})-(\d+)-([0-9a-f]{8})")


class Entry(NamedTuple):
    sequence: int
    samples: int
    crc: int
    size: int
    unwritten: bytes = b""  # The body, if the disk refused it.

    @property
    def name(self) -> str:
        return f"{self.sequence:016d}-{self.samples}-{self.crc:08x}"


class Spool:
    """Every request is written before it is tried, so that a kill loses none of them."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self.folder = folder
        self.limit_bytes = limit_bytes
        self.bytes = 0
        self.samples = 0
        self.dropped: Counter[str] = Counter(overflow=0, damaged=0, rejected=0)
        self._memory = 0
        self._entries: deque[Entry] = deque()
        self._sending: Entry | None = None
        self._lock = threading.Lock()
        self._last_problem = ""
        self._newest = 0, b""  # Its sequence and body: as a rule it is sent at once.
        with contextlib.suppress(OSError):  # `put` reports a disk that cannot be used.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in sorted(folder.iterdir()):
                if match := FILE_NAME.fullmatch(path.name):
                    numbers = int(match[1]), int(match[2]), int(match[3], 16)
                    self._add(Entry(*numbers, _blocks(path.stat().st_size)))
        self._sequence = self._entries[-1].sequence if self._entries else 0

    def move(self, folder: Path) -> None:
        with self._lock, contextlib.suppress(OSError):
            self.folder = self.folder.rename(folder)

    def put(self, body: bytes, samples: int) -> None:
        with self._lock:
            self._sequence += 1
            entry = Entry(self._sequence, samples, zlib.crc32(body), _blocks(len(body)))
            problem = ""
            try:
                self._write(entry, body)
            except OSError as error:
                entry = entry._replace(unwritten=body)
                problem = f"cannot be written ({error.strerror}); samples wait in memory"
            self._add(entry)
            self._newest = entry.sequence, body
            while self._entries and (self.bytes > self.limit_bytes or self._memory > MEMORY_BYTES):
                self._forget(self._entries.popleft(), "overflow")
                problem = problem or "is full; the oldest samples are dropped and counted"
            if problem and problem != self._last_problem:
                log.warning("The spool %s %s", self.folder, problem)
                self._last_problem = problem

    def oldest(self) -> tuple[bytes, int] | None:
        """The request to send now and its number of samples. It stays until `finish`."""
        with self._lock:
            while self._sending or self._entries:
                entry = self._sending = self._sending or self._entries.popleft()
                body = entry.unwritten or self._read(entry)
                if body and zlib.crc32(body) == entry.crc:
                    return body, entry.samples
                log.warning("The spool file %s is damaged and dropped", self._path(entry))
                self._sending = None
                self._forget(entry, "damaged")
            return None

    def finish(self, dropped_as: str = "") -> None:
        with self._lock:
            if self._sending:
                self._forget(self._sending, dropped_as)
                self._sending = None

    def _add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self.bytes += entry.size
        self.samples += entry.samples
        self._memory += len(entry.unwritten)

    def _forget(self, entry: Entry, dropped_as: str) -> None:
        self.bytes -= entry.size
        self.samples -= entry.samples
        self._memory -= len(entry.unwritten)
        if dropped_as:
            self.dropped[dropped_as] += entry.samples
        with contextlib.suppress(OSError):
            os.unlink(self._path(entry))  # noqa: PTH108

    def _path(self, entry: Entry) -> str:
        # Not a Path: pathlib interns each new name, which costs more than the write.
        return f"{self.folder}/{entry.name}"

    def _write(self, entry: Entry, body: bytes) -> None:
        file = os.open(self._path(entry), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        try:
            while body:
                body = body[os.write(file, body) :]
        finally:
            os.close(file)

    def _read(self, entry: Entry) -> bytes:
        if entry.sequence == self._newest[0]:
            return self._newest[1]
        try:
            with open(self._path(entry), "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except OSError:
            return b""


def _blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES
