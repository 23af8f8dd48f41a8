"""What this node has been asked to run, on disk, so that a crash neither repeats nor loses it.

Each piece of work has a folder, whose files appear in this order:

    claim          written before the console is asked for leave to start
    started        created exclusively, just before the command runs
    progress.json  output so far
    result.json    the outcome; the folder goes once the console has it
"""

from __future__ import annotations

import fcntl
import json
import os
import re
import secrets
import shutil
from pathlib import Path

from agent.files import replace_file_durably, sync_folder

_WORK_ID = re.compile(r"[0-9a-f]{32}")


class Entry:
    """One piece of work."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name

    def claim(self) -> str:
        """The random word by which the console knows this attempt when it is asked again."""
        path = self.folder / "claim"
        if not path.exists():
            replace_file_durably(path, secrets.token_hex(16).encode())
            sync_folder(self.folder.parent)
        return path.read_text()

    def lock(self) -> int | None:
        """Return a descriptor that holds the entry, or None while its supervisor lives."""
        descriptor = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def mark_started(self) -> None:
        """Raise FileExistsError if the command has been started before."""
        (self.folder / "started").touch(0o600, exist_ok=False)
        sync_folder(self.folder)

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def flag(self, name: str) -> None:
        (self.folder / name).touch(0o600)

    def read(self, name: str) -> dict | None:
        try:
            return json.loads((self.folder / name).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write(self, name: str, report: dict) -> None:
        replace_file_durably(self.folder / name, json.dumps(report).encode())

    def remove(self) -> None:
        # Renamed first: a folder that had lost only `started` would look ready to run.
        finished = self.folder.rename(self.folder.with_name(f"finished-{self.id}"))
        shutil.rmtree(finished, ignore_errors=True)


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for leftover in folder.glob("finished-*"):
            shutil.rmtree(leftover, ignore_errors=True)

    def entries(self) -> list[Entry]:
        return [Entry(path) for path in self._folder.iterdir() if _WORK_ID.fullmatch(path.name)]

    def add(self, work_id: str) -> None:
        if not _WORK_ID.fullmatch(work_id):
            raise ValueError(f"The console offered work with a malformed id, {work_id!r}.")
        (self._folder / work_id).mkdir(mode=0o700, exist_ok=True)
