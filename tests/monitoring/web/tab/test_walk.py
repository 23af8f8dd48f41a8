"""The Monitoring tab in Chromium, on a real Prometheus that holds a simulated cluster."""

import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from monitoring.catalogue import panels_of
from monitoring.catalogue.types import Category
from monitoring.charts.replies import warming
from monitoring.store import recent
from tests.rigs.browser import NARROW, screenshots
from tests.rigs.charts import card, drawn, point_in, settled, traces

pytestmark = pytest.mark.slow(seconds=70)


def in_url(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def test_every_perspective_and_category_draws_or_explains_each_chart(tasks, visit):
    page = visit("/tasks/")
    page.get_by_role("link", name="walrus").first.click()
    page.get_by_role("link", name="Monitoring").click()

    for perspective in ("Task Level", "Pod Level", "Node Level"):
        page.get_by_role("link", name=perspective).click()
        for category in Category:
            page.get_by_role("link", name=category.label).click()
            drawn(page, panels_of(category)[0].id)
            settled(page)
            explained = page.locator(
                '[data-part="reasons"], [data-part="folded"]'
            ).all_text_contents()
            ready = page.locator('.chart-card[data-state="ready"] h2').all_text_contents()
            for panel in panels_of(category):
                assert (panel.title in ready) or panel.title in "".join(explained), panel.id
            assert not page.locator('.chart-card[data-state="failed"]').count()
            screenshots(
                page, f"tab-128-{perspective.split()[0].lower()}-{category}", full_page=False
            )

    with page.expect_request(re.compile("panel=gpu-xid")):
        page.get_by_role("button", name="Refresh").click()
    page.get_by_role("link", name="Custom").click()
    expect(drawn(page, "train_loss").locator(".chart-legend")).to_contain_text("walrus")
    page.get_by_role("searchbox").fill("queue")
    expect(page.locator(".chart-card h2")).to_have_text(["dataloader_queue_length"])
    assert in_url(page) == {"perspective": "custom", "q": "queue"}


def test_the_gpu_that_stands_out_is_named_and_its_heat_map_row_leads_to_its_pod(tasks, visit):
    task = tasks["walrus"]
    pod = task.pods.get(node__name="node-11").name
    page = visit(f"/tasks/{task.pk}/monitoring/")

    chart = drawn(page, "gpu-utilization")
    expect(chart.locator(".chart-legend a").first).to_contain_text("node-11")
    expect(chart.locator(".chart-coverage")).to_have_text("128 GPUs")
    chart.get_by_role("button", name="Show PromQL").click()
    expect(chart.locator("pre")).to_contain_text("DCGM_FI_DEV_GPU_UTIL")
    with page.expect_download() as download:
        chart.get_by_role("link", name="Download CSV").click()
    assert "mean" in download.value.path().read_text()
    expect(page.locator(".chart-folded summary")).to_contain_text("FP16 activity")
    expect(card(page, "gpu-fp16-activity")).to_be_hidden()

    page.mouse.click(*point_in(drawn(page, "gpu-utilization:heatmap"), 0.5, (10 * 8 + 5.5) / 128))
    page.wait_for_url(re.compile("perspective=pod"))
    assert in_url(page)["pod"] == pod
    expect(drawn(page, "gpu-utilization").locator(".chart-legend button")).to_have_count(8)

    page.locator("[data-picker] summary").click()
    page.keyboard.type("node-03")
    expect(page.locator("[data-picker] .chart-options a")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator("[data-picker] summary")).to_contain_text(
        task.pods.get(node__name="node-03").name
    )


def test_the_range_and_zone_live_in_the_url_and_a_drag_zooms_every_chart(site, tasks, visit):
    begun = site[2]
    page = visit(f"/tasks/{tasks['wren'].pk}/monitoring/")
    first, second = drawn(page, "gpu-utilization"), drawn(page, "gpu-memory-used")
    settled(page)
    screenshots(page, "tab-1-task", full_page=False)
    times = traces(second)[-1]["x"]
    assert (times[0], times[-1]) == (begun + 300, begun + 1500)
    assert in_url(page) == {}
    expect(card(page, "gpu-utilization:heatmap")).to_have_count(0)

    page.mouse.move(*point_in(first, 0.25))
    expect(page.locator(".chart-tooltip")).to_contain_text("1 of 1 GPU reporting")
    expect(second.locator(".chart-cursor")).to_be_visible()
    page.mouse.down()
    page.mouse.move(*point_in(first, 0.5), steps=4)
    page.mouse.up()
    page.wait_for_url(re.compile("start="))
    assert abs(int(in_url(page)["start"]) - (begun + 600)) <= 30
    assert abs(int(in_url(page)["end"]) - (begun + 900)) <= 30
    page.wait_for_function(
        "card => card.querySelector('.chart-figure').data.at(-1).x.length < 15",
        arg=second.element_handle(),
    )

    page.locator(".chart-range summary").click()
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    page.get_by_label("From").fill("2026-01-01T09:00")
    page.get_by_label("To", exact=True).fill("2026-01-01T10:00")
    page.get_by_role("button", name="Apply").click()
    assert in_url(page) == {"start": "1767225600", "end": "1767229200", "tz": "Asia/Tokyo"}

    page.get_by_role("link", name="CPU System").click()
    reason = page.locator('.chart-reason[data-reason="outside-task-lifetime"]')
    settled(page)
    expect(reason).to_have_count(1)
    expect(page.locator(".chart-card:visible")).to_have_count(0)
    screenshots(page, "tab-outside-lifetime")
    reason.get_by_role("button").click()
    drawn(page, "cpu-usage")
    page.go_back()
    expect(reason).to_be_visible()


def test_anomalies_tell_found_from_clear_from_not_collected(tasks, visit):
    page = visit(f"/tasks/{tasks['walrus'].pk}/monitoring/?category=anomalies")

    row = page.locator(".timeline tbody tr", has_text="Xid 43")
    expect(row).to_contain_text("node-03 · GPU 3")
    expect(row.locator(".tv-badge")).to_have_text("application")
    expect(page.locator('.timeline-lane[data-kind="xid"] .timeline-track i')).to_have_count(1)
    clear = page.locator('.timeline-check[data-kind="ecc"]')
    unknown = page.locator('.timeline-check[data-kind="row-remap"]')
    expect(clear).to_have_attribute("data-state", "clear")
    expect(unknown).to_have_attribute("data-state", "not-collected")
    expect(clear).to_have_css("border-style", "solid")
    expect(unknown).to_have_css("border-style", "dashed")

    page.set_viewport_size(NARROW)
    page.get_by_role("link", name="GPU & RDMA").click()
    expect(drawn(page, "gpu-utilization").locator(".chart-event").first).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]


def test_a_view_that_was_drawn_ahead_opens_with_one_request(tasks, visit, page, redis_url):
    task, asked = tasks["walrus"], []
    list(warming(task, time.time(), recent.load))
    page.on("request", lambda request: asked.append(request.url))
    visit(f"/tasks/{task.pk}/monitoring/?refresh=off")

    expect(drawn(page, "gpu-utilization").locator(".chart-coverage")).to_have_text("128 GPUs")
    settled(page)
    assert page.locator('.chart-card[data-state="ready"]').count() > 20
    assert len([url for url in asked if "/metrics/" in url]) == 1
    with page.expect_request(re.compile("panel=gpu-utilization")):
        page.get_by_role("button", name="Refresh").click()
