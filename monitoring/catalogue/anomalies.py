"""Faults and errors. Most of these signals also give events."""

from typing import Any

from monitoring.catalogue import faults, gpu
from monitoring.catalogue.rdma import agent, efa, infiniband
from monitoring.catalogue.system import REAL_INTERFACES, node
from monitoring.catalogue.types import (
    Category,
    Exporter,
    Formula,
    Panel,
    Per,
    Signal,
    Source,
    Unit,
)
from monitoring.catalogue.vendors import gpu_sources
from monitoring.catalogue.vendors.dcgm import CLOCK_EVENT_LABEL, XID_LABEL
from monitoring.frames import formulas
from monitoring.frames.resample import Reading
from monitoring.promql import Matcher
from monitoring.xids import FELL_OFF_THE_BUS

# The exporter's sentinels for "not available" begin here.
_SENTINEL = 2_147_483_632
_OOM_KILLED = (Matcher("reason", "=", "OOMKilled"),)


def _errors(id: str, per: Per, *sources: Source, **more: Any) -> Signal:
    sources, plausible = sources or gpu_sources(id), (0, _SENTINEL / 2)
    return Signal(
        id, per, Unit.COUNT, sources, reading=Reading.INCREASE, plausible=plausible, **more
    )


def _state(id: str, per: Per, most: float, *sources: Source, **more: Any) -> Signal:
    sources = sources or gpu_sources(id)
    return Signal(id, per, Unit.STATE, sources, reading=Reading.STATE, plausible=(0, most), **more)


def _kube(name: str, *match: Matcher, **how: Any) -> Source:
    return Source(Exporter.KUBE, f"kube_{name}", match=match, **how)


