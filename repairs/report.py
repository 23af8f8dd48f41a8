"""One file for a vendor: the serial numbers, the faults and their charts. It names no task."""

import math
from datetime import timedelta
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from diagnosis.report.charts import Chart, charts_of, plotly_script
from monitoring.catalogue import PANELS
from monitoring.charts.replies import panels_reply
from monitoring.charts.request import TimeRange
from monitoring.prometheus.client import PrometheusError
from monitoring.store.task_reader import TaskReader
from repairs import faults
from repairs.models import Fault, FaultKind, Hardware
from tasks.models import Node
from tasks.pages import admin_required

COVERED = timedelta(days=90)
BEFORE, AFTER = timedelta(hours=6), timedelta(hours=1)
MOST_CHARTED, MOST_EVENTS = 3, 300
LEFT_OUT = ("profiling-paused", "restart", "oom-kill")
GPU_PANELS = ("gpu-temperature", "gpu-power", "gpu-sm-clock", "gpu-utilization")
PANELS_OF = {
    FaultKind.GPU_MEMORY: ("gpu-ecc-uncorrected", "gpu-ecc-corrected", *GPU_PANELS[:2]),
    FaultKind.LINK_DOWN: ("rdma-link-state", "rdma-errors", "rdma-transmit", "rdma-receive"),
}


@admin_required
def download(request: HttpRequest, pk: int) -> HttpResponse:
    node = get_object_or_404(Node.objects.select_related("cluster"), pk=pk)
    response = HttpResponse(render_to_string("repairs/report.html", _contents(node)))
    name = f"{slugify(node.name) or 'node'}-report.html"
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response


def _contents(node: Node) -> dict[str, Any]:
    now, missing = timezone.now(), ""
    found = list(node.faults.exclude(ended_at__lt=now - COVERED))
    charts: dict[Fault, list[Chart]] = {}
    try:
        for fault in found[:MOST_CHARTED]:
            charts[fault] = _charts(fault)
    except PrometheusError as error:
        missing = f"Charts could not be drawn. {error}"
    recent = faults.node_events(node).filter(time__gt=now - COVERED).exclude(kind__in=LEFT_OUT)
    grave = list(recent.filter(faults.grave()).order_by("-time")[:MOST_EVENTS])
    others = recent.exclude(faults.grave()).order_by("-time")[: MOST_EVENTS - len(grave)]
    events = sorted([*grave, *others], key=lambda event: event.time)
    hardware = Hardware.objects.filter(node=node).first()
    is_drawn = any(chart.figure_html for own in charts.values() for chart in own)
    return {
        "node": node,
        "made_at": now,
        "days": COVERED.days,
        "missing": missing,
        "machine": hardware.machine if hardware else {},
        "gpus": _gpus(node, hardware),
        "faulty": {index for fault in found for index in fault.gpus},
        "faults": [(fault, charts.get(fault)) for fault in found],
        "events": events,
        "events_left_out": recent.count() - len(events),
        "check": node.drains.exclude(checked_at=None).first(),
        "plotly": plotly_script() if is_drawn else "",
    }


def _gpus(node: Node, hardware: Hardware | None) -> list[dict[str, str]]:
    """The agent's account, and the exporter's of the cards that the agent does not name."""
    cards = [dict(card) for card in hardware.gpus] if hardware else []
    for card in cards:
        card["index"] = node.gpu_indices.get(card["uuid"], card["index"])
    named = {card["index"] for card in cards}
    for uuid, index in node.gpu_indices.items():
        if index not in named:
            facts = {"uuid": uuid, "model": node.gpu_model, "driver": node.gpu_driver}
            cards.append({"index": index, **facts})
    return sorted(cards, key=lambda card: (len(card["index"]), card["index"]))


def _charts(fault: Fault) -> list[Chart]:
    node, began = fault.node, fault.started_at
    reader = TaskReader.for_node(node.cluster, node.name, [(0.0, math.inf)])
    around = TimeRange((began - BEFORE).timestamp(), min((began + AFTER).timestamp(), reader.now))
    panels = [PANELS[name] for name in PANELS_OF.get(FaultKind(fault.kind), GPU_PANELS)]
    reply = panels_reply(reader, "node", panels, around)
    for panel in reply["panels"]:
        for series in panel["series"]:
            series["name"] = series["name"].removeprefix(f"{node} ")
        # Only so many lines are drawn, and the faulty GPU's must be among them.
        panel["series"].sort(key=lambda series: series["labels"].get("gpu") not in fault.gpus)
    return charts_of([reply], [(began, fault.ended_at or timezone.now())])
