"""Which of today's nodes were not there yet at a past moment."""

from collections import defaultdict
from collections.abc import Collection
from math import inf

import numpy as np
from django.db.models import Min

from dashboards.census import RECENT_SECONDS
from monitoring.frames.frame import Frame
from monitoring.prometheus.fetch import Site
from monitoring.promql import one_of, selector
from monitoring.store.cluster_reader import ClusterReader
from tasks.models import Cluster

MOST_LISTED = 100


def joining_times(
    cluster: Cluster,
    reader: ClusterReader,
    site: Site,
    nodes: Collection[str],
    frames: Collection[Frame],
    lookback_seconds: int,
) -> dict[str, float]:
    """For the nodes that were new after the frames' start: their first reading or pod, or infinity.

    Neither the database nor Prometheus's index says since when a node has been there.
    """
    window, first = next(iter(frames)).window, dict.fromkeys(nodes, inf)
    for frame in frames:
        since = np.where(frame.known.any(axis=1), window.times[frame.known.argmax(axis=1)], inf)
        for row, time in zip(frame.rows, since.tolist(), strict=True):
            first[row.node] = min(first.get(row.node, inf), time)
    late = {node: at for node, at in first.items() if at > window.opens + RECENT_SECONDS}
    if not late or not any(frame.has_data for frame in frames):
        return {}
    indexed = [(labels, site.directory.node_of(labels)) for labels, _ in site.survey.gpus]
    exported = {node for _, node in indexed}
    known = cluster.nodes.filter(name__in=list(late)[:10_000]).order_by()
    for name, indices, used in known.values_list("name", "gpu_indices").annotate(
        Min("pods__started_at")
    ):
        late[name] = min(late[name], used.timestamp() if used else inf)
        # Of one that has never shown a sign of life, only its scheduler's word is known.
        if late[name] <= window.opens or not (indices or used or name in exported):
            del late[name]
    instances = defaultdict(set)
    for labels, node in indexed:
        if node in late:
            instances[labels["__name__"]].add(labels.get("instance", ""))
    for metric, own in instances.items():
        narrow = [one_of("instance", own)] * (len(own) <= MOST_LISTED)
        series = selector(metric, [*site.survey.dialect.extra_matchers, *narrow])
        query = f"count_over_time({series}[{lookback_seconds}s])"
        for labels in reader.prometheus.instant(query, window.opens).labels:
            late.pop(site.directory.node_of({**labels, "__name__": metric}), None)
    return late
