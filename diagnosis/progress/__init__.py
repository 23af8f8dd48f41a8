"""One notion of a task's progress, and the phases that follow from it.

A look sees a window that slides. Its first minutes lack what came before them, so they are taken
from the memory of the look before.
"""

from typing import Any

import msgspec
import numpy as np

from common.formats import duration
from diagnosis.progress import counters
from diagnosis.progress.effort import BEFORE_MINUTES, Effort
from diagnosis.progress.rhythm import FOREVER, VISIBLE_REASONS, Rhythm, unbroken
from diagnosis.progress.stops import Motion, as_found, continued, stops_of
from diagnosis.run import Progress, Run, Stop
from diagnosis.spells import LEAST_SAMPLES, runs_of
from diagnosis.thresholds import Thresholds
from diagnosis.timeline import LONGEST_START_SECONDS, Stretch, clipped, painted
from diagnosis.vocabulary import Manner, Phase, Witness

REMEMBERED_STOPS = 40
NOTICED_SECONDS = 120
WARM_UP_SECONDS = 600  # GPUs may work for this long before the counter shows a step.


def follow(run: Run, limits: Thresholds) -> tuple[Progress, dict[str, Any]]:
    """The run's progress, and what the next look needs to know of it."""
    clock, memory = run.clock, run.memory.get("progress", {})
    context = min(clock.columns(BEFORE_MINUTES, LEAST_SAMPLES), clock.count - 1)
    seen_until = memory.get("until", -np.inf)
    resume = min(context, clock.column(seen_until + 1)) if seen_until >= clock.first else 0
    settled = clock.time(resume - 1)
    remembered = msgspec.convert(memory.get("stops", []), list[Stop])
    earlier = _up_to(remembered, settled)
    cut = earlier[-1] if earlier and earlier[-1].open else None

    heard = counters.testimony(run, memory.get("counters", {}), cut.start if cut else np.inf)
    effort = Effort(run, cut.levels if cut else {}, resume)
    watts = float(np.fmax(effort.waiting_watts(), memory.get("waiting_watts", 0)))
    starts = [*run.starts, *heard.rewinds, *counters.relaunches(run, heard, effort.idle)]
    motion = Motion(
        run, heard.says, effort, starts, watts, resume if cut and cut.starting else None
    )
    new = as_found(stops_of(run, motion, effort, resume, cut), remembered)
    first = clock.column(new[0].start + 1) if new else clock.count
    stops = continued(earlier, new, moved_before=bool(motion.moving[resume:first].any()))
    rhythm = Rhythm(stops, limits, clock.step)
    judged = _with_long_starts(rhythm.judged(settled), run, heard)

    redone, from_scratch, redoing = counters.redone(run, effort.idle, memory.get("redoing", []))
    work = [
        Stretch(clock.time(first - 1), clock.time(end - 1), Phase.TRAINING)
        for first, end in runs_of(motion.moving)
    ]
    again = [
        part for each in redone for own in work for part in clipped([each], own.start, own.end)
    ]
    work = clipped(painted(work, again), settled, clock.last)
    stretches = painted(work, [Stretch(s.start, s.end, Phase(s.phase), s.manner) for s in judged])

    phases = np.where(motion.moving, Phase.TRAINING, "").astype("U8")
    aside = np.zeros(clock.count, dtype=bool)
    for stop in judged:
        during = (clock.times > stop.start) & (clock.times <= stop.end)
        phases[during] = stop.phase
        planned = stop.manner in (Manner.SAVING, Manner.WORKING, Manner.MOVING)
        aside[during] = stop.phase == Phase.STARTING or (stop.phase == Phase.PAUSE and planned)
    now = slice(-clock.columns(2, 2), None)
    doubt, look_again_at = "", None
    if judged and judged[-1].open:
        doubt, look_again_at = _of_the_present(judged[-1], stops[-1], rhythm)
    elif heard.says[-1] == counters.UNBEGUN:
        doubt = f"its GPUs work and {heard.metric} has not moved since it started"
    progress = Progress(
        witness=_witness(run, heard, effort, slice(None)),
        witness_now=_witness(run, heard, effort, now),
        metric=heard.metric,
        phases=phases,
        aside=aside,
        settled=settled,
        stretches=stretches,
        stops=judged,
        from_scratch=from_scratch,
        doubt=doubt,
        look_again_at=look_again_at,
    )
    return progress, {
        "until": clock.last,
        "stops": msgspec.to_builtins(_worth_keeping(judged, clock.first)),
        "counters": heard.remember or memory.get("counters", {}),
        "waiting_watts": watts,
        "redoing": redoing,
    }


