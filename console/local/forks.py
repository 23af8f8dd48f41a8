"""A function in a copy of this process, which shares the memory of all that we have imported."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from console.errors import StartError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Fork:
    """Starts like a program in a session of its own, and is handled like a `subprocess.Popen`.

    The caller must have no other thread, and no open connection to the database.
    """

    def __init__(self, function: Callable[[], int | None], output: int) -> None:
        self.returncode: int | None = None
        # In the copy, our handlers would stop the whole console.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _run(function, output)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> int | None:
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        begun = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() - begun > timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(0.01)
        return code

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)


def _run(function: Callable[[], int | None], output: int) -> NoReturn:
    """It must never return or raise: the frames above it are the parent's work."""
    status = 1
    try:
        os.setsid()
        _leave_files(output)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        status = function() or 0
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except StartError as error:
        print(f"trainvitals: {error}", file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _leave_files(output: int) -> None:
    """Let go of the parent's terminal, sockets and locks.

    Their numbers stay taken, since objects that remember one may yet close it.
    """
    log, nothing = os.dup(output), os.open(os.devnull, os.O_RDWR)
    for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        if descriptor not in (log, nothing):
            os.dup2(nothing, descriptor, inheritable=descriptor < 3)
    for descriptor, stream in enumerate((sys.stdout, sys.stderr), 1):
        with contextlib.suppress(OSError, AttributeError):
            stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        os.dup2(log, descriptor)
    os.close(log)
