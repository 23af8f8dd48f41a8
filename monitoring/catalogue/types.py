"""What signals and panels are made of."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from monitoring.frames.frame import Frame, Summary
from monitoring.frames.resample import Reading
from monitoring.promql import Matcher


class Exporter(enum.StrEnum):
    GPU = "GPU exporter"  # Any vendor's.
    NODE = "node_exporter"
    CADVISOR = "cAdvisor"
    KUBE = "kube-state-metrics"
    CGROUP = "cgroup exporter"
    AGENT = "trainvitals-agent"
    WRAPPER = "trainvitals-agent run"


class Per(enum.StrEnum):
    """What one row of a signal belongs to."""

    GPU = "gpu"  # A whole card, or a MIG instance.
    CARD = "card"  # MIG instances repeat the card's value.
    PORT = "port"
    MOUNT = "mount"
    NODE = "node"
    POD = "pod"

    @property
    def is_gpu(self) -> bool:
        return self in (Per.GPU, Per.CARD)


class Unit(enum.StrEnum):
    PERCENT = "percent"
    BYTES = "bytes"
    BYTES_PER_SECOND = "bytes/s"
    WATTS = "watts"
    CELSIUS = "celsius"
    HERTZ = "hertz"
    CORES = "cores"
    SECONDS = "seconds"
    PER_SECOND = "1/s"
    COUNT = "count"
    STATE = "state"
    NONE = "none"


class Category(enum.StrEnum):
    GPU_RDMA = "gpu-rdma"
    CPU_SYSTEM = "cpu-system"
    ANOMALIES = "anomalies"

    @property
    def label(self) -> str:
        labels = {"gpu-rdma": "GPU & RDMA", "cpu-system": "CPU System", "anomalies": "Anomalies"}
        return labels[self.value]


@dataclass(frozen=True)
class Source:
    """One exporter's metric, and how it becomes the signal's unit."""

    exporter: Exporter
    metric: str
    factor: float = 1
    match: tuple[Matcher, ...] = ()
    # Sources of one part stand in for each other, the first preferred. Parts are combined.
    part: str = ""
    # Turn the value into 1 or 0 before the factor: is it this code, or has it any of these bits?
    equals: int | None = None
    any_bits: int = 0
    # Read a point in time as the seconds that have passed since.
    elapsed: bool = False
    # Narrow hardware counters stick here, and then tell nothing.
    ceiling: int | None = None
    # Some versions give a ratio's name to a percentage.
    may_be_percent: bool = False
    # Prometheus reduces over these labels first, since a series per core is too many to fetch.
    reduce: Literal["", "avg", "sum", "count"] = ""
    reduced_labels: tuple[str, ...] = ()
    offset: float = 0
    # Where it is not the exporter's usual interval.
    interval_seconds: float = 0
    # The label that holds a Slurm job's id.
    job_label: str = ""
    # Which vendor's exporter, for a GPU's metric.
    program: str = ""
    # Where they differ from the signal's: how to read it, and the labels that tell parts apart.
    reading: Reading | None = None
    part_labels: tuple[str, ...] = ()
    # Series that do not match count as zero, which is not the same as unknown.
    zero_unless: Matcher | None = None
    at_most: float = math.inf  # After the factor.
    zero_is_blank: bool = False  # As from a sensor that the card lacks.
    # Read only for the GPUs that have none of the other sources; the chart then says this.
    stands_in: str = ""
    for_instances: bool = False  # It stands in for those of a split card.
    # Advise this metric, and not the first, where a GPU's model matches this pattern.
    advised_for: str = ""


@dataclass(frozen=True)
class Formula:
    """A signal worked out from others."""

    inputs: tuple["Signal", ...]
    compute: Callable[..., Frame]
    promql: str  # With {0}, {1} for the inputs.
    # How far before a window the inputs must begin, and whether they must go on as far after it.
    lookback_seconds: int = 0
    looks_ahead: bool = False
    needs_all: bool = True  # Or it can do with its first input alone.
    # The other inputs matter only if the first has one of these values somewhere.
    needs_values: tuple[float, ...] = ()
    # It can only be true of a GPU whose first input usually varies, and stands still here
    # together with its second, a counter.
    needs_stillness: bool = False


@dataclass(frozen=True, eq=False)
class Signal:
    """One measured quantity. Its id names it in stored tiles, so it never changes."""

    id: str
    per: Per
    unit: Unit
    sources: tuple[Source, ...] = ()
    formula: Formula | None = None
    reading: Reading = Reading.GAUGE
    plausible: tuple[float, float] = (0, math.inf)
    # Series that differ in these labels are parts of one row: a pod's containers, a node's disks.
    part_labels: tuple[str, ...] = ()
    combine: Literal["sum", "max"] = "sum"
    # Keeps apart, as `Row.device`, the series that differ in this label.
    split_label: str = ""
    # The sources name devices differently, so a node uses only the best that it has.
    one_exporter_per_node: bool = False
    # Rows that are never above zero are left out.
    sparse: bool = False
    # A GPU that fell off the bus keeps exporting its last value of this.
    freezes: bool = False
    # Comes from the profiling counters, which a profiler can take over.
    profiled: bool = False
    # What to switch on, where the exporter does not give it by default.
    enable: str = ""
    # What the chart says of the rows that a formula flags as stand-ins.
    stands_in: str = ""

    @property
    def summary(self) -> Summary:
        return self.reading.summary

    @property
    def ceiling(self) -> float | None:
        """A share that reads a little over 100%, by rounding or a late scrape, is 100%."""
        return 100 if self.unit is Unit.PERCENT and 100 < self.plausible[1] <= 110 else None

    @property
    def all_sources(self) -> tuple[Source, ...]:
        if self.formula is None:
            return self.sources
        return tuple(source for each in self.formula.inputs for source in each.all_sources)


@dataclass(frozen=True, eq=False)
class Panel:
    """One chart."""

    id: str
    title: str
    category: Category
    signal: Signal
    help: str
    # For a pod's signal: the node's own, for the node perspective and where pods have none.
    node_signal: Signal | None = None
    limit: Signal | None = None
    node_limit: Signal | None = None
    adds_up: bool = False
    style: Literal["line", "step", "bars"] = "line"
    heatmap: bool = False
    # Draw the number of events of this kind; the signal only says where they could be seen.
    counts_events: str = ""
    # Leave out devices that stay at zero, such as ports that were never cabled.
    hides_unused: bool = False

    @property
    def unit(self) -> Unit:
        return Unit.COUNT if self.counts_events else self.signal.unit

    @property
    def signals(self) -> tuple[Signal, ...]:
        named = (self.signal, self.node_signal, self.limit, self.node_limit)
        return tuple(signal for signal in named if signal)
