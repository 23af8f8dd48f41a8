"""The pods or nodes that the tab's picker offers."""

from collections import defaultdict
from dataclasses import dataclass

from common.formats import counted, natural
from tasks.models import Task


@dataclass(frozen=True)
class Place:
    name: str
    title: str  # Its given name, if it has one.
    detail: str
    # A pod's nodes or a node's pods: a search finds it by these too.
    partners: tuple[str, ...]

    def matches(self, search: str) -> bool:
        text = " ".join((self.name, self.title, self.detail, *self.partners)).casefold()
        return all(word in text for word in search.casefold().split())


def places_of(task: Task, perspective: str) -> list[Place]:
    """One entry for each pod name or each node, however many attempts there were."""
    partners: dict[str, list[str | None]] = defaultdict(list)
    pod_titles: dict[str | None, str] = {}
    node_titles: dict[str | None, str] = {}
    for pod, pod_title, node, node_title in task.pods.order_by("started_at").values_list(
        "name", "given_name", "node__name", "node__given_name"
    ):
        pod_titles[pod], node_titles[node] = pod_title or pod, node_title or node or "no node yet"
        if perspective == "pod":
            partners[pod].append(node)
        elif node:
            partners[node].append(pod)
    places, titles = [], node_titles if perspective == "node" else pod_titles
    for name in sorted(partners, key=lambda name: natural(titles[name])):
        known = tuple(dict.fromkeys(filter(None, partners[name])))
        if perspective == "node":
            detail = pod_titles[known[0]] if len(known) == 1 else counted(len(known), task.pod_noun)
        else:
            detail = node_titles[partners[name][-1]]
            if len(partners[name]) > 1:
                detail += f", {len(partners[name])} attempts"
        places.append(Place(name, titles[name], detail, known))
    return places
