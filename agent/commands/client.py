"""Asks the console for work, starts it, and delivers the results."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import random
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

from agent import VERSION
from agent.commands.credential import Credential, digest
from agent.commands.journal import Entry, Journal
from agent.commands.output import shortened
from agent.commands.processes import helper_command
from agent.commands.transport import Console, ConsoleError, check_console_url

log = logging.getLogger(__name__)

ENROLLMENT_VARIABLE = "TRAINVITALS_ENROLLMENT_TOKEN"
_HIDDEN_VARIABLES = (ENROLLMENT_VARIABLE, "TRAINVITALS_TOKEN")
_KINDS = {"none": (), "builtin": ("builtin",), "all": ("builtin", "shell", "python")}
_WATCH_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 15
_REFUSED_RETRY_SECONDS = 60
_SMALL_REPORT_BYTES = 64 * 1024
_VANISHED = (
    "The command started, but its supervisor ended without a result, as when the node restarts "
    "or runs out of memory. It was not run again."
)


class CommandClient:
    def __init__(
        self,
        console_url: str,
        node: str,
        state_dir: str | Path,
        config_path: str | Path,
        allowed: str,
        control_url: str,
        allow_http: bool,
        status: Callable[[], dict] = dict,
        restart: Callable[[], None] | None = None,
        sysfs: str | Path = "/sys",
    ) -> None:
        """`status` gives the settings to report. Without `restart` there are no upgrades."""
        console_url = check_console_url(console_url, allow_http)
        state_dir = Path(state_dir).resolve()
        self._console = Console(console_url)
        self._node = node
        self._allowed = allowed
        self._status = status
        self._restart = restart
        self._journal = Journal(state_dir / "commands")
        self._credential_path = state_dir / "credential.json"
        self._credential = Credential.load(self._credential_path, node)
        self._enrollment_token = os.environ.get(ENROLLMENT_VARIABLE, "").strip()
        # These are applied after the console's fields, so no job can change them.
        self._facts = {
            "node": node,
            "config_path": str(Path(config_path).absolute()),
            "sysfs": str(sysfs),
            "control_url": control_url,
            "console_url": console_url,
            "can_upgrade": restart is not None,
        }
        self._supervisors: list[subprocess.Popen] = []
        self._progress_sent: dict[str, dict] = {}
        self._progress_due = False
        self._poll_at = 0.0

    def run(self, stop: threading.Event) -> None:
        failures, last_problem = 0, ""
        while not stop.is_set():
            try:
                pause = self._step()
            except Exception as error:  # Whatever went wrong, the node must stay manageable.
                if str(error) != last_problem:
                    unexpected = not isinstance(error, (ConsoleError, OSError))
                    log.warning("Batch jobs: %s", error, exc_info=unexpected)
                failures, last_problem = failures + 1, str(error)
                pause = min(_LONGEST_RETRY_SECONDS, 1.5 ** min(failures, 10) / 2)
                if getattr(error, "code", "") in ("unauthorized", "no-token"):
                    pause = _REFUSED_RETRY_SECONDS
                pause *= random.uniform(0.5, 1)
            else:
                if failures:
                    log.info("Batch jobs: the console answers again.")
                failures, last_problem = 0, ""
            stop.wait(pause)

    def _step(self) -> float:
        """Do what is due, and return how long to wait."""
        self._supervisors = [process for process in self._supervisors if process.poll() is None]
        if not (self._credential and self._credential.enrolled):
            self._enrol()
        try:
            if time.monotonic() >= self._poll_at:
                self._poll()
            self._tend_all()
        except ConsoleError as error:
            if not (error.code == "unauthorized" and self._has_new_token()):
                raise
            self._credential = None
            return 0
        until_poll = max(0.0, self._poll_at - time.monotonic())
        return min(until_poll, _WATCH_SECONDS) if self._journal.entries() else until_poll

    def join(self) -> None:
        """Enrol, unless the console still knows this agent. Raises ConsoleError."""
        if self._credential and self._credential.enrolled:
            try:
                return self._poll()
            except ConsoleError as error:
                if not (error.code == "unauthorized" and self._has_new_token()):
                    raise
        return self._enrol()

    def _has_new_token(self) -> bool:
        """A revoked agent stays out: the token that it came in with does not bring it back."""
        used = self._credential.enrollment_digest if self._credential else ""
        return bool(self._enrollment_token) and digest(self._enrollment_token) != used

    def _enrol(self) -> None:
        if not self._enrollment_token:
            message = f"This agent has not enrolled. Set {ENROLLMENT_VARIABLE} and restart it."
            raise ConsoleError(message, code="no-token")
        credential = self._credential
        if credential is None or self._has_new_token():
            credential = Credential.create(self._node, self._enrollment_token)
            # Saved first: if the reply is lost, asking again with the same secret succeeds.
            credential.save(self._credential_path)
            self._credential = credential
        body = {"node": self._node, "digest": digest(credential.secret), "agent": self._about()}
        self._console.call("enroll", self._enrollment_token, body)
        credential.enrolled = True
        credential.save(self._credential_path)
        log.info("Enrolled with the console as %s.", self._node)

    def _about(self) -> dict:
        return {
            "version": VERSION,
            "commands": self._allowed,
            "can_upgrade": self._restart is not None,
            "settings": self._status(),
        }

    def call(self, route: str, body: dict) -> dict:
        credential = self._credential
        if not (credential and credential.enrolled):
            raise ConsoleError("This agent has not enrolled.")
        return self._console.call(route, credential.secret, body)

    def _poll(self) -> None:
        entries = self._journal.entries()
        reply = self.call("poll", {"agent": self._about(), "holding": [e.id for e in entries]})
        self._poll_at = time.monotonic() + float(reply["poll_seconds"])
        self._progress_due = True
        for entry in entries:
            if entry.id in reply["cancel"]:
                entry.flag("cancel")
        for work_id in reply["offers"]:
            self._journal.add(work_id)

    def _tend_all(self) -> None:
        problems = []
        for entry in self._journal.entries():
            try:
                self._tend(entry)
            except (ConsoleError, OSError) as error:
                if getattr(error, "code", "") == "gone":
                    self._give_up(entry)
                else:
                    problems.append(error)  # One entry's trouble must not hold up the others.
        self._progress_due = False
        if problems:
            raise problems[0]

    def _give_up(self, entry: Entry) -> None:
        """The console no longer wants this work, or has no slot for it yet."""
        lock = entry.lock()
        if lock is None and not entry.has("result.json"):
            entry.flag("cancel")
        else:
            entry.remove()
        if lock is not None:
            os.close(lock)

    def _tend(self, entry: Entry) -> None:
        # The lock is tried first: once it is ours, no supervisor can still write a result.
        lock = entry.lock()
        try:
            if (result := entry.read("result.json")) is not None:
                self._deliver(entry, result)
            elif lock is None:
                self._send_progress(entry)
            elif entry.has("started"):
                progress = entry.read("progress.json") or {}
                self._deliver(entry, {**progress, "status": "unknown", "message": _VANISHED})
            else:
                self._start(entry, lock)
        finally:
            if lock is not None:
                os.close(lock)

    def _start(self, entry: Entry, lock: int) -> None:
        reply = self.call(f"work/{entry.id}/start", {"claim": entry.claim()})
        if "withdrawn" in reply:
            entry.write("result.json", reply["withdrawn"])
            return
        work = reply["work"]
        if work["kind"] not in _KINDS[self._allowed]:
            refusal = f"This agent runs with --commands {self._allowed}, and refused the command."
            entry.write("result.json", {"status": "failed", "message": refusal})
            return
        supervisor = subprocess.Popen(
            helper_command("supervisor", str(entry.folder)),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={key: text for key, text in os.environ.items() if key not in _HIDDEN_VARIABLES},
            pass_fds=[lock],
            start_new_session=True,
        )
        self._supervisors.append(supervisor)
        assert supervisor.stdin is not None
        with contextlib.suppress(BrokenPipeError), supervisor.stdin:
            supervisor.stdin.write(json.dumps({**work, **self._facts}).encode())
        while supervisor.poll() is None and not entry.has("started"):
            time.sleep(0.02)
        if not (entry.has("started") or entry.has("result.json")):
            message = f"Not run: the agent's supervisor ended with code {supervisor.returncode}."
            entry.write("result.json", {"status": "failed", "message": message})

    def _send_progress(self, entry: Entry) -> None:
        # The console sets the pace of polls by the job's size; progress keeps that pace.
        progress = entry.read("progress.json") if self._progress_due else None
        if progress and progress != self._progress_sent.get(entry.id):
            self._report(entry, {**progress, "status": "running"})
            self._progress_sent[entry.id] = progress

    def _report(self, entry: Entry, report: dict) -> None:
        route, claim = f"work/{entry.id}/report", {"claim": entry.claim()}
        try:
            self.call(route, {**report, **claim})
        except ConsoleError as error:
            if error.status != 413:  # A proxy's size limit must not cost the outcome.
                raise
            self.call(route, {**shortened(report, _SMALL_REPORT_BYTES), **claim})

    def _deliver(self, entry: Entry, result: dict) -> None:
        self._report(entry, result)
        installed = result.get("details", {}).get("installed_sha256")
        entry.remove()
        self._progress_sent.pop(entry.id, None)
        self._poll_at = 0  # The command may have changed the settings that we report.
        if installed and self._restart:
            self._restart()
