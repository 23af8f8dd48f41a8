"""Verdicts and findings, for other areas' pages."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone

from common.templatetags.ui import STATUS_TONES
from diagnosis.detectors import urgency
from diagnosis.models import Finding, Verdict
from diagnosis.vocabulary import State
from diagnosis.wording import suspect_name
from tasks.access import visible_tasks
from tasks.models import Cluster, Node, Task, Team
from tasks.models.runs import Status

register = template.Library()

LISTED = 8
NODE_LOOKBACK = timedelta(days=14)


@dataclass(frozen=True)
class Look:
    """How a verdict is shown."""

    label: str
    tone: str
    summary: str
    url: str
    alarming: bool = False


def look_of(task: Task) -> Look | None:
    verdict: Verdict | None = getattr(task, "verdict", None)
    url = f"{task.get_absolute_url()}findings/"
    if task.status == Status.PENDING or (task.started_at is None and verdict is None):
        return None
    if verdict is None:
        return Look("Not checked", "quiet", "Its first check is still to come.", url)
    state, summary = verdict.current()
    if state == State.ABNORMAL:
        return Look(verdict.get_kind_display(), tone(verdict.severity), summary, url, True)
    shade = {State.HEALTHY: "good", State.HAD_PROBLEMS: "warn", State.FAILED: "bad"}.get(
        state, "quiet"
    )
    if state == State.FAILED:
        explained = verdict.finding_id is not None
        return Look(verdict.get_kind_display() or "No cause found", shade, summary, url, explained)
    label = "No problems" if state == State.HEALTHY and not task.is_active else state.label
    return Look(label, shade, summary, url)


@register.filter
def tone(severity: str) -> str:
    return STATUS_TONES.get(severity, "quiet")


@register.filter
def suspect(entry: dict[str, str | None]) -> str:
    return suspect_name([entry])


@register.inclusion_tag("diagnosis/_badge.html")
def verdict_badge(task: Task) -> dict[str, Any]:
    """A word or two. In a list, select `verdict` with the tasks."""
    return {"look": look_of(task)}


@register.inclusion_tag("diagnosis/_sentence.html")
def verdict_sentence(task: Task) -> dict[str, Any]:
    """What is wrong with an abnormal task; nothing for the others."""
    return {"look": look_of(task)}


@register.inclusion_tag("diagnosis/_banner.html")
def verdict_banner(task: Task) -> dict[str, Any]:
    return {"look": look_of(task), "task": task}


@register.inclusion_tag("diagnosis/_open_findings.html", takes_context=True)
def open_findings(
    context: template.Context,
    cluster: Cluster | None = None,
    team: Team | None = None,
    node: Node | None = None,
    at: datetime | None = None,
) -> dict[str, Any]:
    """The viewer's findings that are open, or were `at` a moment; for a node, recent ones too."""
    tasks = visible_tasks(context["request"].user)
    if cluster:
        tasks = tasks.filter(cluster=cluster)
    if team:
        tasks = tasks.filter(team=team)
    findings = Finding.objects.filter(task__in=tasks).select_related("task")
    if at:
        findings = findings.filter(started_at__lte=at)
    if node:
        since = (at or timezone.now()) - NODE_LOOKBACK
        found = findings.filter(nodes=node).exclude(ended_at__lt=since)
    elif at:
        found = findings.exclude(ended_at__lte=at).exclude(muted_at__lte=at)
    else:
        found = findings.filter(ended_at=None, muted_at=None)
    ranked = sorted(found, key=lambda f: (f.ended_at is not None, urgency(f.severity, f.kind)))
    more = max(len(ranked) - LISTED, 0)
    return {"findings": ranked[:LISTED], "more": more, "node": node, "at": at}
