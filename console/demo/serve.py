"""The demo's simulated cluster, as one process: exporters, sysfs trees and Slurm's reporter."""

import os
import sys
import threading
from pathlib import Path

from console.demo.cluster import Demo, node_folder, sysfs_roots
from console.demo.slurm import keep_reporting
from simulator.server import Exporters
from simulator.sysfs import SysfsTrees
from tasks.sources.slurm.reporter import TOKEN


def serve(folder: Path, console_url: str) -> None:
    demo = Demo.load(folder)
    simulation, stop = demo.simulation(), threading.Event()
    trees = SysfsTrees(simulation, sysfs_roots(folder, simulation))
    threading.Thread(target=trees.keep_current, args=[stop], daemon=True).start()
    if simulation.cluster.slurm_nodes:
        reporting = (simulation, console_url, os.environ[TOKEN], stop)
        threading.Thread(target=keep_reporting, args=reporting, daemon=True).start()
    Exporters(
        simulation,
        demo.port,
        profiling_paused=lambda node: (node_folder(folder, node) / "profiling-paused").exists(),
    ).serve(stop)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
