"""The `trainvitals-agent` command. Each subcommand imports only what it needs."""

from __future__ import annotations

import argparse
import io
import os
import re
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from agent import VERSION
from agent.messages import Fatal, say

CONTROL_ADDRESS = "127.0.0.1:9501"
STATUS_HELP = "List your tasks, or say how one is doing. Exit 1 if it is abnormal or has failed."


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Services often run in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        return int(options.handle(options))
    except Fatal as error:
        say(str(error))
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trainvitals-agent", description="Trainvitals on a node.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, handle: object, text: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.set_defaults(handle=handle)
        return command

    _serve_options(add("serve", _serve, "Collect metrics and send them to the workspaces."))
    enroll = add("enroll", _enroll, "Enrol with TRAINVITALS_ENROLLMENT_TOKEN, and exit.")
    _enrolment_options(enroll, required=True)
    _run_options(add("run", _run, "Run a command as a task of the console."))

    _status_options(add("status", _status, STATUS_HELP))

    profile = add("profile", _profile, "Run a profiler while DCGM leaves its counters free.")
    profile.add_argument("--time", default="600", help="longest pause, in seconds (600)")
    profile.add_argument("--agent", default=CONTROL_ADDRESS, help=f"address ({CONTROL_ADDRESS})")
    _command_argument(profile)

    check = add("check", _check, "Say what a settings file means, or what is wrong with it.")
    check.add_argument("--config", type=Path, required=True, metavar="FILE")
    check.add_argument("--write", action="store_true", help="send each workspace a test sample")
    _node_option(check)

    relay = add("relay", _relay, "In a pod: answer on localhost:9501 for the node's agent.")
    relay.add_argument("--pod-dir", type=Path, default=Path("/run/trainvitals"), metavar="DIR")
    relay.add_argument("--listen", type=_address, default=CONTROL_ADDRESS, metavar="HOST:PORT")

    add("version", _version, "Print the version.")
    return parser


def _serve_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, required=True, metavar="FILE", help="conf_plugin.json")
    add("--sysfs", type=Path, default=Path("/sys"), metavar="DIR", help="(/sys)")
    add(
        "--kmsg",
        type=Path,
        default=Path("/dev/kmsg"),
        metavar="FILE",
        help="with --console (/dev/kmsg)",
    )
    add("--listen", type=_address, default=CONTROL_ADDRESS, help=f"({CONTROL_ADDRESS})")
    add("--pod-dir", type=Path, metavar="DIR", help="where pods find the profiler pause")
    _enrolment_options(parser, required=False)
    add("--no-readings", action="store_true", help="never stand in for a missing exporter")
    add("--no-upgrade", action="store_true", help="never let the console replace this program")
    _collect_option(parser)


def _enrolment_options(parser: argparse.ArgumentParser, *, required: bool) -> None:
    add = parser.add_argument
    add("--state-dir", type=Path, default=_state_dir(), metavar="DIR", help="(%(default)s)")
    _node_option(parser)
    add(
        "--console",
        metavar="URL",
        required=required,
        help="take batch jobs; needs TRAINVITALS_ENROLLMENT_TOKEN once",
    )
    add(
        "--commands",
        choices=("none", "builtin", "all"),
        default="builtin",
        help="what the console may run here (builtin)",
    )
    add("--allow-http", action="store_true", help="accept a remote console without TLS")


def _run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    console_option(parser)
    add("--name", help="the task's name (the script's)")
    add("--id", "--external-id", metavar="ID", help="nodes that give the same id join one task")
    add("--team", help="(your only team)")
    add("--cluster", help="(the only one, or default)")
    add("--pod", help="this worker's name (the node's)")
    _node_option(parser)
    add("--ip", help="where Prometheus reaches this machine (the address facing the console)")
    add("--gpus", metavar="LIST", help="DCGM indices or UUIDs, or none (CUDA_VISIBLE_DEVICES)")
    add(
        "--metrics-port",
        type=_endpoint,
        action="append",
        default=[],
        metavar="PORT[/PATH]",
        help="where the command serves its own metrics; may be repeated",
    )
    _collect_option(parser)
    _command_argument(parser)


def _collect_option(parser: argparse.ArgumentParser) -> None:
    setting = os.environ.get("TRAINVITALS_COLLECT_EVIDENCE", "").strip().lower()
    parser.add_argument(
        "--no-collect",
        dest="collect",
        action="store_false",
        default=setting not in ("0", "false", "no", "off"),
        help="collect no logs or stacks (as with TRAINVITALS_COLLECT_EVIDENCE=false)",
    )


def _status_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", metavar="TASK", help="an id, a name or a Slurm job id")
    parser.add_argument("--json", action="store_true", help="print the API's fields")
    console_option(parser)


def console_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--console",
        metavar="URL",
        default=os.environ.get("TRAINVITALS_CONSOLE"),
        help="(TRAINVITALS_CONSOLE); your token comes from TRAINVITALS_TOKEN",
    )


def _node_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--node", default=socket.gethostname(), metavar="NAME", help="(host name)")


def _command_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def _state_dir() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/trainvitals-agent")
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(home, "trainvitals-agent")


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", text)
    if not match or int(match[2]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not like {CONTROL_ADDRESS}")
    return match[1] or "127.0.0.1", int(match[2])


def _endpoint(text: str) -> dict[str, object]:
    match = re.fullmatch(r"([0-9]{1,5})(/\S*)?", text)
    if not match or not 1 <= int(match[1]) <= 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 8000 or 8000/metrics")
    return {"port": int(match[1]), "path": match[2] or "/metrics"}


def _command(options: argparse.Namespace) -> list[str]:
    command: list[str] = options.command[options.command[:1] == ["--"] :]
    if not command:
        raise Fatal("give the command to run after --")
    return command


def _serve(options: argparse.Namespace) -> int:
    from agent.serve import serve

    return serve(options)


def _enroll(options: argparse.Namespace) -> int:
    from agent.commands.client import CommandClient
    from agent.commands.transport import ConsoleError

    try:
        options.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        CommandClient(
            options.console,
            options.node,
            options.state_dir,
            config_path="",  # It runs no command.
            allowed=options.commands,
            control_url="",
            allow_http=options.allow_http,
        ).join()
    except (ConsoleError, OSError, ValueError) as error:
        raise Fatal(f"cannot enrol {options.node}: {error}") from None
    return 0


def _run(options: argparse.Namespace) -> int:
    from agent.run.wrapper import run

    return run(_command(options), options)


def _status(options: argparse.Namespace) -> int:
    from agent.status import status

    return status(options)


def _profile(options: argparse.Namespace) -> int:
    from agent.profiling.command import profile
    from agent.profiling.pause import Refused, parse_seconds

    try:
        seconds = parse_seconds(options.time)
    except Refused as error:
        raise Fatal(str(error)) from None
    return profile(_command(options), options.agent.removeprefix("http://"), seconds)


def _check(options: argparse.Namespace) -> int:
    from agent.check import check

    return check(options.config, options.node, write=options.write)


def _relay(options: argparse.Namespace) -> int:
    from agent.profiling.relay import relay

    try:
        return relay(options.pod_dir, options.listen)
    except OSError as error:
        raise Fatal(f"cannot listen on port {options.listen[1]}: {error.strerror}") from None


def _version(options: argparse.Namespace) -> int:
    print(f"trainvitals-agent {VERSION}")
    return 0
