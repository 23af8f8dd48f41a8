"""`trainvitals up`: the whole console under one supervisor. `demo` is the same and a simulator."""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection, connections

from common import environment
from console import conf
from console.checks import mistakes, refuse, set_up_django
from console.errors import StartError
from console.local import memory
from console.local.children import LOOPBACK, ForkedChild, answers
from console.local.folder import DataFolder
from console.local.forks import STOP_SIGNALS
from console.local.options import argument, parser, require_free_port
from console.local.prometheus import start_prometheus
from console.local.redis_server import local_redis, redis_socket
from console.local.stack import Stack, say
from console.local.supervisor import Supervisor
from console.operations import processes

EVERY_ADDRESS = ("0.0.0.0", "::")


class Stopped(BaseException):
    """A signal asked us to stop."""


def up(arguments: list[str]) -> int:
    options = parser("up", "Run the whole console on this machine.")
    options.add_argument(
        "--prometheus",
        metavar="URL",
        type=argument(environment.url("http", "https")),
        help="the Prometheus of the cluster `default`; without one, a local Prometheus starts",
    )
    return run(options.parse_args(arguments))


def run(options: argparse.Namespace, populate: Callable[[Stack], None] | None = None) -> int:
    """Start everything, and stay until a signal comes.

    `populate` is called once the database, Redis and Prometheus are ready, before any scrape.
    """
    refuse(mistakes())
    folder = DataFolder(conf.DATA_DIR.value_or(options.default_folder))
    os.environ[conf.DATA_DIR.name] = str(folder.path)
    os.environ.setdefault(conf.LOG_FORMAT.name, "text")
    folder.create()
    supervisor = Supervisor(folder, say)
    with folder.occupied(), redis_socket(folder) as socket_path, _until_stopped(supervisor):
        require_free_port(options.host, options.port)
        say(f"Starting Trainvitals in {folder.path}")
        folder.create_keys()
        own_redis = not conf.REDIS_URL.value
        folder.remember(
            public_url=conf.PUBLIC_URL.value_or(_address(options, socket.getfqdn)),
            redis_url=f"unix://{socket_path}" if own_redis else "",
        )
        memory.leave_out_unused()
        set_up_django(serving=True)
        if own_redis:
            supervisor.start(local_redis(folder, socket_path, say)).wait_until_ready()
        try:
            _start_console(options, supervisor, populate)
        except OperationalError as error:
            raise StartError(f"The database cannot be used: {error}") from None
        connections.close_all()
        supervisor.watch()
    return 0


@contextlib.contextmanager
def _until_stopped(supervisor: Supervisor) -> Iterator[None]:
    def ignore_signals() -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def stop(*_: object) -> None:
        ignore_signals()
        raise Stopped

    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, stop)
    try:
        yield
    except Stopped:
        say("Stopping.")
    finally:
        ignore_signals()
        supervisor.stop()


def _address(options: argparse.Namespace, instead_of_every: Callable[[], str]) -> str:
    host = instead_of_every() if options.host in EVERY_ADDRESS else options.host
    return f"http://[{host}]:{options.port}" if ":" in host else f"http://{host}:{options.port}"


def _start_console(
    options: argparse.Namespace, supervisor: Supervisor, populate: Callable[[Stack], None] | None
) -> None:
    from django.contrib.auth.models import User

    from console.accounts.links import sign_in_link
    from console.local import first_start

    folder = supervisor.folder
    _migrate(folder)
    first = not User.objects.exists()
    if first:
        folder.remember(made_by=options.command)
    elif options.command == "demo" and folder.state.get("made_by") != "demo":
        raise StartError(f"{folder.path} holds real data. Give the demo a --data-dir of its own.")
    admin = first_start.ensure_admin(folder)
    cluster, prometheus = start_prometheus(options.prometheus, supervisor)
    if prometheus and not prometheus.is_open:
        prometheus.take_backlog()
    url = _address(options, lambda: "::1" if ":" in options.host else LOOPBACK)
    stack = Stack(folder, supervisor, url, cluster, folder.read("admin-token"), first)
    if populate:
        populate(stack)

    processes.application()
    memory.load_celery()
    stack.fork_child(
        ["web", "--host", options.host, "--port", str(options.port)],
        partial(processes.run_web, options.host, options.port),
        ready=lambda: answers(f"{url}/healthz"),
    )
    stack.fork_child(["worker"], partial(processes.run_worker, on_demand=True))
    stack.fork_child(["beat"], processes.run_beat)
    if prometheus:
        prometheus.scrape([*stack.scrape_jobs, *_console_scrape_jobs(stack)])

    lines = {
        "Sign in": sign_in_link(admin) if admin else "There is no admin: see `trainvitals sign-in`",
        "API token": folder.path / "admin-token",
        "Prometheus": cluster.prometheus_url + (prometheus.remark if prometheus else ""),
        "Logs": folder.path / "logs",
    }
    program = "trainvitals" if shutil.which("trainvitals") else sys.argv[0]
    again = shlex.join([program, "sign-in", "--data-dir", str(folder.path)])
    table = "\n".join(f"  {label:<11} {value}" for label, value in lines.items())
    say(
        f"\nTrainvitals is running at {settings.PUBLIC_URL}\n\n{table}\n\n"
        f"The link works once. For another: {again}\nPress Ctrl-C to stop."
    )


def _migrate(folder: DataFolder) -> None:
    """In a process of its own, or every child would inherit the memory that it litters."""
    connection.ensure_connection()
    connection.close()

    def migrate() -> None:
        call_command("migrate", verbosity=0, skip_checks=True)

    ForkedChild("migrate", ["migrate"], folder.log("migrate"), function=migrate).run()


def _console_scrape_jobs(stack: Stack) -> list[dict[str, Any]]:
    """Tasks' own metrics, and the placements that the Grafana dashboards join on."""
    from console.local.first_start import prometheus_token_file
    from dashboards.scrape_config import placements_job
    from monitoring.custom.scrape_config import scrape_job
    from tasks.models import Token

    token_file = partial(prometheus_token_file, stack.folder, stack.cluster)
    name = stack.cluster.name
    return [
        scrape_job(stack.url, cluster=name, token_file=token_file(Token.Scope.DISCOVERY)),
        placements_job(stack.url, name, token_file=token_file(Token.Scope.METRICS)),
    ]
