"""Runs one command to its end and records the outcome.

It is a process of its own, in its own session, so that it outlives the agent: the command may
well be one that restarts the agent. The work arrives on standard input, never on disk, since it
holds secrets.
"""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from agent.commands.journal import Entry
from agent.commands.output import Capture, excerpts
from agent.commands.processes import adopt_orphans, end_descendants, helper_command

_PROGRESS_SECONDS = 1
_PROGRESS_BYTES = 64 * 1024
_DRAIN_SECONDS = 0.5


class Output:
    """Reads a command's two pipes."""

    def __init__(self, command: subprocess.Popen, secrets: list[str]) -> None:
        self.captures = Capture(secrets), Capture(secrets)
        self._selector = selectors.DefaultSelector()
        for pipe, capture in zip((command.stdout, command.stderr), self.captures):
            assert pipe is not None
            self._selector.register(pipe, selectors.EVENT_READ, capture)

    @property
    def is_open(self) -> bool:
        return bool(self._selector.get_map())

    @property
    def size(self) -> int:
        return sum(capture.size for capture in self.captures)

    def read(self, timeout_seconds: float | None) -> bool:
        ready = self._selector.select(timeout_seconds)
        for key, _ in ready:
            data = os.read(key.fd, 2**20)
            key.data.feed(data)
            if not data:
                self._selector.unregister(key.fileobj)
        return bool(ready)

    def finish(self) -> dict:
        # A daemon that the command left behind may hold the pipes open for good.
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self.is_open and self.read(0.1) and time.monotonic() < deadline:
            pass
        for capture in self.captures:
            capture.feed(b"", final=True)
        return excerpts(*self.captures)


def _shell(script: str) -> list[str]:
    if script.startswith("#!"):
        return script.partition("\n")[0][2:].split()
    return [shutil.which("bash") or "/bin/sh"]


def _launch(entry: Entry, work: dict) -> subprocess.Popen:
    folder = entry.folder / "files"
    folder.mkdir(mode=0o700, exist_ok=True)
    environment = {**os.environb, b"TRAINVITALS_NODE": work["node"].encode()}
    if work["kind"] == "shell":
        (folder / "command.sh").write_bytes(work["script"].encode())
        arguments = [*_shell(work["script"]), str(folder / "command.sh")]
        # The script names these variables; no value is ever part of its text.
        environment.update({name.encode(): text.encode() for name, text in work["values"].items()})
        given = b""
    else:
        module = "python_script" if work["kind"] == "python" else "builtin"
        arguments = helper_command(module, str(entry.folder))
        given = json.dumps(work).encode()
    command = subprocess.Popen(
        arguments,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=folder,
        env=environment,
        start_new_session=True,
    )
    assert command.stdin is not None
    with contextlib.suppress(BrokenPipeError), command.stdin:
        command.stdin.write(given)
    return command


def _stopped(command: subprocess.Popen, status: str, cause: str) -> dict:
    survivors = end_descendants(command)
    fate = f"{survivors} of its processes could not be killed." if survivors else ""
    return {"status": status, "message": f"{cause} {fate or 'All its processes were ended.'}"}


def _watch(entry: Entry, command: subprocess.Popen, output: Output, limit_seconds: float) -> dict:
    deadline = time.monotonic() + limit_seconds
    shown_size, show_at = 0, 0.0
    while (code := command.poll()) is None:
        now = time.monotonic()
        if entry.has("cancel"):
            return _stopped(command, "cancelled", "Cancelled while it ran.")
        if now > deadline:
            return _stopped(command, "timed-out", f"Still running after {limit_seconds:g} s.")
        if output.size > shown_size and now > show_at:
            shown_size, show_at = output.size, now + _PROGRESS_SECONDS
            with contextlib.suppress(OSError):  # A full disk must not lift the time-out.
                entry.write("progress.json", excerpts(*output.captures, _PROGRESS_BYTES))
        output.read(0.1 if output.is_open else 0.01)
    if code < 0:
        return {"status": "failed", "exit_code": 128 - code, "message": f"Ended by signal {-code}."}
    return {"status": "failed" if code else "succeeded", "exit_code": code}


def _record(entry: Entry, result: dict) -> None:
    """Keep trying: the disk may be full now, and only this process knows the outcome."""
    while entry.folder.exists():
        try:
            return entry.write("result.json", result)
        except OSError:
            time.sleep(5)
    return None


def main() -> None:
    entry = Entry(Path(sys.argv[1]))
    work = json.load(sys.stdin)
    # A handler, unlike SIG_IGN, is not passed on to the command.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    adopt_orphans()
    if entry.has("cancel"):
        return _record(entry, {"status": "cancelled", "message": "Cancelled before it started."})
    entry.mark_started()
    try:
        command = _launch(entry, work)
    except OSError as error:
        return _record(entry, {"status": "failed", "message": f"Could not be started: {error}"})
    output = Output(command, work["secrets"])
    outcome = _watch(entry, command, output, work["timeout_seconds"])
    _record(entry, {**outcome, **output.finish(), "details": entry.read("details.json") or {}})
    # Closing the pipes would kill what the command left running, at its next write.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while output.is_open:
        output.read(None)
    return None
