"""Follows `/dev/kmsg`, or a file or pipe in its, `dmesg`'s or syslog's format."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
BLOCK_BYTES = 1 << 16  # The device gives one whole record to a read, or refuses it.
_KMSG = re.compile(r"\d+,(\d{1,20}),(\d{1,20})(?:,[^;]*)?;(.*)")
_DMESG = re.compile(r"(?:<\d+>)?\[ *(\d{1,12}\.\d+)\] ?(.*)")
_DMESG_DATED = re.compile(r"(?:<\d+>)?\[(\w[^\]]{8,30}:\d\d \d{4})\] ?(.*)")  # dmesg -T
_ISO = r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,]\d+)?(Z|[+-]\d\d:?\d\d)"
_CLASSIC = r"(\w{3} [ \d]?\d \d\d:\d\d:\d\d)(?:\.\d+)?"
# What syslog, journalctl and `dmesg --time-format iso` put before the kernel's own words.
_SYSLOG = re.compile(
    rf"(?:<\d+>)?(?:{_ISO}|{_CLASSIC}) (?:(?:[\w.-]+ )?(?:kern\.\w+ )?kernel: )?(.*)"
)
_FACILITY = re.compile(r"kern +:\w+ *: ")  # dmesg -x
_TAGS = re.compile(r"^(?:[\w.-]+ kernel: )?(?:\[ *\d+\.\d+\] ?)?")
# A stamp may be this much older than the moment at which its line reached a file.
LAG_SECONDS = 60


class Record(NamedTuple):
    identity: str  # The same however often the record is read.
    time: float
    text: str


def _syslog_time(iso: str | None, zone: str | None, classic: str | None) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):  # In another language.
        if iso:
            return datetime.strptime(f"{iso}{zone}", "%Y-%m-%dT%H:%M:%S%z").timestamp()
        for year in (time.localtime().tm_year, time.localtime().tm_year - 1):  # It gives none.
            stamp = time.mktime(time.strptime(f"{year} {classic}", "%Y %b %d %H:%M:%S"))
            if stamp < time.time() + 86400:
                return stamp
    return None


class Follower:
    def __init__(self, path: Path, place: dict[str, Any]) -> None:
        """`place` is what an earlier follower's `place` held, or empty."""
        self._path = path
        self._boot = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self._resume = place if place.get("path") == str(path) else {}
        self.place: dict[str, Any] = dict(self._resume)
        self._handle: int | None = None
        self._is_file = self._is_live = False
        self._rest = b""
        self._written_after = 0.0

    def close(self) -> None:
        if self._handle is not None:
            os.close(self._handle)
        self._handle, self._resume = None, dict(self.place)

    def read(self) -> Iterator[Record]:
        """Yield the records that are new. Raises OSError, and may then be called again."""
        try:
            handle = self._open() if self._handle is None else self._handle
            began = time.time()
            while block := self._block(handle):
                *lines, self._rest = (self._rest + block).split(b"\n")
                for line in lines:
                    self.place["offset"] += len(line) + 1
                    if record := self._record(line.decode("utf-8-sig", "replace"), handle):
                        yield record
                if len(self._rest) > BLOCK_BYTES:
                    self.place["offset"] += len(self._rest)
                    self._rest = b""
            self._is_live, self.place["read_at"] = True, began
            if self._is_file and not self._is_same_file(self._path.stat(), self.place):
                self.place["offset"] = 0
                self.close()
        except OSError as error:
            self.close()
            # All that a file holds once it appears is new.
            self._is_live = isinstance(error, FileNotFoundError)
            raise

    def _open(self) -> int:
        handle = self._handle = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(handle)
        self._is_file, self._rest, offset = stat.S_ISREG(status.st_mode), b"", 0
        if self._is_file and self._is_same_file(status, self._resume):
            offset = os.lseek(handle, self._resume["offset"], os.SEEK_SET)
        self._written_after = self._resume.get("read_at", 0) if self._is_file else 0
        if self._is_file or self._resume.get("boot") != self._boot:
            self._resume = {}
        self.place = {
            **self._resume,
            **{"path": str(self._path), "boot": self._boot},
            **{"inode": status.st_ino, "offset": offset},
        }
        return handle

    @staticmethod
    def _is_same_file(status: os.stat_result, place: dict[str, Any]) -> bool:
        return status.st_ino == place.get("inode") and status.st_size >= place["offset"]

    @staticmethod
    def _block(handle: int) -> bytes:
        while True:
            try:
                return os.read(handle, BLOCK_BYTES)
            except BlockingIOError:
                return b""
            except BrokenPipeError:  # The kernel overwrote records, and goes on at its oldest.
                continue

    def _record(self, line: str, handle: int) -> Record | None:
        booted = time.time() - time.monotonic()
        stamp: float | None = None
        if facility := _FACILITY.match(line):
            line = line[facility.end() :]
        if match := _KMSG.match(line):
            sequence, stamp, text = int(match[1]), booted + int(match[2]) / 1e6, match[3]
            # The device starts again at its oldest record each time that it is opened.
            if sequence <= self._resume.get("sequence", -1):
                return None
            self.place["sequence"], self._resume = sequence, {}
        elif match := _DMESG.match(line):
            stamp, text = booted + float(match[1]), _TAGS.sub("", match[2])
        elif match := _DMESG_DATED.match(line):
            text = match[2]
            with contextlib.suppress(ValueError, OverflowError):  # In another language.
                stamp = time.mktime(time.strptime(match[1], "%a %b %d %H:%M:%S %Y"))
        elif match := _SYSLOG.match(line):
            stamp, text = _syslog_time(*match.group(1, 2, 3)), _TAGS.sub("", match[4])
        else:
            text = line
        moment = self._moment(stamp, handle)
        return Record(f"{self._boot} {line}" if match else f"{moment} {line}", moment, text)

    def _moment(self, stamp: float | None, handle: int) -> float:
        """The kernel's clock drifts, so it dates only what was logged while nobody was reading."""
        if self._is_live:
            return time.time()
        latest = os.fstat(handle).st_mtime if self._is_file else time.time()
        # A stamp from before the file was last read to its end is by another boot's clock.
        if stamp is None or stamp < self._written_after - LAG_SECONDS:
            return latest
        return min(stamp, latest)
