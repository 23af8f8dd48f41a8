"""CPU, memory, disks and the ordinary network: the pod's where measured, else the node's."""

from typing import Any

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
from monitoring.frames.formulas import pairwise, without_cache
from monitoring.frames.resample import Reading
from monitoring.promql import Matcher

# cAdvisor also exports the pod's total and its sandbox, which would count everything twice.
REAL_CONTAINERS = (Matcher("container", "!=", ""), Matcher("container", "!=", "POD"))
# RAID, device-mapper and partitions repeat their disks; bonds, bridges and tunnels their ports.
REAL_DISKS = (
    Matcher("device", "!~", r"(md|dm-|loop|ram|zram|sr|fd).*|.*\dp\d+|(s|v|xv|h)d[a-z]+\d+"),
)
_VIRTUAL_INTERFACES = (
    r"lo|(veth|br|docker|cni|flannel|cali|cilium|lxc|tun|tap|virbr|vxlan|bond|team|kube-|ovs|"
    r"dummy|genev|wg|ifb|nodelocal).*|.*\.\d+"
)
REAL_INTERFACES = (Matcher("device", "!~", _VIRTUAL_INTERFACES),)
REAL_FILESYSTEMS = (
    Matcher("fstype", "!~", "tmpfs|ramfs|rootfs|squashfs|nsfs|iso9660|erofs|fuse.lxcfs|autofs"),
    Matcher("mountpoint", "!~", "/(var/lib/(kubelet|docker|containerd)|run|snap)/.*"),
)
NEEDS_MOUNTSTATS = "Start node_exporter with --collector.mountstats."
PER_CORE = ("cpu", "core", "package", "mode")


def node(name: str, factor: float = 1, **how: Any) -> Source:
    return Source(Exporter.NODE, f"node_{name}", factor, **how)


def _container(name: str, match: tuple[Matcher, ...] = REAL_CONTAINERS) -> Source:
    return Source(Exporter.CADVISOR, f"container_{name}", match=match)


def _job(metric: str, job_label: str, factor: float = 1, **how: Any) -> Source:
    return Source(Exporter.CGROUP, metric, factor, job_label=job_label, **how)


def _cgroup(name: str) -> tuple[Source, Source]:
    """One exporter of these metrics names a cgroup. Others name the job, and its steps again."""
    of_job = (Matcher("cgroup", "=", ""), Matcher("step", "=", ""), Matcher("task", "=", ""))
    return (
        _job(f"cgroup_{name}", "cgroup", match=(Matcher("cgroup", "!=", ""),)),
        _job(f"cgroup_{name}", "jobid", match=of_job),
    )


def _pod_bytes(id: str, *sources: Source) -> Signal:
    return Signal(id, Per.POD, Unit.BYTES, sources, part_labels=("container",))


def _rate(id: str, per: Per, unit: Unit, *sources: Source, **more: Any) -> Signal:
    return Signal(id, per, unit, sources, reading=Reading.RATE, **more)


def _pair(id: str, unit: Unit, first: Signal, second: Signal, promql: str, compute: Any) -> Signal:
    return Signal(id, first.per, unit, formula=Formula((first, second), pairwise(compute), promql))


def _used_percent(id: str, free: Signal, total: Signal) -> Signal:
    promql = "100 * (1 - {0} / {1})"
    return _pair(id, Unit.PERCENT, free, total, promql, lambda a, b: 100 * (1 - a / b))


def _percent_of(id: str, part: Signal, whole: Signal) -> Signal:
    return _pair(id, Unit.PERCENT, part, whole, "100 * {0} / {1}", lambda a, b: 100 * a / b)


def _pressure(resource: str) -> Signal:
    source = node(f"pressure_{resource}_waiting_seconds_total", 100)
    enable = "The kernel must report pressure stall information (boot with psi=1)."
    return _rate(
        f"{resource}-pressure", Per.NODE, Unit.PERCENT, source, plausible=(0, 110), enable=enable
    )


def _disk(id: str, name: str) -> Signal:
    source = node(f"disk_{name}_bytes_total", match=REAL_DISKS)
    return _rate(id, Per.NODE, Unit.BYTES_PER_SECOND, source, part_labels=("device",))


