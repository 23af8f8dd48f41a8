import contextlib
import os
import shutil
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from console.local.folder import DataFolder
from console.operations.restore import restore_backup


class Command(BaseCommand):
    help = "Load a backup into an empty install. Stop the console first."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", help="The backup, or - for standard input.")
        parser.add_argument(
            "--replace", action="store_true", help="Discard the data that this install has."
        )

    def handle(self, *args: Any, file: str, replace: bool, **options: Any) -> None:
        folder = DataFolder(settings.DATA_DIR)
        local = folder.occupied() if folder.read("secret-key") else contextlib.nullcontext()
        with local, _opened(file) as source:
            self.stdout.write(f"Restored {restore_backup(source, replace=replace)}.")


@contextlib.contextmanager
def _opened(name: str) -> Iterator[IO[bytes]]:
    if name == "-":
        with TemporaryFile() as copy:  # A ZIP file is read from its end.
            shutil.copyfileobj(sys.stdin.buffer, copy)
            yield copy
    elif Path(name).is_file() and os.access(name, os.R_OK):
        with Path(name).open("rb") as file:
            yield file
    else:
        raise CommandError(f"{name} is not a file that can be read.")