XID = _state("gpu-xid", Per.CARD, 1000)
# These count for each code or reason. A series appears with its first event, and may count within
# a sliding window and fall again: never read them as counters.
XID_WINDOW_COUNT = _state("gpu-xid-window-count", Per.CARD, 1e6, split_label=XID_LABEL)
CLOCK_EVENT_COUNT = _state("gpu-clock-event-count", Per.CARD, 1e9, split_label=CLOCK_EVENT_LABEL)
GPU_LOST = Signal(
    "gpu-lost",
    Per.CARD,
    Unit.STATE,
    formula=Formula(
        (XID, gpu.POWER, gpu.UTILIZATION),
        faults.lost_gpus,
        f"{{0}} == bool {FELL_OFF_THE_BUS}",
        lookback_seconds=faults.RECOVERY_SECONDS + 60,
        needs_all=False,
        needs_values=(FELL_OFF_THE_BUS, *faults.FOLLOWERS),
    ),
    sparse=True,
)
ENERGY_RATE = Signal(
    "gpu-energy", Per.CARD, Unit.WATTS, gpu_sources("gpu-energy"), reading=Reading.RATE
)
EXPORTER_STALE = Signal(
    "gpu-exporter-stale",
    Per.CARD,
    Unit.STATE,
    formula=Formula(
        (gpu.POWER, ENERGY_RATE, gpu.UTILIZATION),
        faults.stale_gpus,
        "({0} > bool 0) * ({1} == bool 0)",
        lookback_seconds=faults.STILL_SECONDS + 60,
        looks_ahead=True,
        needs_all=False,
        needs_stillness=True,
    ),
    sparse=True,
)
PROFILING_STALLED = Signal(
    "gpu-profiling-stalled",
    Per.GPU,
    Unit.STATE,
    formula=Formula(
        (gpu.ENGINE_ACTIVITY, gpu.UTILIZATION),
        formulas.stalled_profiling,
        f"({{0}} == bool 0) * ({{1}} >= bool {formulas.CLEARLY_BUSY_PERCENT})",
        needs_all=False,
        needs_values=(0,),
    ),
    sparse=True,
)
PROFILING_PAUSED = Signal(
    "profiling-paused",
    Per.NODE,
    Unit.STATE,
    (Source(Exporter.AGENT, "trainvitals_profiling_paused", interval_seconds=30),),
    reading=Reading.STATE,
    plausible=(0, 1),
)
ECC_CORRECTED = _errors("gpu-ecc-corrected", Per.CARD)
ECC_UNCORRECTED = _errors("gpu-ecc-uncorrected", Per.CARD)
ROWS_REMAPPED = _errors("gpu-row-remap", Per.CARD)
REMAP_FAILED = _state("gpu-row-remap-failed", Per.CARD, 1)
CLOCK_EVENTS = _state("gpu-clock-events", Per.CARD, 2**16, freezes=True)
THROTTLED, HEAT_THROTTLED, POWER_CAPPED = (
    Signal(
        id,
        Per.CARD,
        Unit.PERCENT,
        gpu_sources(id),
        plausible=(0, 1000),
        combine="max",
        freezes=True,
    )
    for id in ("gpu-throttled", "gpu-heat-throttled", "gpu-power-capped")
)
UNHEALTHY = _state("gpu-unhealthy", Per.CARD, 1)
NVLINK_ERRORS = _errors("gpu-nvlink-errors", Per.CARD)
PCIE_REPLAYS = _errors("gpu-pcie-replays", Per.CARD)
LINK_DOWNED = _errors(
    "rdma-link-down",
    Per.PORT,
    agent("link_downed_total", ceiling=255),
    infiniband("link_downed_total", ceiling=255),
)
LINK_RECOVERIES = _errors(
    "rdma-error-recovery",
    Per.PORT,
    agent("link_error_recovery_total", ceiling=255, interval_seconds=30),
    infiniband("link_error_recovery_total", ceiling=255),
)
RDMA_ERRORS = _errors(
    "rdma-errors",
    Per.PORT,
    *(
        source
        for name, ours, ceiling in (
            ("symbol_error", "symbol_errors", 65535),
            ("port_errors_received", "receive_errors", 65535),
            ("port_discards_transmitted", "transmit_discards", 65535),
            ("local_link_integrity_errors", "local_link_integrity_errors", 15),
            ("excessive_buffer_overrun_errors", "excessive_buffer_overrun_errors", 15),
        )
        for source in (
            agent(f"{ours}_total", part=name, ceiling=ceiling, interval_seconds=30),
            infiniband(f"{name}_total", part=name, ceiling=ceiling),
        )
    ),
    # Not EFA's retransmits, which are normal, nor a peer's silence, which is the peer's fault.
    *(
        source
        for name, ours in (
            ("rx_drops", "receive_drops"),
            ("rdma_read_wr_err", "read_errors"),
            ("rdma_write_wr_err", "write_errors"),
            ("impaired_remote_conn_events", "impaired_connections"),
        )
        for source in (
            agent(f"efa_{ours}_total", part=name, interval_seconds=30),
            efa(name, part=name),
        )
    ),
)
ETHERNET_ERRORS = _errors(
    "ethernet-errors",
    Per.NODE,
    node("network_receive_errs_total", match=REAL_INTERFACES),
    part_labels=("device",),
)
RESTARTS = _errors(
    "pod-restarts",
    Per.POD,
    _kube("pod_container_status_restarts_total"),
    part_labels=("container",),
)
# The first appears while a container lies dead; the second stays after its restart.
OOM_TERMINATED, OOM_LAST_TERMINATED = (
    _state(id, Per.POD, 1, _kube(name, *_OOM_KILLED), part_labels=("container",), combine="max")
    for id, name in (
        ("pod-oom-terminated", "pod_container_status_terminated_reason"),
        ("pod-oom-last-terminated", "pod_container_status_last_terminated_reason"),
    )
)
NODE_OOM_KILLS = _errors("node-oom-kills", Per.NODE, node("vmstat_oom_kill"))
UPTIME = Signal(
    "node-uptime",
    Per.NODE,
    Unit.SECONDS,
    (node("boot_time_seconds", elapsed=True),),
    reading=Reading.STATE,
    plausible=(-3600, 2e9),
)
NODE_NOT_READY = Signal(
    "node-not-ready",
    Per.NODE,
    Unit.STATE,
    (
        _kube(
            "node_status_condition",
            Matcher("condition", "=", "Ready"),
            Matcher("status", "=", "true"),
            equals=0,
        ),
    ),
)


