"""Whose number is this? Cuts a cluster's frame down to what a task's placements earn it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from monitoring.catalogue.types import Per
from monitoring.series import merge
from monitoring.series.frame import Flag, Frame, Mask, Row, Window
from monitoring.series.placements import Placement, Placements, Span

# Within one scrape, the card's own series beats those that name a pod.
_OWNED_HANDICAP_SECONDS = 0.5


@lru_cache(maxsize=1 << 16)
def device_of(row: Row, pod: str = "") -> Row:
    """Return the row without its exporter-given owner, and with a pod's name if one is given."""
    return row._replace(workload="", pod=pod)


def by_device(frame: Frame) -> Frame:
    """Merge the rows of a device's successive or simultaneous owners."""
    handicap = [_OWNED_HANDICAP_SECONDS * bool(row.workload) for row in frame.rows]
    return merge.by_row(frame, [device_of(row) for row in frame.rows], handicap)


def outside(frame: Frame, spans: Sequence[Sequence[Span]]) -> Mask | None:
    """Mark each row's cells whose sample was taken in none of its spans; None if there are none."""
    window = frame.window
    # A sample that is held into the window may be from well before it.
    earliest = window.opens if frame.age is None else min(window.opens, _earliest_sample(frame))
    mask = None
    for key, numbers in merge.group([tuple(each) for each in spans]).items():
        if any(start <= earliest and window.last <= end for start, end in key):
            continue
        taken = frame.sample_times[numbers]
        # A line is not drawn on past the end, but a sample in the last step counts.
        reach = np.where(frame.weight[numbers] > 0, taken, window.times)
        inside = np.zeros(taken.shape, bool)
        for start, end in key:
            inside |= (np.minimum(taken, reach) >= int(start)) & (
                np.maximum(taken, reach) <= end + 0.5
            )
        if mask is None:
            mask = np.zeros(frame.values.shape, bool)
        mask[numbers] = ~inside
    return mask


def _earliest_sample(frame: Frame) -> int:
    assert frame.age is not None
    return frame.window.first - int(frame.age[:, :1].max(initial=0))


def _within(frame: Frame, spans: Sequence[Sequence[Span]]) -> Frame:
    mask = outside(frame, spans)
    frame = replace(frame, age=None)
    return frame if mask is None else frame.without(mask)


def _spans(placements: Iterable[Placement]) -> list[Span]:
    return [(each.start, each.end) for each in placements]


class _Claim(NamedTuple):
    own: tuple[int, ...]  # The rows that name the pod; empty to take the device as a whole.
    device: Row
    flags: int
    spans: list[Span]


