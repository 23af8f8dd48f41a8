"""Series as Prometheus sent them, in flat arrays."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

Labels = dict[str, str]

_LARGEST = np.finfo(np.float64).max
_NUMBERS = msgspec.json.Decoder(list[float | None])
_LABELS = msgspec.json.Decoder(Labels)
# Every metric of a device has the same labels, and decoding them costs more than its samples.
_MOST_LABEL_SETS = 100_000
_label_sets: dict[bytes, Labels] = {}


class RawSeries(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw = msgspec.Raw()
    value: msgspec.Raw = msgspec.Raw()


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
        """Decode all numbers as one flat list, which is ten times faster than pair by pair.

        With `only_metric`, label sets have a blank name and are shared: do not change them.
        """
        decode = (
            partial(_shared_labels, f':"{only_metric}"'.encode()) if only_metric else _LABELS.decode
        )
        labels, texts, counts = [], [], []
        for series in result:
            text = bytes(series.values or series.value)
            # Native histograms come with no plain values.
            if count := (text.count(b",") + 1) // 2:
                labels.append(decode(series.metric))
                texts.append(text)
                counts.append(count)
        flat = b",".join(texts).translate(None, b'[]"')
        has_infinity = b"I" in flat
        if has_infinity:
            flat = flat.replace(b"+Inf", b"Inf").replace(b"Inf", repr(float(_LARGEST)).encode())
        if b"N" in flat:
            numbers = np.array(_NUMBERS.decode(b"[%b]" % flat.replace(b"NaN", b"null")), np.float64)
        else:
            numbers = np.frombuffer(array("d", _NUMBERS.decode(b"[%b]" % flat)))  # type: ignore[type-var]
        times, values = numbers[0::2].copy(), numbers[1::2].copy()
        if has_infinity:
            values[np.abs(values) == _LARGEST] *= np.inf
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

    def each(self) -> list[tuple[Labels, NDArray[np.float64], NDArray[np.float64]]]:
        """Return (labels, times, values) for each series."""
        ends = np.cumsum(self.counts)
        return [
            (labels, self.times[end - count : end], self.values[end - count : end])
            for labels, count, end in zip(self.labels, self.counts, ends, strict=True)
        ]
