"""The Monitoring tab. The page is a frame: its charts come from the API."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from monitoring.catalogue import PANELS, panels_of
from monitoring.catalogue.types import Category
from monitoring.charts.replies import is_warm
from monitoring.web.tab.places import Place, places_of
from tasks.models import Task
from tasks.pages import task_or_404

PLACES_PER_PAGE = 50
PERSPECTIVE_ICONS = {
    "task": "activity-heartbeat",
    "pod": "cpu",
    "node": "server",
    "custom": "chart-line",
}


@dataclass
class Choice:
    """What the URL asks to see. What it gets wrong falls back to a default, and is said."""

    task: Task
    perspective: str = "task"
    category: str = Category.GPU_RDMA
    place: str = ""
    places: list[Place] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def needs_place(self) -> bool:
        return self.perspective in ("pod", "node")

    @property
    def noun(self) -> str:
        return self.task.pod_noun if self.perspective == "pod" else self.perspective

    def query(self, perspective: str = "", category: str = "", place: str | None = None) -> str:
        """The query string for this choice with some of it changed."""
        perspective = perspective or self.perspective
        place = self.place if place is None else place
        given = {"perspective": perspective, "category": category or self.category}
        if perspective == "custom":
            del given["category"]
        return urlencode(given | ({perspective: place} if place else {}))

    def url(self, perspective: str = "", category: str = "", place: str | None = None) -> str:
        return f"/tasks/{self.task.pk}/monitoring/?{self.query(perspective, category, place)}"


def read_choice(task: Task, given: QueryDict) -> Choice:
    choice = Choice(task)
    implied = next((name for name in ("pod", "node") if given.get(name)), "task")
    if (perspective := given.get("perspective") or implied) in PERSPECTIVE_ICONS:
        choice.perspective = perspective
    else:
        choice.problems.append(f"There is no perspective “{perspective}”, so this is the task's.")
    linked = PANELS.get(given.get("panel", "").partition(":")[0])
    category = given.get("category") or (linked.category if linked else choice.category)
    if category in list(Category):
        choice.category = category
    else:
        choice.problems.append(f"There is no category “{category}”, so this is GPU & RDMA.")
    if choice.needs_place and (places := places_of(task, choice.perspective)):
        choice.places, choice.place = places, given.get(choice.perspective) or places[0].name
        names = {p.title: p.name for p in places} | {p.name: p.name for p in places}
        choice.place = names.get(choice.place, choice.place)
        if choice.place not in names:
            choice.problems.append(
                f"This task has no {choice.noun} “{choice.place}”, so this is {places[0].title}."
            )
            choice.place = places[0].name
    return choice


def _perspective_links(choice: Choice) -> list[dict[str, Any]]:
    titles = {
        "task": "Task Level",
        "pod": f"{choice.task.pod_noun.capitalize()} Level",
        "node": "Node Level",
        "custom": "Custom",
    }
    # From a pod, Node Level opens on its node, and the other way round.
    shown = next((place for place in choice.places if place.name == choice.place), None)
    partner = shown.partners[-1] if shown and shown.partners else ""
    places = {"pod": partner, "node": partner, choice.perspective: choice.place}
    return [
        {
            "title": titles[name],
            "icon": icon,
            "url": choice.url(name, place=places.get(name, "")),
            "current": name == choice.perspective,
        }
        for name, icon in PERSPECTIVE_ICONS.items()
    ]


def _places_page(choice: Choice, search: str = "", number: str | None = None) -> dict[str, Any]:
    found = [place for place in choice.places if place.matches(search)]
    page = Paginator(found, PLACES_PER_PAGE).get_page(number)
    more = urlencode({"q": search, "page": page.number + 1})
    return {
        "choice": choice,
        "places": [(place, choice.url(place=place.name)) for place in page],
        "more_url": f"{_search_url(choice)}&{more}" if page.has_next() else "",
    }


def _search_url(choice: Choice) -> str:
    return f"/tasks/{choice.task.pk}/monitoring/places/?{choice.query()}"


def _picker(choice: Choice) -> dict[str, Any]:
    names = [place.name for place in choice.places]
    at = names.index(choice.place)
    return {
        "noun": choice.noun,
        "title": choice.places[at].title,
        "position": at + 1,
        "count": len(names),
        "previous": choice.url(place=names[at - 1]) if at else "",
        "next": choice.url(place=names[at + 1]) if at + 1 < len(names) else "",
        "search_url": _search_url(choice),
    }


def _board(choice: Choice) -> dict[str, Any]:
    """The arguments of `charts/_board.html`."""
    task = choice.task
    place = f"?{urlencode({choice.perspective: choice.place})}" if choice.place else ""
    has_heatmap = choice.perspective == "task" and (task.gpu_count or 0) > 1
    panels = [] if choice.perspective == "custom" else panels_of(choice.category)
    return {
        "url": f"/api/v1/tasks/{task.pk}/metrics/?{choice.query()}",
        "events_url": f"/api/v1/tasks/{task.pk}/events/{place}",
        "alert_url": f"/tasks/{task.pk}/alerts/new/{place}",
        "pod_url": choice.url("pod", place=""),
        "node_url": choice.url("node", place=""),
        "drawn_ahead": (choice.perspective, choice.category) == ("task", Category.GPU_RDMA)
        and is_warm(task),
        "compact": choice.category == Category.ANOMALIES and bool(panels),
        "panels": [
            {"id": panel.id, "title": panel.title, "heatmap": panel.heatmap and has_heatmap}
            for panel in panels
        ],
    }


def monitoring_tab(request: HttpRequest, pk: int) -> HttpResponse:
    choice = read_choice(task_or_404(request, pk), request.GET)
    categories = [
        {"title": one.label, "url": choice.url(category=one), "current": one == choice.category}
        for one in Category
    ]
    context = {
        "task": choice.task,
        "tab": "monitoring",
        "perspectives": _perspective_links(choice),
        "categories": categories,
        "picker": choice.place and _picker(choice),
        "nothing_placed": f"This task has no {choice.noun} yet",
        **_places_page(choice),
        **_board(choice),
    }
    return render(request, "tab/monitoring.html", context)


def picker_places(request: HttpRequest, pk: int) -> HttpResponse:
    choice = read_choice(task_or_404(request, pk), request.GET)
    context = _places_page(choice, request.GET.get("q", ""), request.GET.get("page"))
    return render(request, "tab/_places.html", context)
