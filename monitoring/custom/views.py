"""The page on which a saved chart is built, changed or deleted."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import urlencode

from monitoring.custom.charts import charts_of, may_change
from monitoring.custom.forms import ChartForm
from monitoring.custom.models import Chart
from monitoring.custom.reader import CustomReader
from monitoring.prometheus.client import PrometheusError
from tasks.models import Task
from tasks.pages import task_or_404

VIEW_PARAMETERS = ("start", "end", "tz", "refresh")


def _metric_choices(task: Task, chosen: list[str]) -> dict[str, Any]:
    why = "This task has reported no metric yet. Type the name of one that it will."
    try:
        kinds = {name: str(metric.kind) for name, metric in CustomReader(task).metrics.items()}
    except PrometheusError as error:
        kinds, why = {}, f"The metrics cannot be listed. {error}"
    names = dict.fromkeys([*chosen, *kinds])
    return {
        "metrics": [(name, kinds.get(name, ""), name in chosen) for name in names],
        "why_no_metrics": why,
    }


def edit_chart(request: HttpRequest, pk: int, chart_id: int | None = None) -> HttpResponse:
    task = task_or_404(request, pk)
    chart = Chart(created_by_id=request.user.pk, metrics=request.GET.getlist("metrics"))
    if chart_id is not None:
        chart = get_object_or_404(charts_of(task), pk=chart_id)
    if not may_change(request.user, task, chart):
        raise PermissionDenied("Only the team's members may change its defaults.")
    kept = {name: request.GET[name] for name in VIEW_PARAMETERS if name in request.GET}
    back = f"/tasks/{task.pk}/monitoring/?{urlencode({'perspective': 'custom', **kept})}"
    if chart.pk and "delete" in request.POST:
        chart.delete()
        messages.success(request, f"Deleted the chart “{chart.title}”.")
        return redirect(back)
    context = {"task": task, "tab": "monitoring", "back": back, "is_default": bool(chart.team_id)}
    posted = request.POST if request.method == "POST" else None
    form = ChartForm(request.user, task, posted, instance=chart)
    if form.is_valid():
        return redirect(f"{back}&panel={form.save().panel_id}")
    context |= {"form": form, **_metric_choices(task, form["metrics"].value() or [])}
    return render(request, "custom/chart_form.html", context)
