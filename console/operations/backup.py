"""Writes a backup: one ZIP file with `manifest.json`, `tables/*.jsonl` and `storage/**`."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from django.conf import settings
from django.core.files.storage import default_storage
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from common.encryption import cipher
from common.formats import counted
from console.errors import StartError
from console.local.folder import DataFolder
from console.operations.tables import Table, columns_of, read_rows

FORMAT = 1
LEFT_OUT = ("django_session",)  # They are signed with a key that the backup does not hold.
# What `up` and `demo` need in order to carry on with a restored folder.
FOLDER_STATE = ("made_by", "prometheus_url")


@dataclass
class Contents:
    rows: int = 0
    files: int = 0

    def __str__(self) -> str:
        return f"{counted(self.rows, 'row')} and {counted(self.files, 'archive file')}"


def tables_at(migrations: list[tuple[str, str]]) -> dict[str, Table]:
    """The tables as they stand after these migrations, whatever the models say today."""
    state = MigrationLoader(None).project_state(migrations)
    found = state.apps.get_models(include_auto_created=True)
    return {table._meta.db_table: table for table in found if not table._meta.proxy}


def write_backup(file: IO[bytes], keys: tuple[str, ...]) -> Contents:
    """`keys` are the encryption keys to put into the backup: all, or none."""
    contents = Contents()
    state = DataFolder(settings.DATA_DIR).state
    manifest: dict[str, Any] = {
        "format": FORMAT,
        "version": metadata.version("trainvitals"),
        "created_at": timezone.now().isoformat(),
        "migrations": _applied_migrations(),
        "keys": keys,
        "key_check": cipher().encrypt(b"trainvitals").decode(),
        "folder_state": {name: state[name] for name in FOLDER_STATE if name in state},
        "tables": {},
    }
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        with _snapshot():
            for name, table in sorted(tables_at(manifest["migrations"]).items()):
                if name not in LEFT_OUT:
                    manifest["tables"][name] = _write_table(archive, name, table)
                    contents.rows += manifest["tables"][name]["rows"]
        for name in stored_files():
            # A running console replaces and deletes files as we go.
            with contextlib.suppress(FileNotFoundError), default_storage.open(name) as source:
                with archive.open(f"storage/{name}", "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
                contents.files += 1
        archive.writestr("manifest.json", json.dumps(manifest, indent=1))
    return contents


def _applied_migrations() -> list[tuple[str, str]]:
    loader = MigrationLoader(connection)
    if not loader.applied_migrations:
        raise StartError("The database has no tables yet, so there is nothing to back up.")
    if unknown := sorted(set(loader.applied_migrations) - set(loader.disk_migrations)):
        raise StartError(f"The database is newer than this version: it has {'.'.join(unknown[0])}.")
    return sorted(key for key in loader.applied_migrations if key in loader.graph.nodes)


def _write_table(archive: ZipFile, name: str, table: Table) -> dict[str, Any]:
    columns, count = columns_of(table), 0
    with archive.open(f"tables/{name}.jsonl", "w", force_zip64=True) as target:
        for row in read_rows(table, columns):
            target.write(json.dumps(row).encode() + b"\n")
            count += 1
    return {"columns": [column.column for column in columns], "rows": count}


@contextlib.contextmanager
def _snapshot() -> Iterator[None]:
    """One consistent view of the database, which holds up no writer."""
    connection.ensure_connection()
    with contextlib.ExitStack() as stack:
        if connection.vendor == "sqlite":
            stack.callback(setattr, connection, "transaction_mode", connection.transaction_mode)  # type: ignore[attr-defined]
            connection.transaction_mode = "DEFERRED"  # type: ignore[attr-defined]
        stack.enter_context(transaction.atomic())
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield


def stored_files(folder: str = "") -> Iterator[str]:
    try:
        folders, files = default_storage.listdir(folder)
    except FileNotFoundError:
        return
    yield from (f"{folder}{name}" for name in sorted(files))
    for name in sorted(folders):
        yield from stored_files(f"{folder}{name}/")
