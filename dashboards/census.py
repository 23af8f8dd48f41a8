"""The state of every GPU card over a short window. Pure: `readings.py` does the loading."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitoring.attribution.attribute import Attribution, by_device
from monitoring.attribution.devices import rosters
from monitoring.attribution.placements import Placement, Placements
from monitoring.catalogue.faults import FOLLOWERS, standing_xids, vanished
from monitoring.catalogue.types import Per
from monitoring.frames.frame import Frame, Mask, Matrix, Row, Window
from monitoring.xids import FELL_OFF_THE_BUS

RECENT_SECONDS = 300


class Card(NamedTuple):
    """A slot, so that a replaced card is still one GPU."""

    node: str
    gpu: str  # The exporter's index.


@dataclass(frozen=True)
class Readings:
    """What is known of a cluster over a window. Frames have a row for each device and owner."""

    window: Window
    now: float
    # Cards that should be there, whether or not they report, and what their UUIDs are.
    inventory: Collection[Card]
    uuids: Mapping[str, Card]
    # Their `pod` is unique in the cluster: see `worker_key`.
    placements: Placements
    utilization: Frame
    temperature: Frame
    xid: Frame
    lost: Frame
    stale: Frame
    remap_failed: Frame
    unhealthy: Frame
    throttled: Frame
    hardware_xids: Collection[int]
    idle_below_percent: float
    interval_seconds: float = 30
    # For cards whose code only follows another: that one, from their stored events.
    earlier_xids: Mapping[Card, int] = field(default_factory=dict)
    # From when to when a card had a fault that the kernel logged, which no exporter need show.
    logged: Sequence[tuple[Card, float, float]] = ()
    # The nodes that joined the cluster within the window, and when.
    joined: Mapping[str, float] = field(default_factory=dict)


def worker_key(task_id: int, pod_name: str) -> str:
    return f"{task_id}/{pod_name}"


def task_id_of(placement: Placement) -> int:
    return int(placement.pod.partition("/")[0])


@dataclass
class Holder:
    """A pod's attempt that holds GPUs."""

    placement: Placement
    running: Mask
    devices: int  # Whole cards or MIG instances.
    cards: set[int]  # Rows of the census's arrays.
    unidentified: int  # GPUs that it holds on its node, with no telling which.
    rows: list[int]  # Of `Census.held`.


