"""The nodes behind the GPUs: what to call them, and what Prometheus knows of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from monitoring.catalogue.vendors import VENDORS
from monitoring.pipeline.discovery.holdings import Card, Holding
from monitoring.pipeline.discovery.kube_state import Life
from monitoring.prometheus.dialect import own
from monitoring.prometheus.discovery import Queries
from monitoring.prometheus.hosts import Origin, host_of, is_machine
from monitoring.prometheus.nodes import NodeDirectory, known_nodes
from tasks.models import Cluster
from tasks.reporting import NodeReport
from tasks.reporting.nodes import is_address

_GPU_RESOURCES = tuple(re.sub(r"\W", "_", vendor.resource) for vendor in VENDORS)


class Machines:
    def __init__(self, cluster: Cluster, queries: Queries, cards: list[Card]) -> None:
        self._queries = queries
        rows = list(cluster.nodes.order_by().values_list("name", "gpu_indices"))
        addresses = known_nodes(cluster)
        self.directory = NodeDirectory(addresses, queries.survey)
        self._by_names = NodeDirectory(dict.fromkeys(addresses, ()), queries.survey)
        self._known_cards = {uuid: name for name, indices in rows for uuid in indices}
        self._has_cards = set(self._known_cards.values())
        self._cards: defaultdict[Origin, list[Card]] = defaultdict(list)
        for card in cards:
            self._cards[card.origin].append(card)
        self._names = {origin: self._name(origin) for origin in self._cards}

    def node_of(self, card: Card) -> str:
        return self._names[card.origin]

    def _name(self, origin: Origin) -> str:
        remembered = [self._known_cards.get(card.uuid, "") for card in self._cards[origin]]
        named, instance, host = origin
        if not is_machine(host):
            host = ""
        origin = (named, instance, host)
        if found := self._by_names.resolve(origin):
            return found
        found = self.directory.resolve(origin)
        # An exporter's address passes to another pod, and one address may serve many ports.
        has_other_cards = found in self._has_cards and found not in remembered
        if found and not ((named or host) and has_other_cards):
            return found
        name = self._by_names.best_name(origin)
        return name if named or host else next(filter(None, remembered), name)

    def learn(self, assigned: Iterable[tuple[Holding, Life | None]]) -> None:
        """A pod's node is the node of its GPUs' exporter, whatever that calls itself."""
        for held, life in assigned:
            if life and life.node:
                self._names[held.card.origin] = life.node
        nameless = {name for name in self._names.values() if is_address(name)}
        if nameless:
            pods = self._queries.pods_at(nameless)
            homes = {labels["pod_ip"]: own(labels, "node") for labels, _ in pods}
            self._names = {key: homes.get(name) or name for key, name in self._names.items()}

    def reports(self, lives: Iterable[Life]) -> dict[str, NodeReport]:
        nodes: dict[str, NodeReport] = {}
        for life in lives:
            if life.node:
                node = nodes.setdefault(life.node, NodeReport(name=life.node))
                node.addresses = [life.host_ip] if is_address(life.host_ip) else node.addresses
        in_kubernetes = bool(self._queries.survey.findings.identities.get("kube_node_info"))
        served = {(host_of(origin[1]), name) for origin, name in self._names.items()}
        nodes_at = Counter(address for address, _ in served)
        for origin in sorted(self._cards, key=lambda key: max(c.last for c in self._cards[key])):
            if not (name := self._names[origin]):
                continue
            node = nodes.setdefault(name, NodeReport(name=name))
            address = host_of(origin[1])
            # In Kubernetes it is the exporter's own address, kept only where nothing else links it.
            needed = name not in (origin[0], origin[2]) or not in_kubernetes
            if needed and address not in ("", name) and nodes_at[address] == 1:
                node.addresses = [*node.addresses, address]
            _describe_cards(node, self._cards[origin])
        return nodes

    def add_present_state(self, nodes: dict[str, NodeReport]) -> bool:
        """Add status and size. Return whether kube-state-metrics listed the cluster's nodes."""
        queries = self._queries
        conditions = queries.of_nodes("status_condition", "condition", ["Ready"])
        if conditions:
            self._add_kubernetes(nodes, {own(row, "node"): row for row, on in conditions if on})
        if any(not node.cpu_cores for node in nodes.values()):
            addresses = {name: node.addresses for name, node in nodes.items()}
            directory = NodeDirectory(addresses, queries.survey)
            for labels, cores in queries.machine_cores():
                if node := nodes.get(directory.node_of(labels)):
                    node.cpu_cores = node.cpu_cores or cores
            for labels, size in queries.machine_memory():
                if (node := nodes.get(directory.node_of(labels))) and 0 < size < 2**62:
                    node.memory_bytes = node.memory_bytes or int(size)
        return bool(conditions)

    def _add_kubernetes(
        self, nodes: dict[str, NodeReport], ready: dict[str, dict[str, str]]
    ) -> None:
        queries = self._queries
        resources = ("cpu", "memory", *_GPU_RESOURCES)
        capacity = {
            (own(labels, "node"), labels["resource"]): value
            for labels, value in queries.of_nodes("status_capacity", "resource", resources)
            if 0 < value < 2**62
        }
        cordoned = {own(row, "node") for row, on in queries.of_nodes("spec_unschedulable") if on}
        addresses = {
            own(row, "node"): row.get("internal_ip") for row, _ in queries.of_nodes("info")
        }
        for name, condition in ready.items():
            gpus = max(capacity.get((name, resource), 0) for resource in _GPU_RESOURCES)
            if not (gpus or name in nodes or self._by_names.resolve((name, "", ""))):
                continue
            node = nodes.setdefault(name, NodeReport(name=name))
            is_ready = condition.get("status") == "true"
            node.status = ("cordoned" if name in cordoned else "ready") if is_ready else "not-ready"
            if address := addresses.get(name):
                node.addresses = list(dict.fromkeys([address, *node.addresses]))
            if gpus:
                node.gpu_count = int(min(gpus, 2**30))
            if cores := capacity.get((name, "cpu")):
                node.cpu_cores = cores
            if size := capacity.get((name, "memory")):
                node.memory_bytes = int(size)


def _describe_cards(node: NodeReport, cards: list[Card]) -> None:
    indices = {card.uuid: card.index for card in cards if card.uuid and card.index}
    if indices:
        node.gpu_indices = {**(node.gpu_indices or {}), **indices}
    else:
        node.gpu_count = len(cards)
    newest = max(cards, key=lambda card: card.last).said
    models = Counter(card.said.model for card in cards)
    node.gpu_model = min(models, key=lambda model: (-models[model], model)) or node.gpu_model
    node.gpu_driver = newest.driver or node.gpu_driver