class Attribution:
    """One frame, seen from one task."""

    def __init__(
        self, frame: Frame, per: Per, placements: Placements, window: Window | None = None
    ) -> None:
        self.per = per
        window = window or frame.window
        self.placements = placements.during(window.opens, window.last)
        self.frame = self._concerning_task(frame).columns(window)

    def on_nodes(self) -> Frame:
        """Return every device of the task's nodes, while the task was there, with no owners."""
        if self.per is Per.POD:
            return self.held()
        by_node = self.placements.by_node
        frame = self.frame.where(lambda row: row.node in by_node)
        frame = by_device(frame)
        frame = replace(frame, flags=np.zeros(len(frame.rows), np.uint8))
        return _within(frame, [_spans(by_node[row.node]) for row in frame.rows])

    def held(self) -> Frame:
        """Return the task's own devices, for as long as it held each."""
        if self.per.is_gpu:
            return self._held_gpus()
        if self.per is not Per.POD:
            return self.on_nodes()
        claims: dict[tuple[int, Row], list[Span]] = {}
        for number, row in enumerate(self.frame.rows):
            for owner in self._named_owners(row):
                key = (number, Row(owner.node, pod=owner.pod))
                claims.setdefault(key, []).append((owner.start, owner.end))
        frame = self.frame.take([number for number, _ in claims], [row for _, row in claims])
        return merge.by_row(_within(frame, list(claims.values())), frame.rows)

    def _concerning_task(self, frame: Frame) -> Frame:
        """Keep the rows that may be the task's, giving a node to those that lack one."""
        placements = self.placements
        nodes, workloads = frame.index_by("node"), frame.index_by("workload")
        numbers = {number for node in placements.by_node for number in nodes.get(node, ())}
        numbers.update(n for each in placements.by_workload for n in workloads.get(each, ()))
        if placements.by_uuid:
            uuids = frame.index_by("uuid")
            numbers.update(n for uuid in placements.by_uuid for n in uuids.get(uuid, ()))
        homes = {}
        if "" in nodes:
            for number in numbers:
                if (row := frame.rows[number]).origin and (home := self._home_of(row)):
                    homes[row.origin] = home
        if not homes:
            return frame.take(sorted(numbers))
        numbers.update(n for origin in homes for n in frame.index_by("origin")[origin])
        frame = frame.take(sorted(numbers))
        rows = [
            row._replace(node=homes[row.origin], origin=()) if row.origin in homes else row
            for row in frame.rows
        ]
        return merge.by_row(frame, rows)

    def _home_of(self, row: Row) -> str:
        owners = self.placements.by_uuid.get(row.uuid) or self.placements.by_workload.get(
            row.workload, ()
        )
        nodes = {owner.node for owner in owners}
        return nodes.pop() if len(nodes) == 1 else ""

    def _named_owners(self, row: Row) -> list[Placement]:
        """Return the attempts that the row's workload label can mean."""
        named = self.placements.by_workload.get(row.workload, [])
        if here := [each for each in named if row.node and each.node == row.node]:
            return here
        # A pod's name is enough, but a Slurm job has the same id on all of its nodes.
        if row.workload.startswith("slurm:") and (
            row.node or len({each.pod for each in named}) > 1
        ):
            return []
        return named

    def _held_gpus(self) -> Frame:
        frame = self.frame
        devices = merge.group([device_of(row) for row in frame.rows])
        claims = self._claims(devices)
        rows = sorted(claims)
        groups = [list(claims[row].own) or devices[claims[row].device] for row in rows]
        handicap = [_OWNED_HANDICAP_SECONDS * bool(row.workload) for row in frame.rows]
        held = merge.newest(frame, groups, rows, handicap)
        flags = held.flags | np.array([claims[row].flags for row in rows], np.uint8)
        return _within(replace(held, flags=flags), [claims[row].spans for row in rows])

    def _claims(self, devices: dict[Row, list[int]]) -> dict[Row, _Claim]:
        rows = self.frame.rows
        on_node = merge.group([device.node for device in devices])
        listed = list(devices)
        by_uuid = {} if not self.placements.by_uuid else merge.group([each.uuid for each in listed])
        labelled: dict[Placement, dict[Row, int]] = {}
        for number, row in enumerate(rows):
            if row.workload:
                for owner in self._named_owners(row):
                    labelled.setdefault(owner, {})[device_of(row)] = number
        claims: dict[Row, _Claim] = {}
        for placement in self.placements.all:
            own = labelled.get(placement, {})
            local = (
                [listed[number] for number in on_node.get(placement.node, ())]
                if placement.node
                else []
            )
            declared = [
                (device, name.by == "minor" and not device.minor)
                for name in placement.gpus
                for device in (
                    [listed[n] for n in by_uuid.get(name.card, ())] if name.by == "uuid" else local
                )
                if name.matches(device)
            ]
            if own and (not placement.gpus or any(assumed for _, assumed in declared)):
                chosen = [(device, False, True) for device in own]
            elif placement.gpus:
                chosen = [(device, assumed, False) for device, assumed in declared]
            elif placement.gpu_count == len(local) and not any(
                rows[n].workload for d in local for n in devices[d]
            ):
                # It holds as many as the node has, so there is no doubt which.
                chosen = [(device, False, False) for device in local]
            else:
                continue
            for device, assumed, by_label in chosen:
                members = devices[device]
                flags = self._sharing(members, placement) if len(members) > 1 else 0
                uses_own = by_label or (flags & Flag.PER_PROCESS and device in own)
                if not uses_own and flags:
                    flags = Flag.SHARED
                row = device_of(device, placement.pod)
                if placement.node and row.node != placement.node:
                    row = row._replace(node=placement.node, origin=())
                earlier = claims.get(row)
                claims[row] = _Claim(
                    (own[device],) if uses_own else (),
                    device,
                    flags | (Flag.ASSUMED if assumed else 0) | (earlier.flags if earlier else 0),
                    [*(earlier.spans if earlier else ()), (placement.start, placement.end)],
                )
        return claims

    def _sharing(self, members: list[int], placement: Placement) -> int:
        """Tell a shared card from one that changed hands: sharers appear in the same scrape."""
        frame = self.frame
        taken = frame.sample_times[members]
        sampled = (
            (frame.weight[members] > 0) & (taken >= placement.start) & (taken <= placement.end)
        )
        newest = np.where(sampled, taken, 0).max(axis=0)
        together = sampled & (taken == newest)
        owned = np.array([bool(frame.rows[number].workload) for number in members])
        if (together[owned].any(axis=0) & together[~owned].any(axis=0)).any():
            return Flag.PER_PROCESS
        return Flag.SHARED if (together[owned].sum(axis=0) > 1).any() else 0
