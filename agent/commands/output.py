"""A command's output: secrets masked as it arrives, then cut to size with a note."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable

MASK = "********"
MAX_OUTPUT_BYTES = 2**20
_NOTE_ROOM_BYTES = 100


class Masker:
    """Hides secrets in a stream, also where one is split between two reads."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({secret for secret in secrets if secret}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._secrets)) or "(?!)")
        self._held = ""

    def feed(self, text: str, final: bool = False) -> str:
        text = self._held + text
        certain = len(text) if final else self._first_doubt(text, 0)
        parts, position = [], 0
        for match in self._pattern.finditer(text):
            if match.start() >= certain:
                break
            parts += [text[position : match.start()], MASK]
            position = match.end()
            if position > certain:
                certain = self._first_doubt(text, position)
        self._held = text[certain:]
        return "".join([*parts, text[position:certain]])

    def _first_doubt(self, text: str, start: int) -> int:
        """Where the text begins to end in what may yet become a secret."""
        earliest = len(text)
        for secret in self._secrets:
            index = text.find(secret[0], max(start, len(text) - len(secret) + 1))
            while 0 <= index < earliest:
                if secret.startswith(text[index:]):
                    earliest = index
                index = text.find(secret[0], index + 1)
        return earliest


def mask(text: str, secrets: Iterable[str]) -> str:
    return Masker(secrets).feed(text, final=True)


class Capture:
    """The start and the end of one stream, in bounded memory."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masker = Masker(secrets)
        self._head = bytearray()
        self._tail = bytearray()
        self.size = 0

    def feed(self, data: bytes, final: bool = False) -> None:
        text = self._masker.feed(self._decoder.decode(data, final), final)
        data = text.replace("\0", "\ufffd").encode()  # Databases refuse NUL.
        self.size += len(data)
        self._head += data[: MAX_OUTPUT_BYTES - len(self._head)]
        self._tail += data
        del self._tail[: -MAX_OUTPUT_BYTES // 2]

    def excerpt(self, limit_bytes: int) -> tuple[str, int]:
        """Return at most this many bytes as text, and how many were left out."""
        if self.size <= limit_bytes:
            return self._head.decode(), 0
        half = (limit_bytes - _NOTE_ROOM_BYTES) // 2
        head = self._head[:half].decode(errors="ignore")
        tail = self._tail[-half:].decode(errors="ignore")
        cut = self.size - len(head.encode()) - len(tail.encode())
        return f"{head}\n[… {cut:,} bytes of output were cut here …]\n{tail}", cut


def excerpts(stdout: Capture, stderr: Capture, limit_bytes: int = MAX_OUTPUT_BYTES) -> dict:
    """Share the limit between both streams, so that a flood on one never hides the other."""
    stderr_room = max(limit_bytes // 2, limit_bytes - stdout.size)
    errors, errors_cut = stderr.excerpt(stderr_room)
    output, output_cut = stdout.excerpt(limit_bytes - min(stderr.size, stderr_room))
    return {"stdout": output, "stderr": errors, "cut_bytes": output_cut + errors_cut}


def shortened(report: dict, limit_bytes: int) -> dict:
    """Return a report whose output fits a smaller limit."""
    streams = Capture(), Capture()
    for capture, name in zip(streams, ("stdout", "stderr")):
        capture.feed(report.get(name, "").encode(errors="replace"), final=True)
    shorter = excerpts(*streams, limit_bytes)
    return {**report, **shorter, "cut_bytes": shorter["cut_bytes"] + report.get("cut_bytes", 0)}
