"""Serves 50 users while Prometheus, Redis, PostgreSQL and a worker are each killed and restarted.

Exits with 1 if a write is lost, a number is wrong, a request breaks or something stays down.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.soaking import fleet
from benchmarks.soaking.deployment import Deployment, deployed
from benchmarks.soaking.users import Record, Request, User
from tests.rigs.console import Api
from tests.rigs.postgres import Postgres
from tests.rigs.processes import wait_until

DOWN_SHARE = 1 / 20
RECOVERY_LIMIT_SECONDS = 150
# Without these, some answers cannot be given. Without the others, all must be.
MAY_REFUSE = ("Prometheus", "PostgreSQL")


@dataclass(frozen=True)
class Outage:
    name: str
    killed: float
    restarted: float
    recovered: float | None

    def covers(self, request: Request) -> bool:
        end = self.recovered or self.restarted + RECOVERY_LIMIT_SECONDS
        return request.began + request.seconds >= self.killed and request.began <= end


def recovered(site: Deployment, since: float) -> bool:
    """Both web processes are ready, a live chart has a newer point, and workers have worked."""
    with contextlib.suppress(requests.RequestException, KeyError, IndexError):
        if not all(Api(url).get("/readyz").ok for url in site.urls):
            return False
        path = f"tasks/{site.task_ids[0]}/metrics/?panel=gpu-utilization&start=now-5m"
        chart = site.admin.get(path).json()
        points = zip(chart["timestamps"], chart["panels"][0]["series"][0]["values"], strict=True)
        fresh = any(at - chart["step"] >= since for at, value in points if value is not None)
        return fresh and all(
            _last_success(site, name) > since for name in ("advance_jobs", "heartbeat")
        )
    return False


def _last_success(site: Deployment, function: str) -> float:
    reply = site.admin.get("/metrics")
    reply.raise_for_status()
    for family in text_string_to_metric_families(reply.text):
        for sample in family.samples:
            if "last_success" in sample.name and sample.labels["function"].endswith(function):
                return sample.value
    return 0


def break_and_mend(site: Deployment, name: str, down_seconds: float) -> Outage:
    server, killed = site.servers[name], time.time()
    server.kill()
    time.sleep(down_seconds)
    restarted = time.time()
    server.start_after_crash() if isinstance(server, Postgres) else server.start()
    try:
        wait_until(lambda: recovered(site, restarted), name, RECOVERY_LIMIT_SECONDS, every=1)
    except AssertionError:
        return Outage(name, killed, restarted, None)
    return Outage(name, killed, restarted, time.time())


def soak(site: Deployment, seconds: float) -> tuple[Record, list[Outage], float]:
    record, stop, began = Record(), threading.Event(), time.time()
    users = [User(index, site, record, stop) for index in range(len(site.people))]
    for user in users:
        user.start()
    outages = []
    for turn, name in enumerate(site.servers):
        time.sleep(max(began + seconds * (0.15 + 0.2 * turn) - time.time(), 0))
        print(f"Killing {name}.", file=sys.stderr)
        outages.append(break_and_mend(site, name, seconds * DOWN_SHARE))
    time.sleep(max(began + seconds - time.time(), 0))
    stop.set()
    for user in users:
        user.join()
    return record, outages, time.time() - began


def lost_writes(site: Deployment, record: Record) -> int:
    stored, url = set(), "tasks/"
    while url:
        page = site.admin.get(url).json()
        stored |= {(task["id"], task["name"]) for task in page["results"]}
        url = page["next"]
    return len(set(record.accepted) - stored)


def report(record: Record, outages: list[Outage], lost: int) -> bool:
    """Print the tables, and say whether all held."""
    excused = [outage for outage in outages if outage.name in MAY_REFUSE]
    failed = [request for request in record.requests if request.status not in (200, 201)]
    broken = [r for r in failed if r.status != 503 or not any(o.covers(r) for o in excused)]
    print("| Killed | Down | Requests until recovered | Answered 503 | Recovered after |")
    print("|---|---|---|---|---|")
    for outage in outages:
        during = [request.status for request in record.requests if outage.covers(request)]
        after = f"{outage.recovered - outage.restarted:.0f} s" if outage.recovered else "never"
        down = outage.restarted - outage.killed
        print(
            f"| {outage.name} | {down:.0f} s | {len(during):,} | {during.count(503):,} | {after} |"
        )
    print("\n| Request | Count | Median | 95th percentile | Slowest |\n|---|---|---|---|---|")
    for kind in ("page", "chart", "write"):
        times = [1000 * request.seconds for request in record.requests if request.kind == kind]
        figures = (statistics.median(times), statistics.quantiles(times, n=20)[-1], max(times))
        print(f"| {kind} | {len(times):,} | {' | '.join(f'{ms:,.0f} ms' for ms in figures)} |")
    faults = {
        f"Lost, of {len(record.accepted):,} accepted writes": lost,
        f"Wrong, of {sum(record.checked):,} chart points": len(record.wrong),
        "Replies with a traceback": len(record.tracebacks),
        "Failed requests, but for those 503s": len(broken),
        "Outages without recovery": sum(outage.recovered is None for outage in outages),
    }
    print("\n| Fault | Count |\n|---|---|")
    for name, count in faults.items():
        print(f"| {name} | {count} |")
    for line in [*record.wrong[:5], *Counter((r.kind, r.status) for r in broken).items()]:
        print(line, file=sys.stderr)
    return not any(faults.values()) and bool(record.accepted) and any(record.checked)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--users", type=int, default=50)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="trainvitals-soak-"))
    with deployed(folder, options.users) as site:
        started = time.time()
        wait_until(lambda: recovered(site, started), "the first chart", every=1)
        record, outages, seconds = soak(site, options.seconds)
        gpus = fleet.TASKS * fleet.NODES_PER_TASK * fleet.GPUS_PER_NODE
        print(
            f"{options.users} users for {seconds:.0f} s, {gpus} simulated GPUs, "
            f"{os.cpu_count()} cores at a load of {os.getloadavg()[1]:.1f}.\n"
        )
        held = report(record, outages, lost_writes(site, record))
    if held:
        shutil.rmtree(folder)
    else:
        print(f"The logs are in {folder}.", file=sys.stderr)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
