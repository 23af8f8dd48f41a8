"""Small inputs in the exporters' shapes, and a console that reads them through its API."""

import uuid
from datetime import UTC, datetime

from django.contrib.auth.models import User
from rest_framework.test import APIClient

from tasks.models import Cluster
from tests.rigs.prometheus import parse_openmetrics

T0 = 1790000400
MIB = 2**20
# Labels only: nothing dials these.
ADDRESSES = {"ash": "192.0.2.11", "birch": "192.0.2.12", "cedar": "192.0.2.13", "elm": "192.0.2.14"}


def series(name, value, first=0, last=600, every=30, origin=T0, **labels):
    """`value` is a number, or a function of the offset in seconds; None is no sample."""
    at = value if callable(value) else lambda _: value
    samples = [
        (origin + t, float(at(t))) for t in range(first, last + 1, every) if at(t) is not None
    ]
    return {"__name__": name, **{k: v for k, v in labels.items() if v is not None}}, samples


def card_uuid(node, index):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}{index}')}"


def gpu(field, value, node="ash", index=0, pod="otter-worker-0", **labels):
    usual = {
        "job": "dcgm",
        "instance": f"{ADDRESSES[node]}:9400",
        "gpu": str(index),
        "UUID": card_uuid(node, index),
        "device": f"nvidia{index}",
        "Hostname": node,
        "namespace": "lab" if pod else None,
        "pod": pod,
    }
    return series(
        field if field.startswith("DCGM") else f"DCGM_FI_{field}", value, **usual | labels
    )


def host(name, value, node="ash", **labels):
    return series(
        f"node_{name}", value, **{"job": "node", "instance": f"{ADDRESSES[node]}:9100"} | labels
    )


def port(name, value, device="mlx5_0", **labels):
    return host(f"infiniband_{name}", value, device=device, port="1", **labels)


def container(name, value, container="main", id="a", pod="otter-worker-0", **labels):
    where = {"job": "kubelet", "instance": "192.0.2.11:10250", "node": "ash", "namespace": "lab"}
    return series(
        f"container_{name}", value, **where, pod=pod, container=container, id=id, **labels
    )


def kube(name, value, pod="otter-worker-0", **labels):
    where = {"job": "kube-state-metrics", "instance": "192.0.2.50:8080", "namespace": "lab"}
    return series(f"kube_{name}", value, **where, pod=pod, **labels)


def from_file(path):
    """Read a case. One that is a single scrape is held for ten minutes."""
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("#")]
    if path.suffix == ".prom":
        lines = [f"{line} {T0 + offset}" for line in lines for offset in range(0, 601, 30)]
    return list(parse_openmetrics("\n".join(lines)))


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def pod(name="otter-worker-0", node="ash", first=0, last=600, origin=T0, **more):
    ended = None if last is None else stamp(origin + last)
    return {
        "name": name,
        "node": node,
        "started_at": stamp(origin + first),
        "ended_at": ended,
        **more,
    }


class Api:
    """An admin's view of a cluster that has no dialect set."""

    def __init__(self, prometheus_url, nodes=ADDRESSES):
        self.cluster = Cluster.objects.create(name="default", prometheus_url=prometheus_url)
        for name, address in nodes.items():
            self.cluster.nodes.create(name=name, addresses=[address] if address else [])
        self.client = APIClient()
        self.client.force_authenticate(User.objects.create_superuser("admin"))

    def task(self, *pods, name="otter", **fields):
        pods = pods or [pod()]
        ends = [each["ended_at"] for each in pods]
        body = {
            "name": name,
            "namespace": "lab",
            "status": "running" if None in ends else "succeeded",
            "started_at": min(each["started_at"] for each in pods),
            "ended_at": None if None in ends else max(ends),
            "pods": list(pods),
        }
        reply = self.client.post("/api/v1/tasks/", body | fields)
        assert reply.status_code == 201, reply.content
        return reply.json()["id"]

    def get(self, task, route, **query):
        reply = self.client.get(f"/api/v1/tasks/{task}/{route}/", query)
        assert reply.status_code == 200, reply.content
        return reply.json()

    def panel(self, task, panel="gpu-utilization", **query):
        reply = self.get(task, "metrics", panel=panel, **query)
        return Chart(reply, reply["panels"][0])

    def events(self, task, **query):
        return self.get(task, "events", **query)["results"]


class Chart(dict):
    """A panel, with its values by offset from T0."""

    def __init__(self, reply, panel):
        super().__init__(panel)
        self.reply, self.times = reply, reply["timestamps"]
        self.lines = {series["name"]: series for series in panel["series"]}
        self.notices = {notice["kind"]: notice for notice in panel["notices"]}
        self.reason = (panel["no_data"] or {}).get("reason")

    def at(self, offset=300, field="values"):
        column = self.times.index(T0 + offset)
        return {name: line[field][column] for name, line in self.lines.items() if field in line}

    def line(self, name="mean"):
        return {
            t - T0: value for t, value in zip(self.times, self.lines[name]["values"], strict=True)
        }

    def coverage_at(self, offset=300):
        column = self.times.index(T0 + offset)
        return self["coverage"]["reporting"][column], self["coverage"]["expected"][column]
