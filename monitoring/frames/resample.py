"""From raw samples to columns. Gaps, counter resets and garbage are all decided here."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitoring.frames.frame import Frame, Row, Summary, Window
from monitoring.frames.rows import Rows
from monitoring.frames.samples import Samples

Vector = NDArray[np.float64]

# A line joins two samples up to this many intervals apart: a late scrape, but not a missed one.
USUAL_SLACK = 1.5
# Errors counted during a short outage still belong on the chart.
INCREASE_LOOKBACK_SECONDS = 300
MIN_SAMPLES_FOR_OWN_INTERVAL = 4


class Reading(enum.Enum):
    GAUGE = enum.auto()
    STATE = enum.auto()  # A code or mask, of which a mean would be meaningless.
    RATE = enum.auto()  # A counter, per second.
    INCREASE = enum.auto()  # A counter, by how much it rose.

    @property
    def summary(self) -> Summary:
        return {Reading.STATE: Summary.LAST, Reading.INCREASE: Summary.SUM}.get(self, Summary.MEAN)


@dataclass(frozen=True)
class Sampling:
    """How a set of series was sampled and how to read it."""

    interval_seconds: float
    reading: Reading = Reading.GAUGE
    slack: float = USUAL_SLACK

    @property
    def reach_seconds(self) -> float:
        return self.interval_seconds * self.slack

    def span_needed(self, window: Window) -> tuple[float, float]:
        """Return the span of samples that decides this window's columns."""
        lookback = self.reach_seconds
        if self.reading is Reading.INCREASE:
            lookback = max(lookback, INCREASE_LOOKBACK_SECONDS)
        return window.opens - lookback, window.last + self.reach_seconds


def resample(
    samples: Samples,
    window: Window,
    sampling: Sampling,
    *,
    now: float,
    rows: Sequence[Row] | None = None,
    plausible: tuple[float, float] = (-math.inf, math.inf),
    ceiling: float | None = None,
    dtype: Any = np.float32,
) -> Frame:
    """Return a frame with a row for each series, in their order.

    A column summarises the samples inside it. A column without one joins its neighbours unless a
    scrape was missed. Samples that are not finite or not plausible leave a gap.
    """
    names = Rows.of([Row()] * len(samples) if rows is None else rows)
    if not len(samples) or not window.count:
        return Frame.of(window, names, np.full((len(names), window.count), np.nan))
    times, values = samples.times, samples.values
    series = np.repeat(np.arange(len(samples)), samples.counts)
    firsts = np.cumsum(samples.counts) - samples.counts
    before = np.diff(times, prepend=0)
    before[firsts] = np.inf
    interval = _own_intervals(before, firsts, samples.counts, sampling.interval_seconds)
    reach = interval * sampling.slack
    weight = None
    with np.errstate(all="ignore"):
        if sampling.reading is Reading.RATE:
            rise = np.diff(values, prepend=np.nan)
            # Across a reset the rate is unknown: the counter may have restarted at any moment.
            values = np.where((rise >= 0) & (before <= reach), rise / before, np.nan)
            weight = before
        elif sampling.reading is Reading.INCREASE:
            rise = np.diff(values, prepend=np.nan)
            recent = before <= np.maximum(reach, INCREASE_LOOKBACK_SECONDS)
            values = np.where(recent, np.where(rise < 0, values, rise), np.nan)
    valid = np.isfinite(values) & (values >= plausible[0]) & (values <= plausible[1])
    if ceiling is not None:
        values = np.minimum(values, ceiling)
    column = np.ceil((times - window.first) / window.step).astype(np.intp)
    inside = valid & (column >= 0) & (column < window.count)
    frame = _summarise(
        window,
        names,
        (series * window.count + column)[inside],
        times[inside],
        values[inside].astype(dtype),
        None if weight is None else weight[inside],
        sampling.reading.summary,
    )
    if frame.weight.all():
        return frame
    # Only a sample beside an empty column can fill one, and those are usually few.
    is_rate = sampling.reading is Reading.RATE
    beside = np.clip(column + (-1 if is_rate else 1), 0, window.count - 1)
    near = np.flatnonzero(valid & (frame.weight.ravel()[series * window.count + beside] == 0))
    after = np.append(before[1:], np.inf)[near]
    series, times, values, column = series[near], times[near], values[near], column[near]
    if is_rate:
        # A rate describes the time since the sample before.
        since = times - before[near]
        begin = np.floor((since - window.first) / window.step).astype(np.intp) + 1
        end = column
    else:
        own = interval[near] if np.ndim(interval) else interval
        begin, end = column + 1, _end_of_hold(window, times, after, own, own * sampling.slack, now)
        if sampling.reading is Reading.INCREASE:
            values = np.zeros_like(values)
    return _fill(frame, series, times, values, begin, end)


