"""A straggler: one rank or GPU that the others wait for.

The task's own timings are the best witness, then a GPU's clock, then its power.
"""

from monitoring.diagnosis.detectors import straggler_gpus, straggler_ranks
from monitoring.diagnosis.episodes import Episode, Outcome
from monitoring.diagnosis.explain import absorbed, overlap
from monitoring.diagnosis.run import Run
from monitoring.diagnosis.thresholds import Thresholds

SLACK_SECONDS = 300


def detect(run: Run, limits: Thresholds) -> Outcome:
    by_rank = straggler_ranks.detect(run, limits)
    by_gpu = straggler_gpus.detect(run, limits)
    if by_rank.impossible and by_gpu.impossible:
        return Outcome(impossible=by_gpu.impossible)
    episodes: list[Episode] = []
    for episode in (*by_rank.episodes, *by_gpu.episodes):
        for index, earlier in enumerate(episodes):
            if overlap(earlier.span, episode.span, SLACK_SECONDS) and earlier.nodes & episode.nodes:
                episodes[index] = absorbed(earlier, episode)
                break
        else:
            episodes.append(episode)
    return Outcome(
        episodes,
        note=by_rank.impossible and "Judged by GPU clocks and power; no time per rank is reported.",
        remember={**(by_rank.remember or {}), **(by_gpu.remember or {})},
    )
