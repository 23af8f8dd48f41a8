"""The kinds of event, and what Xid codes mean."""

from typing import NamedTuple

from monitoring import conf
from monitoring.catalogue import anomalies as signals
from monitoring.catalogue.rdma import LINK_UP
from monitoring.catalogue.types import Signal


class Check(NamedTuple):
    title: str
    # It could have been seen wherever any of these has data.
    signals: tuple[Signal, ...]


CHECKS = {
    "xid": Check("Xid errors", (signals.XID, signals.XID_WINDOW_COUNT)),
    "ecc": Check("ECC errors", (signals.ECC_UNCORRECTED, signals.ECC_CORRECTED)),
    "row-remap": Check("Row remapping", (signals.ROWS_REMAPPED, signals.REMAP_FAILED)),
    "throttle": Check("Throttling", (signals.CLOCK_EVENTS,)),
    "nvlink-error": Check("NVLink errors", (signals.NVLINK_ERRORS,)),
    "pcie-error": Check("PCIe errors", (signals.PCIE_REPLAYS,)),
    "link-down": Check("RDMA link down", (LINK_UP, signals.LINK_DOWNED)),
    "link-recovery": Check("RDMA error recovery", (signals.LINK_RECOVERIES,)),
    "rdma-error": Check("Other RDMA errors", (signals.RDMA_ERRORS,)),
    "oom-kill": Check("Out-of-memory kills", (signals.RESTARTS, signals.NODE_OOM_KILLS)),
    "restart": Check("Container restarts", (signals.RESTARTS,)),
    "reboot": Check("Node reboots", (signals.UPTIME,)),
    "node-not-ready": Check("Node not ready", (signals.NODE_NOT_READY,)),
}

_APPLICATION_XIDS = (13, 31, 43, 45)
_XID_MEANINGS = {
    13: "exception in the graphics engine",
    31: "memory page fault",
    43: "the GPU stopped the application's work",
    45: "clean-up after an earlier error",
    48: "double-bit ECC error",
    61: "microcontroller warning",
    62: "microcontroller halt",
    63: "a memory row was marked for remapping",
    64: "remapping a memory row failed",
    74: "NVLink error",
    79: "the GPU fell off the bus",
    92: "many single-bit ECC errors",
    94: "contained ECC error",
    95: "uncontained ECC error",
    109: "context switch timed out",
    119: "the GPU's system processor timed out",
    120: "error in the GPU's system processor",
    140: "unrecovered ECC error",
    143: "the GPU failed to initialise",
    154: "the driver changed its recovery action",
}


def xid_meaning(code: int) -> str:
    return _XID_MEANINGS.get(code, "see NVIDIA's Xid catalogue")


def xid_cause(code: int) -> str:
    """Return "hardware", "application", or "driver" for what is clearly neither."""
    if code in conf.HARDWARE_XIDS.value:
        return "hardware"
    return "application" if code in _APPLICATION_XIDS else "driver"
