"""From a row for each device to the few lines that a chart can show. Pure functions of frames."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.formats import natural
from monitoring.catalogue.types import Unit
from monitoring.frames import merge
from monitoring.frames.frame import Flag, Frame, Matrix, Row

Series = dict[str, Any]

MIN_PEERS = 3  # With two, neither can be called the odd one.
MOST_OUTLIERS = 3
OUTLIER_BLOCKS = 24
# An outlier differs from its peers by this share of their level, and by several times their spread.
OUTLIER_SHARE = 0.15
OUTLIER_SPREADS = 5
_NEGLIGIBLE = {Unit.PERCENT: 5, Unit.CELSIUS: 15, Unit.WATTS: 20, Unit.CORES: 0.5, Unit.NONE: 1}
_NEGLIGIBLE |= {Unit.BYTES: 2**28, Unit.BYTES_PER_SECOND: 1e7, Unit.PER_SECOND: 100}
HEATMAP_GPU_ROWS = 128
HEATMAP_COLUMNS = 120
SAMPLED_PEERS = 101


def numbers(values: Any, unit: Unit | str) -> NDArray[np.float64]:
    """Round away the digits that single precision made up."""
    wide = np.asarray(values, dtype=np.float64)
    if unit == Unit.BYTES:
        return np.rint(wide)
    with np.errstate(all="ignore"):
        places = 5 - np.floor(np.log10(np.where(np.abs(wide) > 1e-12, np.abs(wide), 1)))
        # Whole powers of ten are exact, and their inverses are not.
        scale = 10 ** np.abs(places)
        return np.where(places >= 0, np.rint(wide * scale) / scale, np.rint(wide / scale) * scale)


def natural_order(row: Row) -> list[tuple[int, str]]:
    return natural(f"{row.node} {row.pod} {row.gpu_name} {row.device} {row.port}")


def labels_of(row: Row) -> dict[str, str]:
    named = {
        "node": row.node,
        "pod": row.pod,
        "gpu": row.gpu_name,
        "device": row.device,
        "port": row.port,
    }
    return {name: value for name, value in named.items() if value}


def _series(
    name: str, labels: dict[str, str], values: Any, unit: Unit, peaks: Any = None
) -> Series:
    series: Series = {"name": name, "labels": labels, "values": numbers(values, unit)}
    if peaks is not None and (peaks > values).any():
        series["peaks"] = numbers(peaks, unit)
    return series


def device_series(frame: Frame, number: int, unit: Unit) -> Series:
    row = frame.rows[number]
    peaks = None if frame.highs is None else frame.highs[number]
    return _series(row.title, labels_of(row), frame.values[number], unit, peaks)


def each_device(frame: Frame, unit: Unit) -> list[Series]:
    shown = sorted(
        np.flatnonzero(frame.known.any(axis=1)), key=lambda n: natural_order(frame.rows[n])
    )
    return [device_series(frame, int(number), unit) for number in shown]


@lru_cache(maxsize=16)
def _same_gpus(rows: tuple[Row, ...]) -> list[list[int]]:
    return list(merge.group([(row.node, row.gpu, row.mig, row.uuid) for row in rows]).values())


def once_per_device(frame: Frame) -> Frame:
    """Merge the rows of a GPU that several pods of the task held, in turn or together."""
    members = _same_gpus(frame.rows)
    if len(members) == len(frame.rows) or not (frame.rows[0].gpu or frame.rows[0].uuid):
        return frame
    rows = [frame.rows[each[-1]] for each in members]
    copies = merge.combine(frame, merge.Groups(members), rows, "max")
    is_split = (copies.flags & Flag.PER_PROCESS > 0)[:, None]
    if not is_split.any():
        return copies
    parts = merge.combine(frame, merge.Groups(members), rows, "sum")
    return replace(
        copies, values=np.where(is_split, parts.values, copies.values), lows=None, highs=None
    )


def across_devices(
    frame: Frame, unit: Unit, at_once: NDArray[np.intp] | None, *, adds_up: bool
) -> list[Series]:
    """Return mean, min, max and perhaps the total, over the devices that reported."""
    values, count = frame.values, frame.known.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = np.sum(values, axis=0, where=frame.known, dtype=np.float64) / count
    peaks = None if frame.highs is None else np.fmax.reduce(frame.highs, axis=0)
    # Devices peak at different moments, so only a single one gives the peak of a mean or total.
    own_peaks = peaks if count.max() == 1 else None
    highest = np.fmax.reduce(values, axis=0)
    series = [
        _series("mean", {}, np.where(count == 1, highest, mean), unit, own_peaks),
        _series("min", {}, np.fmin.reduce(values, axis=0), unit),
        _series("max", {}, highest, unit, peaks),
    ]
    if adds_up:
        # Within one step a task may move, and it did not hold both places at once.
        together = count if at_once is None else np.minimum(count, np.maximum(at_once, 1))
        series.append(_series("total", {}, mean * together, unit, own_peaks))
    return series


def mean_series(frame: Frame, name: str, unit: Unit) -> Series | None:
    if not frame.has_data:
        return None
    return across_devices(frame, unit, None, adds_up=False)[0] | {"name": name}


def _block_means(frame: Frame, most_blocks: int) -> tuple[NDArray[np.intp], Matrix]:
    """Return each block's last column, and each row's mean in it."""
    count = frame.window.count
    starts = np.arange(0, count, -(-count // most_blocks))
    if len(starts) == count:
        return starts, frame.values
    total = np.add.reduceat(np.where(frame.known, frame.values, np.float32(0)), starts, axis=1)
    with np.errstate(all="ignore"):
        means = total / np.add.reduceat(frame.known, starts, axis=1, dtype=np.int16)
    return np.append(starts[1:], count) - 1, means


def outliers(frame: Frame, unit: Unit) -> list[Series]:
    """Name the few devices that stray furthest from their peers, for long enough to matter."""
    if len(frame.rows) < MIN_PEERS:
        # Of two, the one that alone has errors needs no peers to stand out.
        erring = np.flatnonzero((frame.high > 0).any(axis=1))
        is_one_of_two = unit is Unit.COUNT and len(erring) == 1 < frame.known.any(axis=1).sum()
        return [device_series(frame, int(erring[0]), unit)] if is_one_of_two else []
    every = -(-len(frame.rows) // SAMPLED_PEERS)
    level = _median(frame.values[::every])
    # Column by column, or a device that left before a dip would seem to differ.
    strays: Matrix = frame.values - level
    usual = level
    # Errors are rare, so there a single column is enough to stand out.
    if unit not in (Unit.COUNT, Unit.STATE):
        _, strays = _block_means(replace(frame, values=strays), OUTLIER_BLOCKS)
        [usual] = _block_means(Frame.of(frame.window, [Row()], level), OUTLIER_BLOCKS)[1]
    spread = _median(np.abs(strays[::every]))
    least = np.fmax(
        np.fmax(OUTLIER_SHARE * np.abs(usual), OUTLIER_SPREADS * spread),
        _NEGLIGIBLE.get(unit, 1e-3),
    )
    excess = np.abs(strays) / least
    has_peers = (~np.isnan(strays)).sum(axis=0) >= MIN_PEERS
    scores = np.sum(excess, axis=1, where=(excess > 1) & has_peers)
    # Where a quarter of the devices differ, they are a group (a pipeline stage, unused ports).
    if np.count_nonzero(scores) > max(MOST_OUTLIERS, len(scores) // 4):
        scores = np.where(scores > 3 * np.median(scores[scores > 0]), scores, 0)
    worst = np.argsort(-scores, kind="stable")[:MOST_OUTLIERS]
    return [device_series(frame, int(number), unit) for number in worst if scores[number] > 0]


def _median(matrix: Matrix) -> Matrix:
    """Like `nanmedian` down the columns, which is slow for so many small ones."""
    known = (~np.isnan(matrix)).sum(axis=0)
    middle = np.maximum(known - 1, 0) // 2
    return np.take_along_axis(np.sort(matrix, axis=0), middle[None, :], axis=0)[0]


def heatmap(frame: Frame) -> dict[str, Any]:
    """Return GPUs by time. A large task gets a row for each node, showing its least busy GPU."""
    ends, means = _block_means(frame, HEATMAP_COLUMNS)
    by_node = len(frame.rows) > HEATMAP_GPU_ROWS
    if by_node:
        groups = list(frame.index_by("node").values())
        order = np.concatenate(groups)
        means = np.fmin.reduceat(means[order], np.cumsum([0, *map(len, groups[:-1])]), axis=0)
        rows = [Row(frame.rows[each[0]].node, pod=frame.rows[each[0]].pod) for each in groups]
    else:
        rows = list(frame.rows)
    shown = sorted(range(len(rows)), key=lambda number: natural_order(rows[number]))
    return {
        "grouped_by": "node" if by_node else "gpu",
        "timestamps": frame.window.times[ends],
        "rows": [
            {
                "name": rows[n].node if by_node else rows[n].title,
                "node": rows[n].node,
                "pod": rows[n].pod,
            }
            for n in shown
        ],
        "values": np.rint(means[shown]),
    }
