"""Slurm's host lists, such as `gpu[008-011],login1`, expanded in rank order."""

import re
from itertools import product
from math import prod

MAX_HOSTS = 100_000
_HOST = re.compile(r"(?:[^,\[\]\s]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


def expand_hosts(text: str, limit: int = MAX_HOSTS) -> list[str]:
    """Raise ValueError for a malformed list, or one of more than `limit` hosts."""
    if _HOST.sub("", text).strip(", \t\r\n"):
        raise ValueError(f"The brackets in the host list {text[:80]!r} do not match.")
    hosts: list[str] = []
    for pattern in _HOST.findall(text):
        # Splitting on a group leaves the brackets' contents at the odd positions.
        pieces = re.split(r"\[(.*?)\]", pattern)
        choices: list[list[str]] = []
        for position, piece in enumerate(pieces):
            room = (limit - len(hosts)) // prod(map(len, choices))
            try:
                choices.append(expand_numbers(piece, room) if position % 2 else [piece])
            except OverflowError:
                room = 0
            if room < 1:
                raise ValueError(f"The host list names more than {limit:,} hosts.")
        hosts += map("".join, product(*choices))
    return hosts


def expand_numbers(text: str, limit: int = MAX_HOSTS) -> list[str]:
    """Expand `0,08-10`, keeping the zeros. Raise OverflowError beyond `limit` numbers."""
    numbers: list[str] = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{part[:40]!r} is not a number or a rising range such as 01-04.")
        first, last = int(match[1]), int(match[2] or match[1])
        if len(numbers) + last - first >= limit:
            raise OverflowError(f"{text[:40]!r} holds more than {limit:,} numbers.")
        numbers += (str(number).zfill(len(match[1])) for number in range(first, last + 1))
    return numbers
