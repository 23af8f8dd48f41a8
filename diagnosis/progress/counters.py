"""What a task's own metrics say of its progress, at the rhythm in which it reports them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from diagnosis import arrays
from diagnosis.run import Clock, Mask, Metric, Run, Values
from diagnosis.spells import runs_of
from diagnosis.timeline import ANEW, Stretch
from diagnosis.vocabulary import Phase, Witness

# What a metric says in a column. Of several, the highest counts; NaN is no word at all.
MOVED = 4
NOT_DUE = 3  # A script that reports every ten minutes is not late after five.
STALE = 2  # A gauge keeps its value, as it may while the task works.
OVERDUE = 1
UNBEGUN = 0  # It has not moved since the task started, or started again.

NEIGHBOURS = 6  # The waits on either side of one that say how long is usual.
LATE = 2  # Times the usual wait.
FROM_SCRATCH = 0.1  # Of the step that it had reached.


@dataclass
class Testimony:
    says: Values  # On the run's clock.
    witness: str = ""
    metric: str = ""
    rewinds: list[float] = field(default_factory=list)  # When a counter went back.
    remember: dict[str, Any] = field(default_factory=dict)


def testimony(run: Run, remembered: Mapping[str, Any], still_since: float) -> Testimony:
    """`still_since` is when the stop began that the window opens on, if it opens on one."""
    own, found = run.training, Testimony(np.full(run.clock.count, np.nan))
    counters = [(Witness.TOKENS, own.tokens), (Witness.STEPS, own.step)]
    gauges = [(Witness.METRICS, each) for each in (own.loss, own.throughput, own.step_time)]
    for witness, metric in [c for c in counters if c[1]] or [g for g in gauges if g[1]][:1]:
        made, before = made_by(metric), remembered.get(metric.name, {})
        is_gauge = witness == Witness.METRICS
        rewinds = [] if is_gauge else own.clock.times[arrays.median(made) < 0].tolist()
        moved = arrays.highest(np.abs(made) if is_gauge else made) > 0
        starts = (*run.starts, *rewinds)
        says, memory = _heard(metric, moved, own.clock, starts, before, still_since)
        if is_gauge:
            says = np.where(says == OVERDUE, STALE, np.where(says == UNBEGUN, np.nan, says))
        columns = run.clock.columns_of(own.clock)
        inside = (columns >= 0) & (columns < run.clock.count)
        np.fmax.at(found.says, columns[inside], says[inside])
        found.remember[metric.name] = memory
        found.rewinds += rewinds
        if not found.witness and (memory or not is_gauge):
            found.witness, found.metric = witness, metric.name
    return found


def relaunches(run: Run, heard: Testimony, idle: Mask) -> list[float]:
    """A counter that fell silent and came back lower was restarted when its GPUs came to rest."""
    rewound = {run.clock.column(each) for each in heard.rewinds}
    return [
        run.clock.time(first + int(idle[first:end].argmax()))
        for first, end in runs_of(np.isnan(heard.says))
        if rewound & {end, end + 1} and idle[first:end].any()
    ]


def made_by(metric: Metric) -> Values:
    """How far each row has come since its last sample."""
    return metric.values - arrays.later(arrays.carried(metric.values), 1)


def _heard(
    metric: Metric,
    moved: Mask,
    clock: Clock,
    starts: tuple[float, ...],
    before: Mapping[str, float],
    still_since: float,
) -> tuple[Values, dict[str, float]]:
    """Waits are counted in the columns that have a sample, so that an outage is no standstill."""
    line = arrays.highest(metric.values)
    known = np.flatnonzero(~np.isnan(line))
    times, places = clock.times[known], np.arange(len(known))
    moves = np.flatnonzero(moved[known])
    # The wait that the window opens on began at the last move that is remembered.
    last_move = -np.inf
    if before:
        unmoved = before["moved_at"] < times[0] and before["value"] == line[known[0]]
        last_move = before["moved_at"] if unmoved else min(still_since, times[0])
    opening = (last_move - times[0]) / clock.step if before else 0
    edges = np.concatenate([[opening], moves, [len(known)]])
    waits = np.diff(edges)
    usual = _usual(waits, before.get("usual", waits[0] * clock.step) / clock.step)
    if not before:  # The wait for the first step says nothing of the rhythm.
        usual[0] = np.fmax(arrays.typical(waits[1:-1][:NEIGHBOURS].astype(float)), 1)
    wait = np.searchsorted(moves, places)  # The one that each column lies in, or ends.
    since_move, to_move = places - edges[wait], edges[wait + 1] - places
    ended = wait < len(moves)
    late = waits[wait] > LATE * usual[wait]
    said = np.where(late & (since_move >= usual[wait]), OVERDUE, NOT_DUE)
    said[ended & ~late] = MOVED
    began = np.concatenate([[-np.inf], np.sort(starts)])
    started_at = began[np.searchsorted(began, times, side="right") - 1]
    unbegun = started_at >= np.concatenate([[last_move], times[moves]])[wait]
    said[unbegun] = np.where(ended & (to_move < usual[wait]), NOT_DUE, UNBEGUN)[unbegun]
    said[moves] = MOVED
    says = np.full(clock.count, np.nan)
    says[known] = said
    moved_at = float(times[moves[-1]]) if len(moves) else last_move
    memory = {
        "moved_at": moved_at,
        "value": float(line[known[-1]]),
        "usual": float(usual[-1] * clock.step),
    }
    return says, memory if np.isfinite(moved_at) else {}


def _usual(waits: Values, otherwise: float) -> Values:
    """For each wait, what is usual just before or just after it, whichever is longer."""
    whole = waits.astype(float)
    whole[[0, -1]] = np.nan  # The window cuts these.
    padding = np.full(NEIGHBOURS, np.nan)
    windows = sliding_window_view(np.concatenate([padding, whole, padding]), NEIGHBOURS)
    levels = arrays.quantile(windows, 0.7, 1)
    earlier, later = levels[: len(waits)], levels[NEIGHBOURS + 1 :]
    # One or two long waits that follow are no new rhythm.
    later = np.where((~np.isnan(windows[NEIGHBOURS + 1 :])).sum(1) > 2, later, np.nan)
    return np.fmax(np.fmax(np.where(np.isnan(earlier), otherwise, earlier), later), 1)


def redone(
    run: Run, idle: Mask, remembered: list[float]
) -> tuple[list[Stretch], list[float], list[float]]:
    """The stretches in which steps are made again, when it began from nothing, and a memory."""
    step, clock = run.training.step, run.training.clock
    if not step:
        return [], [], remembered
    line = arrays.highest(step.values)
    before = arrays.later(arrays.carried(line), 1)
    falls, scratch = [], []
    for column in np.flatnonzero(line < before - 1).tolist():
        at, high, low = clock.time(column - 1), float(before[column]), float(line[column])
        if low < high * FROM_SCRATCH:
            scratch.append(at)
            # A count that begins again with each epoch or process says nothing of lost work.
            rested = idle[np.abs(run.clock.times - at) <= 2 * run.clock.step].any()
            relaunched = rested or np.isnan(line[column - 1]) or _in_a_new_pod(run, at)
            if step.name.endswith("_total") or not relaunched:
                continue
        falls.append([at, high, low])
    if remembered and not (falls and falls[0][0] <= remembered[0] + clock.step):
        falls.insert(0, remembered)
    stretches: list[Stretch] = []
    ongoing: list[float] = []
    for at, high, low in falls:
        past = np.flatnonzero((clock.times > at) & (line > high))
        end = clock.time(past[0] - 1) if len(past) else clock.last
        if stretches and stretches[-1].reason == ANEW and at < stretches[-1].end:
            stretches[-1] = replace(stretches[-1], end=at)
        if stretches and at < stretches[-1].end:
            at = stretches[-1].end
        if at < end:
            # The same pod may as well have begun another run. Only the rest of its life tells.
            anew = low < high * FROM_SCRATCH and not _in_a_new_pod(run, at)
            phase, reason = (Phase.TRAINING, ANEW) if anew else (Phase.REDONE, "")
            stretches.append(Stretch(at, end, phase, reason, round(high - low)))
            ongoing = [at, high, low]
    return stretches, scratch, ongoing if stretches and stretches[-1].end > clock.first else []


def _in_a_new_pod(run: Run, at: float) -> bool:
    return any(abs(start - at) < 1800 for start in run.starts[1:])
