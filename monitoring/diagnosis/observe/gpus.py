"""The task's GPUs, with every signal on the same rows and a row for each GPU that is silent."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from monitoring.catalogue import anomalies, gpu
from monitoring.catalogue.types import Signal
from monitoring.diagnosis.run import Gpus, Mask, Place, Values
from monitoring.diagnosis.vocabulary import Kind
from monitoring.series.frame import Flag, Frame, Window
from monitoring.series.placements import Placement
from monitoring.series.reader import SharedReader, TaskReader

Reader = TaskReader | SharedReader

EDGE_SECONDS = 90  # Exporters take this long to show a new pod.


def observe_gpus(
    reader: Reader, window: Window, models: Mapping[str, str], memory: Mapping[str, Any]
) -> tuple[Gpus, dict[str, Any]]:
    utilization, power = reader.held(gpu.UTILIZATION, window), reader.held(gpu.POWER, window)
    attempts: dict[str, list[Placement]] = defaultdict(list)
    for each in reader.placements.during(window.opens, window.last).all:
        attempts[each.pod].append(each)
    faulty = memory.get(Kind.GPU_FAULT, {}).get("gpus", ())
    places = _places(utilization, power, attempts, faulty)
    cards = [(place.node, place.gpu.partition("/")[0]) for place in places]

    def laid_out(frame: Frame, owned: bool = True) -> Values:
        """A MIG instance takes its card's row where it has none of its own."""
        values = np.full((len(places), window.count), np.nan, np.float32)
        if frame.rows:
            numbers = defaultdict(list)
            for number, row in enumerate(frame.rows):
                numbers[row.node, row.gpu_name, row.pod].append(number)
            found = [
                numbers.get((node, place.gpu, pod)) or numbers.get((node, card, pod), [])
                for place, (node, card) in zip(places, cards, strict=True)
                for pod in [place.pod if owned else ""]
            ]
            # A replaced card keeps its index, so one place may have several rows.
            for depth in range(max(map(len, found), default=0)):
                at = [row for row, each in enumerate(found) if len(each) > depth]
                values[at] = np.fmax(values[at], frame.values[[found[row][depth] for row in at]])
        return values

    def own(signal: Signal) -> Values:
        return laid_out(reader.held(signal, window))

    def flagged(signal: Signal) -> Mask:
        return laid_out(reader.on_nodes(signal, window), owned=False) > 0

    use, watts, tensor = laid_out(utilization), laid_out(power), own(gpu.TENSOR_ACTIVITY)
    reporting, lost = ~(np.isnan(use) & np.isnan(watts)), flagged(anomalies.GPU_LOST)
    held = _held(places, attempts, window, reporting, lost)
    stalled = flagged(anomalies.PROFILING_STALLED)
    profiled = ~np.isnan(tensor)
    # Counters that were there and have gone are paused; a site may also never export them.
    had = set(memory.get("gpus", {}).get("profiled_nodes", ()))
    before = np.array([place.node in had for place in places], dtype=bool)[:, None]
    gone = (np.logical_or.accumulate(profiled, 1) | before) & ~profiled & reporting
    gpus = Gpus(
        places=places,
        models=tuple(models.get(place.node, "") for place in places),
        held=held,
        lost=lost & held,
        unprofiled=stalled | gone | _paused(reader, window, places),
        utilization=use,
        watts=watts,
        celsius=own(gpu.TEMPERATURE),
        hertz=own(gpu.SM_CLOCK),
        tensor=np.where(stalled, np.nan, tensor),
        memory_bytes=own(gpu.MEMORY_USED),
        memory_copy=own(gpu.MEMORY_COPY),
        heat_throttled=own(anomalies.THROTTLED),
    )
    had |= {places[row].node for row in np.flatnonzero(profiled.any(1))}
    return gpus, {"profiled_nodes": sorted(had)}


def _places(
    utilization: Frame, power: Frame, attempts: Mapping[str, list[Placement]], faulty: list[str]
) -> tuple[Place, ...]:
    names: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in utilization.rows:
        names[row.pod, row.node][row.gpu_name] = None
    for row in power.rows:
        known = names[row.pod, row.node]
        if row.gpu not in known and not any(name.startswith(f"{row.gpu}/") for name in known):
            known[row.gpu] = None
    flags = zip(utilization.rows, utilization.flags.tolist(), strict=True)
    sharing = {row.pod for row, flag in flags if flag & Flag.SHARED}
    unnamed: dict[tuple[str, str], int] = {}
    for each in (each for own in attempts.values() for each in own):
        known = names[each.pod, each.node]
        missing = each.declared_gpus - len(known)
        if missing > 0 and each.node and each.pod not in sharing:
            declared = [name.card for name in each.gpus if name.by == "gpu" and not name.mig]
            lately = [key.partition("/")[2] for key in faulty if key.partition("/")[0] == each.node]
            absent = [name for name in declared or lately if name not in known][:missing]
            known.update(dict.fromkeys(absent))
            unnamed[each.pod, each.node] = missing - len(absent)
    return tuple(
        Place(node, pod, name)
        for (pod, node), known in names.items()
        for name in [*known, *[""] * unnamed.get((pod, node), 0)]
    )


def _held(
    places: tuple[Place, ...],
    attempts: Mapping[str, list[Placement]],
    window: Window,
    reporting: Mask,
    lost: Mask,
) -> Mask:
    held, times = reporting.copy(), window.times
    rows_of = defaultdict(list)
    for row, place in enumerate(places):
        rows_of[place.pod, place.node].append(row)
    for (pod, node), rows in rows_of.items():
        own = [each for each in attempts.get(pod, ()) if each.node in (node, "")]
        for each in own:
            during = (times >= each.start) & (times - window.step < each.end)
            due = (times >= each.start + EDGE_SECONDS) & (times <= each.end)
            theirs = rows
            if len(own) > 1:  # Each attempt may have had other GPUs of the node.
                seen = (reporting[rows] | lost[rows])[:, during].any(1)
                theirs = np.compress(seen, rows).tolist() or rows
            held[theirs] |= due | (lost[theirs] & during)
    return held


def _paused(reader: Reader, window: Window, places: tuple[Place, ...]) -> Mask:
    frame = reader.held(anomalies.PROFILING_PAUSED, window)
    paused = np.zeros((len(places), window.count), dtype=bool)
    for number in np.flatnonzero((frame.values > 0).any(1)):
        paused[[p.node == frame.rows[number].node for p in places]] = frame.values[number] > 0
    return paused
