"""Remote write 1.0 by hand: its protobuf message, inside a snappy block."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping

# The NaN that ends a series. It stays bytes, since a float may not keep its bits.
STALE = struct.pack("<Q", 0x7FF0000000000002)
SAMPLE_START = b"\x12\x10\x09"  # Field 2, 16 bytes long; then field 1, a double.
LONGEST_COPY = 64
FARTHEST_COPY = 65535

_double = struct.Struct("<d").pack
_copy = struct.Struct("<BH").pack


class Series:
    """A label set, encoded once, in two parts that other series are likely to share."""

    __slots__ = ("head", "size", "tail")

    def __init__(self, name: str, labels: Mapping[str, str]) -> None:
        pairs = sorted(pair for pair in {**labels, "__name__": name}.items() if pair[1])
        encoded = [
            _field(1, _field(1, key.encode()) + _field(2, text.encode(errors="replace")))
            for key, text in pairs
        ]
        cut = pairs.index(("__name__", name)) + 1
        self.head, self.tail = b"".join(encoded[:cut]), b"".join(encoded[cut:])
        self.size = len(self.head) + len(self.tail)


# A series and one encoded sample: `reading(value) + stamp(ms)`.
Point = tuple[Series, bytes]


def reading(value: float | None) -> bytes:
    """The first half of a sample. None marks the end of its series."""
    return SAMPLE_START + (STALE if value is None else _double(value))


def stamp(milliseconds: int) -> bytes:
    """The second half. Six varint bytes hold any time until 2109, so all samples are one size."""
    groups = [milliseconds >> shift & 0x7F for shift in range(0, 42, 7)]
    return bytes([0x10, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def encode(points: Iterable[Point]) -> bytes:
    """The body of one request. Each series' points must come oldest first."""
    samples: dict[Series, bytes] = {}
    for series, sample in points:
        samples[series] = samples.get(series, b"") + sample
    pieces: list[bytes] = []
    for series, joined in samples.items():
        pieces += (b"\x0a" + _varint(series.size + len(joined)) + series.head, series.tail, joined)
    return _snappy(pieces)


def _snappy(pieces: list[bytes]) -> bytes:
    """Compress by pointing back at whole pieces: searching for matches is too slow in Python."""
    out = []
    seen: dict[bytes, int] = {}
    position = 0
    for piece in pieces:
        size = len(piece)
        if not size:
            continue
        distance = position - seen.get(piece, -FARTHEST_COPY - 1)
        seen[piece] = position
        position += size
        if distance <= FARTHEST_COPY:
            while size > LONGEST_COPY:
                out.append(_copy((LONGEST_COPY - 1) << 2 | 2, distance))
                size -= LONGEST_COPY
            out.append(_copy((size - 1) << 2 | 2, distance))
        elif size <= 60:
            out += (bytes([(size - 1) << 2]), piece)
        else:
            width = ((size - 1).bit_length() + 7) // 8
            out += (bytes([(59 + width) << 2]), (size - 1).to_bytes(width, "little"), piece)
    return _varint(position) + b"".join(out)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    out = []
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)
