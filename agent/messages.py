"""What the agent's subcommands tell the person who ran them."""

from __future__ import annotations

import contextlib
import sys


class Fatal(Exception):
    """Ends the program with this sentence and status 2."""


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may have gone.
        print(f"trainvitals-agent: {message}", file=sys.stderr, flush=True)
