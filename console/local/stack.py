"""A console on one machine, while it starts: what `demo` adds its simulator to."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from console.local import memory
from console.local.children import Child, ForkedChild, reserve_port
from console.local.folder import DataFolder
from console.local.supervisor import Supervisor

if TYPE_CHECKING:
    from tasks.models import Cluster


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        print(text, flush=True)


@dataclass
class Stack:
    folder: DataFolder
    supervisor: Supervisor
    url: str
    cluster: "Cluster"
    admin_token: str
    first_start: bool
    scrape_jobs: list[dict[str, Any]] = field(default_factory=list)

    say = staticmethod(say)
    free_port = staticmethod(reserve_port)

    @property
    def prometheus_url(self) -> str:
        return self.cluster.prometheus_url

    def scrape(self, job: dict[str, Any]) -> None:
        """Add one of Prometheus's `scrape_configs`. Scraping begins once the console serves."""
        self.scrape_jobs.append(job)

    def start_child(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        ready: Callable[[], bool] | None = None,
    ) -> Child:
        """Start a supervised program and, given `ready`, wait until that is true."""
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1", **(env or {})}
        child = Child(name, command, self.folder.log(name), environment, ready=ready)
        self.supervisor.start(child).wait_until_ready()
        return child

    def fork_child(
        self,
        command: Sequence[str],
        function: Callable[[], int | None],
        ready: Callable[[], bool] | None = None,
    ) -> None:
        """As `start_child`, for a function of ours. The command's first word is its name."""
        memory.prepare_to_fork()
        log = self.folder.log(command[0])
        child = ForkedChild(command[0], command, log, ready=ready, function=function)
        self.supervisor.start(child).wait_until_ready()
