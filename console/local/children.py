"""A program that we start, watch and stop, with all that it starts in turn."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import requests

from console.errors import StartError
from console.local.forks import Fork

LOOPBACK = "127.0.0.1"
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15


@dataclass
class Child:
    name: str
    command: Sequence[str | Path]
    log: Path
    env: Mapping[str, str] | None = None
    cwd: Path | None = None
    ready: Callable[[], bool] | None = None
    user: str | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    stops_last: bool = False
    process: subprocess.Popen[bytes] | Fork | None = field(default=None, init=False)

    def start(self) -> None:
        with self.log.open("ab") as log:
            try:
                self.process = self._spawn(log.fileno())
            except OSError as error:
                raise StartError(
                    f"Could not run {self.name} ({self.command[0]}): {error.strerror}."
                ) from None

    def _spawn(self, log: int) -> subprocess.Popen[bytes] | Fork:
        return subprocess.Popen(
            [str(part) for part in self.command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=self.env,
            cwd=self.cwd,
            user=self.user,
            # Ctrl-C reaches only us, so that we choose the order of stopping.
            start_new_session=True,
            preexec_fn=_on_parent_death(self.stop_signal),
        )

    def wait_until_ready(self, seconds: float = 300) -> None:
        deadline = time.monotonic() + seconds
        while self.ready and not self.ready():
            if not self.running:
                raise StartError(self.obituary())
            if time.monotonic() > deadline:
                raise StartError(f"{self.name} did not answer within {seconds:g} s. {self.tail()}")
            time.sleep(0.05)

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def send(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def stop(self, grace_seconds: float = 10) -> None:
        self.send(self.stop_signal)
        self.reap(grace_seconds)

    def reap(self, grace_seconds: float) -> None:
        """Wait for it to end, then kill whatever is left of it."""
        if self.process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(max(grace_seconds, 0))
            self.kill()

    def kill(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.send(signal.SIGKILL)  # A copy that was just made may lead no group yet.
            self.process.wait()
            self.process = None

    @property
    def cause_of_death(self) -> str:
        code = (self.process.returncode or 0) if self.process else 0
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"

    def obituary(self) -> str:
        return f"{self.name} {self.cause_of_death}. {self.tail()}"

    def tail(self, lines: int = 15) -> str:
        with self.log.open("rb") as log:
            log.seek(max(self.log.stat().st_size - 8192, 0))
            last = log.read().decode(errors="replace").splitlines()[-lines:]
        return "\n    ".join([f"The end of {self.log}:", *last])


@dataclass(kw_only=True)
class ForkedChild(Child):
    """Runs `function` in a copy of this process. `command` is what would run it afresh."""

    function: Callable[[], int | None]

    def _spawn(self, log: int) -> Fork:
        parent, tie = os.getpid(), _on_parent_death(self.stop_signal)

        def run() -> int | None:
            if tie:
                tie()
            name_process(self.name)
            # After SIGHUP or SIGUSR2, Celery and gunicorn run these arguments again.
            sys.argv[1:] = map(str, self.command)
            return self.function() if os.getppid() == parent else 1

        return Fork(run, log)

    def run(self) -> None:
        """Start it and wait for its end, which must be a good one."""
        try:
            self.start()
            if self.process and self.process.wait():
                raise StartError(self.obituary())
        finally:
            self.kill()


def name_process(name: str) -> None:
    """All copies have our command line, so `top` and `ps -e` tell them apart by this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, f"tv-{name}".encode())


def _on_parent_death(number: int) -> Callable[[], None] | None:
    """On Linux, have the kernel stop a child whose parent was killed outright."""
    # The kernel watches the thread that forked, and only the main one lasts.
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(number))


def reserve_port(port: int = 0, host: str = LOOPBACK) -> int:
    """Return `port`, or for 0 any free one. Raises OSError if it cannot be listened on."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as probe:
        return int(probe.getsockname()[1])


def answers(url: str) -> bool:
    with requests.Session() as session:
        session.trust_env = False  # Our own children are never behind the user's proxy.
        try:
            return session.get(url, timeout=2).ok
        except requests.RequestException:
            return False
