"""The page of all findings."""

import csv
import io
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from playwright.sync_api import expect

from diagnosis.detectors import KINDS
from diagnosis.models import Finding
from tasks.models import Task, Team
from tests.rigs.browser import NARROW, screenshots, sign_in
from tests.rigs.people import person, signed_in


def found(task, summary, kind="hang", severity="warning", hours_ago=1, lasted=None, **more):
    start = timezone.now() - timedelta(hours=hours_ago)
    end = lasted and start + timedelta(hours=lasted)
    return task.findings.create(
        kind=kind,
        severity=severity,
        summary=summary,
        started_at=start,
        seen_at=start,
        ended_at=end,
        **more,
    )


@pytest.fixture
def ada(task):
    speech = Team.objects.create(name="speech")
    found(Task.objects.create(cluster=task.cluster, name="theirs", team=speech), "secret")
    found(task, "old", hours_ago=50, lasted=1)
    found(task, "muted", severity="critical", muted_at=timezone.now())
    found(task, "=hot", "overheating").nodes.set(task.cluster.nodes.filter(name="n1"))
    found(task, "stuck", severity="critical", hours_ago=3)
    return signed_in(person("ada", "vision"))


@pytest.mark.parametrize(
    ("query", "summaries"),
    [
        ("", ["stuck", "=hot", "muted"]),
        ("state=all", ["stuck", "=hot", "muted", "old"]),
        ("state=ended&since=now-24h", []),
        ("state=ended&since=now-7d", ["old"]),
        ("severity=critical&mark=new", ["stuck"]),
        ("kind=overheating", ["=hot"]),
        ("node=n1", ["=hot"]),
        ("q=OTTER+stu&user=user-17&cluster=default", ["stuck"]),
        ("team=speech", []),
    ],
)
def test_the_page_and_its_csv_show_what_the_url_asks_for_and_the_viewer_may_see(
    ada, query, summaries
):
    assert [f.summary for f in ada.get(f"/findings/?{query}").context["page"]] == summaries
    rows = csv.DictReader(io.StringIO(ada.get(f"/findings/?{query}&format=csv").text))
    assert [row["summary"] for row in rows] == [s.replace("=", "'=") for s in summaries]


def test_the_csv_rounds_its_hours(ada):
    Finding.objects.update(gpu_hours_lost=2 / 3)
    rows = csv.DictReader(io.StringIO(ada.get("/findings/?format=csv").text))

    assert {row["gpu_hours_lost"] for row in rows} == {"0.667"}


@pytest.mark.parametrize("query", ["kind=nap", "since=soon", "task=1e99", "state=x&format=csv"])
def test_a_filter_that_cannot_be_read_is_named(ada, query):
    reply = ada.get(f"/findings/?{query}")
    assert not reply.context["page"]
    assert reply.context["problems"][0].startswith(query.split("=")[0])


def test_acknowledging_reaches_only_what_was_shown(ada, task):
    def acknowledged():
        return {f.summary for f in Finding.objects.filter(acknowledged_by="ada")}

    ticked = Finding.objects.filter(summary__in=["secret", "old"]).values_list("pk", flat=True)
    ada.post("/findings/acknowledge/", {"finding": [*ticked, "x"]})
    assert acknowledged() == {"old"}
    newest = ada.get("/findings/?kind=hang").context["counts"]["newest"]
    found(task, "opened since")
    reply = ada.post("/findings/acknowledge/?kind=hang", {"up_to": newest})
    assert (acknowledged(), reply.url) == ({"old", "stuck", "muted"}, "/findings/?kind=hang")


def fill(task, count):
    for n in range(count):
        name = f"llama-3-70b-{'continued-pretraining-' * (n % 3 * 5)}{n}"
        own = Task.objects.create(cluster=task.cluster, name=name, team=task.team, user=f"user-{n}")
        text = f"GPU 5 of {'node-' * (n % 4 * 12)}{n} has run 30% slower than its peers."
        found(
            own, text, [*KINDS][1 + n % 10], "critical" if n % 90 == 0 else "warning", n / 9 + 0.1
        )


@pytest.mark.parametrize("path", ["/findings/", "/findings/?format=csv", "/alerts/"])
def test_more_rows_take_no_more_queries(ada, task, path):
    def queries():
        for each in Task.objects.all():
            each.rules.create(metric="loss", comparison="absent")
        ada.get(path)
        with CaptureQueriesContext(connection) as made:
            assert ada.get(path).status_code == 200
        return len(made)

    few = queries()
    fill(task, 40)
    assert queries() == few


@pytest.mark.django_db(transaction=True)
def test_500_findings_are_ticked_filtered_and_fit_a_phone(live_server, page, task):
    fill(task, 500)
    sign_in(page, live_server.url, person("root", admin=True))
    page.goto(f"{live_server.url}/findings/")
    expect(page.get_by_role("button", name="Acknowledge", exact=True)).to_be_disabled()
    page.get_by_label("Severity").select_option("critical")
    page.wait_for_url("**severity=critical**")
    page.get_by_label("Tick all on this page").check()
    page.locator("[name=finding]").first.uncheck()
    page.get_by_role("button", name="Acknowledge", exact=True).click()
    expect(page.get_by_text("Acknowledged 5 findings.")).to_be_visible()
    page.goto(f"{live_server.url}/findings/")
    screenshots(page, "findings-list", full_page=False)
    page.set_viewport_size(NARROW)
    assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Acknowledge all 500").click()
    expect(page.get_by_text("Acknowledged 495 findings.")).to_be_visible()
