from datetime import UTC, datetime

import pytest

from tasks.models import Cluster
from tasks.reporting import PodReport, TaskReport, report
from tests.rigs.prometheus import Prometheus

T0 = 1_790_000_400


def at(seconds):
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture
def cluster(prometheus, db):
    return Cluster.objects.create(name="default", prometheus_url=prometheus.url)


_task_ids = iter(range(1000, 10**6))


def make_task(cluster, name="otter", *, pods=("w0",), start=T0, end=T0 + 600, ips=(), **fields):
    """A task with an id that no earlier test had, since they share a Prometheus."""
    from tasks.models import Task

    task = Task.objects.create(pk=next(_task_ids), cluster=cluster, name=name)
    addresses = dict(zip(pods, ips, strict=False))
    seen = TaskReport(
        name=name,
        status="pending" if start is None else "running" if end is None else "succeeded",
        started_at=at(start),
        ended_at=at(end),
        pods=[PodReport(name=pod, node="ash", ip=addresses.get(pod)) for pod in pods],
        **fields,
    )
    return report(cluster, seen, task=task)


def scraped(task, name, values, *, pod="w0", every=15, start=T0, labels=None, **more):
    """A series as our scrape job stores it."""
    stored = {
        "__name__": name,
        "job": "trainvitals-custom",
        "instance": "127.0.0.1:8000",
        "trainvitals_task": task.pk,
        "trainvitals_pod": pod,
        "trainvitals_endpoint": "8000/metrics",
    }
    samples = [(start + every * number, value) for number, value in enumerate(values)]
    return stored | (labels or {}) | more, samples


@pytest.fixture
def metrics(admin_client):
    """The Custom perspective's reply."""

    def get(task, **asked):
        reply = admin_client.get(
            f"/api/v1/tasks/{task.pk}/metrics/", {"perspective": "custom", **asked}
        )
        assert reply.status_code == 200, reply.content
        return reply if asked.get("format") else reply.json()

    return get


def known(series, key="values"):
    return [value for value in series.get(key, series["values"]) if value is not None]
