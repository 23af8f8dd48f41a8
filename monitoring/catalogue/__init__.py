"""Every signal and chart, as data. The tab, the API, Grafana and the docs all come from here."""

from functools import cache

from monitoring.catalogue import anomalies, gpu, rdma, system
from monitoring.catalogue.types import Category, Panel, Signal

PANELS: dict[str, Panel] = {
    panel.id: panel for area in (gpu, rdma, system, anomalies) for panel in area.PANELS
}
# Not drawn themselves, but events, notices and detectors read them.
_SUPPORTING = (
    anomalies.GPU_LOST,
    anomalies.PROFILING_STALLED,
    anomalies.PROFILING_PAUSED,
    anomalies.XID_WINDOW_COUNT,
    anomalies.CLOCK_EVENTS,
    anomalies.OOM_TERMINATED,
    anomalies.OOM_LAST_TERMINATED,
)
# What the sweep and the archive keep.
SIGNALS: dict[str, Signal] = {
    signal.id: signal
    for signal in (*(each for panel in PANELS.values() for each in panel.signals), *_SUPPORTING)
}
# Read to tell which node or job a series belongs to.
IDENTITY_METRICS = ("node_uname_info", "kube_node_info", "cgroup_info")
METRIC_NAMES = frozenset(
    [*IDENTITY_METRICS, *(s.metric for signal in SIGNALS.values() for s in signal.all_sources)]
)


def panels_of(category: Category | str) -> list[Panel]:
    return [panel for panel in PANELS.values() if panel.category == category]


@cache
def related_signals() -> tuple[tuple[Signal, ...], ...]:
    """Group the signals that read the same metrics, so that one fetch can serve a group."""
    groups: list[tuple[set[str], list[Signal]]] = []
    for signal in SIGNALS.values():
        metrics, members = {source.metric for source in signal.all_sources}, [signal]
        for other in [group for group in groups if group[0] & metrics]:
            groups.remove(other)
            metrics, members = metrics | other[0], other[1] + members
        groups.append((metrics, members))
    return tuple(tuple(members) for _, members in groups)
