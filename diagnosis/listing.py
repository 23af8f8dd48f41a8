"""The page of all findings that the viewer may see."""

from collections.abc import Iterator
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db.models import Case, Count, Max, Q, QuerySet, When
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from common.formats import counted
from common.pages import page_of
from common.spreadsheets import csv_response
from common.times import parse_time
from diagnosis.detectors import kinds
from diagnosis.models import Finding
from diagnosis.vocabulary import Severity, rule_topic, weight
from diagnosis.wording import suspect_name
from tasks.access import Person, visible_tasks, visible_teams
from tasks.models import Cluster

STATES = {"open": Q(ended_at=None), "ended": Q(ended_at__isnull=False), "all": Q()}
MARKS = {
    "new": Q(acknowledged_at=None, muted_at=None),
    "acknowledged": Q(acknowledged_at__isnull=False),
    "muted": Q(muted_at__isnull=False),
}
SPANS = {
    "now-1h": "Last hour",
    "now-24h": "Last day",
    "now-7d": "Last week",
    "now-30d": "Last 30 days",
}
_COLUMNS = {
    "kind": "kind",
    "severity": "severity",
    "team": "task__team__name",
    "cluster": "task__cluster__name",
    "user": "task__user",
    "node": "nodes__name",
    "task": "task",
    "rule": "topic",
}
# Other pages link with these, and the form has no control for them.
_LINKED = ("user", "node", "task", "rule")
_URGENT_FIRST = Case(
    *(When(ended_at=None, muted_at=None, severity=each, then=-weight(each)) for each in Severity),
    When(ended_at=None, then=1),
    default=2,
)


class Filters(forms.Form):
    q = forms.CharField(max_length=300)
    state = forms.ChoiceField(choices=[(name, name) for name in STATES])
    severity = forms.ChoiceField(choices=Severity.choices)
    kind = forms.ChoiceField(choices=kinds)
    mark = forms.ChoiceField(choices=[(name, name.capitalize()) for name in MARKS])
    since = forms.CharField(max_length=40)
    team = forms.CharField()
    cluster = forms.CharField()
    user = forms.CharField()
    node = forms.CharField()
    task = forms.IntegerField(min_value=1, max_value=2**63 - 1)
    rule = forms.IntegerField(min_value=1)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        for field in self.fields.values():
            field.required = False
        self.full_clean()

    def clean_rule(self) -> str:
        return rule_topic(pk) if (pk := self.cleaned_data["rule"]) else ""

    def clean_since(self) -> Any:
        try:
            return (text := self.cleaned_data["since"]) and parse_time(text)
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    @property
    def chosen_state(self) -> str:
        return self.cleaned_data.get("state") or "open"

    def findings(self, person: Person) -> QuerySet[Finding]:
        """In any state. A filter that cannot be read lets nothing through."""
        given = {name: value for name, value in self.cleaned_data.items() if value}
        found = Finding.objects.filter(
            MARKS.get(given.get("mark", ""), Q()),
            task__in=visible_tasks(person),
            **{column: given[name] for name, column in _COLUMNS.items() if name in given},
        )
        if "since" in given:
            found = found.exclude(ended_at__lt=given["since"])
        for word in given.get("q", "").split():
            found = found.filter(
                Q(summary__icontains=word) | Q(task__name__icontains=word) | Q(task__user=word)
            )
        return found.none() if self.errors else found


def all_findings(request: HttpRequest) -> HttpResponse:
    filters = Filters(request)
    matching = filters.findings(request.user)
    found = matching.filter(STATES[filters.chosen_state]).select_related(
        "task__team", "task__cluster"
    )
    found = found.order_by(_URGENT_FIRST, "-started_at", "-pk").defer("losses", "evidence")
    if request.GET.get("format") == "csv" and not filters.errors:
        return csv_response("findings", _rows(found))
    counted_as = {name: Count("pk", filter=state) for name, state in STATES.items()}
    counts = matching.aggregate(newest=Max("pk"), **counted_as)
    clusters = list(Cluster.objects.values_list("name", flat=True))
    teams = list(visible_teams(request.user).values_list("name", flat=True))
    menus = [
        ("severity", "Any severity", dict(Severity.choices)),
        ("kind", "Any kind", dict(kinds())),
        ("mark", "Seen or not", {name: name.capitalize() for name in MARKS}),
        ("since", "Any time", SPANS if filters.chosen_state != "open" else {}),
        ("team", "Any team", {name: name for name in teams if teams[1:]}),
        ("cluster", "Any cluster", {name: name for name in clusters if clusters[1:]}),
    ]
    asked = {name: value for name, value in request.GET.items() if value}
    context = {
        "page": page_of(request, found),
        "state": filters.chosen_state,
        "counts": counts,
        "menus": [
            (name, blank, ({asked[name]: asked[name]} if name in asked else {}) | options)
            for name, blank, options in menus
            if options or name in asked
        ],
        "linked": [
            (name, asked[name], _without(request, name)) for name in _LINKED if name in asked
        ],
        "is_filtered": bool(asked.keys() & filters.fields.keys() - {"state"}),
        "problems": [f"{name}: {told[0]}" for name, told in filters.errors.items()],
    }
    return render(request, "diagnosis/list.html", context)


def _without(request: HttpRequest, name: str) -> str:
    query = request.GET.copy()
    del query[name]
    return f"?{query.urlencode()}"


def _rows(found: QuerySet[Finding]) -> Iterator[list[object]]:
    own = ["kind", "severity", "started_at", "ended_at", "summary", "cause"]
    marks = ["acknowledged_by", "muted_by"]
    of_task = ["task_id", "task", "cluster", "team", "user"]
    yield ["id", *of_task, *own, "gpu_hours_lost", *marks, "suspect", "url"]
    for finding in found.iterator():
        task = finding.task
        yield [
            *(finding.pk, task.pk, task.name, task.cluster.name, task.team, task.user),
            *(getattr(finding, name) for name in own),
            finding.gpu_hours_lost and round(finding.gpu_hours_lost, 3),
            *(getattr(finding, name) for name in marks),
            suspect_name(finding.suspects),
            settings.PUBLIC_URL + finding.get_absolute_url(),
        ]


@require_POST
def acknowledge(request: HttpRequest) -> HttpResponse:
    """The ticked findings, or with `up_to` all that the URL's filters showed."""
    filters = Filters(request)
    numbers = {
        name: [text for text in request.POST.getlist(name) if text.isdecimal() and len(text) < 19]
        for name in ("finding", "up_to")
    }
    if numbers["up_to"]:  # One that has opened since the page was read has not been seen.
        found = filters.findings(request.user).filter(STATES[filters.chosen_state])
        found = found.filter(pk__lte=numbers["up_to"][0])
    else:
        found = Finding.objects.filter(task__in=visible_tasks(request.user))
        found = found.filter(pk__in=numbers["finding"])
    count = found.filter(acknowledged_at=None).update(
        acknowledged_at=timezone.now(), acknowledged_by=request.user.get_username()
    )
    if count:
        messages.success(request, f"Acknowledged {counted(count, 'finding')}.")
    else:
        messages.warning(request, "Tick the findings that are not acknowledged yet.")
    return redirect(f"/findings/?{request.GET.urlencode()}")
