"""When series existed, to the sample, without reading every sample of a long span.

One coarse query counts each series' samples by bucket. Only the buckets in which a series begins,
ends or has a gap are then read raw, so the cost follows the number of changes, not the time.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from monitoring.frames.samples import Labels, Samples
from monitoring.prometheus.client import Prometheus
from monitoring.promql import Matcher, one_of, selector

SAMPLES_PER_BUCKET = 20
MIN_BUCKET_SECONDS = 600
# A query costs about as much as reading this many samples more in one.
SAMPLES_PER_QUERY = 5000
# With more names than this, an unfiltered query is the quicker one.
MAX_NAMES = 1000

Stretch = tuple[float, float]
SeriesKey = frozenset[tuple[str, str]]


@dataclass
class Presence:
    labels: Labels
    # The first and last sample of each unbroken stretch, oldest first.
    stretches: list[Stretch] = field(default_factory=list)


def joined(stretches: list[Stretch], gap_seconds: float) -> list[Stretch]:
    """Join stretches that overlap or are at most this far apart."""
    whole: list[Stretch] = []
    for first, last in sorted(stretches):
        if whole and first - whole[-1][1] <= gap_seconds:
            whole[-1] = (whole[-1][0], max(last, whole[-1][1]))
        else:
            whole.append((first, last))
    return whole


def presence(
    prometheus: Prometheus,
    metric: str,
    matchers: Sequence[Matcher],
    span: Stretch,
    *,
    interval: float,
    names: Sequence[str],
) -> list[Presence]:
    """`names` are the labels, best first, by which to ask for a few series among many.

    The series' labels may be shared: do not change them.
    """
    start, end = span
    bucket = math.ceil(max(MIN_BUCKET_SECONDS, SAMPLES_PER_BUCKET * interval))
    found: dict[SeriesKey, Presence] = {}
    gap = 2.5 * interval

    def ask(extra: Sequence[Matcher], since: float, until: float) -> list[Presence]:
        chosen = selector(metric, [*matchers, *extra])
        samples = prometheus.raw(chosen, max(since, start), min(until, end), metric)
        return list(map(Presence, samples.labels, _stretches_of_each(samples, gap)))

    def read(extra: Sequence[Matcher], since: float, until: float) -> None:
        for one in ask(extra, since, until):
            found.setdefault(
                key := _key(one.labels), Presence(dict(key))
            ).stretches += one.stretches

    if end - start <= 2 * bucket:
        return ask((), start, end)
    opens, closes = math.floor(start / bucket) * bucket, math.ceil(end / bucket) * bucket
    every = selector(metric, matchers)
    query = f"count_over_time({every}[{bucket}s])"
    counted = prometheus.range(query, opens + bucket, closes, bucket, every)

    unsteady: defaultdict[int, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    steady: dict[SeriesKey, list[Stretch]] = {}
    for labels, times, counts in counted.each():
        positions = np.rint((times - opens) / bucket).astype(np.intp)
        inner = _is_inner(positions, counts)
        name = next((name for name in names if name in labels), "")
        for position in positions[~inner].tolist():
            unsteady[position][name].add(labels.get(name, ""))
        if inner.any():
            runs = _stretches(opens + bucket * positions[inner].astype(float), bucket)
            steady[_key(labels)] = [(first - bucket, last) for first, last in runs]
    if unsteady and counted.values.sum() <= SAMPLES_PER_QUERY * len(unsteady):
        return ask((), start, end)
    for position in sorted(unsteady):
        until = opens + position * bucket
        wanted = unsteady[position]
        if "" in wanted or sum(map(len, wanted.values())) > min(MAX_NAMES, len(counted) / 2):
            read((), until - bucket, until)
        else:
            for name, values in wanted.items():
                read([one_of(name, values)], until - bucket, until)
    for key, stretches in steady.items():
        found.setdefault(key, Presence(dict(key))).stretches += stretches
    for series in found.values():
        series.stretches = joined(series.stretches, gap)
    return list(found.values())


def _key(labels: Labels) -> SeriesKey:
    return frozenset(item for item in labels.items() if item[0] != "__name__")


def _stretches(times: NDArray[np.float64], gap_seconds: float) -> list[Stretch]:
    breaks = np.flatnonzero(times[1:] - times[:-1] > gap_seconds)
    if not len(breaks):
        return [(float(times[0]), float(times[-1]))]
    firsts, lasts = times[np.r_[0, breaks + 1]], times[np.r_[breaks, -1]]
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


def _stretches_of_each(samples: Samples, gap_seconds: float) -> list[list[Stretch]]:
    times, ends = samples.times, np.cumsum(samples.counts)
    is_last = np.diff(times, append=np.inf) > gap_seconds
    is_last[ends - 1] = True
    every = list(zip(times[np.roll(is_last, 1)].tolist(), times[is_last].tolist(), strict=True))
    return [every[a:b] for a, b in pairwise([0, *np.cumsum(is_last)[ends - 1].tolist()])]


def _is_inner(positions: NDArray[np.intp], counts: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which buckets are full, and between two that are not empty."""
    follows = positions[1:] - positions[:-1] == 1
    inner = np.zeros(len(positions), dtype=bool)
    inner[1:-1] = follows[1:] & follows[:-1]
    # A bucket's edges may let in one sample more or fewer.
    return inner & (counts >= counts.max() - 1)