class Census:
    """Arrays have a row for each of `cards` and a column for each of the window's times."""

    def __init__(self, readings: Readings) -> None:
        self.readings, self.window = readings, readings.window
        self.times = np.minimum(self.window.times, readings.now)
        frames = (readings.utilization, readings.temperature, readings.lost)
        lists = {frame.rows for frame in frames}
        seen = {Card(row.node, row.gpu) for rows in lists for row in rows if row.node}
        self.cards = sorted(seen.union(readings.inventory), key=_in_order)
        self.numbers = {card: number for number, card in enumerate(self.cards)}
        self.nodes, self.node_of = np.unique([c.node for c in self.cards], return_inverse=True)
        # A slow scrape must not make every GPU look silent between its samples.
        seconds = max(RECENT_SECONDS, 2.5 * readings.interval_seconds)
        self.recent_columns = max(int(seconds // self.window.step), 1)
        self._places: dict[tuple[Row, ...], tuple[list[int], list[int]]] = {}

    def _places_of(self, rows: tuple[Row, ...]) -> tuple[list[int], list[int]]:
        """Which of the rows are of some card, and of which. Most signals have the same rows."""
        if rows not in self._places:
            numbers = [self.numbers.get(Card(row.node, row.gpu), -1) for row in rows]
            kept = [place for place, number in enumerate(numbers) if number >= 0]
            self._places[rows] = kept, [numbers[place] for place in kept]
        return self._places[rows]

    def _by_card(self, frame: Frame, combine: str = "max", *, peaks: bool = False) -> Matrix:
        frame = by_device(frame)
        kept, numbers = self._places_of(frame.rows)
        frame = frame.take(kept)
        cells = frame.high if peaks else frame.values
        values = np.full((len(self.cards), self.window.count), np.nan, np.float32)
        if len(set(numbers)) == len(numbers):
            values[numbers] = cells
        elif combine == "max":
            np.fmax.at(values, numbers, cells)
        else:
            total, count = np.zeros_like(values), np.zeros_like(values)
            np.add.at(total, numbers, np.nan_to_num(cells))
            np.add.at(count, numbers, frame.known)
            np.divide(total, count, out=values, where=count > 0)
        return values

    def recently(self, happened: Mask) -> Mask:
        recent = happened.copy()
        changing = np.flatnonzero(happened.any(axis=1) & ~happened.all(axis=1))
        counts = np.cumsum(happened[changing], axis=1, dtype=np.int32)
        counts[:, self.recent_columns :] -= counts[:, : -self.recent_columns].copy()
        recent[changing] = counts > 0
        return recent

    def latest(self, values: Matrix) -> Matrix:
        """Carry each value on over the gaps that follow it, while it is recent."""
        carried = values.copy()
        for _ in range(self.recent_columns - 1):
            gaps = np.isnan(carried)
            if not (reached := gaps[:, 1:] & ~gaps[:, :-1]).any():
                break
            carried[:, 1:][reached] = carried[:, :-1][reached]
        return carried

    @cached_property
    def utilization(self) -> Matrix:
        """Of a card that is split by MIG: the mean of its instances."""
        return self._by_card(self.readings.utilization, "mean")

    @cached_property
    def temperature(self) -> Matrix:
        return self._by_card(self.readings.temperature)

    @cached_property
    def xid(self) -> Matrix:
        codes = standing_xids(self.latest(self._by_card(self.readings.xid)))
        for card, code in self.readings.earlier_xids.items():
            if (number := self.numbers.get(card)) is not None:
                codes[number, np.isin(codes[number], FOLLOWERS)] = code
        return codes

    @cached_property
    def lost(self) -> Mask:
        lost = self._by_card(self.readings.lost) > 0
        # The newest sample may be a little older than the newest column.
        return self.latest(np.where(lost, 1, np.where(self._sampled, 0, np.nan))) == 1

    @cached_property
    def throttled(self) -> Mask:
        return self.recently(self._by_card(self.readings.throttled) > 0)

    @cached_property
    def _sampled(self) -> Mask:
        return ~(np.isnan(self.utilization) & np.isnan(self.temperature))

    @cached_property
    def reporting(self) -> Mask:
        return self.recently(self._sampled) | self.lost

    @cached_property
    def faults(self) -> dict[str, Mask]:
        """Why each card is faulty, the plainest reason first. {xid} stands for its code."""
        nodes = [card.node for card in self.cards]
        is_stale = self.recently(self._by_card(self.readings.stale) > 0)
        # Xid 79 stays set after a recovery, which `lost` can tell.
        codes = [code for code in self.readings.hardware_xids if code != FELL_OFF_THE_BUS]
        logged = np.zeros_like(is_stale)
        for card, start, end in self.readings.logged:
            if card in self.numbers:
                logged[self.numbers[card]] |= (self.times >= start) & (self.times < end)
        return {
            "Fell off the bus (Xid 79)": self.lost | (is_stale & (self.xid == FELL_OFF_THE_BUS)),
            "Vanished, while the node’s other GPUs report": vanished(
                ~self.reporting & ~is_stale, self.recently(self._sampled), nodes
            ),
            "Row remapping failed": self.latest(self._by_card(self.readings.remap_failed)) > 0,
            "Unhealthy, by its driver": self.latest(self._by_card(self.readings.unhealthy)) > 0,
            "Hardware Xid {xid:.0f}": np.isin(self.xid, codes),
            "A fault in the kernel’s log": logged,
        }

    @cached_property
    def faulty(self) -> Mask:
        return np.logical_or.reduce(list(self.faults.values()))

    @cached_property
    def used(self) -> Mask:
        peaks = self._by_card(self.readings.utilization, peaks=True)
        return self.recently(peaks >= self.readings.idle_below_percent) & ~self.lost

    @cached_property
    def held(self) -> Frame:
        """Utilization, with a row for each device of each pod."""
        return Attribution(self.readings.utilization, Per.GPU, self.readings.placements).held()

    @cached_property
    def holders(self) -> list[Holder]:
        placements = self.readings.placements
        # A card with no utilization of its own, as under MIG, still names its pod elsewhere.
        unnamed = Placements(each for each in placements.all if not each.gpus)
        cards = Attribution(self.readings.temperature, Per.CARD, unnamed).held()
        by_cards = {
            r.placement: r.rows for r in rosters(cards, Per.CARD, unnamed, measured_only=True)
        }
        holders = []
        for each, rows, silent, _ in rosters(self.held, Per.GPU, placements, measured_only=True):
            seen = [self.held.rows[n] for n in rows] or [
                cards.rows[n] for n in by_cards.get(each, ())
            ]
            named = (
                self.readings.uuids.get(n.card) if n.by == "uuid" else Card(each.node, n.card)
                for n in silent
            )
            found = [Card(row.node, row.gpu) for row in seen]
            found += [card for card in named if card and card in self.numbers]
            running = (self.times >= each.start) & (self.times < each.end)
            if (devices := each.declared_gpus or len(seen)) and running.any():
                numbers = {self.numbers[card] for card in found if card in self.numbers}
                holders.append(
                    Holder(each, running, devices, numbers, max(devices - len(found), 0), rows)
                )
        return holders

    @cached_property
    def allocated(self) -> Mask:
        """The cards that some pod is known to hold."""
        allocated = np.zeros((len(self.cards), self.window.count), bool)
        for holder in self.holders:
            allocated[list(holder.cards)] |= holder.running
        return allocated

    @cached_property
    def allocated_by_node(self) -> dict[str, np.ndarray]:
        """How many cards are held on each node, and under "" on no known node."""
        firsts = np.flatnonzero(np.diff(self.node_of, prepend=-1))  # Cards are in order of node.
        identified = np.add.reduceat(self.allocated, firsts, dtype=int)
        counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(self.window.count, int))
        counts.update(zip(self.nodes, identified, strict=True))
        sizes = dict(zip(self.nodes, np.bincount(self.node_of), strict=True))
        for holder in self.holders:
            if holder.unidentified:
                node = holder.placement.node
                # Slices of one card can be more than the node has cards.
                wanted = counts[node] + holder.unidentified * holder.running
                counts[node] = np.minimum(wanted, sizes.get(node, wanted))
        return {str(node): count for node, count in counts.items()}

    def counts(self) -> dict[str, Matrix]:
        """The cluster's figures at each time. NaN where nothing tells."""
        reporting = self.reporting.any(axis=0)
        measured = ~np.isnan(self.utilization)
        workers = np.zeros(self.window.count)
        for holder in self.holders:
            workers += holder.running

        joined = np.array([self.readings.joined.get(node, -np.inf) for node in self.nodes])
        nodes = self.times >= joined[:, None]
        cards = nodes[self.node_of]

        def if_reporting(counts: np.ndarray | int) -> Matrix:
            return np.where(reporting, counts, np.nan)

        return {
            "gpu_workers": workers,
            "gpu_nodes": if_reporting(nodes.sum(axis=0)),
            "gpus_total": if_reporting(cards.sum(axis=0)),
            "gpus_allocated": sum(self.allocated_by_node.values(), np.zeros(self.window.count)),
            "gpus_used": np.where(self.recently(measured).any(axis=0), self.used.sum(0), np.nan),
            "gpus_faulty": if_reporting(self.faulty.sum(axis=0)),
            "gpus_unmeasured": if_reporting((cards & ~self.reporting & ~self.faulty).sum(axis=0)),
            "gpus_measured": measured.sum(axis=0),
            "cluster_utilization": mean_where(self.utilization, measured, axis=0),
            "held_measured": self.held.known.sum(axis=0),
            "gpu_utilization": mean_where(self.held.values, self.held.known, axis=0),
        }


def mean_where(values: Matrix, where: Mask, axis: int | None = None) -> Matrix:
    """NaN where nothing is chosen."""
    count = where.sum(axis=axis)
    total = np.where(where, values, 0).sum(axis=axis, dtype=float)
    return np.where(count > 0, total / np.maximum(count, 1), np.nan)


def _in_order(card: Card) -> tuple[str, int, str]:
    return card.node, len(card.gpu), card.gpu
