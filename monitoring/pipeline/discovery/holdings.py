"""Who held which GPU when, from the exporter's workload labels. No database, network or clock."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from monitoring.catalogue.vendors import Gpu, gpu_of
from monitoring.frames.samples import Labels
from monitoring.prometheus.dialect import HOST_LABELS, WorkloadLabels, own
from monitoring.prometheus.hosts import Hosts, Origin
from monitoring.prometheus.presence import Presence, Stretch, joined
from tasks.models import Task
from tasks.reporting.precedence import fitted
from tasks.sources.workloads import is_daemon, lends_gpus

# An exporter that is silent for no longer than this is taken to have missed nothing.
SILENCE_SECONDS = 3600


class Owner(NamedTuple):
    namespace: str = ""
    pod: str = ""
    slurm_job_id: str = ""


@dataclass(eq=False)
class Card:
    origin: Origin
    uuid: str
    index: str
    # Those of its newest series, and what they say.
    labels: Labels
    said: Gpu
    # When any series of it had samples, whoever held it.
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def last(self) -> float:
        return self.stretches[-1][1]

    def gpu(self, instance: str) -> str:
        """As `Pod.gpus` spells it."""
        return (self.uuid or self.index) + (f"/{instance}" if instance else "")


@dataclass
class Holding:
    owner: Owner
    card: Card
    gpu: str
    first: float
    last: float
    # The pod that a Slurm job runs in, where Slurm runs inside Kubernetes.
    inside: Owner | None = None


def card_key(labels: Labels, said: Gpu, hosts: Hosts) -> tuple[Origin, str, str]:
    return hosts.origin_of(labels), said.uuid, said.gpu


def pod_of(labels: Labels, workloads: WorkloadLabels) -> Owner | None:
    if not (found := workloads.pod_label_of(labels)):
        return None
    pod = labels[found[0]]
    is_exporter = found[0] == "pod" and pod in (labels.get(name) for name in HOST_LABELS)
    return None if is_exporter or is_daemon(pod) else Owner(labels.get(found[1], ""), pod)


def is_lent(labels: Labels, workloads: WorkloadLabels) -> bool:
    """Whether the pod that a GPU's series names only holds it for others."""
    pod = pod_of(labels, workloads)
    return bool(pod and _lends(pod, own(labels, "container")))


@lru_cache(maxsize=1024)
def _lends(pod: Owner, container: str) -> bool:
    return lends_gpus(pod.namespace, pod.pod, [container])


def owner_of(labels: Labels, said: Gpu, workloads: WorkloadLabels) -> Owner | None:
    if job := said.job.strip():
        return Owner(slurm_job_id=fitted(Task, "slurm_job_id", job))
    pod = pod_of(labels, workloads)
    return None if pod is None or _lends(pod, own(labels, "container")) else pod


def read_holdings(
    series: Iterable[Presence],
    workloads: WorkloadLabels,
    hosts: Hosts,
    interval: float,
    *,
    outages_count: bool = True,
) -> tuple[list[Card], list[Holding]]:
    """Without `outages_count`, a gap in all of the cluster's series parts nothing."""
    cards: dict[tuple[Origin, str, str], Card] = {}
    # By the card itself, since its exporter's address and host name change with a restart.
    held: defaultdict[tuple[Owner, Owner | None, object, str], list[tuple[Stretch, Card]]]
    held = defaultdict(list)
    heard: defaultdict[object, list[Stretch]] = defaultdict(list)
    for one in series:
        said = gpu_of(one.labels)
        key = card_key(one.labels, said, hosts)
        if not (key[1] or key[2].isdecimal()):
            continue  # A link or a switch.
        if card := cards.get(key):
            if one.stretches[-1][1] > card.last:
                card.labels, card.said = one.labels, said
            card.stretches = joined(card.stretches + one.stretches, 2.5 * interval)
        else:
            card = cards[key] = Card(*key, one.labels, said, one.stretches)
        heard[card.uuid or key] += one.stretches
        if owner := owner_of(one.labels, said, workloads):
            inside = pod_of(one.labels, workloads) if owner.slurm_job_id else None
            held[owner, inside, card.uuid or key, said.mig] += [(s, card) for s in one.stretches]

    of_card = cache(lambda identity: Timeline(heard[identity]))
    cluster = Timeline([each for card in cards.values() for each in card.stretches])
    holdings: list[Holding] = []
    for (owner, inside, identity, instance), parts in held.items():
        previous: Holding | None = None
        for (first, last), card in sorted(parts, key=lambda part: part[0]):
            if previous:
                gap = (previous.last + interval / 2, first - interval / 2)
                # Labels that drop out for a scrape or two are a known fault of the exporter.
                blip = first - previous.last <= 3.5 * interval
                excused = first - previous.last <= SILENCE_SECONDS or not (
                    outages_count or cluster.touches(gap)
                )
                if blip or (excused and not of_card(identity).touches(gap)):
                    if last > previous.last:
                        previous.last, previous.card = last, card
                    continue
            previous = Holding(owner, card, card.gpu(instance), first, last, inside)
            holdings.append(previous)
    return list(cards.values()), holdings


class Timeline:
    def __init__(self, stretches: list[Stretch]) -> None:
        stretches = sorted(stretches)
        self._firsts = [first for first, _ in stretches]
        self._reach = list(accumulate((last for _, last in stretches), max))

    def touches(self, span: Stretch) -> bool:
        begun = bisect_left(self._firsts, span[1])
        return begun > 0 and self._reach[begun - 1] > span[0]
