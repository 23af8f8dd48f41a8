"""A task's life as stretches of one phase each, and what its findings lost in them."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from diagnosis.vocabulary import Phase

Loss = Sequence[float]  # Start and end in Unix seconds, and how many GPUs' worth of work.
LONGEST_START_SECONDS = 7200  # A task that waits longer for its first step was not starting.
# The reason of training whose steps count from zero again, up to the step that it had reached.
ANEW = "anew"


class Stretch(msgspec.Struct, frozen=True, array_like=True):
    start: float
    end: float
    phase: Phase
    reason: str = ""  # What was seen of a task that made no progress: a `Manner`.
    steps: int = 0  # Of a stretch that is redone or anew: how many steps the restart took back.


class HasPhases(Protocol):
    phases: list


def stretches_of(verdict: HasPhases) -> list[Stretch]:
    """In order, with no overlap. What lies between two of them was not measured."""
    return msgspec.convert(verdict.phases, list[Stretch])


def painted(old: Sequence[Stretch], new: Sequence[Stretch]) -> list[Stretch]:
    """`new` laid over `old`. Both are in order."""
    left, index = [], 0
    for each in old:
        while index < len(new) and new[index].end <= each.start:
            index += 1
        start, over = each.start, index
        while over < len(new) and new[over].start < each.end:
            left.append(replace(each, start=start, end=new[over].start))
            start, over = max(start, new[over].end), over + 1
        left.append(replace(each, start=start))
    whole: list[Stretch] = []
    for each in sorted((s for s in (*left, *new) if s.start < s.end), key=lambda s: s.start):
        if whole and replace(whole[-1], start=whole[-1].end, end=each.end) == each:
            each = replace(each, start=whole.pop().start)
        whole.append(each)
    return whole


def clipped(stretches: Iterable[Stretch], start: float, end: float) -> list[Stretch]:
    inside = (each for each in stretches if each.end > start and each.start < end)
    return [replace(s, start=max(s.start, start), end=min(s.end, end)) for s in inside]


def lost_between(losses: Iterable[Loss], start: float, end: float) -> list[Loss]:
    cut = ([max(first, start), min(last, end), gpus] for first, last, gpus in losses)
    return [loss for loss in cut if loss[0] < loss[1]]


def joined_losses(losses: Iterable[Loss]) -> list[Loss]:
    """Neighbours of much the same size become one, with the same hours."""
    whole: list[Loss] = []
    for start, end, gpus in sorted(map(tuple, losses)):
        if whole and whole[-1][1] == start and abs(whole[-1][2] - gpus) <= 0.05 * gpus:
            both = gpu_hours([whole[-1], (start, end, gpus)]) * 3600
            start = whole.pop()[0]
            gpus = both / (end - start)
        whole.append([start, end, gpus])
    return whole


def gpu_hours(losses: Iterable[Loss]) -> float:
    return sum((end - start) * gpus for start, end, gpus in losses) / 3600
