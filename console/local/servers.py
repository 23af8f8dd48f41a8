"""The Redis and the Prometheus that `up` and `demo` run for themselves."""

import contextlib
import json
import re
import signal
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from console import conf
from console.local.children import LOOPBACK, Child, answers, claim_port
from console.local.folder import DataFolder
from console.local.programs import find_program
from console.operations.health import redis_answers

# A socket's path holds about 100 bytes, and this one must also be fit for a URL.
_SOCKET_PATH = re.compile(r"[\w./-]{1,100}", re.ASCII)
SCRAPE_INTERVAL = "15s"


@contextlib.contextmanager
def redis_socket(folder: DataFolder) -> Iterator[Path]:
    """In the data folder or, where its path will not do, in another private folder."""
    if _SOCKET_PATH.fullmatch(str(socket := folder.path / "redis.sock")):
        yield socket
    else:
        with tempfile.TemporaryDirectory(prefix="trainvitals-", dir="/tmp") as private:
            yield Path(private) / "redis.sock"


def local_redis(folder: DataFolder, socket: Path, say: Callable[[str], None]) -> Child:
    options = {
        "port": 0,
        "unixsocket": socket,
        "unixsocketperm": 700,
        "save": "",  # It holds nothing that cannot be rebuilt.
        "maxmemory": f"{conf.LOCAL_REDIS_MEGABYTES.value}mb",
        # Cached values expire and so may be evicted. The queue does not, and stays.
        "maxmemory-policy": "volatile-lru",
    }
    flags = [part for name, value in options.items() for part in (f"--{name}", str(value))]
    return Child(
        "redis",
        [find_program("redis-server", say=say), *flags],
        folder.log("redis"),
        cwd=folder.path,
        ready=lambda: redis_answers(f"unix://{socket}"),
        stops_last=True,
    )


class LocalPrometheus(Child):
    """Starts with nothing to scrape, so that history can be written to it oldest first."""

    def __init__(self, folder: DataFolder, port: int, say: Callable[[str], None]) -> None:
        self.folder, self.url = folder, f"http://{LOOPBACK}:{port}"
        home = folder.path / "prometheus"
        (home / "targets").mkdir(parents=True, exist_ok=True)
        self._configure([])
        command: list[str | Path] = [
            find_program("prometheus", say=say),
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            f"--storage.tsdb.retention.time={conf.LOCAL_PROMETHEUS_DAYS.value}d",
            f"--web.listen-address={LOOPBACK}:{port}",
            "--web.enable-remote-write-receiver",
            # By default any web page in the user's browser could read it.
            "--web.cors.origin=none",
        ]
        super().__init__(
            "prometheus",
            command,
            folder.log("prometheus"),
            cwd=home,
            ready=lambda: answers(f"{self.url}/-/ready"),
            stops_last=True,
        )

    def scrape(self, jobs: list[dict[str, Any]]) -> None:
        own = {"job_name": "targets", "file_sd_configs": [{"files": ["targets/*.yml"]}]}
        self._configure([*jobs, own])
        self.send(signal.SIGHUP)

    def _configure(self, jobs: list[dict[str, Any]]) -> None:
        config = {"global": {"scrape_interval": SCRAPE_INTERVAL}, "scrape_configs": jobs}
        text = json.dumps(config, indent=2, ensure_ascii=False)
        self.folder.write("prometheus/config.yml", f"# Rewritten at each start.\n{text}")


def usual_port(folder: DataFolder) -> int:
    """The local Prometheus's port of last time if that is free, since agents write to it."""
    try:
        return claim_port(urlsplit(folder.state.get("prometheus_url") or "").port or 0)
    except OSError:
        return claim_port()
