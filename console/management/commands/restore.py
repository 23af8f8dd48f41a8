import contextlib
import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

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
        with contextlib.ExitStack() as stack:
            if folder.read("secret-key"):
                stack.enter_context(folder.occupied())
            try:
                source = stack.enter_context(
                    TemporaryFile() if file == "-" else Path(file).open("rb")
                )
            except OSError as error:
                raise CommandError(f"Cannot read {file}: {error.strerror}.") from None
            if file == "-":  # A ZIP file is read from its end.
                shutil.copyfileobj(sys.stdin.buffer, source)
            self.stdout.write(f"Restored {restore_backup(source, replace=replace)}.")
