"""How to reach one cluster's Prometheus: address, credentials and the backend's limits."""

from dataclasses import dataclass

import requests

from tasks.models import Cluster


@dataclass(frozen=True)
class Connection:
    base_url: str
    session: requests.Session
    # Azure Monitor wants exactly one metric name in each query.
    one_metric_per_query: bool = False
    # The longest span that `/series` answers for, where the backend has a limit.
    max_series_span_seconds: int | None = None


def connect(cluster: Cluster) -> Connection:
    return Connection(cluster.prometheus_url.rstrip("/"), requests.Session())
