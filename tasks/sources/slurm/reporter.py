"""`trainvitals sync --slurm`: runs on a login node, and needs no database or settings."""

import argparse
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import requests

from common.formats import counted
from tasks.sources.errors import SourceError
from tasks.sources.slurm import draining
from tasks.sources.slurm.commands import ACCOUNTING_LAG, read_saved, take_snapshot
from tasks.sources.slurm.records import Job, Order, Outcome, Outcomes, Snapshot, parts
from tasks.sources.spans import span_argument

TOKEN = "TRAINVITALS_TOKEN"


class RefusedError(SourceError):
    """Trying again will not help."""


class Reporter:
    def __init__(
        self,
        console: str,
        token: str,
        cluster: str | None,
        since: timedelta,
        *,
        allow_drain: bool = False,
    ) -> None:
        self._allow_drain = allow_drain
        self._console = console.rstrip("/")
        self._token = token
        self._cluster = cluster
        self._since = datetime.now(UTC) - since
        # Slurm forgets a job's GPUs when it ends, so keep them until the console has them.
        self._unsent: dict[tuple[str, int | None], Job] = {}

    def report(self) -> Counter[str]:
        if self._allow_drain:  # First, so that this report confirms what was done.
            self._carry_out_orders()
        started = datetime.now(UTC)
        try:
            snapshot = take_snapshot(self._since)
        except SourceError as error:
            self.send(Snapshot(error=str(error)))
            raise
        self._restore_gpus(snapshot)
        counts = self.send(snapshot)
        self._unsent.clear()
        if snapshot.warning:
            _say(snapshot.warning)
        else:
            self._since = started - ACCOUNTING_LAG
        return counts

    def _carry_out_orders(self) -> None:
        route = "sources/slurm/orders/"
        try:
            orders = msgspec.convert(self.exchange(route, Outcomes()).get("orders"), list[Order])
            if orders:
                self.exchange(route, Outcomes([_carry_out(order) for order in orders]))
        except (SourceError, msgspec.ValidationError) as error:
            _say(f"Drains could not be exchanged. {error}")  # The report still goes.

    def _restore_gpus(self, snapshot: Snapshot) -> None:
        for job in snapshot.jobs:
            attempt = (job.id, job.started)
            if job.gpu_counts:
                self._unsent[attempt] = job
            elif earlier := self._unsent.get(attempt):
                job.gpu_counts, job.gpu_indices = earlier.gpu_counts, earlier.gpu_indices
                job.gpu_minors = earlier.gpu_minors

    def send(self, snapshot: Snapshot) -> Counter[str]:
        counts: Counter[str] = Counter()
        with requests.Session() as session:
            for part in parts(snapshot):
                counts.update(self._post(session, "sources/slurm/", part))
        return counts

    def exchange(self, route: str, body: object) -> dict[str, Any]:
        with requests.Session() as session:
            return self._post(session, route, body)

    def _post(self, session: requests.Session, route: str, body: object) -> dict[str, Any]:
        try:
            reply = session.post(
                f"{self._console}/api/v1/{route}",
                params={"cluster": self._cluster},
                data=msgspec.json.encode(body),
                headers={"Content-Type": "application/json"},
                auth=self._authorize,
                timeout=(10, 120),
                allow_redirects=False,
            )
        except requests.RequestException as error:
            cause = "timed out" if isinstance(error, requests.Timeout) else type(error).__name__
            raise SourceError(f"The console at {self._console} did not answer: {cause}.") from None
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if reply.status_code == 200 and isinstance(answer, dict):
            return answer
        said = answer.get("detail", answer) if isinstance(answer, dict) else reply.reason
        kind = RefusedError if reply.status_code == 401 else SourceError
        raise kind(f"The console at {self._console} answered {reply.status_code}: {said}")

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As `auth`, so that an entry in ~/.netrc does not replace it.
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _carry_out(order: Order) -> Outcome:
    try:
        if order.action == "drain":
            draining.drain(order.node, order.reason)
        else:
            draining.release(order.node, order.mark)
    except SourceError as error:
        _say(f"Could not {order.action} {order.node}. {error}")
        return Outcome(order.id, order.action, str(error))
    return Outcome(order.id, order.action)


def main(argv: list[str], after_report: Callable[[Reporter], None] = lambda _: None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    address = urlsplit(options.console)
    if address.scheme not in ("http", "https") or not address.hostname or address.username:
        parser.error("--console must be a URL such as https://trainvitals.example")
    if options.every is not None and options.every < timedelta(seconds=1):
        parser.error("--every must be at least 1s")
    try:
        reporter = Reporter(
            options.console,
            _token(),
            options.cluster,
            options.since,
            allow_drain=options.allow_drain,
        )
        if options.every and not options.file:
            _repeat(reporter, options.every.total_seconds(), after_report)
        else:
            counts = reporter.send(_load(options.file)) if options.file else reporter.report()
            print(_describe(counts))
            if not options.file:
                after_report(reporter)
    except SourceError as error:
        _say(str(error))
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trainvitals sync",
        description=f"Report Slurm's jobs and nodes to a console, with the token in {TOKEN}.",
    )
    parser.add_argument("--slurm", action="store_true", required=True)
    parser.add_argument("--console", metavar="URL", required=True)
    parser.add_argument("--every", type=span_argument, metavar="30s", help="default: once")
    parser.add_argument("--since", type=span_argument, default="7d", metavar="7d")
    parser.add_argument("--cluster", metavar="NAME", help="default: the token's, or the only one")
    parser.add_argument("--file", type=Path, help="send saved output of sacct or scontrol instead")
    parser.add_argument(
        "--allow-drain", action="store_true", help="drain and return nodes when the console asks"
    )
    return parser


def _token() -> str:
    path = os.environ.get(f"{TOKEN}_FILE")
    token = (_read(Path(path)) if path else os.environ.get(TOKEN, "")).strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise SourceError(f"Set {TOKEN} to a reporter token. Settings, Task sources makes one.")
    return token


def _read(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}.") from None
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _load(path: Path) -> Snapshot:
    output = _read(path)
    try:
        return read_saved(output)
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from None


def _repeat(reporter: Reporter, seconds: float, after_report: Callable[[Reporter], None]) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    first = True
    while not stop.is_set():
        due = time.monotonic() + seconds
        try:
            counts = reporter.report()
            if first or counts["created"] or counts["updated"]:
                print(_describe(counts), flush=True)
            first = False
            after_report(reporter)
        except RefusedError:
            raise
        except SourceError as error:
            _say(f"{error} Trying again in {seconds:g} s.")
        stop.wait(max(0, due - time.monotonic()))


def _describe(counts: Counter[str]) -> str:
    seen = counted(counts["seen"], "task")
    return f"Slurm: {seen}, {counts['created']} new, {counts['updated']} changed."


def _say(message: str) -> None:
    print(f"trainvitals: {message}", file=sys.stderr, flush=True)
