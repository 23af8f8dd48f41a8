"""The data folder: what is where in it, and whether a console is running on it."""

import contextlib
import fcntl
import json
import os
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from console.errors import StartError


def new_key() -> str:
    return secrets.token_hex(32)


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "trainvitals.sqlite3"

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def create(self) -> None:
        """Make the folder. It, and all that this process writes, is for its owner alone."""
        os.umask(0o077)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # A folder that already holds other things is not ours to close.
            if self.path.stat().st_uid == os.geteuid() and not any(self.path.iterdir()):
                self.path.chmod(0o700)
            (self.path / "logs").mkdir(exist_ok=True)
        except OSError as error:
            raise StartError(f"Cannot use {self.path} for data: {error.strerror}.") from None

    def create_keys(self) -> None:
        for name in ("secret-key", "encryption-keys"):
            if not self.read(name):
                self.write(name, new_key())

    def read(self, name: str) -> str:
        try:
            return (self.path / name).read_text(encoding="utf-8-sig").strip()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return ""

    def write(self, name: str, text: str) -> Path:
        """Replace a file in one step. Only its owner can read it."""
        target = self.path / name
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(f"{text}\n")
            file.flush()
            os.fsync(file.fileno())
        return draft.replace(target)

    @property
    def state(self) -> dict[str, Any]:
        """What the last `up` or `demo` left for other commands: addresses and process ids."""
        try:
            return dict(json.loads(self.read("state.json")))
        except (ValueError, TypeError):
            return {}

    def remember(self, **values: Any) -> None:
        self.write("state.json", json.dumps(self.state | values, indent=2))

    @contextlib.contextmanager
    def occupied(self) -> Iterator[None]:
        """Keep every other console off this folder."""
        with (self.path / "lock").open("a") as lock:
            # `in_use` holds the lock for an instant.
            if not any(_try_lock(lock.fileno(), fcntl.LOCK_EX, wait) for wait in (0, 0.1, 0.3)):
                where = self.state.get("public_url", "an unknown address")
                raise StartError(
                    f"A console is already running on {self.path}, at {where}. "
                    "Stop it, or give another --data-dir."
                )
            self.remember(machine=_machine())
            yield

    @property
    def in_use(self) -> bool:
        try:
            with (self.path / "lock").open() as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except OSError:
            return False

    @property
    def in_use_elsewhere(self) -> bool:
        """As when a home folder is shared among login nodes."""
        return self.in_use and self.state.get("machine", _machine()) != _machine()


def _machine() -> str:
    """Containers of one machine have other host names, and can still share a database."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def _try_lock(descriptor: int, kind: int, after_seconds: float = 0) -> bool:
    time.sleep(after_seconds)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
