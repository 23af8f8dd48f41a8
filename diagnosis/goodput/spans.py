"""A task's phases and its findings' losses, as the spans that hours are classed by."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from diagnosis.goodput.classes import LossSpan, PhaseSpan
from diagnosis.models import Finding
from diagnosis.timeline import LONGEST_START_SECONDS, Stretch, painted
from diagnosis.vocabulary import Phase, Witness

OWN_WITNESSES = (Witness.TOKENS, Witness.STEPS, Witness.METRICS, Witness.STACKS)
# A verdict is a few minutes behind the usage, and its columns are whole minutes.
LEAD_SECONDS, TRAIL_SECONDS = 60, 600
_CLASS_OF_PHASE = {
    "starting": "startup",
    "training": "productive",
    "redone": "redone",
    "pause": "pause",
    "stalled": "hang",
    "idle": "idle",
}
# Any other finding's loss is slowness.
_CLASS_OF_KIND = {
    "hang": "hang",
    "idle-gpu": "idle",
    "gpu-fault": "faulty",
    "loss-diverged": "redone",
}


def with_silent_starts(stretches: list[Stretch], starts: Iterable[float]) -> list[Stretch]:
    """Without GPU metrics, nothing is seen of a task from a pod's start to its first step."""
    silent: list[Stretch] = []
    for start in sorted(starts):
        after = (s for s in stretches if s.end > start + LEAD_SECONDS and s.phase != Phase.STARTING)
        if (first := next(after, None)) and 0 < first.start - start <= LONGEST_START_SECONDS:
            silent = painted(silent, [Stretch(start, first.start, Phase.STARTING)])
    return painted(silent, stretches)


def phases_of(stretches: Sequence[Stretch], witness: str) -> Iterator[PhaseSpan]:
    """Each stretch also reaches a little into the unjudged time on either side."""
    reached = -math.inf
    following = [*(each.start for each in stretches[1:]), math.inf]
    for stretch, next_start in zip(stretches, following, strict=False):
        name = _CLASS_OF_PHASE[stretch.phase]
        # Only a finding makes an hour a hang.
        beside = "unmeasured" if name == "hang" else name
        if (lead := max(stretch.start - LEAD_SECONDS, reached)) < stretch.start:
            yield PhaseSpan(lead, stretch.start, beside)
        yield PhaseSpan(stretch.start, stretch.end, name, witness in OWN_WITNESSES)
        reached = max(min(stretch.end + TRAIL_SECONDS, next_start - LEAD_SECONDS), stretch.end)
        if reached > stretch.end:
            yield PhaseSpan(stretch.end, reached, beside)


def class_of(finding: Finding, has_phases: bool = True) -> str:
    """Where a finding's loss goes. Phases tell which part of it was a hang."""
    if "hang" in finding.effects and not has_phases:
        return "hang"
    return _CLASS_OF_KIND.get(finding.kind, "slow")


def losses_of(findings: Iterable[Finding], has_phases: bool) -> list[LossSpan]:
    return [
        LossSpan(start, end, class_of(finding, has_phases), gpus)
        for finding in findings
        for start, end, gpus in finding.losses
    ]


def first_change(old: Iterable[Sequence[Any]], new: Iterable[Sequence[Any]]) -> float:
    """The earliest moment at which two lists of phases and losses differ."""
    before, after = ({(start, *rest): end for start, end, *rest in each} for each in (old, new))
    return min(
        (
            min(before.get(key, key[0]), after.get(key, key[0]))
            for key in before | after
            if before.get(key) != after.get(key)
        ),
        default=math.inf,
    )
