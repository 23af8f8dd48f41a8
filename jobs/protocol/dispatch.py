"""Hands each node's work to its agent once, and takes the result."""

import hashlib
import random
from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from agent import bundle
from agent.commands.output import MAX_OUTPUT_BYTES, shortened
from jobs import builtins, conf, rollout
from jobs.models import Agent, Job, Result
from jobs.protocol.messages import Poll, Report, storable

Status = Result.Status
_JITTER = 0.2
_BUSY_POLLS_PER_SECOND = 100
# A poll that was sent before the work started may arrive this much later.
_STALE_POLL = timedelta(seconds=60)
_POLLED = (
    *("work_id", "status", "started_at", "job_id", "job__slug", "job__cancelled_at"),
    *("job__slots", "job__slots_taken", "job__node_count"),
)


class GoneError(Exception):
    """The agent should forget this work. If it is still wanted, it will be offered again."""


def _results_for(agent: Agent, holding: list[str]) -> Iterable[Any]:
    concerns = Q(status__in=Result.OPEN) | Q(work_id__in=holding)
    return Result.objects.filter(concerns, node=agent.node_id).values_list(*_POLLED, named=True)


def poll(agent: Agent, message: Poll, has_work: bool) -> dict[str, Any]:
    interval = conf.POLL_SECONDS.value
    rows = _results_for(agent, message.holding) if has_work or message.holding else ()
    offers, cancel, wait = [], [], interval
    settings_underway = set()
    for row in rows:
        # Sooner while a job concerns the node, but a large job must not flood the console.
        wait = min(wait, interval / 2, max(1, row.job__node_count / _BUSY_POLLS_PER_SECOND))
        if row.status == Status.PENDING:
            # "On" and then "off" must reach a node in that order.
            if row.job__slots_taken < row.job__slots and row.job__slug not in settings_underway:
                offers.append(row.work_id.hex)
        elif row.work_id.hex in message.holding:
            if row.job__cancelled_at:
                cancel.append(row.work_id.hex)
        elif timezone.now() - row.started_at > _STALE_POLL:
            lost = Result.objects.filter(work_id=row.work_id, status=Status.RUNNING)
            why = "The agent took the command, but has since lost its record of it."
            rollout.close(lost, Status.UNKNOWN, why)
            rollout.advance(row.job_id)
        if row.job__slug in builtins.SETTINGS and row.status in Result.OPEN:
            settings_underway.add(row.job__slug)
    _note_presence(agent, message.agent.fields(), interval)
    wait *= random.uniform(1 - _JITTER, 1 + _JITTER)
    return {"poll_seconds": round(wait, 3), "offers": offers, "cancel": cancel}


def _note_presence(agent: Agent, about: dict[str, Any], interval: float) -> None:
    """Write at every other idle poll, unless there is news."""
    now = timezone.now()
    news = {name: value for name, value in about.items() if getattr(agent, name) != value}
    if news or (now - agent.last_seen_at).total_seconds() > 1.5 * interval:
        Agent.objects.filter(pk=agent.pk).update(last_seen_at=now, **news)


def start(agent: Agent, work_id: UUID, claim: str) -> dict[str, Any]:
    """Give the work to the first claim, and again only to that claim."""
    mine = Result.objects.filter(work_id=work_id, node=agent.node_id)
    result = mine.select_related("job").defer("stdout", "stderr", "job__content").first()
    if result is None:
        raise GoneError
    job = result.job
    if result.status == Status.PENDING:
        # A request that the agent gave up on may have got there first.
        if not (_take_slot(result, claim) or mine.filter(claim=claim).exists()):
            raise GoneError
    elif result.claim != claim:
        raise GoneError
    # The agent asks again only if it has not run the command. It reports that it never will.
    elif job.cancelled_at:
        return {"withdrawn": {"status": Status.CANCELLED, "message": "Not run: cancelled."}}
    elif result.status != Status.RUNNING or _is_overdue(result):
        why = "Not run: the agent was away for longer than the delivery time-out."
        return {"withdrawn": {"status": Status.UNREACHABLE, "message": why}}
    work = {**job.work, "timeout_seconds": job.timeout_seconds}
    if job.slug == builtins.UPGRADE:
        work["parameters"] = {"sha256": bundle.checksum()}
    return {"work": work}


def _is_overdue(result: Result) -> bool:
    assert result.started_at
    return timezone.now() - result.started_at > rollout.delivery_window(result.job)


@transaction.atomic
def _take_slot(result: Result, claim: str) -> bool:
    now = timezone.now()
    has_room = Job.objects.filter(pk=result.job_id, slots_taken__lt=F("slots"))
    waiting = Result.objects.filter(pk=result.pk, status=Status.PENDING)
    if not has_room.update(slots_taken=F("slots_taken") + 1, slots_changed_at=now):
        return False
    if not waiting.update(status=Status.RUNNING, claim=claim, started_at=now):
        transaction.set_rollback(True)
        return False
    return True


def report(agent: Agent, work_id: UUID, message: Report) -> None:
    """Record progress or the outcome. An outcome is final, but may replace `unknown`."""
    claimed = Result.objects.filter(work_id=work_id, node=agent.node_id, claim=message.claim)
    found = claimed.values_list("job_id", "job__slots", "job__node_count").first()
    if found is None:
        raise GoneError
    output = _output(message)
    if message.status == Status.RUNNING:
        claimed.filter(status=Status.RUNNING).update(**output)
        return
    if message.status == Status.UNKNOWN and not (message.stdout or message.stderr):
        output = {}
    claimed.filter(status__in=(Status.RUNNING, Status.UNKNOWN)).update(
        status=message.status,
        exit_code=message.exit_code,
        message=storable(message.message, 2000),
        ended_at=timezone.now(),
        **output,
    )
    job_id, slots, node_count = found
    # Once every node has a slot, only a failure or the last result changes anything.
    routine = message.status == Status.SUCCEEDED and slots >= node_count
    if not (routine and Result.objects.filter(job=job_id, status__in=Result.OPEN).exists()):
        rollout.advance(job_id)


def _output(message: Report) -> dict[str, Any]:
    output: dict[str, Any] = {
        "stdout": message.stdout,
        "stderr": message.stderr,
        "cut_bytes": message.cut_bytes,
    }
    both = message.stdout + message.stderr
    if "\0" in both or len(both.encode()) > MAX_OUTPUT_BYTES:
        output = shortened(output, MAX_OUTPUT_BYTES)
    text = f"{output['stdout']}\0{output['stderr']}".encode()
    return {**output, "output_digest": hashlib.sha256(text).hexdigest()[:32] if both else ""}
