"""A run across its restarts: those inside one task, and tasks that carry on from an earlier one."""

import math
from collections.abc import Sequence
from datetime import timedelta
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from django.db.models import Max, Q, QuerySet
from msgspec.structs import replace

from diagnosis.goodput.models import Goodput
from diagnosis.timeline import ANEW, Stretch, stretches_of
from diagnosis.vocabulary import Phase
from tasks.models import Status, Task

LONGEST_WAIT = timedelta(days=7)
# Step numbers are sampled, so two that are this much training apart may be the same.
SLACK_SECONDS = 180
MOST_TASKS = 200
LEAST_SAVES = 2
FURTHER = 1.15  # Runs of one length end about this far apart, by their sampled steps.


class Advice(NamedTuple):
    """How often to save, by Young's rule."""

    interval_seconds: float
    present_interval_seconds: float
    save_seconds: float
    seconds_between_failures: float
    failures: int


def _namesakes(task: Task) -> QuerySet[Task]:
    alike = Q(name=task.name) | Q(job=task.job) if task.job else Q(name=task.name)
    owner = {"cluster": task.cluster_id, "team": task.team_id, "user": task.user}
    return Task.objects.filter(alike, **owner, verdict__last_step__isnull=False).exclude(pk=task.pk)


def with_fresh_starts(stretches: list[Stretch], last_step: float | None) -> list[Stretch]:
    """A count from zero was a restart if it went further than before. Else it was another run."""
    anew = [each for each in stretches if each.reason == ANEW]
    if not anew or (last_step or 0) <= FURTHER * max(each.steps for each in anew):
        return stretches
    return [replace(s, phase=Phase.REDONE) if s.reason == ANEW else s for s in stretches]


def steps_redone(stretches: list[Stretch]) -> int:
    """Each part that pauses leave of a stretch has the steps of the whole."""
    parts = (each for each in stretches if each.phase not in ("pause", "stalled", "idle"))
    whole = groupby(parts, lambda each: (each.phase, each.steps))
    return sum(steps for (phase, steps), _ in whole if phase == "redone")


def resumed(task: Task, stretches: list[Stretch]) -> tuple[Task | None, list[Stretch]]:
    """Return the task that this one resumes, and its stretches with that one's steps as redone."""
    first, last = task.verdict.first_step, task.verdict.last_step
    seconds = sum(s.end - s.start for s in stretches if s.phase in ("training", "redone"))
    if first is None or last is None or not (task.started_at and seconds and last > first):
        return None, stretches
    rate = (last - first + steps_redone(stretches)) / seconds
    slack = rate * SLACK_SECONDS
    if first <= slack:
        return None, stretches
    began = task.started_at
    before = _namesakes(task).filter(started_at__lt=began, ended_at__gt=began - LONGEST_WAIT)
    earlier = before.filter(ended_at__lte=began + timedelta(minutes=1)).order_by("ended_at").last()
    if not earlier:
        return None, stretches
    reached = earlier.verdict.last_step or 0
    # After a success, going back to an old checkpoint begins another experiment.
    lowest = reached if earlier.status == Status.SUCCEEDED else earlier.verdict.first_step or 0
    if not lowest - slack <= first <= reached + slack:
        return None, stretches
    return earlier, _redoing(stretches, (reached - first) / rate, rate)


def _redoing(stretches: list[Stretch], seconds: float, rate: float) -> list[Stretch]:
    marked = []
    trained = sum(each.end - each.start for each in stretches if each.phase == "training")
    steps = round(min(seconds, trained) * rate)
    for each in stretches:
        until = min(each.start + seconds, each.end) if each.phase == "training" else each.start
        if until > each.start:
            marked.append(replace(each, end=until, phase=Phase.REDONE, steps=steps))
            seconds -= until - each.start
        if until < each.end:
            marked.append(replace(each, start=max(until, each.start)))
    return marked


def reconsider_next(task: Task) -> None:
    """History is judged newest first, so the task that resumes this one may not know of it."""
    if task.ended_at and task.verdict.last_step is not None:
        later = _namesakes(task).filter(started_at__gt=task.started_at).order_by("started_at")
        Goodput.objects.filter(pk__in=list(later.values_list("pk", flat=True)[:1])).update(
            measured_at=0
        )


def tasks_of_run(task: Task) -> list[Task]:
    """The tasks of its run, in order. They have one owner, so whoever sees one sees all."""
    alike = _namesakes(task).filter(summary__goodput__resumes__isnull=False)
    links = dict(alike.values_list("pk", "summary__goodput__resumes"))
    links |= Goodput.objects.filter(pk=task.pk).exclude(resumes=None).values_list("pk", "resumes")
    ids = [task.pk]
    for step, end in ((links, 0), ({old: new for new, old in links.items()}, -1)):
        while ids[end] in step and len(ids) < MOST_TASKS:
            ids.insert(len(ids) * -end, step[ids[end]])
    owned = Task.objects.filter(pk__in=ids, team=task.team_id, user=task.user)
    found = owned.select_related("verdict", "summary__goodput").defer("verdict__memory")
    return list(found.annotate(attempts=Max("pods__attempt")).order_by("started_at"))


def restarts(run: Sequence[Task]) -> int:
    """A process that restarts inside its pod shows only in the task's steps."""
    count = len(run) - 1
    for task in run:
        phases = [each.phase for each in _stretches(task) if each.phase != "pause"]
        seen = sum(
            after != before and before != "starting" and after in ("starting", "redone")
            for before, after in pairwise(phases)
        )
        count += max(seen, (getattr(task, "attempts", None) or 1) - 1)
    return count


def checkpoint_advice(run: Sequence[Task]) -> Advice | None:
    """None until the run has shown some saves and been interrupted."""
    lives = [_stretches(task) for task in run]
    saves = [[s for s in own if (s.phase, s.reason) == ("pause", "saving")] for own in lives]
    gaps = [later.start - earlier.end for own in saves for earlier, later in pairwise(own)]
    failures = restarts(run) + (run[-1].status == Status.FAILED)
    if len(gaps) < LEAST_SAVES - 1 or not failures:
        return None
    save = median(each.end - each.start for own in saves for each in own)
    between = sum(each.end - each.start for own in lives for each in own) / failures
    return Advice(math.sqrt(2 * save * between), median(gaps), save, between, failures)


def _stretches(task: Task) -> list[Stretch]:
    return stretches_of(task.verdict) if hasattr(task, "verdict") else []
