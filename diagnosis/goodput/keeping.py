"""Keeps the stored classes in step with tasks' usage and verdicts."""

import logging
import math
import operator
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from django.db import transaction
from django.db.models import F, Q, QuerySet, Sum

from diagnosis.goodput import runs
from diagnosis.goodput.classes import STORED, LossSpan, PhaseSpan, classify
from diagnosis.goodput.models import Goodput, GoodputHour
from diagnosis.goodput.spans import (
    OWN_WITNESSES,
    first_change,
    losses_of,
    phases_of,
    with_silent_starts,
)
from diagnosis.models import Finding
from diagnosis.timeline import stretches_of
from diagnosis.tracking import moment
from diagnosis.verdicts import judge_afresh
from diagnosis.vocabulary import Witness
from monitoring.archiver.recount import add_columns
from monitoring.models import TaskSummary, Usage
from monitoring.usage.columns import HOUR, pack, unpack
from tasks.models import Pod, Task

log = logging.getLogger(__name__)

AT_ONCE = 100
_USAGE = ("gpu_hours", "busy_hours", "idle_hours", "faulty_hours")


class _Story(NamedTuple):
    goodput: Goodput
    phases: list[PhaseSpan]
    losses: list[LossSpan]
    changed_from: float


def outdated(tasks: QuerySet[Task]) -> QuerySet[Task]:
    """A task has no goodput until it is judged: utilization alone would flatter a hang."""
    judged = tasks.filter(summary__measured_at__gt=0, verdict__diagnosed_until__isnull=False)
    same_verdict = Q(summary__goodput__judged_at=F("verdict__judged_at")) | Q(
        verdict__judged_at=None
    )
    current = Q(summary__goodput__measured_at=F("summary__measured_at")) & same_verdict
    return judged.exclude(pk__in=judged.filter(current).values("pk"))


def refresh(tasks: QuerySet[Task], deadline: float = math.inf) -> None:
    """Bring these tasks' goodput up to date, newest first."""
    ids = list(outdated(tasks).order_by("-pk").values_list("pk", flat=True))
    for first in range(0, len(ids), AT_ONCE):
        _try_to_refresh(ids[first : first + AT_ONCE])
        if time.monotonic() > deadline:
            break


def take_in_earlier(deadline: float) -> None:
    """Give tasks whose usage has no columns yet their columns and phases, from their archives."""
    for task in Task.objects.filter(summary__measured_at=0).order_by("-pk")[:AT_ONCE]:
        try:
            if not add_columns(task, deadline):
                return
            judge_afresh(task)
        except Exception:  # One task's odd data must not hold up the queue.
            log.exception("Task %s's archive could not be read for its goodput.", task.pk)
        TaskSummary.objects.filter(task=task, measured_at=0).update(measured_at=time.time())
        if time.monotonic() > deadline:
            return


def _try_to_refresh(ids: list[int]) -> None:
    """One task's odd data must not cost the others their goodput."""
    tasks = Task.objects.filter(pk__in=ids).select_related("verdict", "summary__goodput")
    try:
        with transaction.atomic():
            _refresh(list(tasks.order_by("pk").select_for_update(of=["self"])))
    except Exception:
        if len(ids) == 1:
            log.exception("Task %s's goodput could not be added up.", ids[0])
        for pk in ids if len(ids) > 1 else ():
            _try_to_refresh([pk])


def _refresh(tasks: Sequence[Task]) -> None:
    findings = defaultdict(list)
    costly = Finding.objects.filter(task__in=tasks, gpu_hours_lost__gt=0)
    for finding in costly.only("task", "kind", "effects", "losses"):
        findings[finding.task_id].append(finding)
    starts = defaultdict(set)
    pods = Pod.objects.filter(task__in=tasks, task__verdict__witness__in=OWN_WITNESSES).order_by()
    for pk, started in pods.values_list("task", "started_at").distinct():
        if started:
            starts[pk].add(started.timestamp())
    stories = {task.pk: _story(task, findings[task.pk], starts[task.pk]) for task in tasks}
    wanted = reduce(
        operator.or_,
        (
            Q(task=pk, hour__gt=moment(story.changed_from - HOUR))
            for pk, story in stories.items()
            if story.changed_from < math.inf
        ),
        Q(goodput=None) | Q(measured_at__gt=F("goodput__measured_at")),
    )
    usage = Usage.objects.filter(task__in=tasks).exclude(columns=None)
    hours = [_hour(row, stories[row.task_id]) for row in usage.filter(wanted).defer("utilization")]
    _save(GoodputHour, hours)
    sums = [Sum(f"goodput__{name}", default=0) for name in STORED]
    for task, *totals in usage.values_list("task").annotate(*sums).order_by():
        for name, total in zip(STORED, totals, strict=True):
            setattr(stories[task].goodput, name, total)
    _save(Goodput, [story.goodput for story in stories.values()])


def _story(task: Task, findings: list[Finding], starts: set[float]) -> _Story:
    verdict, old = task.verdict, getattr(task.summary, "goodput", None)
    stretches = runs.with_fresh_starts(stretches_of(verdict), verdict.last_step)
    witness = (verdict.witness if stretches else "") or Witness.UTILIZATION
    earlier, stretches = runs.resumed(task, with_silent_starts(stretches, starts))
    if not old or old.judged_at != verdict.judged_at:
        runs.reconsider_next(task)
    phases, losses = list(phases_of(stretches, witness)), losses_of(findings, bool(stretches))
    goodput = Goodput(
        summary_id=task.pk,
        measured_at=task.summary.measured_at,
        judged_at=verdict.judged_at,
        spans=[*phases, *losses],
        witness=witness,
        resumes=earlier,
        steps_redone=runs.steps_redone(stretches),
    )
    same = old and (old.witness == Witness.UTILIZATION) == (witness == Witness.UTILIZATION)
    changed_from = first_change(old.spans, goodput.spans) if old and same else HOUR
    return _Story(goodput, phases, losses, changed_from)


def _hour(usage: Usage, story: _Story) -> GoodputHour:
    totals = np.array([getattr(usage, name) for name in _USAGE])
    proven = story.goodput.witness != Witness.UTILIZATION
    columns = unpack(usage.columns or b"", totals)
    found = classify(usage.hour.timestamp(), columns, story.phases, story.losses, proven)
    hours = dict(zip(STORED, found.sum(1).tolist(), strict=True))
    return GoodputHour(usage=usage, measured_at=usage.measured_at, columns=pack(found), **hours)


def _save(model: type[Goodput | GoodputHour], rows: list[Goodput] | list[GoodputHour]) -> None:
    key, *others = sorted(model._meta.fields, key=lambda field: not field.primary_key)
    model.objects.bulk_create(
        rows,  # type: ignore[arg-type]
        batch_size=500,
        update_conflicts=True,
        unique_fields=[key.name],
        update_fields=[field.name for field in others],
    )
