"""Label filters of a saved chart: `split=train`, `pod!=worker-0`, `queue=a|b*`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

MOST_CHARACTERS = 500
_FILTER = re.compile(r"""\s*([^\s=!~,{}"'][^=!~,{}"']*?)\s*(!=|==?)\s*(.*?)\s*""", re.DOTALL)


@dataclass(frozen=True)
class LabelFilter:
    label: str
    # Alternatives, in which `*` stands for any text.
    patterns: tuple[str, ...]
    negated: bool

    def accepts(self, value: str) -> bool:
        return any(_fits(value, pattern) for pattern in self.patterns) != self.negated


def _fits(value: str, pattern: str) -> bool:
    """Without a regular expression, which many stars would make slow."""
    first, *rest = pattern.split("*")
    if not rest:
        return value == pattern
    position = len(first)
    for piece in rest[:-1]:
        position = value.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return value.startswith(first) and value[position:].endswith(rest[-1])


def parse_filter(text: str) -> LabelFilter:
    """Raises ValueError with a sentence for the user."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"A filter may have {MOST_CHARACTERS} characters at most.")
    match = _FILTER.fullmatch(text.lstrip("\ufeff"))
    if not match or match[3].startswith("~"):
        raise ValueError(
            f"“{text}” is not a filter. Write label=value or label!=value, "
            "with * for any text and | between alternatives."
        )
    label, operator, value = match.groups()
    if len(value) > 1 and value[0] + value[-1] in ('""', "''", "“”", "‘’"):
        value = value[1:-1]
    return LabelFilter(label, tuple(value.split("|")), negated=operator == "!=")


def passes(labels: Mapping[str, str], filters: Iterable[LabelFilter]) -> bool:
    return all(one.accepts(labels.get(one.label, "")) for one in filters)
