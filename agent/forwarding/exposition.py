"""Prometheus's text format, read a line at a time."""

from __future__ import annotations

import re
from collections.abc import Mapping

NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
QUOTED = r'"((?:[^"\\]|\\.)*)"'
LABEL = re.compile(rf"\s*([a-zA-Z_][a-zA-Z0-9_]*)\s*=\s*{QUOTED}\s*,?\s*")
# A timestamp or an exemplar may follow the value. Both are left out.
REST = re.compile(r'\s*(?:\{((?:[^"}]|"(?:[^"\\]|\\.)*")*)\}|(?=\s))\s*(\S+)')
ESCAPE = re.compile(r"\\(.)")


def split_sample(line: str, name_end: int) -> tuple[str, float]:
    """The text between a sample's braces, and its value. Raises ValueError on anything else."""
    match = REST.match(line, name_end)
    if not match:
        raise ValueError(line)
    return match[1] or "", float(match[2])


def parse_labels(text: str) -> dict[str, str]:
    labels, position = {}, 0
    while position < len(text.rstrip()):
        match = LABEL.match(text, position)
        if not match:
            raise ValueError(text)
        labels[match[1]] = ESCAPE.sub(lambda m: "\n" if m[1] == "n" else m[1], match[2])
        position = match.end()
    return {name: value for name, value in labels.items() if value}


def format_sample(name: str, labels: Mapping[str, str], value: float) -> str:
    def escape(text: str) -> str:
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

    inside = ",".join(f'{label}="{escape(text)}"' for label, text in labels.items())
    return f"{name}{{{inside}}} {value}\n" if inside else f"{name} {value}\n"
