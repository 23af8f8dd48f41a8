"""The `trainvitals` command. It imports little, so that `sync --slurm` needs no Django set-up."""

import contextlib
import os
import sys
from importlib import import_module, metadata

from django.core.exceptions import ImproperlyConfigured

from console import conf
from console.errors import StartError
from console.local.folder import DataFolder

USAGE = """\
usage: trainvitals COMMAND [options] [--data-dir D]

On one machine:
  demo          Everything, with a simulated cluster
  up            The console on your own data: up [--prometheus URL] [--port 8000]
  sign-in       Print a fresh link that signs you in once

Every day:
  status        List your tasks, or say how one is doing: status [TASK] [--json]
  mcp           Serve read-only tools to an assistant
  explain       Say why a job failed or hangs, from its logs or dumps: explain PATH...
  sync          Find tasks once, history included; with --slurm, report from a login node
  doctor        Check each link from exporter to console
  grafana       Write the Grafana dashboards

In production:
  web, worker, beat      The three kinds of process
  migrate                Create or upgrade the database's tables
  backup, restore        Save or load the database and the archive
  rotate-key             Encrypt stored secrets with a new key
  check --deploy         Check the settings

`trainvitals COMMAND --help` gives the options. `trainvitals help --commands` adds Django's own.
"""

# These set Django up themselves, once they have read their options.
PROGRAMS = {
    "demo": "console.demo:main",
    "up": "console.launch:up",
    "web": "console.operations.processes:web",
    "worker": "console.operations.processes:worker",
    "beat": "console.operations.processes:beat",
}
CREATE_DATA = ("migrate", "restore")
READ_HISTORY = ("sync", "grafana")
NEED_DATA = ("sync", "doctor", "grafana", "backup", "rotate_key", "sign_in", "createsuperuser")


def main(argv: list[str] | None = None) -> None:
    try:
        sys.exit(_dispatch(sys.argv[1:] if argv is None else argv))
    except (StartError, ImproperlyConfigured) as error:
        sys.exit(f"trainvitals: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(arguments: list[str]) -> int:
    arguments = _take_data_dir(arguments)
    if arguments in ([], ["-h"], ["--help"], ["help"]):
        print(USAGE, end="")
        return 0
    command, *options = arguments
    if command in ("version", "--version"):
        print(metadata.version("trainvitals"))
        return 0
    if command == "explain":
        return _call("diagnosis.causes.command:main", options)
    if command == "status":
        return _call("agent.cli:main", arguments)
    if command == "mcp":
        return _call("console.assistant.serve:main", options)
    if command == "sync" and "--slurm" in options:
        return _call("diagnosis.collection.slurm_tails:main", options)
    # A value that is already there belongs to some other Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "console.settings"
    if command in PROGRAMS:
        return _call(PROGRAMS[command], options)
    return _manage(command if command.startswith("-") else command.replace("-", "_"), options)


def _call(target: str, options: list[str]) -> int:
    module, function = target.split(":")
    return getattr(import_module(module), function)(options) or 0


def _take_data_dir(arguments: list[str]) -> list[str]:
    """Move `--data-dir` into the environment, where the settings look for it."""
    rest = []
    remaining = iter(arguments)
    for argument in remaining:
        option, equals, value = argument.partition("=")
        if option != "--data-dir":
            rest.append(argument)
        elif (folder := value if equals else next(remaining, "")) and not folder.startswith("--"):
            os.environ[conf.DATA_DIR.name] = folder
        else:
            raise StartError("--data-dir needs a folder.")
    return rest


def _manage(command: str, options: list[str]) -> int:
    folder = DataFolder(conf.DATA_DIR.value)
    if not conf.DATABASE_URL.value and not {"-h", "--help"} & set(options):
        if folder.in_use_elsewhere:
            raise StartError(
                f"A console on another machine is using {folder.path}. Run this command there: "
                "SQLite's file would be damaged if two machines opened it."
            )
        if command in CREATE_DATA:
            folder.create()
            folder.create_keys()
        elif command in NEED_DATA and not os.access(folder.database, os.R_OK):
            raise StartError(
                f"There is no console's data in {folder.path}. Run `trainvitals up` first, or "
                f"give --data-dir. The demo's is {conf.default_folder('demo')}."
            )

    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    from console.checks import set_up_django
    from console.local.prometheus import borrowed_prometheus

    set_up_django(serving=False)  # Django's own runner would hide a mistake in the settings.
    try:
        with borrowed_prometheus(folder) if command in READ_HISTORY else contextlib.nullcontext():
            execute_from_command_line(["trainvitals", command, *options])
    except OperationalError as error:
        raise StartError(f"The database cannot be used: {error}") from None
    return 0