def _bars(id: str, signal: Signal, title: str, help: str, **more: Any) -> Panel:
    return Panel(id, title, Category.ANOMALIES, signal, help, style="bars", adds_up=True, **more)


def _line(id: str, signal: Signal, title: str, help: str, **more: Any) -> Panel:
    return Panel(id, title, Category.ANOMALIES, signal, help, **more)


PANELS = (
    _bars(
        "gpu-xid",
        XID,
        "Xid errors",
        "New driver errors; the timeline gives each code and whether it points at the hardware.",
        counts_events="xid",
    ),
    _bars(
        "gpu-ecc-uncorrected",
        ECC_UNCORRECTED,
        "Uncorrected ECC errors",
        "Any of these corrupts data and usually ends the run.",
    ),
    _bars(
        "gpu-ecc-corrected",
        ECC_CORRECTED,
        "Corrected ECC errors",
        "A few are harmless; a stream from one GPU means that its memory is wearing out.",
    ),
    _bars(
        "gpu-row-remap",
        ROWS_REMAPPED,
        "Rows remapped",
        "Bad memory rows swapped for spares; it takes effect after a GPU reset.",
    ),
    _line(
        "gpu-row-remap-failed",
        REMAP_FAILED,
        "Row remapping failed",
        "1 means that the GPU has no spare rows left and should be replaced.",
        style="step",
    ),
    _line(
        "gpu-throttled",
        THROTTLED,
        "Throttled by heat or hardware",
        "Share of time slowed by temperature, a power brake or a hardware signal; it should be 0.",
    ),
    _line(
        "gpu-power-capped",
        POWER_CAPPED,
        "At the power cap",
        "Share of time at the power limit, which is normal for an efficient run.",
    ),
    _bars(
        "gpu-nvlink-errors",
        NVLINK_ERRORS,
        "NVLink errors",
        "CRC, replay and recovery errors; a stream from one GPU means a bad link.",
    ),
    _bars(
        "gpu-pcie-replays",
        PCIE_REPLAYS,
        "PCIe replays",
        "Packets sent again; a stream from one GPU suggests a badly seated card.",
    ),
    _bars(
        "rdma-link-down", LINK_DOWNED, "RDMA link down", "Each one can stall or end the whole run."
    ),
    _bars(
        "rdma-error-recovery",
        LINK_RECOVERIES,
        "RDMA error recovery",
        "The link retrained without going down, which often comes before it fails.",
    ),
    _bars(
        "rdma-errors",
        RDMA_ERRORS,
        "Other RDMA errors",
        "Symbol, receive, integrity and overrun errors and discards; suspect the cable.",
    ),
    _bars(
        "ethernet-errors",
        ETHERNET_ERRORS,
        "Ethernet errors",
        "Damaged packets that the node received; suspect the cable.",
    ),
    _bars(
        "oom-kills",
        RESTARTS,
        "Out-of-memory kills",
        "Processes killed for want of host memory; a CUDA out-of-memory error is not one.",
        node_signal=NODE_OOM_KILLS,
        counts_events="oom-kill",
    ),
    _bars(
        "restarts",
        RESTARTS,
        "Container restarts",
        "Each one loses the work since the last checkpoint.",
    ),
    _bars(
        "reboots",
        UPTIME,
        "Node reboots",
        "A reboot during a task is a crash or maintenance.",
        counts_events="reboot",
    ),
    _line(
        "node-not-ready",
        NODE_NOT_READY,
        "Node not ready",
        "1 while Kubernetes has lost the node or finds it unhealthy.",
        style="step",
    ),
)
