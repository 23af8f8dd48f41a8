import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.utils import timezone

from console import conf
from console.operations.backup import write_backup


class Command(BaseCommand):
    help = "Save the database and the archive in one file. The console can keep running."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file", nargs="?", help="A new file, or - for standard output. Default: a dated name."
        )
        parser.add_argument(
            "--without-keys",
            action="store_true",
            help="Leave out the data folder's encryption keys. Keys from settings are never saved.",
        )

    def handle(self, *args: Any, file: str | None, without_keys: bool, **options: Any) -> None:
        keys = () if without_keys or conf.ENCRYPTION_KEYS.value else settings.ENCRYPTION_KEYS
        if file == "-":
            write_backup(sys.stdout.buffer, keys)
            return
        target = Path(file or ".")
        if target.is_dir():
            target /= f"trainvitals-{timezone.now():%Y%m%dT%H%M%SZ}.zip"
        if target.exists():
            raise CommandError(f"{target} already exists. Give a new name.")
        try:
            # Under its name there is a whole backup or none.
            with NamedTemporaryFile(dir=target.parent, suffix=".partial", delete=False) as draft:
                try:
                    contents = write_backup(draft.file, keys)
                    draft.flush()
                    os.fsync(draft.fileno())
                    Path(draft.name).rename(target)
                finally:
                    Path(draft.name).unlink(missing_ok=True)
        except OSError as error:
            raise CommandError(f"Cannot write {target}: {error}") from None
        advice = (
            "It holds the encryption keys, so keep it private."
            if keys
            else "Restoring it will need today's encryption key, which it does not hold."
        )
        self.stdout.write(f"Saved {contents} in {target}. {advice}")