def _with_long_starts(stops: list[Stop], run: Run, heard: counters.Testimony) -> list[Stop]:
    """GPUs that rested from a pod's start to its first step were waiting for the start-up."""
    clock, excused = run.clock, set()
    for group in unbroken([stop for stop in stops if stop.starting and not stop.open]):
        end = group[-1].end
        began = max((start for start in run.starts if start < end), default=-np.inf)
        soon = (clock.times > end) & (clock.times <= end + WARM_UP_SECONDS)
        unbroken_since = group[0].start <= began + 2 * clock.step + NOTICED_SECONDS
        stepped = (heard.says[soon] == counters.MOVED).any()
        if stepped and unbroken_since and end - began <= LONGEST_START_SECONDS:
            excused |= {s.start for s in group if s.at_rest and s.start >= began - 2 * clock.step}
    return [
        msgspec.structs.replace(stop, phase=Phase.STARTING) if stop.start in excused else stop
        for stop in stops
    ]


def _up_to(stops: list[Stop], moment: float) -> list[Stop]:
    """What was known at that moment: the stop under way then is open, and ends there."""
    kept = [stop for stop in stops if stop.start < moment]
    if kept and kept[-1].end >= moment:
        kept[-1] = msgspec.structs.replace(kept[-1], end=moment, open=True, returned=False)
    return kept


def _worth_keeping(stops: list[Stop], window_opens: float) -> list[Stop]:
    """Those in the window, and of the others the latest that could show a rhythm."""
    old = [stop for stop in stops if stop.end < window_opens and not stop.open]
    telling = [s for s in old if s.seconds >= NOTICED_SECONDS and not s.starting]
    bare = [msgspec.structs.replace(stop, levels={}) for stop in telling]
    return [*bare[-REMEMBERED_STOPS:], *stops[len(old) :][-2 * REMEMBERED_STOPS :]]


def _witness(run: Run, heard: counters.Testimony, effort: Effort, columns: slice) -> str:
    if heard.witness and not np.isnan(heard.says[columns]).all():
        return heard.witness
    if (effort.flowing | effort.silent)[columns].any():
        return Witness.TRAFFIC
    if effort.known[columns].any():
        return Witness.POWER if effort.by_power else Witness.UTILIZATION
    return Witness.STACKS if run.stacks else ""


def _of_the_present(judged: Stop, stop: Stop, rhythm: Rhythm) -> tuple[str, float | None]:
    """What cannot yet be told of the stop under way, and when it can."""
    allowed = rhythm.allowed(stop)
    if judged.phase == Phase.STALLED:
        return "", None
    look_again_at = stop.start + allowed if allowed < FOREVER else None
    if judged.phase == Phase.IDLE:
        return f"it has done nothing for {duration(stop.seconds)}", None
    explained = stop.manner in VISIBLE_REASONS or rhythm.shown_before(stop) >= stop.seconds
    # Every run stands still for a moment now and then.
    if stop.starting or explained or stop.seconds <= NOTICED_SECONDS:
        return "", look_again_at
    seen = f"its progress stopped {duration(stop.seconds)} ago, and {stop.manner.label}"
    return f"{seen}: the data cannot yet tell a pause from a hang", look_again_at
