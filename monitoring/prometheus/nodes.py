"""Which of the console's nodes a series comes from. Exporters rarely say so plainly."""

import ipaddress
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from monitoring.frames.rows import Rows
from monitoring.frames.samples import Labels
from monitoring.prometheus.hosts import TENANT, Origin, Witness, host_of, is_machine, plain_name
from monitoring.prometheus.survey import Survey
from tasks.models import Cluster
from tasks.reporting.nodes import is_address

_MOST_HOUSED = 64


def known_nodes(cluster: Cluster) -> dict[str, list[str]]:
    """Return each node's name with its addresses. A new name may be its new host name."""
    rows = cluster.nodes.order_by().values_list("name", "addresses", "given_name")
    return {name: [*addresses, given] if given else addresses for name, addresses, given in rows}


def _normal(text: str) -> str:
    return (
        ipaddress.ip_address(text).compressed if ":" in text and is_address(text) else text.lower()
    )


def _unambiguous(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    found = defaultdict(set)
    for key, name in pairs:
        found[key].add(name)
    return {key: names.pop() for key, names in found.items() if len(names) == 1}


class NodeDirectory:
    """Resolves origins to known nodes, by exact matches only: gpu-1 is never gpu-10."""

    def __init__(self, nodes: Mapping[str, Sequence[str]], survey: Survey) -> None:
        self.hosts = survey.hosts
        self._names = {name.lower(): name for name in nodes}
        self._short_names = _unambiguous(
            (name.lower().partition(".")[0], name)
            for name in nodes
            if "." in name and not is_address(name)
        )
        self._addresses = _unambiguous(
            (_normal(address), name) for name, addresses in nodes.items() for address in addresses
        )
        self._resolved: dict[Origin, str] = {}
        self._housed: dict[Rows, Rows | None] = {}

    def __len__(self) -> int:
        return len(self._names)

    def node_of(self, labels: Labels) -> str:
        """Return the known node that a series is from, or "". Of several in turn, the last."""
        return self.resolve(self.origin_of(labels))

    def nodes_of(self, labels: Labels) -> list[str]:
        """Return each known node that a series has been from."""
        turns = [labels | {TENANT: name} for _, name in self.hosts.tenancy_of(labels)]
        return list(map(self.node_of, turns or [labels]))

    def origin_of(self, labels: Labels) -> Origin:
        return self.hosts.origin_of(self.hosts.as_of(labels, math.inf))

    def resolve(self, origin: Origin) -> str:
        if origin not in self._resolved:
            self._resolved[origin] = self._look_up(*origin)
        return self._resolved[origin]

    def housed(self, rows: Rows) -> Rows | None:
        """Give their nodes to the rows that were stored before those were known, if any were."""
        if rows in (remembered := self._housed):
            return remembered[rows]
        homes = {each: self.resolve(each) for each in rows.index_by("origin") if each}
        known = None
        if any(homes.values()):
            known = Rows.of(
                row._replace(node=home, origin=()) if (home := homes.get(row.origin)) else row
                for row in rows
            )
        if len(self._housed) >= _MOST_HOUSED:
            self._housed = {}
        self._housed[rows] = known
        return known

    def best_name(self, origin: Origin) -> str:
        """Return what to call a node, also one that is not known yet; "" if nothing names it."""
        named, instance, host = origin
        address = host_of(instance)
        kube, unames, gpus = (each.sole_name(address) for each in self.hosts.by_address)
        own = self.hosts.by_target.sole_name(instance)
        candidates = (named, kube, own, unames, host if is_machine(host) else "", gpus, address)
        return self.resolve(origin) or next(filter(None, candidates), "")

    def _look_up(self, named: str, instance: str, host: str) -> str:
        address, by_target = host_of(instance), self.hosts.by_target
        own = by_target.sole_name(instance)
        if found := self._by_name(named) or self._by_name(own):
            return found
        # A node label that names some other node rules out the one that the address suggests:
        # one target, such as kube-state-metrics, can speak for many nodes.
        if named and not host and not own:
            return self._addresses.get(_normal(named), "")
        if found := self._addresses.get(instance.lower()) or self._by_name(
            host if host != "localhost" else ""
        ):
            return found
        if address in self.hosts.tenancies:
            return ""
        for witness in self.hosts.by_address:
            if found := self._by_name(witness.sole_name(address)):
                return found
        stored = self._addresses.get(_normal(address), "")
        if any(_has_moved(stored, address, each) for each in self.hosts.by_address[:2]):
            return ""
        return stored or self._by_name(address)

    def _by_name(self, name: str) -> str:
        """Match a name to a known one. Short and fully qualified forms get mixed."""
        name = name.lower()
        if found := self._names.get(name):
            return found
        if name in self._addresses and name not in self._short_names and not is_address(name):
            return self._addresses[name]
        if "." not in name:
            return self._short_names.get(name, "")
        return "" if is_address(name) else self._names.get(name.partition(".")[0], "")


def _has_moved(node: str, address: str, witness: Witness) -> bool:
    """Whether the node is elsewhere now, and another machine has the address that it once had."""
    name, there = plain_name(node), witness.names.get(address)
    return bool(there and name not in there and name in witness.knows)
