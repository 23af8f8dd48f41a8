"""Reads a log of any size at the speed of a byte search, by passing over its ordinary lines."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from diagnosis.causes.logs.clues import DIGITS, Clues, clues_in
from diagnosis.causes.logs.launchers import LAUNCHERS_WORDS
from diagnosis.causes.logs.messages import MESSAGES
from diagnosis.causes.logs.reading import LIFE_WORDS, TRACEBACK_WORDS, LogReader
from diagnosis.causes.logs.records import Log

BLOCK_BYTES = 1 << 18
LAST_BLOCKS = 16
# Past this many errors' lines, a block is read only if it has a new one or is among the last.
FLOOD_LINES = 150_000
MOST_SHAPES = 50_000
_KNOWN_WORDS = [clue for message in MESSAGES for clue in clues_in(message.pattern)]
_TELLING = Clues([*_KNOWN_WORDS, *LAUNCHERS_WORDS, *TRACEBACK_WORDS])
_ALIVE = Clues(LIFE_WORDS)


def blocks(stream: IO[bytes], start: bytes = b"") -> Iterator[bytes]:
    """Whole lines, or else a part of a very long line."""
    rest = start
    while more := stream.read(BLOCK_BYTES):
        data = (rest + more).replace(b"\0", b"")
        cut = (
            data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1 or len(data) * (len(data) > BLOCK_BYTES)
        )
        rest = data[cut:]
        if cut:
            yield data[:cut]
    if rest:
        yield rest.replace(b"\0", b"")


def scan(name: str, pieces: Iterable[bytes]) -> Log:
    scanner = _Scanner(LogReader(name))
    ahead: deque[bytes] = deque()
    for block in pieces:
        ahead.append(block)
        if len(ahead) > LAST_BLOCKS:
            scanner.read(ahead.popleft(), last=False)
    for block in ahead:
        scanner.read(block, last=True)
    scanner.reader.log.last_number = scanner.last_number
    last_words = ahead[-1][-4000:].decode(errors="ignore").splitlines() if ahead else []
    return scanner.reader.finish(last_words)


def scan_kept(reader: LogReader, lines: Sequence[tuple[int, str, int | None]]) -> Log:
    """Read an excerpt's lines, each with its number and perhaps its rank."""
    shapes = [text.encode().translate(None, DIGITS) for _, text, _ in lines]
    telling = _TELLING.lines_among(set(shapes))
    for (number, text, rank), shape in zip(lines, shapes, strict=True):
        if shape in telling or number <= reader.follow_until or reader.wants_life:
            reader.read(number, text, rank)
    reader.log.last_number = lines[-1][0] if lines else 0
    return reader.finish([text for _, text, _ in lines[-20:]])


class _Scanner:
    """A line's shape is the line without its digits. Most logs have few shapes."""

    def __init__(self, reader: LogReader) -> None:
        self.reader = reader
        self.last_number = 0
        self._number = 1
        self._told = 0
        self._telling: set[bytes] = set()
        self._ordinary: set[bytes] = set()

    def read(self, block: bytes, last: bool) -> None:
        reader, shapes = self.reader, block.translate(None, DIGITS).split(b"\n")
        distinct = set(shapes)
        telling = _TELLING.lines_among(distinct - self._ordinary - self._telling)
        if telling or last or self._told < FLOOD_LINES:
            telling |= distinct & self._telling
        else:
            reader.follow_until = 0
        if telling or reader.wants_life or reader.follow_until >= self._number:
            self._read_lines(block.split(b"\n"), shapes, telling)
        self._number += len(shapes) - 1
        self.last_number = self._number - block.endswith(b"\n")
        for known in (self._telling, self._ordinary):
            if len(known) > MOST_SHAPES:
                known.clear()

    def _read_lines(self, lines: list[bytes], shapes: list[bytes], telling: set[bytes]) -> None:
        reader, alive = self.reader, None
        for number, (line, shape) in enumerate(zip(lines, shapes, strict=True), self._number):
            suspect = shape in telling
            followed = number <= reader.follow_until
            if not (suspect or followed):
                if not reader.wants_life:
                    continue
                alive = _ALIVE.lines_among(set(shapes)) - self._telling if alive is None else alive
                if shape not in alive:
                    continue
            if len(line) > 1000 and b"\r" in line and not (followed or reader.wants_life):
                line = _without_redraws(line)
            told = reader.read(number, line.decode(errors="ignore"))
            self._told += told
            # An exit code of 0 is ordinary, and one of 1 has the same shape.
            if suspect and len(shape) < 1000 and b"xit" not in shape and b"Xid" not in shape:
                (self._telling if told else self._ordinary).add(shape)
                if not (told or shape in self._telling):
                    telling.discard(shape)


def _without_redraws(line: bytes) -> bytes:
    parts = line.split(b"\r")
    wanted = _TELLING.lines_among({part.translate(None, DIGITS) for part in parts})
    return b"\r".join(part for part in parts if part.translate(None, DIGITS) in wanted)
