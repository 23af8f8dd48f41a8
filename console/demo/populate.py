"""Gives a starting console its simulated cluster: the history, then the live exporters."""

import sys
import time

from console.demo import slurm
from console.demo.agents import start_agents
from console.demo.cluster import DEFAULT_GPUS, Demo, agent_nodes, sysfs_roots
from console.demo.evidence import keep_collecting
from console.errors import StartError
from console.local.children import answers, reserve_port
from console.local.prometheus import newest_sample
from console.local.stack import Stack
from simulator import Simulation, load_history
from simulator.backfill import HistoryError
from simulator.server import scrape_job
from simulator.showcase import HISTORY_SECONDS
from simulator.sysfs import SysfsTrees
from tasks.models import Cluster, Token
from tasks.reporting import NodeReport, Source, report_nodes
from tasks.sources.slurm.ingest import ingest
from tasks.sources.slurm.reporter import TOKEN

BANNER = "Simulated data: this cluster, its tasks and its faults are made up."
# History runs a little past the present, to cover the wait for the first scrape.
LEAD_SECONDS = 45


def populate(stack: Stack, gpus: int | None) -> None:
    folder = stack.folder.path
    if stack.prometheus_url != stack.folder.state.get("prometheus_url"):
        raise StartError(
            f"The cluster in {folder} now reads another Prometheus, and the demo writes only to "
            "its own. Give the demo a new --data-dir."
        )
    demo = _open(stack, gpus)
    simulation = demo.simulation()
    stack.cluster.banner = BANNER
    stack.cluster.save(update_fields=["banner"])
    if not stack.cluster.prices.exists():
        stack.cluster.prices.create(
            per_gpu_hour=2.5, currency="USD", pue=1.2, co2_grams_per_kwh=350
        )

    SysfsTrees(simulation, sysfs_roots(folder, simulation)).write(int(time.time()))
    stack.start_child(
        "simulator",
        [sys.executable, "-P", "-m", "console.demo.serve", folder, stack.url],
        env={TOKEN: _reporter_token(stack.cluster), "no_proxy": "*"},
        ready=lambda: answers(f"http://127.0.0.1:{demo.port}/targets"),
    )
    _catch_up(stack, simulation)
    stack.scrape(scrape_job(demo.port))
    if simulation.cluster.slurm_nodes:
        ingest(stack.cluster, slurm.snapshot(simulation, time.time()))

    names = [simulation.cluster.node_name(node) for node in agent_nodes(simulation)]
    report_nodes(stack.cluster, [NodeReport(name=name) for name in names], source=Source.PROMETHEUS)
    start_agents(stack, names)
    stack.fork_child(["evidence"], lambda: keep_collecting(stack.cluster, simulation))


def _open(stack: Stack, gpus: int | None) -> Demo:
    folder = stack.folder.path
    try:
        demo = Demo.load(folder)
    except FileNotFoundError:
        demo = Demo(gpus or DEFAULT_GPUS, opened=time.time() // 60 * 60, port=0)
    except ValueError as error:
        raise StartError(
            f"{folder}/demo.json is damaged ({error}). Use a new --data-dir."
        ) from None
    if gpus not in (None, demo.gpus):
        raise StartError(
            f"{folder} holds the history of a demo with {demo.gpus} GPUs. "
            f"For {gpus}, give another --data-dir or delete that folder."
        )
    try:
        demo.port = reserve_port(demo.port)
    except OSError:
        demo.port = reserve_port()
    demo.save(folder)
    return demo


def _reporter_token(cluster: Cluster) -> str:
    fields = {"name": "Simulated Slurm", "scope": Token.Scope.REPORTER, "cluster": cluster}
    Token.objects.filter(**fields).delete()
    return Token.issue(**fields)[1]


def _catch_up(stack: Stack, simulation: Simulation) -> None:
    """Write what was not scraped in the last six hours: all of it, on the first start."""
    start = max(time.time() - HISTORY_SECONDS, newest_sample(stack.prometheus_url) + 1)
    if (hours := (time.time() - start) / 3600) > 0.5:
        stack.say(f"Simulating {hours:.1f} hours of history for {simulation.cluster.gpus} GPUs")
    try:
        for _ in range(2):  # The second pass writes what fell due during the first.
            end = max(time.time() + LEAD_SECONDS, start)
            load_history(simulation, stack.prometheus_url, start, end)
            start = end + 0.001
    except HistoryError as error:
        raise StartError(str(error)) from None
