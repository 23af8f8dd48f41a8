"""Which of the exporters' series are forwarded: by default, those that the console reads."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence

from agent.forwarding.defaults import LEFT_OUT, METRICS


class Selection:
    def __init__(self, extra: Sequence[str] = ()) -> None:
        self._extra = _any_of(extra)
        self._wanted = _any_of([*METRICS, *extra])
        self._left_out = [(_any_of([name]), label, re.compile(v)) for name, label, v in LEFT_OUT]

    def wants_metric(self, name: str) -> bool:
        return bool(self._wanted.match(name))

    def wants_series(self, name: str, labels: Mapping[str, str]) -> bool:
        """A metric that the settings name goes whole."""
        return bool(self._extra.match(name)) or not any(
            metrics.match(name) and values.fullmatch(labels.get(label, ""))
            for metrics, label, values in self._left_out
        )


def _any_of(patterns: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
