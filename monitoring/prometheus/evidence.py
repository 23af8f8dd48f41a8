"""Questions that only an empty chart asks: are the exporters up, and what does Prometheus keep?"""

import math
import re
from typing import NamedTuple

import msgspec

from common import cache
from common.times import parse_span
from monitoring.catalogue.types import Exporter
from monitoring.frames.samples import Labels
from monitoring.prometheus.client import Prometheus, PrometheusError
from monitoring.prometheus.fetch import Site
from monitoring.prometheus.scope import Scope
from monitoring.promql import one_of, selector

SHARED_SECONDS = 10
LONGEST_LOOK_SECONDS = 86400

# What a target's job is usually called, and its usual port.
_SIGNS = {
    Exporter.NODE: (re.compile("node.?exporter|^node$|unix", re.I), 9100),
    Exporter.CADVISOR: (re.compile("cadvisor|kubelet", re.I), 10250),
    Exporter.KUBE: (re.compile("kube.?state", re.I), 8080),
    Exporter.CGROUP: (re.compile("cgroup|slurm.?job|ceems", re.I), 9306),
}


class DownTarget(NamedTuple):
    node: str  # Blank for an exporter that serves the whole cluster.
    instance: str


def down_targets(
    prometheus: Prometheus, site: Site, exporter: Exporter, start: float, end: float
) -> list[DownTarget]:
    """Return the exporter's targets whose scrape failed at some time in the span."""
    if exporter is Exporter.GPU:
        vendors = site.survey.vendors
        name = re.compile("|".join(["gpu|nvidia", *(each.called for each in vendors)]), re.I)
        endings = tuple(f":{each.port}" for each in vendors)
    elif exporter in _SIGNS:
        name, endings = _SIGNS[exporter][0], (f":{_SIGNS[exporter][1]}",)
    else:
        return []
    seconds = math.ceil(
        min(max(end - start, 2 * site.survey.interval_of(exporter)), LONGEST_LOOK_SECONDS)
    )
    query = f"min_over_time({selector('up', site.survey.dialect.extra_matchers)}[{seconds}s]) == 0"

    def ask() -> tuple[bytes, float]:
        return msgspec.json.encode(prometheus.instant(query, end).labels), SHARED_SECONDS

    key = cache.key_of("down", prometheus.key, query, int(end))
    if not (failed := msgspec.json.decode(prometheus.shared(key, ask), type=list[Labels])):
        return []
    known = {(each.get("job"), each.get("instance")) for each in site.survey.series_of(exporter)}
    return [
        DownTarget(
            "" if exporter is Exporter.KUBE else site.directory.node_of(each),
            each.get("instance", ""),
        )
        for each in failed
        if (each.get("job"), each.get("instance")) in known
        or name.search(each.get("job", ""))
        or (exporter is not Exporter.KUBE and each.get("instance", "").endswith(endings))
    ]


def retention_seconds(prometheus: Prometheus) -> float | None:
    """Return how long Prometheus says that it keeps samples. Other backends do not say."""
    try:
        stated = str(prometheus.get("status/runtimeinfo")["storageRetention"]).split(" or ")[0]
        years, _, rest = stated.rpartition("y")
        return int(years or 0) * 365 * 86400 + (parse_span(rest).total_seconds() if rest else 0)
    except (PrometheusError, KeyError, TypeError, ValueError):
        return None


def was_silent(
    prometheus: Prometheus, site: Site, exporter: Exporter, scope: Scope, start: float, end: float
) -> bool:
    """Tell whether targets that the survey knows gave no sample at all in the span."""
    instances = site.narrower.instances(exporter, scope)
    if not instances or exporter not in (Exporter.GPU, Exporter.NODE):
        return False
    seconds = math.ceil(
        min(max(end - start, site.survey.interval_of(exporter)), LONGEST_LOOK_SECONDS)
    )
    matchers = (one_of("instance", instances), *site.survey.dialect.extra_matchers)
    names = {labels["__name__"] for labels in site.survey.series_of(exporter)}
    return not any(
        len(prometheus.instant(f"count(last_over_time({series}[{seconds}s]))", end, of=series))
        for series in (selector(name, matchers) for name in names)
    )
