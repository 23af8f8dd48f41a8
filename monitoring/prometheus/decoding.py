"""From the JSON of a query's result to samples, fast."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress, pairwise
from operator import ne
from typing import Any

import msgspec
import numpy as np
import simdjson
from numpy.typing import NDArray

from monitoring.frames.resample import Vector
from monitoring.frames.samples import Labels, Samples

_LARGEST = np.finfo(np.float64).max
_NUMBERS = msgspec.json.Decoder(list[float | None])
_PUNCTUATION_TO_SPACES = bytes.maketrans(b'[]"', b"   ")
# Decoding takes several times the text's room, so this much is decoded at a time.
_BYTES_AT_ONCE = 200_000
# A made-up sample after each series tells their lengths, without a search of the text.
_NO_TIME, _END_OF_SERIES = -1e18, b",-1e18,0,"
_LABELS = msgspec.json.Decoder(Labels)
# Every metric of a device has the same labels, and decoding them costs more than its samples.
_label_sets: dict[bytes, Labels] = {}
# A cluster has about six sets for each GPU. With less room, each sweep would decode them again.
_LABEL_SETS_PER_SERIES = 12
_most_series = 4096


class RawSeries(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw = msgspec.Raw()
    value: msgspec.Raw = msgspec.Raw()


def _numbers(text: bytes) -> Vector:
    """Decode `[time, "value"]` pairs as one flat list, ten times faster than pair by pair."""
    flat = b"[%b]" % text.translate(_PUNCTUATION_TO_SPACES)
    # simdjson makes no Python floats, but refuses NaN, Inf and whole numbers beyond 64 bits.
    with suppress(ValueError, TypeError, RuntimeError):
        array: Any = simdjson.Parser().parse(flat)
        return np.frombuffer(array.as_buffer(of_type="d"))
    flat = flat.replace(b"+Inf", b"Inf").replace(b"Inf", repr(float(_LARGEST)).encode())
    numbers = np.array(_NUMBERS.decode(flat.replace(b"NaN", b"null")), np.float64)
    numbers[np.abs(numbers) == _LARGEST] *= np.inf
    return numbers


def _shared_labels(result: Sequence[RawSeries], metric: str) -> list[Labels]:
    # JSON never holds a bare zero byte.
    text = b"\0".join([series.metric for series in result])
    return _label_list(text.replace(f'"__name__":"{metric}"'.encode(), b'"__name__":""'))


@lru_cache(maxsize=8)
def _label_list(text: bytes) -> list[Labels]:
    global _most_series
    texts = text.split(b"\0")
    _most_series = max(_most_series, len(texts))
    if len(_label_sets) >= _LABEL_SETS_PER_SERIES * _most_series:
        _label_sets.clear()
    return [
        _label_sets.get(each) or _label_sets.setdefault(each, _LABELS.decode(each))
        for each in texts
    ]


def parse_samples(result: Sequence[RawSeries], only_metric: str = "") -> Samples:
    """With `only_metric`, `labels` is shared and has blank names: do not change it."""
    if only_metric and result:
        labels = _shared_labels(result, only_metric)
    else:
        labels = [_LABELS.decode(series.metric) for series in result]
    arrays = [series.values or series.value for series in result]
    # Native histograms come with no plain values.
    if not all(is_plain := [len(each) > len(b"null") for each in arrays]):
        labels, arrays = list(compress(labels, is_plain)), list(compress(arrays, is_plain))
    if not arrays:
        return Samples.join([])
    # The devices of one node are scraped at once, and often all read the same.
    is_new = [True, *map(ne, arrays, arrays[1:])]
    counts, times, values = _decoded(list(compress(arrays, is_new)))
    if len(counts) < len(arrays):
        original = np.cumsum(is_new) - 1
        ends, counts = np.cumsum(counts)[original], counts[original]
        places = np.repeat(ends - np.cumsum(counts), counts)
        places += np.arange(len(places))
        times, values = times[places], values[places]
    return Samples(labels, counts, times, values)


def _decoded(arrays: list[msgspec.Raw]) -> tuple[NDArray[np.intp], Vector, Vector]:
    edges = np.flatnonzero(np.diff(np.cumsum(list(map(len, arrays))) // _BYTES_AT_ONCE)) + 1
    blocks = []
    for first, last in pairwise([0, *edges, len(arrays)]):
        numbers = _numbers(_END_OF_SERIES.join([*arrays[first:last], b"0"]))
        times, values = numbers[:-1:2], numbers[1::2]
        is_sample = times != _NO_TIME
        counts = np.diff(np.flatnonzero(~is_sample), prepend=-1) - 1
        blocks.append((counts, times[is_sample], values[is_sample]))
    counts, times, values = map(np.concatenate, zip(*blocks, strict=True))
    if len(counts) != len(arrays):
        raise ValueError("A sample is not a pair.")
    return counts, times, values
