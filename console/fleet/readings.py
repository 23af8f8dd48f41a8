"""Takes an agent's own readings into the Prometheus that the console runs, if no exporter does."""

import time
from typing import Annotated, Any

from django.conf import settings
from django.http import HttpRequest
from msgspec import Meta, Struct

from agent.config import LABEL_NAME
from agent.hardware.readings import GPUS, HOST, target_labels
from agent.remote_write.client import Client, WriteError
from agent.remote_write.encoding import Series, encode, reading, stamp
from agent.workspaces import parse_workspaces
from common.local_prometheus import login_for
from console.local.folder import DataFolder
from jobs.protocol.views import RefusedError, calling_agent, endpoint, read_message
from monitoring.catalogue.types import Exporter
from monitoring.prometheus.client import Prometheus, PrometheusError
from monitoring.prometheus.intake import nodes_with_exporters

WANTED_SECONDS, COVERED_SECONDS, ELSEWHERE_SECONDS = 15, 60, 3600
PARTS = {GPUS: Exporter.GPU, HOST: Exporter.NODE}

Name = Annotated[str, Meta(pattern=r"\A(nvidia_smi|node)_[A-Za-z0-9_]{1,100}\Z")]
Label = Annotated[str, Meta(pattern=rf"\A{LABEL_NAME.pattern}\Z", max_length=100)]
Labels = Annotated[dict[Label, Annotated[str, Meta(max_length=500)]], Meta(max_length=16)]


class Message(Struct):
    samples: Annotated[list[tuple[Name, Labels, float]], Meta(max_length=5000)]


@endpoint
def receive(request: HttpRequest) -> dict[str, Any]:
    node, message = calling_agent(request).node, read_message(request, Message)
    url = node.cluster.prometheus_url
    # Another's Prometheus is only ever read.
    if not url or url != DataFolder(settings.DATA_DIR).state.get("prometheus_url"):
        return {"wanted": [], "again_seconds": ELSEWHERE_SECONDS}
    try:
        prometheus = Prometheus(node.cluster)
        wanted = [
            part
            for part, exporter in PARTS.items()
            if node.name not in nodes_with_exporters(prometheus, [exporter])
        ]
        moment, common = stamp(int(time.time() * 1000)), target_labels(node.name)
        points = [
            (Series(name, labels | common), reading(value) + moment)
            for name, labels, value in message.samples
            if (HOST if name.startswith("node_") else GPUS) in wanted
        ]
        if points:
            _write(url, encode(points))
    except (PrometheusError, WriteError) as error:
        raise RefusedError(503, "unavailable", str(error)) from None
    return {"wanted": wanted, "again_seconds": WANTED_SECONDS if wanted else COVERED_SECONDS}


def _write(url: str, body: bytes) -> None:
    user, password = login_for(url) or ("", "")
    client = Client(parse_workspaces([{"url": url, "user": user, "passwd": password}])[0])
    try:
        client.write(body)
    finally:
        client.close()
