"""`trainvitals up`: the whole console under one supervisor. `demo` is the same and a simulator."""

import argparse
import contextlib
import errno
import os
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connections

from console import conf
from console.local.children import LOOPBACK, answers, claim_port
from console.local.errors import StartError
from console.local.folder import DataFolder, default_folder
from console.local.servers import LocalPrometheus, local_redis, redis_socket, usual_port
from console.local.stack import TRAINVITALS, Stack, say
from console.local.supervisor import Supervisor
from console.operations.checks import mistakes, refuse, set_up_django
from tasks import environment

if TYPE_CHECKING:
    from tasks.models import Cluster

T = TypeVar("T")

EVERY_ADDRESS = ("0.0.0.0", "::")
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """A signal asked us to stop."""


def up(arguments: list[str]) -> int:
    options = parser("up", "Run the whole console on this machine.")
    options.add_argument(
        "--prometheus",
        metavar="URL",
        type=_argument(environment.url("http", "https")),
        help="the Prometheus of the cluster `default`; without one, a local Prometheus starts",
    )
    return run(options.parse_args(arguments))


def parser(command: str, description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(f"trainvitals {command}", description=description)
    add_address_options(made)
    folder = default_folder("demo") if command == "demo" else conf.DATA_DIR.default
    made.add_argument("--data-dir", metavar="D", help=f"where data is kept (default: {folder})")
    made.set_defaults(command=command, default_folder=folder, prometheus=None)
    return made


def add_address_options(to: argparse.ArgumentParser) -> None:
    port = _argument(environment.whole(1, 65535))
    to.add_argument("--port", type=port, default=8000, help="port to listen on (default: 8000)")
    to.add_argument("--host", default=LOOPBACK, help=f"address to listen on (default: {LOOPBACK})")


def _argument(parse: Callable[[str], T]) -> Callable[[str], T]:
    def parse_argument(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_argument


def require_free_port(host: str, port: int) -> None:
    try:
        claim_port(port, host)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartError(
                f"Port {port} is already in use on {host}. Stop what uses it, or give --port."
            ) from None
        raise StartError(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None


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
    call_command("migrate", verbosity=0, skip_checks=True)
    first = not User.objects.exists()
    if first:
        folder.remember(made_by=options.command)
    elif options.command == "demo" and folder.state.get("made_by") != "demo":
        raise StartError(f"{folder.path} holds real data. Give the demo a --data-dir of its own.")
    admin = first_start.ensure_admin(folder)
    cluster, prometheus = _start_prometheus(options.prometheus, supervisor)
    url = _address(options, lambda: "::1" if ":" in options.host else LOOPBACK)
    stack = Stack(folder, supervisor, url, cluster, folder.read("admin-token"), first)
    if populate:
        populate(stack)

    address = ["--host", options.host, "--port", str(options.port)]
    stack.start_child(
        "web", [*TRAINVITALS, "web", *address], ready=lambda: answers(f"{url}/healthz")
    )
    stack.start_child("worker", [*TRAINVITALS, "worker"])
    stack.start_child("beat", [*TRAINVITALS, "beat"])
    if prometheus:
        prometheus.scrape([*stack.scrape_jobs, *_console_scrape_jobs(stack)])

    lines = {
        "Sign in": sign_in_link(admin) if admin else "There is no admin: see `trainvitals sign-in`",
        "API token": folder.path / "admin-token",
        "Prometheus": cluster.prometheus_url + (" (local)" if prometheus else ""),
        "Logs": folder.path / "logs",
    }
    program = "trainvitals" if shutil.which("trainvitals") else sys.argv[0]
    again = shlex.join([program, "sign-in", "--data-dir", str(folder.path)])
    table = "\n".join(f"  {label:<11} {value}" for label, value in lines.items())
    say(
        f"\nTrainvitals is running at {settings.PUBLIC_URL}\n\n{table}\n\n"
        f"The link works once. For another: {again}\nPress Ctrl-C to stop."
    )


def _console_scrape_jobs(stack: Stack) -> list[dict[str, Any]]:
    """Tasks' own metrics, and the placements that the Grafana dashboards join on."""
    from console.local.first_start import prometheus_token_file
    from monitoring.custom.scrape_config import scrape_job
    from monitoring.dashboards.scrape_config import placements_job
    from tasks.models import Token

    token_file = partial(prometheus_token_file, stack.folder, stack.cluster)
    name = stack.cluster.name
    return [
        scrape_job(stack.url, cluster=name, token_file=token_file(Token.Scope.DISCOVERY)),
        placements_job(stack.url, name, token_file=token_file(Token.Scope.METRICS)),
    ]


def _start_prometheus(
    given_url: str | None, supervisor: Supervisor
) -> "tuple[Cluster, LocalPrometheus | None]":
    from console.local import first_start
    from tasks.models import Cluster

    folder = supervisor.folder
    if given_url:
        return first_start.point_default_cluster_at(given_url), None
    if not (cluster := first_start.cluster_on_local_prometheus(folder)):
        return Cluster.objects.earliest("pk"), None
    prometheus = LocalPrometheus(folder, usual_port(folder), say)
    supervisor.start(prometheus).wait_until_ready(seconds=1800)  # It may replay a long log.
    cluster.prometheus_url = prometheus.url
    cluster.save(update_fields=["prometheus_url"])
    folder.remember(prometheus_url=prometheus.url)
    return cluster, prometheus


@contextlib.contextmanager
def borrowed_prometheus(folder: DataFolder) -> Iterator[None]:
    """Run a stopped console's own Prometheus for a while, so that its history can be read."""
    from tasks.models import Cluster

    url = folder.state.get("prometheus_url")
    if not url or folder.in_use or not Cluster.objects.filter(prometheus_url=url).exists():
        yield
        return
    supervisor = Supervisor(folder, say)
    with folder.occupied():
        try:
            _start_prometheus(None, supervisor)
            yield
        finally:
            supervisor.stop()
