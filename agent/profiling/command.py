"""`trainvitals-agent profile`: pause, run a profiler, resume."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from agent.child import Child, exit_like
from agent.connections import NETWORK_ERRORS, cause, connect
from agent.messages import say
from agent.profiling.pause import DCGMI_TIMEOUT_SECONDS

UNAVAILABLE = 69  # sysexits.h


def profile(command: Sequence[str], address: str, seconds: int) -> int:
    child = Child()
    status, reply = _pause(child, address, seconds)
    if child.interrupted_by and status != 200:
        return exit_like(-child.interrupted_by)
    if status == 409:
        # Another profiler on this node, or another rank: ending its pause is not ours to do.
        say(f"{reply.partition('Reason: ')[2]}; running within that pause")
        return exit_like(child.run(command))
    say(reply)
    if status != 200:
        return UNAVAILABLE

    expired = threading.Timer(seconds, say, [f"the {seconds} s pause is over; DCGM collects again"])
    expired.daemon = True
    expired.start()
    try:
        code = child.run(command)
    finally:
        # After the pause has run out by itself, a new one may be someone else's.
        if expired.is_alive():
            expired.cancel()
            status, reply = _post(address, "resume")
            say(reply if status == 200 else f"{reply}. Collection resumes within {seconds} s.")
    return exit_like(code)


def _pause(child: Child, address: str, seconds: int) -> tuple[int, str]:
    while True:
        status, reply = _post(address, "pause", f"time={seconds}")
        if status != 429 or not (wait := re.search(r"(\d+) seconds", reply)):
            return status, reply
        say(f"collection was only just resumed; waiting {wait[1]} s for the cool-down")
        deadline = time.monotonic() + int(wait[1])
        while time.monotonic() < deadline:
            if child.interrupted_by:
                return status, reply
            time.sleep(0.1)


def _post(address: str, action: str, form: str = "") -> tuple[int, str]:
    url = urlsplit(f"http://{address}")
    try:
        with contextlib.closing(connect(url, 2 * DCGMI_TIMEOUT_SECONDS + 5)) as connection:
            connection.request("POST", f"/profmetric/{action}", form)
            reply = connection.getresponse()
            return reply.status, reply.read(4096).decode(errors="replace").strip()
    except NETWORK_ERRORS as error:
        advice = "start it on this node or, in a pod, add the relay container"
        return 0, f"no agent answers at {address} ({cause(error)}): {advice}"
