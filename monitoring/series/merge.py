"""Turning several rows into one: the best of duplicates, or the sum of parts."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np

from monitoring.series.frame import CELL_ARRAYS, Frame, Row

Key = TypeVar("Key", bound=Hashable)


def group(keys: Sequence[Key]) -> dict[Key, list[int]]:
    groups: dict[Key, list[int]] = {}
    for number, key in enumerate(keys):
        groups.setdefault(key, []).append(number)
    return groups


def _layers(groups: Sequence[list[int]]) -> list[tuple[list[int], list[int]]]:
    """Pair each group with its second member, then its third, so that merging is vectorised."""
    layers: list[tuple[list[int], list[int]]] = []
    for target, members in enumerate(groups):
        for depth in range(len(members) - 1):
            if depth == len(layers):
                layers.append(([], []))
            layers[depth][0].append(target)
            layers[depth][1].append(members[depth + 1])
    return layers


def newest(
    frame: Frame, groups: Sequence[list[int]], rows: Sequence[Row], handicap: Sequence[float] = ()
) -> Frame:
    """Keep each cell's newest sample. A row's handicap is added to its age, in seconds."""
    best = frame.take([members[0] for members in groups], rows)
    layers = _layers(groups)
    if not layers:
        return best
    age = np.zeros(frame.values.shape, np.float32) if frame.age is None else np.abs(frame.age)
    extra = np.asarray(handicap, np.float32)[:, None] if len(handicap) else 0
    score = np.where(frame.known, age + extra, np.inf)
    leading = score[[members[0] for members in groups]]
    for targets, sources in layers:
        # On a tie the later series wins: a restarted container sorts no worse than the dead one.
        wins = (score[sources] <= leading[targets]) & frame.known[sources]
        leading[targets] = np.where(wins, score[sources], leading[targets])
        for name in CELL_ARRAYS:
            if (cells := getattr(best, name)) is not None:
                cells[targets] = np.where(wins, getattr(frame, name)[sources], cells[targets])
        best.flags[targets] |= frame.flags[sources]
    return best


def combine(
    frame: Frame, groups: Sequence[list[int]], rows: Sequence[Row], how: Literal["sum", "max"]
) -> Frame:
    """Add up, or take the largest of, whichever parts are known."""
    whole = frame.take([members[0] for members in groups], rows)
    layers = _layers(groups)
    for targets, sources in layers:
        missing = np.isnan(whole.values[targets])
        both = ~missing & frame.known[sources]
        value = _both(how, whole.values[targets], frame.values[sources])
        for cells, given in ((whole.lows, frame.low), (whole.highs, frame.high)):
            if cells is not None:
                # Parts peak at different moments, so their peaks do not add up.
                merged = _both("max", cells[targets], given[sources])
                cells[targets] = np.where(both, value, merged) if how == "sum" else merged
        whole.values[targets] = value
        whole.weight[targets] = np.maximum(whole.weight[targets], frame.weight[sources])
        if whole.age is not None and frame.age is not None:
            whole.age[targets] = np.where(missing, frame.age[sources], whole.age[targets])
        whole.flags[targets] |= frame.flags[sources]
    return replace(whole) if layers else whole


def _both(how: str, first: Any, second: Any) -> Any:
    larger = np.fmax(first, second)
    return larger if how == "max" else np.where(np.isnan(first + second), larger, first + second)


def stack(frames: Sequence[Frame]) -> Frame:
    """Put frames of one window on top of each other."""
    if len(frames) == 1:
        return frames[0]
    ages = [frame.age for frame in frames if frame.age is not None]
    has_extremes = any(frame.highs is not None for frame in frames)
    return Frame(
        frames[0].window,
        tuple(row for frame in frames for row in frame.rows),
        np.vstack([frame.values for frame in frames]),
        np.vstack([frame.weight for frame in frames]),
        np.concatenate([frame.flags for frame in frames]),
        np.vstack([frame.low for frame in frames]) if has_extremes else None,
        np.vstack([frame.high for frame in frames]) if has_extremes else None,
        np.vstack(ages) if len(ages) == len(frames) else None,
    )


def by_row(frame: Frame, rows: Sequence[Row], handicap: Sequence[float] = ()) -> Frame:
    """Rename the rows, merge those that now share a name, and sort them."""
    groups = group(rows)
    names = sorted(groups)
    return newest(frame, [groups[name] for name in names], names, handicap)
