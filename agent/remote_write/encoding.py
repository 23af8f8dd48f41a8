"""Remote write 1.0 by hand: its protobuf message, inside a snappy block."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from operator import mul
from typing import Union

# The NaN that ends a series. It stays bytes, since a float may not keep its bits.
STALE = struct.pack("<Q", 0x7FF0000000000002)
SAMPLE_START = b"\x12\x10\x09"  # Field 2, 16 bytes long; then field 1, a double.
SAMPLE_BYTES = 18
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


class Group:
    """Series that are read together. A row of theirs costs far less than a point of each."""

    __slots__ = ("factors", "series")

    def __init__(self, factors: Mapping[Series, int]) -> None:
        self.series, self.factors = tuple(factors), tuple(factors.values())


# A series and one encoded sample: `reading(value) + stamp(ms)`.
Point = tuple[Series, bytes]
# A group, a number for each series, which its factor makes a value, and their milliseconds.
Row = tuple[Group, Sequence[float], int]
Entry = Union[Point, Row]


def reading(value: float | None) -> bytes:
    """The first half of a sample. None marks the end of its series."""
    return SAMPLE_START + (STALE if value is None else _double(value))


@lru_cache(maxsize=8)
def stamp(milliseconds: int) -> bytes:
    """The second half. Six varint bytes hold any time until 2109, so all samples are one size."""
    groups = [milliseconds >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21, 28)]
    return bytes([0x10, *groups, milliseconds >> 35 & 0x7F])


def encode(entries: Iterable[Entry]) -> bytes:
    """The body of one request. Each series' samples must come oldest first."""
    return _body(_by_series(entries))


def encode_in_parts(entries: Iterable[Entry], samples: int) -> list[tuple[bytes, int]]:
    """Bodies of so many samples at most, each with its number of them."""
    whole = _by_series(entries)
    parts = [whole] if whole else []
    if _count(whole) > samples:
        items = list(whole.items())
        step = max(samples * SAMPLE_BYTES // max(map(len, whole.values())), 1)
        parts = [dict(items[start : start + step]) for start in range(0, len(items), step)]
    return [(_body(part), _count(part)) for part in parts]


def _count(samples: dict[Series, bytes]) -> int:
    return sum(map(len, samples.values())) // SAMPLE_BYTES


def _by_series(entries: Iterable[Entry]) -> dict[Series, bytes]:
    samples: dict[Series, bytes] = {}
    rows: dict[Group, list[Iterable[object]]] = {}  # Three columns for each row.

    def take_rows() -> None:
        for group, columns in rows.items():
            pack = struct.Struct("<" + "3sd7s" * (len(columns) // 3)).pack
            for series, joined in zip(group.series, map(pack, *columns)):
                samples[series] = samples.get(series, b"") + joined
        rows.clear()

    for entry in entries:
        if len(entry) == 3:
            group, numbers, milliseconds = entry
            values, moment = map(mul, numbers, group.factors), repeat(stamp(milliseconds))
            rows.setdefault(group, []).extend((repeat(SAMPLE_START), values, moment))
        else:
            if rows:  # They may hold earlier samples of this series.
                take_rows()
            series, sample = entry
            samples[series] = samples.get(series, b"") + sample
    take_rows()
    return samples


def _body(samples: dict[Series, bytes]) -> bytes:
    """Compress by pointing back at whole pieces: searching for matches is too slow in Python."""
    size, places = _lay_out(tuple(samples), tuple(map(len, samples.values())))
    out = [size]
    seen: dict[bytes, int] = {}
    for (labels, position, literal), joined in zip(places, samples.values()):
        distance = position - seen.setdefault(joined, position)
        if 0 < distance <= FARTHEST_COPY:
            out += (labels, _copies(len(joined), distance))
        else:
            seen[joined] = position
            out += (labels, literal, joined)
    return b"".join(out)


@lru_cache(maxsize=4)  # Most requests differ from a recent one in their samples alone.
def _lay_out(
    all_series: tuple[Series, ...], sizes: tuple[int, ...]
) -> tuple[bytes, list[tuple[bytes, int, bytes]]]:
    """All but the samples: the whole size, and each series' labels, samples' place and header."""
    places = []
    seen: dict[bytes, int] = {}
    position = 0
    for series, size in zip(all_series, sizes):
        labels = b""
        opening = b"\x0a" + _varint(series.size + size) + series.head
        for piece in filter(None, (opening, series.tail)):
            distance = position - seen.get(piece, -FARTHEST_COPY - 1)
            seen[piece] = position
            position += len(piece)
            near = distance <= FARTHEST_COPY
            labels += _copies(len(piece), distance) if near else _literal(len(piece)) + piece
        places.append((labels, position, _literal(size)))
        position += size
    return _varint(position), places


@lru_cache(maxsize=256)
def _copies(size: int, distance: int) -> bytes:
    whole, rest = divmod(size - 1, LONGEST_COPY)
    return _copy((LONGEST_COPY - 1) << 2 | 2, distance) * whole + _copy(rest << 2 | 2, distance)


@lru_cache(maxsize=256)
def _literal(size: int) -> bytes:
    if size <= 60:
        return bytes([(size - 1) << 2])
    width = ((size - 1).bit_length() + 7) // 8
    return bytes([(59 + width) << 2]) + (size - 1).to_bytes(width, "little")


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    out = []
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)