def _own_intervals(
    before: Vector, firsts: NDArray[np.intp], counts: NDArray[np.intp], usual: float
) -> Any:
    """Return the usual interval, or one per sample where some series are scraped less often."""
    shortest = np.minimum.reduceat(before, firsts)
    slower = (counts >= MIN_SAMPLES_FOR_OWN_INTERVAL) & (shortest > usual * 1.2)
    return np.repeat(np.where(slower, shortest, usual), counts) if slower.any() else usual


def _end_of_hold(
    window: Window, times: Vector, after: Vector, interval: Any, reach: Any, now: float
) -> NDArray[np.intp]:
    """Return the first column that each sample no longer speaks for."""
    until = times + np.where(after <= reach, after, interval)
    end = np.ceil((until - window.first) / window.step).astype(np.intp)
    present = math.ceil((now - window.first) / window.step) + 1
    # The newest sample stands until the next is overdue, and never for the future.
    return np.where(np.isinf(after) & (now - times <= reach), present, np.minimum(end, present))


def _summarise(
    window: Window,
    rows: tuple[Row, ...],
    cell: NDArray[np.intp],
    times: Vector,
    values: NDArray[Any],
    weight: Vector | None,
    summary: Summary,
) -> Frame:
    shape = (len(rows), window.count)

    def spread(per_cell: Any, blank: float, dtype: Any) -> Any:
        cells = np.full(shape[0] * shape[1], blank, dtype)
        cells[cell] = per_cell
        return cells.reshape(shape)

    lows = highs = None
    total: Any = 1 if weight is None else weight
    starts = np.flatnonzero(np.diff(cell, prepend=-1))
    if len(starts) < len(cell):
        lasts = np.append(starts[1:], len(cell)) - 1
        cell, times = cell[starts], times[lasts]
        total = lasts - starts + 1 if weight is None else np.add.reduceat(weight, starts)
        if summary is Summary.SUM:
            values = np.add.reduceat(values, starts)
        else:
            lows = spread(np.minimum.reduceat(values, starts), np.nan, values.dtype)
            highs = spread(np.maximum.reduceat(values, starts), np.nan, values.dtype)
            if summary is Summary.LAST:
                values = values[lasts]
            else:
                weighted = values if weight is None else values * weight
                sums = np.add.reduceat(weighted, starts, dtype=np.float64)
                values = (sums / total).astype(values.dtype)
    age = _age(np.ceil(times / window.step) * window.step - times)
    return Frame(
        window,
        rows,
        spread(values, np.nan, values.dtype),
        spread(total, 0, np.float32),
        np.zeros(len(rows), np.uint8),
        lows,
        highs,
        spread(age, 0, np.int16),
    )


def _age(seconds: Vector) -> Vector:
    return np.clip(np.rint(seconds), -32000, 32000)


def _fill(
    frame: Frame,
    series: NDArray[np.intp],
    times: Vector,
    values: Vector,
    begin: NDArray[np.intp],
    end: NDArray[np.intp],
) -> Frame:
    """Give each sample's value to the columns from `begin` up to `end` that have none."""
    window = frame.window
    begin = np.maximum(begin, 0)
    lengths = np.minimum(end, window.count) - begin
    reaching = np.flatnonzero(lengths > 0)
    if not len(reaching):
        return frame
    lengths = lengths[reaching]
    sample = np.repeat(reaching, lengths)
    column = (
        begin[sample] + np.arange(len(sample)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    )
    empty = frame.weight[series[sample], column] == 0
    sample, column = sample[empty], column[empty]
    for cells in (frame.values, frame.lows, frame.highs):
        if cells is not None:
            cells[series[sample], column] = values[sample]
    if frame.age is not None:
        frame.age[series[sample], column] = _age(
            window.first + column * window.step - times[sample]
        )
    return replace(frame)
