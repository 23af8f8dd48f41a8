"""The Prometheus that `up` and `demo` run where they are given none."""

import contextlib
import hmac
import json
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import bcrypt
import requests
from django.conf import settings

from agent.remote_write.outbox import LONGEST_BACKOFF_SECONDS
from common.local_prometheus import URL_FILE, USER
from console import conf
from console.errors import StartError
from console.local.children import LOOPBACK, Child, answers, reserve_port
from console.local.folder import DataFolder
from console.local.programs import find_program
from console.local.stack import say
from console.local.supervisor import Supervisor

if TYPE_CHECKING:
    from tasks.models import Cluster

SCRAPE_INTERVAL = "15s"
# How late an agent's samples may arrive while newer ones do. Its default spool holds about as much.
BACKLOG_HOURS = 18
# An agent whose workspace was away has tried again within this time.
AGENTS_RETURN_SECONDS = LONGEST_BACKOFF_SECONDS + 2


class LocalPrometheus(Child):
    """Starts with nothing to scrape, so that history can be written to it oldest first."""

    def __init__(self, folder: DataFolder, port: int) -> None:
        self.folder, self.url = folder, f"http://{LOOPBACK}:{port}"
        # The demo's data is made up, and is there to be looked at.
        self.is_open = folder.state.get("made_by") == "demo"
        home = folder.path / "prometheus"
        (home / "targets").mkdir(parents=True, exist_ok=True)
        program = find_program("prometheus", say=say)
        self._takes_any_order = _version(program) >= (2, 39)
        self._configure([])
        command: list[str | Path] = [
            program,
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            f"--storage.tsdb.retention.time={conf.LOCAL_PROMETHEUS_DAYS.value}d",
            f"--web.listen-address={LOOPBACK}:{port}",
            "--web.enable-remote-write-receiver",
            # By default any web page in the user's browser could read it.
            "--web.cors.origin=none",
        ]
        self._login_url = self.url
        if not self.is_open:
            self._login_url = self._set_password(port)
            command.append("--web.config.file=web.yml")
        if not (self.is_open or self._takes_any_order):
            # Such a version takes what is up to half a block older than its newest sample.
            command.append(f"--storage.tsdb.min-block-duration={2 * BACKLOG_HOURS}h")
        super().__init__(
            "prometheus",
            command,
            folder.log("prometheus"),
            cwd=home,
            ready=lambda: answers(f"{self._login_url}/-/ready"),
            stops_last=True,
        )

    @property
    def remark(self) -> str:
        login = "" if self.is_open else f"; its login is in {self.folder.path / URL_FILE}"
        return f" (local{login})"

    def _set_password(self, port: int) -> str:
        """The first is made from the folder's key, so that a restored backup has it too."""
        password = (
            _saved_password(self.folder)
            or hmac.new(
                settings.ENCRYPTION_KEYS[0].encode(), b"local Prometheus", "sha256"
            ).hexdigest()
        )
        # It is too long to guess, so the cheapest hash will do. bcrypt reads 72 bytes.
        hashed = bcrypt.hashpw(unquote(password).encode()[:72], bcrypt.gensalt(4)).decode()
        self.folder.write("prometheus/web.yml", json.dumps({"basic_auth_users": {USER: hashed}}))
        url = f"http://{USER}:{password}@{LOOPBACK}:{port}"
        self.folder.write(URL_FILE, url)
        return url

    def take_backlog(self) -> None:
        """After a long stop, let agents catch up before a new sample makes theirs too old."""
        newest, moved_at = newest_sample(self._login_url), time.monotonic()
        recent = time.time() - (BACKLOG_HOURS - 1) * 3600
        if 0 < newest < recent:
            say("Prometheus was stopped for long. Waiting for samples that agents may have kept.")
        while 0 < newest < recent:
            if time.monotonic() - moved_at > AGENTS_RETURN_SECONDS:
                return
            time.sleep(0.5)
            if (now := newest_sample(self._login_url)) > newest:
                newest, moved_at = now, time.monotonic()

    def scrape(self, jobs: list[dict[str, Any]]) -> None:
        own = {"job_name": "targets", "file_sd_configs": [{"files": ["targets/*.yml"]}]}
        self._configure([*jobs, own])
        self.send(signal.SIGHUP)

    def _configure(self, jobs: list[dict[str, Any]]) -> None:
        config = {"global": {"scrape_interval": SCRAPE_INTERVAL}, "scrape_configs": jobs}
        if self._takes_any_order:
            config["storage"] = {"tsdb": {"out_of_order_time_window": "2d"}}
        text = json.dumps(config, indent=2, ensure_ascii=False)
        self.folder.write("prometheus/config.yml", f"# Rewritten at each start.\n{text}")


def _saved_password(folder: DataFolder) -> str | None:
    """People edit this file, and a password that was passed over would lock their writers out."""
    with contextlib.suppress(ValueError):
        saved = folder.read(URL_FILE)
        login = urlsplit(saved)
        if not saved or (login.username == USER and login.password):
            return login.password
    raise StartError(
        f"{folder.path / URL_FILE} must be plain text like http://{USER}:PASSWORD@{LOOPBACK}, "
        "with any / ? # [ ] in the password percent-encoded. Correct it, or delete it."
    )


def newest_sample(url: str) -> float:
    """Its time, which is negative while there is none."""
    with requests.Session() as session:
        session.trust_env = False
        reply = session.get(f"{url}/api/v1/status/tsdb", timeout=120)
    return float(reply.json()["data"]["headStats"]["maxTime"] / 1000)


def _version(program: Path) -> tuple[int, ...]:
    done = subprocess.run([program, "--version"], capture_output=True, text=True)
    found = re.search(r"version (\d+)\.(\d+)", done.stdout + done.stderr)
    return tuple(map(int, found.groups())) if found else ()


def _usual_port(folder: DataFolder) -> int:
    """The local Prometheus's port of last time if that is free, since agents write to it."""
    try:
        return reserve_port(urlsplit(folder.state.get("prometheus_url") or "").port or 0)
    except OSError:
        return reserve_port()


def start_prometheus(
    given_url: str | None, supervisor: Supervisor
) -> "tuple[Cluster, LocalPrometheus | None]":
    from console.local import first_start
    from tasks.models import Cluster

    folder = supervisor.folder
    if given_url:
        return first_start.point_default_cluster_at(given_url), None
    if not (cluster := first_start.cluster_on_local_prometheus(folder)):
        return Cluster.objects.earliest("pk"), None
    prometheus = LocalPrometheus(folder, _usual_port(folder))
    supervisor.start(prometheus).wait_until_ready(seconds=1800)  # It may replay a long log.
    cluster.prometheus_url = prometheus.url
    cluster.save(update_fields=["prometheus_url"])
    folder.remember(prometheus_url=prometheus.url)
    return cluster, prometheus


def stopped_url(folder: DataFolder) -> str | None:
    """The address that the folder's own Prometheus had, unless a console is running it."""
    return None if folder.in_use else folder.state.get("prometheus_url")


@contextlib.contextmanager
def borrowed_prometheus(folder: DataFolder) -> Iterator[None]:
    """Run a stopped console's own Prometheus for a while, so that its history can be read."""
    from tasks.models import Cluster

    url = stopped_url(folder)
    if not url or not Cluster.objects.filter(prometheus_url=url).exists():
        yield
        return
    supervisor = Supervisor(folder, say)
    with folder.occupied():
        try:
            start_prometheus(None, supervisor)
            yield
        finally:
            supervisor.stop()
