"""`trainvitals demo`: the console on a simulated cluster. The rest of the product cannot tell."""

import argparse
import os
from functools import partial

from console.demo.cluster import DEFAULT_GPUS, MAX_GPUS
from console.launch import run
from console.local.options import parser
from console.local.stack import Stack


def main(arguments: list[str]) -> int:
    options = parser("demo", "Run the whole console on this machine, on a simulated cluster.")
    options.add_argument(
        "--gpus",
        metavar="N",
        type=_gpu_count,
        help=f"how many GPUs to simulate, up to {MAX_GPUS} (default: {DEFAULT_GPUS})",
    )
    given = options.parse_args(arguments)
    # So that a batch job in the demo is seen to finish at once.
    os.environ.setdefault("TRAINVITALS_AGENT_POLL_SECONDS", "3")
    return run(given, populate=partial(_populate, given.gpus))


def _gpu_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_GPUS:
        raise argparse.ArgumentTypeError(
            f"must be a whole number from 1 to {MAX_GPUS}, not {text!r}"
        )
    return int(text)


def _populate(gpus: int | None, stack: Stack) -> None:
    from console.demo.populate import populate  # It needs Django to be set up.

    populate(stack, gpus)
