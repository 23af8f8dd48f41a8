"""Which saved charts a task has, and who may change them."""

from django.db.models import Q, QuerySet

from monitoring.custom.models import Chart
from tasks.access import Person, visible_teams
from tasks.models import Task

MOST_CHARTS = 50


def charts_of(task: Task) -> QuerySet[Chart]:
    """Its own charts and its team's defaults."""
    of_team = Q(team=task.team_id) if task.team_id else Q()
    return Chart.objects.filter(Q(task=task) | of_team)


def may_set_team_defaults(person: Person, task: Task) -> bool:
    """Seeing a task because it bears one's name is not enough."""
    return visible_teams(person).filter(tasks=task).exists()


def may_change(person: Person, task: Task, chart: Chart) -> bool:
    return not chart.team_id or may_set_team_defaults(person, task)


def owner_for(person: Person, task: Task, scope: str, chart: Chart | None) -> dict[str, object]:
    """The `task` and `team` of a chart of this scope. Raises ValueError with a sentence."""
    if scope == "team" and not task.team_id:
        raise ValueError("This task belongs to no team.")
    if scope == "team" and not may_set_team_defaults(person, task):
        raise ValueError("Only the team's members may set its defaults.")
    owner: dict[str, object] = {"task": None, "team": None}
    owner[scope] = task.team if scope == "team" else task
    others = Chart.objects.filter(**owner).exclude(pk__in=[chart.pk] if chart and chart.pk else [])
    if others.count() >= MOST_CHARTS:
        raise ValueError(f"A {scope} may have {MOST_CHARTS} charts at most.")
    return owner