def _network(direction: str) -> tuple[Signal, Signal]:
    # Only the sandbox reports a pod's network, so there is no filter on the container.
    name, unit = f"network_{direction}_bytes_total", Unit.BYTES_PER_SECOND
    pod = _container(name, (Matcher("interface", "!~", _VIRTUAL_INTERFACES),))
    host = node(name, match=REAL_INTERFACES)
    return (
        _rate(f"pod-network-{direction}", Per.POD, unit, pod, part_labels=("interface",)),
        _rate(f"node-network-{direction}", Per.NODE, unit, host, part_labels=("device",)),
    )


def _filesystem(name: str) -> Signal:
    source = node(f"filesystem_{name}_bytes", match=REAL_FILESYSTEMS)
    return Signal(f"filesystem-{name}", Per.MOUNT, Unit.BYTES, (source,), split_label="mountpoint")


def _nfs_bytes(direction: str) -> Signal:
    return _rate(
        f"nfs-{direction}",
        Per.NODE,
        Unit.BYTES_PER_SECOND,
        node(f"mountstats_nfs_total_{direction}_bytes_total"),
        part_labels=("export", "protocol", "mountaddr"),
        enable=NEEDS_MOUNTSTATS,
    )


POD_CPU = _rate(
    "pod-cpu",
    Per.POD,
    Unit.CORES,
    _container("cpu_usage_seconds_total"),
    Source(Exporter.WRAPPER, "trainvitals_process_cpu_seconds_total"),
    *_cgroup("cpu_total_seconds"),
    _job("slurm_job_core_usage_total", "slurmjobid", 1e-9),
    _job("ceems_compute_unit_cpu_user_seconds_total", "uuid"),
    plausible=(0, 4096),
    part_labels=("container", "core", "cpu"),
)
_IDLE = (Matcher("mode", "=", "idle"),)
NODE_CPU_PERCENT = _rate(
    "node-cpu-percent",
    Per.NODE,
    Unit.PERCENT,
    node("cpu_seconds_total", -100, offset=100, match=_IDLE, reduce="avg", reduced_labels=PER_CORE),
    plausible=(0, 100),
)
NODE_CORES = Signal(
    "node-cores",
    Per.NODE,
    Unit.CORES,
    (node("cpu_seconds_total", match=_IDLE, reduce="count", reduced_labels=PER_CORE),),
)
NODE_CPU = _pair(
    "node-cpu",
    Unit.CORES,
    NODE_CPU_PERCENT,
    NODE_CORES,
    "{0} * {1} / 100",
    lambda a, b: a * b / 100,
)
POD_CPU_LIMIT = Signal(
    "pod-cpu-limit",
    Per.POD,
    Unit.CORES,
    (
        Source(
            Exporter.KUBE,
            "kube_pod_container_resource_limits",
            match=(Matcher("resource", "=", "cpu"),),
        ),
        *_cgroup("cpus"),
    ),
    part_labels=("container",),
)
_PERIODS, _THROTTLED_PERIODS = (
    _rate(f"pod-{name}", Per.POD, Unit.PER_SECOND, _container(metric), part_labels=("container",))
    for name, metric in (
        ("cpu-periods", "cpu_cfs_periods_total"),
        ("cpu-throttled-periods", "cpu_cfs_throttled_periods_total"),
    )
)
CPU_THROTTLING = _percent_of("cpu-throttling", _THROTTLED_PERIODS, _PERIODS)
CPU_FREQUENCY = Signal(
    "cpu-frequency",
    Per.NODE,
    Unit.HERTZ,
    (
        node("cpu_scaling_frequency_hertz", reduce="avg", reduced_labels=PER_CORE),
        node("cpu_frequency_hertz", reduce="avg", reduced_labels=PER_CORE),
    ),
    plausible=(0, 1e10),
    enable="Virtual machines usually do not report it.",
)
LOAD = Signal("load", Per.NODE, Unit.NONE, (node("load1"),))
CPU_PRESSURE, MEMORY_PRESSURE, IO_PRESSURE = map(_pressure, ("cpu", "memory", "io"))
_PROCESSES = Source(Exporter.WRAPPER, "trainvitals_process_memory_bytes")
_CHARGED = _pod_bytes(
    "pod-memory-charged",
    _container("memory_working_set_bytes"),
    _PROCESSES,
    *_cgroup("memory_used_bytes"),
    _job("slurm_job_memory_usage", "slurmjobid"),
    _job("ceems_compute_unit_memory_used_bytes", "uuid"),
)
# The page cache within that. The file lists are best: "cache" counts shared memory too.
_CACHE = _pod_bytes(
    "pod-memory-cache",
    _container("memory_total_active_file_bytes"),
    *_cgroup("memory_cache_bytes"),
    _job("slurm_job_memory_active_file", "slurmjobid", part="active"),
    _job("slurm_job_memory_inactive_file", "slurmjobid", part="inactive"),
    _job("ceems_compute_unit_memory_cache_bytes", "uuid"),
)
_ANONYMOUS = _pod_bytes(
    "pod-memory-anonymous",
    _container("memory_rss"),
    _PROCESSES,
    *_cgroup("memory_rss_bytes"),
    _job("slurm_job_memory_rss", "slurmjobid"),
    _job("ceems_compute_unit_memory_rss_bytes", "uuid"),
)
POD_MEMORY = Signal(
    "pod-memory",
    Per.POD,
    Unit.BYTES,
    formula=Formula(
        (_CHARGED, _CACHE, _ANONYMOUS), without_cache, "({0} - {1}) or {2} or {0}", needs_all=False
    ),
    stands_in="the exporter does not tell page cache apart, so this includes some",
)
POD_MEMORY_LIMIT = Signal(
    "pod-memory-limit",
    Per.POD,
    Unit.BYTES,
    (
        _container("spec_memory_limit_bytes"),
        Source(
            Exporter.KUBE,
            "kube_pod_container_resource_limits",
            match=(Matcher("resource", "=", "memory"),),
        ),
        *_cgroup("memory_total_bytes"),
        _job("slurm_job_memory_limit", "slurmjobid"),
    ),
    plausible=(1, 2**50),  # No limit reads as zero, or as the largest integer.
    part_labels=("container",),
)
POD_MEMORY_PERCENT = _percent_of("pod-memory-percent", POD_MEMORY, POD_MEMORY_LIMIT)
NODE_MEMORY_TOTAL = Signal(
    "node-memory-total", Per.NODE, Unit.BYTES, (node("memory_MemTotal_bytes"),)
)
NODE_MEMORY_AVAILABLE = Signal(
    "node-memory-available", Per.NODE, Unit.BYTES, (node("memory_MemAvailable_bytes"),)
)
NODE_MEMORY = _pair(
    "node-memory",
    Unit.BYTES,
    NODE_MEMORY_AVAILABLE,
    NODE_MEMORY_TOTAL,
    "{1} - {0}",
    lambda a, b: b - a,
)
NODE_MEMORY_PERCENT = _used_percent("node-memory-percent", NODE_MEMORY_AVAILABLE, NODE_MEMORY_TOTAL)
DISK_READ, DISK_WRITE = _disk("disk-read", "read"), _disk("disk-write", "written")
FILESYSTEM_AVAILABLE, FILESYSTEM_SIZE = _filesystem("avail"), _filesystem("size")
FILESYSTEM_USED = _used_percent("filesystem-used", FILESYSTEM_AVAILABLE, FILESYSTEM_SIZE)
POD_NETWORK_RECEIVE, NODE_NETWORK_RECEIVE = _network("receive")
POD_NETWORK_TRANSMIT, NODE_NETWORK_TRANSMIT = _network("transmit")
NFS_OPERATIONS = _rate(
    "nfs-operations",
    Per.NODE,
    Unit.PER_SECOND,
    node("nfs_requests_total", reduce="sum", reduced_labels=("proto", "method")),
    enable="Only nodes that mount NFS report it.",
)
NFS_READ, NFS_WRITE = _nfs_bytes("read"), _nfs_bytes("write")


