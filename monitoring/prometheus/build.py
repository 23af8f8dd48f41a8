"""From an exporter's series to a signal's frame. All of the exporters' mess ends here."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain

import numpy as np

from monitoring.catalogue.gpu import UTILIZATION
from monitoring.catalogue.types import Exporter, Per, Signal, Source
from monitoring.catalogue.vendors import VENDORS, gpu_of, labels_for
from monitoring.frames import merge
from monitoring.frames.frame import Flag, Frame, Row, Window, join
from monitoring.frames.resample import Reading, Sampling, resample
from monitoring.frames.rows import Rows, card_of
from monitoring.frames.samples import Labels, Samples
from monitoring.prometheus import copies
from monitoring.prometheus.dialect import (
    WORKLOAD_LABELS,
    own,
    pod_workload,
    slurm_workload,
    wrapper_workload,
)
from monitoring.prometheus.hosts import ORIGIN_LABELS
from monitoring.prometheus.nodes import NodeDirectory
from monitoring.prometheus.survey import Survey

# Enough that a preferred source wins whatever the age of its sample.
_LESSER_SOURCE_SECONDS = 100_000
# Resampling in blocks that fit the processor's cache is faster, and needs little memory.
_BLOCK_SAMPLES = 60_000
_GPU_LABELS = (
    *labels_for("uuid", "gpu", "mig", "minor", "job"),
    *(each.joined_by for each in VENDORS),
    *chain(*WORKLOAD_LABELS),
)
# Series that differ in these are not copies of each other, though they may share a row.
_TELLING_LABELS = ("id", "uid", "err_code", "reason")


@dataclass(frozen=True)
class Fetched:
    """One query's answer, and the sources that it was for."""

    samples: Samples
    sources: tuple[Source, ...]
    sampling: Sampling


class RowNamer:
    """Tells which row a series belongs to. It remembers, since every metric has the same rows."""

    def __init__(self, survey: Survey, directory: NodeDirectory) -> None:
        self.survey = survey
        self.directory = directory
        self._known: dict[tuple[Per, str], dict[tuple[str | None, ...], Row]] = {}
        self._shared: dict[tuple[Per, str], dict[int, tuple[Labels, Row]]] = {}
        self._last: dict[tuple[Per, str], tuple[list[Labels], Rows]] = {}
        self._lock = threading.Lock()  # Charts that arrive together would each learn every row.

    def rows_of(self, signal: Signal, source: Source, labels: list[Labels]) -> Sequence[Row]:
        if signal.per is Per.POD:
            return [self._pod(source, each) for each in labels]
        # Successive metrics of one exporter come with the very same list.
        with self._lock:
            last = self._last.get((signal.per, signal.split_label))
            if last is None or last[0] is not labels:
                last = labels, Rows.of(map(self._naming(signal), labels))
                self._last[signal.per, signal.split_label] = last
        return last[1]

    def _naming(self, signal: Signal) -> Callable[[Labels], Row]:
        dialect = self.survey.dialect
        device = _GPU_LABELS if signal.per.is_gpu else ("device", "port")
        chosen = (
            self.survey.hosts.node_label,
            dialect.pod_label,
            dialect.namespace_label,
            signal.split_label,
        )
        names = (*ORIGIN_LABELS, *device, *filter(None, chosen))
        known = self._known.setdefault((signal.per, signal.split_label), {})
        shared = self._shared.setdefault((signal.per, signal.split_label), {})

        def name(labels: Labels) -> Row:
            if seen := shared.get(id(labels)):
                return seen[1]
            key = tuple(map(labels.get, names))
            row = known.get(key) or known.setdefault(key, self._device(signal, labels))
            if labels.get("__name__") == "":
                shared[id(labels)] = labels, row  # Holding the labels keeps their id theirs.
            return row

        return name

    def _device(self, signal: Signal, labels: Labels) -> Row:
        origin = self.survey.hosts.origin_of(labels)
        node = self.directory.resolve(origin)
        device, origin = labels.get(signal.split_label, ""), () if node else origin
        if signal.per is Per.PORT:
            device, port = labels.get("device", ""), labels.get("port", "")
            return Row(node, device=device, port=port, origin=origin)
        if not signal.per.is_gpu:
            return Row(node, device=device, origin=origin)
        card = gpu_of(self.survey.completed(labels))
        return Row(
            node,
            card.gpu,
            card.mig if signal.per is Per.GPU else "",
            card.uuid,
            card.minor or self.survey.minors.get(card.uuid, ""),
            device,
            workload=self.survey.workloads.workload_of(labels),
            origin=origin,
        )

    def _pod(self, source: Source, labels: Labels) -> Row:
        if source.exporter is Exporter.WRAPPER:
            task, pod = labels.get("trainvitals_task", ""), labels.get("trainvitals_pod", "")
            return Row(workload=wrapper_workload(task, pod))
        if source.exporter is Exporter.CGROUP:
            job = labels.get(source.job_label, "")
            if source.job_label == "cgroup":
                job = self.survey.cgroup_jobs.get((labels.get("instance", ""), job), "")
            origin = self.survey.hosts.origin_of(labels)
            node = self.directory.resolve(origin)
            return Row(node, workload=slurm_workload(job), origin=() if node else origin)
        return Row(workload=pod_workload(own(labels, "namespace"), own(labels, "pod")))


