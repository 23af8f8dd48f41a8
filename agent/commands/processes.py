"""Starting our own helper programs, and ending everything that a command started."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_TERMINATE_GRACE_SECONDS = 3
_KILL_PATIENCE_SECONDS = 5


def helper_command(module: str, *arguments: str) -> list[str]:
    """The command line that runs `main()` of a module here, from a zipapp or a checkout."""
    root = Path(__file__).resolve().parents[2]
    code = (
        "import sys; sys.path.insert(0, sys.argv.pop(1)); "
        f"from agent.commands.{module} import main; del sys.path[0]; main()"
    )
    return [sys.executable, "-I", "-B", "-u", "-X", "utf8", "-c", code, str(root), *arguments]


def adopt_orphans() -> None:
    """Keep daemons below this process, where `end_descendants` can find them."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _living_descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    zombies = set()
    for path in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[:2]
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), []).append(int(path.name))
        if state == b"Z":
            zombies.add(int(path.name))
    family = [os.getpid()]
    for pid in family:
        family += children.pop(pid, [])
    return [pid for pid in family[1:] if pid not in zombies]


def _signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_descendants(command: subprocess.Popen) -> int:
    """Ask, then force, every process below this one to end. Return how many would not."""
    _signal_all(_living_descendants() or [-command.pid], signal.SIGTERM)
    force_at = time.monotonic() + _TERMINATE_GRACE_SECONDS
    while living := _living_descendants():
        if time.monotonic() > force_at + _KILL_PATIENCE_SECONDS:
            break  # Stuck in the kernel, as on a dead GPU or NFS mount.
        if time.monotonic() > force_at:
            _signal_all(living, signal.SIGKILL)
        time.sleep(0.05)
    command.poll()
    return len(living)
