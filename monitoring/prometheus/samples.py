"""Series as Prometheus sent them, in flat arrays."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

Labels = dict[str, str]

_LARGEST = np.finfo(np.float64).max
_NUMBERS = msgspec.json.Decoder(list[float | None])
# Python's own floats take four times the room, so only this many exist at a time.
_SAMPLES_AT_ONCE = 10_000
_LABELS = msgspec.json.Decoder(Labels)
# Every metric of a device has the same labels, and decoding them costs more than its samples.
_MOST_LABEL_SETS = 100_000
_label_sets: dict[bytes, Labels] = {}


class RawSeries(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw = msgspec.Raw()
    value: msgspec.Raw = msgspec.Raw()


def _numbers(texts: list[bytes]) -> NDArray[np.float64]:
    """Decode `[time, "value"]` pairs as one flat list, ten times faster than pair by pair."""
    flat = b"[%b]" % b",".join(texts).translate(None, b'[]"')
    if b"I" not in flat and b"N" not in flat:
        return np.frombuffer(array("d", _NUMBERS.decode(flat)))  # type: ignore[type-var]
    flat = flat.replace(b"+Inf", b"Inf").replace(b"Inf", repr(float(_LARGEST)).encode())
    numbers = np.array(_NUMBERS.decode(flat.replace(b"NaN", b"null")), np.float64)
    numbers[np.abs(numbers) == _LARGEST] *= np.inf
    return numbers


def _shared_labels(name: bytes, raw: msgspec.Raw) -> Labels:
    text = bytes(raw).replace(b'"__name__"' + name, b'"__name__":""', 1)
    labels = _label_sets.get(text)
    if labels is None:
        if len(_label_sets) >= _MOST_LABEL_SETS:
            _label_sets.clear()
        labels = _label_sets[text] = _LABELS.decode(text)
    return labels


@dataclass(frozen=True)
class Samples:
    """Series `i` has `labels[i]`, and `counts[i]` consecutive entries of `times` and `values`."""

    labels: list[Labels]
    counts: NDArray[np.intp]
    times: NDArray[np.float64]
    values: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def parse(cls, result: Sequence[RawSeries], only_metric: str = "") -> "Samples":
        """With `only_metric`, label sets have a blank name and are shared: do not change them."""
        decode = (
            partial(_shared_labels, f':"{only_metric}"'.encode()) if only_metric else _LABELS.decode
        )
        labels, counts, blocks = [], [], []
        texts: list[bytes] = []
        size = 0
        for series in result:
            text = bytes(series.values or series.value)
            # Native histograms come with no plain values.
            if count := (text.count(b",") + 1) // 2:
                labels.append(decode(series.metric))
                counts.append(count)
                texts.append(text)
                if (size := size + count) > _SAMPLES_AT_ONCE:
                    blocks.append(_numbers(texts))
                    texts, size = [], 0
        blocks.append(_numbers(texts))
        times, values = (np.concatenate([block[side::2] for block in blocks]) for side in (0, 1))
        return cls(labels, np.array(counts, dtype=np.intp), times, values)

    @classmethod
    def join(cls, parts: Sequence["Samples"]) -> "Samples":
        """Put different series side by side."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            [labels for part in parts for labels in part.labels],
            np.concatenate([np.empty(0, np.intp), *(part.counts for part in parts)]),
            np.concatenate([np.empty(0), *(part.times for part in parts)]),
            np.concatenate([np.empty(0), *(part.values for part in parts)]),
        )

    def select(self, wanted: Sequence[bool] | NDArray[np.bool_]) -> "Samples":
        keep = np.asarray(wanted, dtype=bool)
        if keep.all():
            return self
        each = np.repeat(keep, self.counts)
        labels = [labels for labels, kept in zip(self.labels, keep, strict=True) if kept]
        return Samples(labels, self.counts[keep], self.times[each], self.values[each])

    def blocks(self, size: int) -> Iterator["Samples"]:
        """Split into runs of whole series, with about this many samples each."""
        ends, first = np.cumsum(self.counts), 0
        while first < len(self):
            begin = ends[first] - self.counts[first]
            last = max(int(np.searchsorted(ends, begin + size, "right")), first + 1)
            span = slice(begin, ends[last - 1])
            yield Samples(
                self.labels[first:last],
                self.counts[first:last],
                self.times[span],
                self.values[span],
            )
            first = last

    def each(self) -> list[tuple[Labels, NDArray[np.float64], NDArray[np.float64]]]:
        """Return (labels, times, values) for each series."""
        ends = np.cumsum(self.counts)
        return [
            (labels, self.times[end - count : end], self.values[end - count : end])
            for labels, count, end in zip(self.labels, self.counts, ends, strict=True)
        ]