def _panel(id: str, signal: Signal, title: str, help: str, **more: Any) -> Panel:
    return Panel(id, title, Category.CPU_SYSTEM, signal, help, **more)


PANELS = (
    _panel(
        "cpu-usage",
        POD_CPU,
        "CPU used",
        "Cores in use; flat at the limit while GPUs idle means the data loader is too slow.",
        node_signal=NODE_CPU,
        limit=POD_CPU_LIMIT,
        node_limit=NODE_CORES,
        adds_up=True,
    ),
    _panel(
        "memory-used",
        POD_MEMORY,
        "Memory used",
        "At the limit, a process is killed. A pod's leaves out page cache, and with some exporters "
        "shared memory.",
        node_signal=NODE_MEMORY,
        limit=POD_MEMORY_LIMIT,
        node_limit=NODE_MEMORY_TOTAL,
        adds_up=True,
    ),
    _panel(
        "cpu-throttling",
        CPU_THROTTLING,
        "CPU throttling",
        "Share of periods in which the pod hit its CPU limit; above 25%, raise the limit.",
    ),
    _panel(
        "memory-utilization",
        POD_MEMORY_PERCENT,
        "Memory against its limit",
        "A steady climb towards 100% is a leak.",
        node_signal=NODE_MEMORY_PERCENT,
    ),
    _panel(
        "cpu-utilization",
        NODE_CPU_PERCENT,
        "Node CPU utilization",
        "Share of all the node's cores that is busy, whoever uses them.",
    ),
    _panel(
        "cpu-frequency",
        CPU_FREQUENCY,
        "CPU frequency",
        "Mean over the node's cores; a busy node below its peers is saving power or too hot.",
    ),
    _panel("load", LOAD, "Load", "Processes that run or wait; compare it with the node's cores."),
    _panel(
        "cpu-pressure",
        CPU_PRESSURE,
        "CPU pressure",
        "Share of time some process waited for a core.",
    ),
    _panel(
        "memory-pressure",
        MEMORY_PRESSURE,
        "Memory pressure",
        "Share of time some process waited for memory; it should be zero.",
    ),
    _panel(
        "io-pressure",
        IO_PRESSURE,
        "I/O pressure",
        "Share of time some process waited for storage; high while GPUs idle means slow input.",
    ),
    _panel(
        "disk-read",
        DISK_READ,
        "Disk read",
        "From local disks; a flat top is the disks' own limit.",
        adds_up=True,
    ),
    _panel(
        "disk-write",
        DISK_WRITE,
        "Disk write",
        "To local disks; regular bursts are usually checkpoints.",
        adds_up=True,
    ),
    _panel(
        "filesystem-used",
        FILESYSTEM_USED,
        "Filesystem space used",
        "For each mount point; at 100% the next checkpoint fails.",
    ),
    _panel(
        "filesystem-available",
        FILESYSTEM_AVAILABLE,
        "Filesystem space left",
        "For each mount point; compare it with the size of a checkpoint.",
    ),
    _panel(
        "network-receive",
        POD_NETWORK_RECEIVE,
        "Network in",
        "Ordinary traffic such as training data; RDMA does not pass through here.",
        node_signal=NODE_NETWORK_RECEIVE,
        adds_up=True,
    ),
    _panel(
        "network-transmit",
        POD_NETWORK_TRANSMIT,
        "Network out",
        "Heavy here while RDMA is silent means that NCCL fell back to sockets.",
        node_signal=NODE_NETWORK_TRANSMIT,
        adds_up=True,
    ),
    _panel(
        "nfs-operations",
        NFS_OPERATIONS,
        "NFS operations",
        "Many operations for few bytes means small files, which NFS serves slowly.",
        adds_up=True,
    ),
    _panel(
        "nfs-read",
        NFS_READ,
        "NFS read",
        "A flat top while GPUs idle means that storage is the limit.",
        adds_up=True,
    ),
    _panel(
        "nfs-write",
        NFS_WRITE,
        "NFS write",
        "The width of a burst is how long a checkpoint takes.",
        adds_up=True,
    ),
)
