"""The agent against node_exporter, on one tree of 8 RDMA ports whose counters keep moving.

Both are measured in the same seconds. The agent then runs ten times as long, to show its memory.
"""

import argparse
import contextlib
import re
import socket
import tempfile
import threading
import time
from pathlib import Path

from agent.kernel.watch import KernelWatch
from tests.rigs.agent import Agent, StandIn, Traffic, add_port, set_counter, settings
from tests.rigs.large_node import large_node
from tests.rigs.prometheus import Prometheus, static_job
from tests.rigs.servers import NodeExporter

PORTS = 8
MOVING = (
    "port_xmit_data",
    "port_rcv_data",
    "port_xmit_packets",
    "port_rcv_packets",
    "port_xmit_wait",
)
SHARED = Path(__file__).resolve().parents[2] / "shared"
LOGIN = "user-17", "benchmark"


class Meter:
    """A TCP relay that counts the bytes passing through it, both ways."""

    def __init__(self, port: int) -> None:
        self.bytes = 0
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            near, far = (
                self._listener.accept()[0],
                socket.create_connection(("127.0.0.1", self._port)),
            )
            for ends in ((near, far), (far, near)):
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while block := source.recv(65536):
                self.bytes += len(block)
                sink.sendall(block)


def cpu_seconds(pid: int) -> float:
    """The process's own CPU clock, user and system, with the threads that have ended."""
    return time.clock_gettime((~pid << 3) | 2)


def resident_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024 / 1e6


def measure(folder: Path, seconds: int, times: int) -> list[tuple[str, str, str]]:
    ports = [add_port(folder / "sys", f"mlx5_{number}") for number in range(PORTS)]

    def advance(second: int) -> None:
        for number, port in enumerate(ports):
            for index, name in enumerate(MOVING):  # No two alike, which would compress better.
                set_counter(port / "counters" / name, second * (977_003 + 101 * number + index))

    flags = [f"--path.sysfs={folder}/sys", "--collector.disable-defaults", "--collector.infiniband"]
    with (
        Traffic(advance),
        NodeExporter(folder, *flags, "--web.disable-exporter-metrics") as exporter,
        Prometheus(
            folder, scrape=[static_job("node", exporter.address)], basic_auth=LOGIN
        ) as server,
    ):
        meter = Meter(server.port)
        workspace = {"url": meter.url, "user": LOGIN[0], "passwd": LOGIN[1]}
        with Agent(folder, settings(workspace)) as agent:
            server.wait_for("trainvitals_rdma_link_up")
            server.wait_for("node_infiniband_state_id")
            pids = agent.process.pid, exporter.process.pid
            before, bytes_before = [cpu_seconds(pid) for pid in pids], meter.bytes
            time.sleep(seconds)
            ours, theirs = (cpu_seconds(pid) - was for pid, was in zip(pids, before, strict=True))
            wire, memory = (meter.bytes - bytes_before) / seconds, resident_megabytes(pids[0])
            exporter.stop()
            time.sleep(seconds * (times - 1))
            later, span = resident_megabytes(pids[0]), seconds * times
            query = f"count_over_time(trainvitals_rdma_transmit_bytes_total[{span - 5}s])"
            stored = min(int(s["value"][1]) for s in server.query(query, at=time.time() - 5))
    return [
        ("Agent's CPU, sending included", f"{ours / seconds * 1000:.2f} ms/s", ""),
        ("node_exporter's CPU, scraped each second", f"{theirs / seconds * 1000:.2f} ms/s", ""),
        ("Ratio", f"{ours / theirs:.3f}", "at most 0.25"),
        ("On the wire, both ways, with HTTP headers", f"{wire / 1000:.2f} kB/s", "under 5 kB/s"),
        (f"Resident memory after {seconds} s", f"{memory:.1f} MB", "under 40 MB"),
        (f"Resident memory after {span} s", f"{later:.1f} MB", "flat"),
        ("Seconds stored for the worst port", f"{stored} of {span - 5}", "all"),
    ]


def follow_kernel_log(folder: Path, seconds: int) -> list[tuple[str, str, str]]:
    """What an enrolled agent adds, in this process, while the kernel logs ten lines a second."""
    log, stop = folder / "kmsg", threading.Event()
    log.touch()
    watch = KernelWatch(log, folder / "sys", folder / "state", lambda route, body: {})
    watch.look()

    def write() -> None:
        for number in range(10 * seconds):
            with log.open("a") as file:
                file.write(f"6,{number},{number},-;cni0: port 3(veth{number}) entered a state\n")
            time.sleep(0.1)
        stop.set()

    threading.Thread(target=write, daemon=True).start()
    before = time.thread_time()
    watch.run(stop)
    spent = (time.thread_time() - before) / seconds
    return [("CPU to follow a kernel log of 10 lines a second", f"{spent * 1000:.2f} ms/s", "")]


def count_forwarded(folder: Path) -> list[tuple[str, str, str]]:
    if not SHARED.is_dir():
        return [("Series of a forwarded node", "not measured: no captures in ../shared", "")]
    texts = large_node(SHARED)
    for number in range(PORTS):
        add_port(folder / "sys", f"mlx5_{number}")
    with (
        StandIn(lambda request: (200, {}, texts[request.path[1:]].encode())) as exporters,
        Prometheus(folder) as server,
    ):
        urls = {job: f"{exporters.url}/{job}" for job in texts}
        with Agent(folder, settings(server.url, exporters=urls)) as agent:
            server.wait_for("count(up == 1) == 2 and count(trainvitals_rdma_link_up)")
            stored = len(server.query('{node="ash"}'))
            memory = resident_megabytes(agent.process.pid)
    offered = sum(line[0] != "#" for text in texts.values() for line in text.split("\n") if line)
    return [
        (
            "Series of a node with 8 GPUs and 96 cores, both collectors on",
            f"{stored:,}",
            "at most 1,500",
        ),
        ("Series that its exporters offer", f"{offered:,}", ""),
        ("Resident memory with both collectors on", f"{memory:.1f} MB", "under 40 MB"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="of the comparison (30)")
    parser.add_argument("--times", type=int, default=10, help="how much longer the agent runs (10)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(Path(folder, "rdma"), options.seconds, options.times)
        rows += follow_kernel_log(Path(folder), options.seconds)
        rows += count_forwarded(Path(folder, "forwarded"))
    print("| Measure | Result | Target |\n|---|---|---|")
    for row in rows:
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    main()
