"""Packs the agent into one executable file, the same bytes for the same source."""

from __future__ import annotations

import hashlib
import io
import zipfile
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

# Any Python can parse this, so an old one gets a sentence instead of a syntax error.
MAIN = """\
import sys

if sys.version_info < (3, 9):
    sys.exit("trainvitals-agent needs Python 3.9 or later; this is %d.%d." % sys.version_info[:2])

from agent.cli import main

sys.exit(main())
"""


@cache
def build() -> bytes:
    if PACKAGE.parent.is_file():  # This code already runs from the bundle.
        return PACKAGE.parent.read_bytes()
    sources = {"__main__.py": MAIN.encode()}
    for path in PACKAGE.rglob("*.py"):
        sources[f"agent/{path.relative_to(PACKAGE).as_posix()}"] = path.read_bytes()
    file = io.BytesIO()
    file.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(file, "w") as archive:
        for name, source in sorted(sources.items()):
            # Stored, not deflated: every web process must give one checksum, whatever its zlib.
            archive.writestr(zipfile.ZipInfo(name), source)
    return file.getvalue()


def checksum() -> str:
    return hashlib.sha256(build()).hexdigest()
