"""The console in parts, so that each can be measured with nothing else running."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import redis
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command

import simulator
from benchmarks.speed.loading import QUERY_LOG, Load, Source, Viewer
from benchmarks.speed.processes import cpu_seconds, family, peak_megabytes
from common import cache
from console.background import sweep_share
from console.celery import app
from console.local.children import answers
from monitoring.models import EventScan
from monitoring.pipeline.sweep.tiles import share_count
from monitoring.prometheus import survey
from tasks.models import Cluster, Task, Token
from tests.rigs.processes import Server, free_port
from tests.rigs.prometheus import Prometheus
from tests.rigs.servers import Redis
from tests.rigs.simulated import register


class Site(Source):
    """A simulated cluster that the console knows."""

    def __init__(
        self, name: str, spec: simulator.Cluster, server: Prometheus, span: tuple[float, float]
    ) -> None:
        super().__init__(spec, server, span)
        self.cluster = Cluster.objects.create(name=name, prometheus_url=server.url)
        self.tasks = register(self.simulation, self.cluster)

    def sweep(self, now: float | None = None) -> None:
        """Sweeps follow each other faster here, so the survey is made to lapse as in a minute."""
        shares, now = share_count(self.cluster), now or time.time()
        with redis.Redis.from_url(settings.REDIS_URL) as client:
            for key in client.scan_iter(f"{cache.PREFIX}survey:*", 10_000):
                client.delete(key)
        for known in survey._remembered.values():
            known.findings.good_until = 0
        for share in range(shares):
            sweep_share(self.cluster.pk, share, shares, now)


class Bench:
    """Redis and `trainvitals web`. Sweeps run in this process, so that their cost can be read."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder
        logging.disable(logging.INFO)
        call_command("migrate", verbosity=0)
        self.redis = stack.enter_context(Redis(folder))
        settings.REDIS_URL = self.redis.url
        app.conf.task_always_eager = True
        self.user = User.objects.create_superuser("admin")
        self.token = Token.issue(user=self.user)[1]
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.viewer = Viewer(self.port, self.token)
        environment = os.environ | {
            "TRAINVITALS_REDIS_URL": self.redis.url,
            "TRAINVITALS_REQUESTS_PER_MINUTE": "0",
        }
        command = [sys.executable, "-m", "console", "web", "--port", self.port]
        web = Server(
            "web",
            command,
            folder / "web.log",
            env=environment,
            ready=lambda: answers(f"{self.url}/healthz"),
        )
        self.web = stack.enter_context(web)

    @contextmanager
    def site(self, name: str, spec: simulator.Cluster, start: float, end: float) -> Iterator[Site]:
        with Prometheus(
            self.folder, out_of_order=False, config={"global": {"query_log_file": QUERY_LOG}}
        ) as server:
            yield Site(name, spec, server, (start, end))
        Cluster.objects.filter(name=name).update(prometheus_url="")
        redis.Redis.from_url(self.redis.url).flushall()

    def open(self, task: Task, **query: Any) -> Load:
        return self.viewer.open(task.pk, **query)

    def check_drawn(self, task: Task) -> None:
        self.viewer.check_drawn(task.pk, task.gpu_count)

    def forget(self, site: Site) -> None:
        """Drop all that is stored, in the web processes' memory too."""
        redis.Redis.from_url(self.redis.url).flushall()
        site.cluster.prometheus_options = {"forgotten_at": time.time()}
        site.cluster.save()
        for task in site.cluster.tasks.all():
            task.tiles.all().delete()
            EventScan.objects.filter(task=task).delete()

    def cost(self, site: Site, work: Callable[[], object]) -> tuple[float, float, float]:
        """Return our CPU seconds with Redis's, Prometheus's, and the number of queries."""

        def reading() -> tuple[float, float, float]:
            ours = time.process_time() + cpu_seconds(self.redis.process.pid)
            return ours, cpu_seconds(site.server.process.pid), site.queries

        before = reading()
        work()
        ours, theirs, queries = (b - a for a, b in zip(before, reading(), strict=True))
        return ours, theirs, queries

    @property
    def web_megabytes(self) -> float:
        return max(map(peak_megabytes, family(self.web.process.pid)))
