"""Series as Prometheus sent them, in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

Labels = dict[str, str]

_LARGEST = np.finfo(np.float64).max
_NUMBERS = msgspec.json.Decoder(list[float | None])


class RawSeries(msgspec.Struct, gc=False):
    metric: Labels
    values: msgspec.Raw = msgspec.Raw()
    value: msgspec.Raw = msgspec.Raw()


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
    def parse(cls, result: Sequence[RawSeries]) -> "Samples":
        """Decode all numbers as one flat list, which is ten times faster than pair by pair."""
        labels, texts, counts = [], [], []
        for series in result:
            text = bytes(series.values or series.value)
            # Native histograms come with no plain values.
            if count := (text.count(b",") + 1) // 2:
                labels.append(series.metric)
                texts.append(text)
                counts.append(count)
        flat = b",".join(texts).translate(None, b'[]"')
        has_infinity = b"I" in flat
        if has_infinity:
            flat = flat.replace(b"+Inf", b"Inf").replace(b"Inf", repr(float(_LARGEST)).encode())
        if b"N" in flat:
            flat = flat.replace(b"NaN", b"null")
        numbers = np.array(_NUMBERS.decode(b"[" + flat + b"]"), dtype=np.float64)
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