def build(
    signal: Signal, answers: Sequence[Fetched], window: Window, namer: RowNamer, now: float
) -> Frame:
    """Return a row for each device and owner, not yet attributed to any task."""
    frames, parts, ranks, sources = [], [], [], namer.survey.sources_of(signal)
    for answer in answers:
        for source, samples in _blocks(signal, answer, namer):
            rows = namer.rows_of(signal, source, samples.labels)
            frame = resample(
                _in_unit(samples, source),
                window,
                answer.sampling,
                now=now,
                rows=rows,
                plausible=signal.plausible,
                ceiling=signal.ceiling,
            )
            if signal.per is Per.CARD:
                instances = namer.rows_of(UTILIZATION, source, samples.labels)
                frame.flags[[bool(row.mig) for row in instances]] = Flag.SHARED
            frames.append(frame)
            parts += _parts(signal, source, samples)
            ranks += [sources.index(source)] * len(rows)
    if not frames:
        return Frame.empty(window)
    frame = merge.stack(frames)
    if signal.one_exporter_per_node:
        frame, kept = _first_exporter_only(frame, [sources[rank].exporter for rank in ranks])
        parts, ranks = [parts[number] for number in kept], [ranks[number] for number in kept]
    handicap = [rank * _LESSER_SOURCE_SECONDS for rank in ranks]
    if not any(parts):
        return _without_split_cards(merge.by_row(frame, frame.rows, handicap))
    # Duplicates go first, or a series that is scraped twice would be added twice.
    duplicates, part_rows, wholes, names = _layout(frame.rows, tuple(parts))
    return merge.combine(
        merge.newest(frame, duplicates, part_rows, handicap), wholes, names, signal.combine
    )


def stand_ins(frame: Frame, others: Frame, devices: Callable[[], Frame]) -> Frame:
    """Keep those of `others` whose card is not in the frame. A split card's value is each of its
    instances', which `devices` shows."""
    measured = set(map(card_of, frame.rows))
    others = others.where(lambda row: card_of(row) not in measured)
    others = replace(others, flags=others.flags | np.uint8(Flag.STAND_IN))
    if not (split := {card_of(row) for row in others.rows if row.mig}):
        return others
    cards = merge.by_row(others, [row._replace(workload="") for row in others.rows])
    numbers = {card_of(row): number for number, row in enumerate(cards.rows)}
    parts = devices().where(lambda row: card_of(row) in split)
    copies = cards.take([numbers[card_of(row)] for row in parts.rows], parts.rows)
    both = join([others, copies.without(~parts.known)], frame.window)
    is_split = np.array([bool(row.mig) for row in both.rows], np.uint8)
    return replace(both, flags=both.flags | is_split * np.uint8(Flag.SHARED))


def _without_split_cards(frame: Frame) -> Frame:
    """A card's own value repeats those of its instances, where an exporter gives both."""
    by_instance = frame.index_by("mig")
    if "" not in by_instance or len(by_instance) == 1:
        return frame
    split = merge.group([card_of(row) if row.mig else None for row in frame.rows])
    repeated = np.zeros(frame.values.shape, bool)
    for number in by_instance[""]:
        repeated[number] = frame.known_in(split.get(card_of(frame.rows[number]), []))
    frame = frame.without(repeated)
    return frame.take(np.flatnonzero(frame.known.any(axis=1) | ~repeated.any(axis=1)).tolist())


@lru_cache(maxsize=32)
def _layout(
    rows: tuple[Row, ...], parts: tuple[str, ...]
) -> tuple[merge.Groups, Rows, merge.Groups, Rows]:
    """Group the series of each part, and then the parts of each row."""
    duplicates = merge.group(list(zip(rows, parts, strict=True)))
    part_rows = Rows.of([row for row, _ in duplicates])
    wholes = merge.group(part_rows)
    names = Rows.of(sorted(wholes))
    return (
        merge.Groups(list(duplicates.values())),
        part_rows,
        merge.Groups([wholes[name] for name in names]),
        names,
    )


