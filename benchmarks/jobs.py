"""A fleet of simulated agents against the real console, on PostgreSQL with durable commits.

The agents speak the real protocol at the default interval, with a new connection for each call
as real ones do, and their command takes no time. They run on the same machine as the console.
"""

import argparse
import asyncio
import hashlib
import json
import os
import random
import secrets
import tempfile
import time
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

from tests.rigs.console import Console
from tests.rigs.fleet import Jobs
from tests.rigs.postgres import Postgres

INTERVAL_SECONDS = 15
ABOUT = {"version": "1.0.0", "commands": "all", "settings": {"rdma_enabled": False}}
ADD_NODES = """
from tasks.models import Cluster, Node
cluster = Cluster.objects.get()
Node.objects.bulk_create(Node(cluster=cluster, name=f"gpu-{{n:04}}") for n in range({count}))
"""


class Fleet:
    def __init__(self, port: int, count: int) -> None:
        self.port = port
        self.secrets = {f"gpu-{number:04}": secrets.token_hex() for number in range(count)}
        self.executions: Counter[str] = Counter()
        self.replies: Counter[int] = Counter()

    async def call(self, route: str, token: str, body: dict[str, Any]) -> dict[str, Any]:
        content = json.dumps(body).encode()
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(
            f"POST /agent/v1/{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
            f"Authorization: Bearer {token}\r\nContent-Length: {len(content)}\r\n\r\n".encode()
            + content
        )
        head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
        self.replies[int(head.split()[1])] += 1
        return json.loads(reply)

    async def enrol(self, token: str) -> None:
        for node, secret in self.secrets.items():
            digest = hashlib.sha256(secret.encode()).hexdigest()
            reply = await self.call(
                "enroll", token, {"node": node, "digest": digest, "agent": ABOUT}
            )
            assert reply.get("node") == node, reply

    async def serve(self, node: str) -> None:
        secret = self.secrets[node]
        await asyncio.sleep(random.uniform(0, INTERVAL_SECONDS))
        while True:
            reply = await self.call("poll", secret, {"agent": ABOUT, "holding": []})
            for work_id in reply["offers"]:
                claim = {"claim": secrets.token_hex(16)}
                if "work" in await self.call(f"work/{work_id}/start", secret, claim):
                    self.executions[node] += 1
                    result = {"status": "succeeded", "exit_code": 0, "stdout": "ok\n" * 100}
                    await self.call(f"work/{work_id}/report", secret, claim | result)
                    reply["poll_seconds"] = 0
            await asyncio.sleep(reply["poll_seconds"])


def cpu_seconds(roots: list[int]) -> float:
    """Of these processes and all below them, those that have ended included."""
    children, ticks = defaultdict(list), {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            fields = (path / "stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        children[int(fields[1])].append(int(path.name))
        ticks[int(path.name)] = sum(map(int, fields[11:15]))
    family = list(roots)
    for pid in family:
        family += children[pid]
    return sum(ticks.get(pid, 0) for pid in family) / os.sysconf("SC_CLK_TCK")


async def cores_used(roots: list[int], seconds: float) -> float:
    before, started = cpu_seconds(roots), time.monotonic()
    await asyncio.sleep(seconds)
    return (cpu_seconds(roots) - before) / (time.monotonic() - started)


async def measure(console: Console, roots: list[int], count: int) -> list[tuple[str, str, str]]:
    jobs, fleet = Jobs(console.api), Fleet(console.port, count)
    console.api.headers["Connection"] = "close"  # A kept one may expire just as it is reused.
    console.shell(ADD_NODES.format(count=count))
    await fleet.enrol(jobs.post("enrollment-tokens/", {})["token"])
    baseline = await cores_used(roots, INTERVAL_SECONDS)

    agents = [asyncio.create_task(fleet.serve(node)) for node in fleet.secrets]
    await asyncio.sleep(INTERVAL_SECONDS)
    calls = fleet.replies.total()
    idle = await cores_used(roots, 2 * INTERVAL_SECONDS)
    # A starved console would look cheap by answering fewer.
    polls_per_second = (fleet.replies.total() - calls) / (2 * INTERVAL_SECONDS)

    before = cpu_seconds(roots)
    job = await asyncio.to_thread(jobs.start, jobs.command("echo ok"), concurrency="100%")
    while await asyncio.to_thread(jobs.status, job) == "running":
        await asyncio.sleep(1)
    job_cpu = cpu_seconds(roots) - before
    crashed = [agent.exception() for agent in agents if agent.done()]
    for agent in agents:
        agent.cancel()

    results, path = [], f"jobs/{job['id']}/results/?limit=1000"
    for offset in range(0, count, 1000):
        results += (await asyncio.to_thread(jobs.get, f"{path}&offset={offset}"))["results"]
    last = max(datetime.fromisoformat(result["ended_at"]) for result in results)
    seconds = (last - datetime.fromisoformat(job["created_at"])).total_seconds()
    succeeded = sum(result["status"] == "succeeded" for result in results)
    once = sum(runs == 1 for runs in fleet.executions.values())
    errors = sum(n for status, n in fleet.replies.items() if status not in (200, 409)) + len(
        crashed
    )
    return [
        ("Console and PostgreSQL, no agent asking", f"{baseline:.2f} cores", ""),
        (f"With {count:,} idle agents", f"{idle:.2f} cores ({idle / baseline:.1f}×)", "under 0.5"),
        ("Their polls a second", f"{polls_per_second:.0f}", f"{count / INTERVAL_SECONDS:.0f}"),
        (
            "From making the job to its last result",
            f"{seconds:.1f} s, {seconds / INTERVAL_SECONDS:.1f} intervals",
            "3 intervals",
        ),
        ("CPU during the job", f"{job_cpu:.1f} s", ""),
        ("Results recorded; nodes that ran it once", f"{succeeded:,}; {once:,}", f"{count:,}"),
        ("Calls that failed", str(errors), "0"),
        (
            "The machine's load at the end",
            f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} cores",
            "",
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    count = parser.parse_args().agents
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as postgres:
        env = {"TRAINVITALS_DATABASE_URL": postgres.new_database()}
        with Console(folder, env=env) as console:
            roots = [console.process.pid, postgres.process.pid]
            rows = asyncio.run(measure(console, roots, count))
    print("| Measure | Result | Aim |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
