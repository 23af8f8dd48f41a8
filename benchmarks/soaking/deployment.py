"""Production in small: two web processes, two workers and beat, on PostgreSQL and Redis."""

import contextlib
import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from benchmarks.soaking import fleet
from console.local.children import answers
from tests.rigs.console import TRAINVITALS, Api, trainvitals
from tests.rigs.postgres import Postgres
from tests.rigs.processes import Server, clean_environment, free_port
from tests.rigs.prometheus import Prometheus, static_job
from tests.rigs.servers import Redis

_ACCOUNTS = """
import json
from django.contrib.auth.models import User
from django.test import Client
from tasks.models import Cluster, Team, Token

Cluster.objects.create(name="default", prometheus_url={prometheus!r})
team, people = Team.objects.create(name="vision"), []
for index in range({users} + 1):
    user, client = User.objects.create(username=f"user-{{index}}", is_superuser=not index), Client()
    team.members.add(user)
    client.force_login(user)
    people.append((Token.issue(user=user)[1], {{k: v.value for k, v in client.cookies.items()}}))
print(json.dumps(people))
"""


@dataclass
class Deployment:
    urls: list[str]
    servers: dict[str, Server]
    admin: Api
    people: list[tuple[str, dict[str, str]]]  # A token and a session's cookies each.
    task_ids: list[int]


@contextlib.contextmanager
def deployed(folder: Path, users: int) -> Iterator[Deployment]:
    with contextlib.ExitStack() as stack:
        exporter = fleet.serve_exporter()
        job = static_job("dcgm", exporter, interval=f"{fleet.SCRAPE_SECONDS}s")
        postgres = stack.enter_context(Postgres(durable=True))
        redis = stack.enter_context(Redis(folder))
        prometheus = stack.enter_context(Prometheus(folder, scrape=[job]))
        prometheus.write(fleet.history(time.time(), {"job": "dcgm", "instance": exporter}))
        settings = {
            "TRAINVITALS_DATA_DIR": folder / "data",
            "TRAINVITALS_DATABASE_URL": postgres.url,
            "TRAINVITALS_REDIS_URL": redis.url,
            "TRAINVITALS_SECRET_KEY": secrets.token_hex(32),
            "TRAINVITALS_ENCRYPTION_KEYS": secrets.token_hex(32),
            "TRAINVITALS_WEB_PROCESSES": 1,
            "TRAINVITALS_WORKER_PROCESSES": 2,
        }
        accounts = _ACCOUNTS.format(prometheus=prometheus.url, users=users)
        for command in (["migrate"], ["shell", "--no-imports", "-c", accounts]):
            done = trainvitals(*command, env=settings)
            assert done.returncode == 0, done.stderr
        (admin_token, _), *people = json.loads(done.stdout)

        def start(name: str, *arguments: object, ready=None) -> Server:
            command, log = [*TRAINVITALS, *arguments], folder / f"{name}.log"
            server = Server(name, command, log, clean_environment(**settings), ready=ready)
            return stack.enter_context(server)

        urls = []
        for name in ("web-1", "web-2"):
            urls.append(f"http://127.0.0.1:{(port := free_port())}")
            start(name, "web", "--port", port, ready=partial(answers, f"{urls[-1]}/readyz"))
        admin = Api(urls[0], admin_token)
        task_ids = [_register(admin, task) for task in range(fleet.TASKS)]
        worker = start("worker-1", "worker")
        start("worker-2", "worker")
        start("beat", "beat")
        servers = {
            "Prometheus": prometheus,
            "Redis": redis,
            "PostgreSQL": postgres,
            "A worker": worker,
        }
        yield Deployment(urls, servers, admin, people, task_ids)


def _register(admin: Api, task: int) -> int:
    """Even tasks are running, and odd ones have ended."""

    def ago(seconds: int) -> str:
        return datetime.fromtimestamp(int(time.time()) - seconds, UTC).isoformat()

    gpus = [str(gpu) for gpu in range(fleet.GPUS_PER_NODE)]
    body = {
        "name": f"run-{task}",
        "team": "vision",
        "status": "succeeded" if task % 2 else "running",
        "started_at": ago(fleet.HISTORY_SECONDS - 120),
        "ended_at": ago(600) if task % 2 else None,
        "pods": [
            {"name": f"on-{node}", "node": node, "gpus": gpus} for node in fleet.nodes_of(task)
        ],
    }
    reply = admin.post("tasks/", json=body)
    assert reply.status_code == 201, reply.text
    return reply.json()["id"]