def _blocks(signal: Signal, answer: Fetched, namer: RowNamer) -> Iterator[tuple[Source, Samples]]:
    samples = answer.samples
    if len(answer.sources) == 1:
        found = [(answer.sources[0], samples)]
    else:
        names = np.array([labels.get("__name__", "").lower() for labels in samples.labels])
        found = [(each, samples.select(names == each.metric.lower())) for each in answer.sources]
    for source, samples in found:
        samples = copies.by_tenant(samples, namer.survey.hosts)
        # Of a level or a rate, each column simply takes the newest copy.
        if answer.sampling.reading in (Reading.INCREASE, Reading.STATE):
            samples = _once(signal, source, samples, answer.sampling, namer)
        yield from ((source, block) for block in samples.blocks(_BLOCK_SAMPLES))


def _once(
    signal: Signal, source: Source, samples: Samples, sampling: Sampling, namer: RowNamer
) -> Samples:
    rows = Rows.of(namer.rows_of(signal, source, samples.labels))
    parts = _parts(signal, source, samples)
    if not _layout(rows, tuple(parts))[0].layers:
        return samples
    chosen = (each.label for each in (*source.match, source.zero_unless) if each)
    names = (*_TELLING_LABELS, *chosen)
    told = (tuple(map(labels.get, names)) for labels in samples.labels)
    alike = merge.group(list(zip(rows, parts, told, strict=True))).values()
    is_counter = sampling.reading is Reading.INCREASE
    return copies.once(samples, alike, sampling.reach_seconds, is_counter=is_counter)


def _parts(signal: Signal, source: Source, samples: Samples) -> list[str]:
    if not (names := (*signal.part_labels, *source.part_labels)):
        return [source.part] * len(samples)
    return [
        source.part + "".join([f"{labels[name]}\n" for name in names if name in labels])
        for labels in samples.labels
    ]


def _in_unit(samples: Samples, source: Source) -> Samples:
    values = samples.values
    with np.errstate(all="ignore"):
        if source.equals is not None:
            values = np.where((values >= 0) & (values < 2**16), values == source.equals, np.nan)
        elif source.any_bits:
            is_mask = (values >= 0) & (values < 2**16)
            bits = np.where(is_mask, values, 0).astype(np.int64) & source.any_bits
            values = np.where(is_mask, bits > 0, np.nan)
        elif source.elapsed:
            values = samples.times - values
        elif source.ceiling is not None:
            # The sample that reaches the ceiling still counts; those after it tell nothing.
            stuck = values == source.ceiling
            values = np.where(stuck & np.append(True, stuck[:-1]), np.nan, values)
        elif source.zero_is_blank:
            values = np.where(values == 0, np.nan, values)
        elif source.zero_unless:
            counts = [source.zero_unless.holds_for(labels) for labels in samples.labels]
            values = values * np.repeat(counts, samples.counts)
        elif source.may_be_percent:
            firsts = np.cumsum(samples.counts) - samples.counts
            is_percent = np.logical_or.reduceat((values >= 2) & (values <= 100), firsts)
            values = np.where(np.repeat(is_percent, samples.counts), values / 100, values)
    if source.factor != 1 or source.offset:
        values = values * source.factor + source.offset
    if source.at_most < np.inf:
        values = np.minimum(values, source.at_most)
    if source.offset:
        # A counter read a moment early can overshoot the time that has passed.
        values = np.where((values < 0) & (values > -0.05 * source.offset), 0, values)
    return replace(samples, values=values)


def _first_exporter_only(
    frame: Frame, exporters: Sequence[Exporter]
) -> tuple[Frame, Sequence[int]]:
    """Blank the other exporters' rows wherever the agent reports for their node.

    Also return the numbers of the rows that are left.
    """
    from_agent = np.array([exporter is Exporter.AGENT for exporter in exporters])
    if from_agent.all() or not from_agent.any():
        return frame, range(len(exporters))
    superseded = np.zeros(frame.values.shape, bool)
    for node, numbers in frame.index_by("node").items():
        rows = np.array(numbers)
        if node:
            superseded[rows[~from_agent[rows]]] = frame.known[rows[from_agent[rows]]].any(axis=0)
    frame = frame.without(superseded)
    kept = np.flatnonzero(from_agent | frame.known.any(axis=1)).tolist()
    return frame.take(kept), kept
