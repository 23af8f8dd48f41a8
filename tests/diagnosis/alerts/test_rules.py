"""The API and the pages of alert rules."""

import re

import pytest
from playwright.sync_api import expect

from diagnosis.alerts import rules
from diagnosis.alerts.models import AlertRule
from tasks.models import AuditEntry
from tests.diagnosis.alerts.conftest import T0, minutes, rule_on
from tests.rigs.browser import screenshots, sign_in
from tests.rigs.charts import drawn
from tests.rigs.people import api_of, person, signed_in

URL = "/api/v1/alert-rules/"
RULE = {"name": "High", "metric": "loss", "comparison": "above", "threshold": 5}


def test_a_rule_is_made_read_changed_and_deleted_on_the_record(task):
    api = api_of(person("ada", "vision"))
    made = api.post(URL, RULE | {"task": task.pk, "filters": {"split": "train"}}, format="json")
    assert made.status_code == 201, made.content
    rule = made.json()
    assert rule.items() >= (RULE | {"team": None, "for_seconds": 0, "severity": "warning"}).items()
    assert rule["filters"] == ["split=train"]
    own = f"{URL}{rule['id']}/"
    assert api.put(own, rule, format="json").json() == rule
    assert api.get(URL, {"task": task.pk}).json()["results"] == [rule]
    moved = api.patch(own, {"team": "vision", "comparison": "absent"}, format="json").json()
    assert (moved["task"], moved["team"], moved["threshold"]) == (None, "vision", None)
    assert api.get(URL, {"task": task.pk}).json()["results"] == []
    assert api.delete(own).status_code == 204
    entries = AuditEntry.objects.filter(actor="ada").order_by("pk")
    assert [e.action for e in entries] == [f"alert-rule.{v}" for v in ("create", "edit", "delete")]


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        ({"task": None}, "task"),
        ({"task": 10**30}, "task"),
        ({"team": "vision"}, "task"),
        ({"threshold": None}, "threshold"),
        ({"threshold": True}, "threshold"),
        ({"for_seconds": True}, "for_seconds"),
        ({"threshold": "NaN"}, "threshold"),
        ({"comparison": "over"}, "comparison"),
        ({"for_seconds": -1}, "for_seconds"),
        ({"for_seconds": 86401}, "for_seconds"),
        ({"metric": ""}, "metric"),
        ({"metric": "gpu-utilisation"}, "metric"),
        ({"metric": "chart-99"}, "metric"),
        ({"metric": "GPU utilization"}, "metric"),
        ({"metric": 'loss{split="train"}'}, "metric"),
        ({"metric": "rate(steps_total[5m])"}, "metric"),
        ({"filters": {"split": None}}, "filters"),
        ({"filters": ["split"]}, "filters"),
        ({"metric": "gpu-power", "filters": ["split=a"]}, "filters"),
        ({"severity": "fatal"}, "severity"),
        ({"treshold": 1}, "treshold"),
    ],
)
def test_bad_input_names_its_field(task, wrong, field):
    reply = api_of(person("ada", "vision")).post(
        URL, RULE | {"task": task.pk} | wrong, format="json"
    )
    assert (reply.status_code, list(reply.json())) == (400, [field])
    assert not AlertRule.objects.exists()


def test_filters_are_taken_in_their_plain_forms(task):
    api = api_of(person("ada", "vision"))
    for given, kept in ((None, []), ("", []), ("a=b", ["a=b"]), ({"a": [0, "x"]}, ["a=0|x"])):
        reply = api.post(URL, RULE | {"task": task.pk, "filters": given}, format="json")
        assert reply.json()["filters"] == kept


def test_one_rule_too_many_is_refused(task, monkeypatch):
    monkeypatch.setattr(rules, "MOST_RULES", 1)
    api, body = api_of(person("ada", "vision")), RULE | {"team": "vision"}
    assert [api.post(URL, body, format="json").status_code for _ in range(2)] == [201, 400]


def test_a_saved_charts_id_stands_for_what_it_draws(task):
    chart = task.charts.create(title="L", metrics=["loss"], filters=["a=b"], aggregation="mean")
    body = RULE | {"task": task.pk, "metric": chart.panel_id}
    rule = api_of(person("ada", "vision")).post(URL, body, format="json").json()
    assert (rule["metric"], rule["filters"], rule["aggregation"]) == ("loss", ["a=b"], "mean")


def test_a_teams_rules_are_for_its_members_and_a_tasks_for_those_who_see_it(task):
    of_task, of_team = rule_on(task), rule_on(task.team)
    owner, outsider = person(task.user), person("eve", "speech")
    assert [r["id"] for r in api_of(owner).get(URL).json()["results"]] == [of_task.pk]
    assert api_of(owner).delete(f"{URL}{of_team.pk}/").status_code == 404
    moved = api_of(owner).patch(f"{URL}{of_task.pk}/", {"team": "vision"}, format="json")
    assert moved.status_code == 400
    form = RULE | {"scope": "team", "for_seconds": 0, "function": "auto", "aggregation": "none"}
    page = signed_in(owner).post(f"/tasks/{task.pk}/alerts/new/", form | {"severity": "info"})
    assert list(page.context["form"].errors) == ["scope"]
    assert api_of(outsider).get(URL).json()["results"] == []
    for whose in ({"task": task.pk}, {"team": "vision"}):
        assert api_of(outsider).post(URL, RULE | whose, format="json").status_code == 400
    assert AlertRule.objects.count() == 2


@pytest.mark.django_db(transaction=True)
def test_two_clicks_on_a_chart_make_a_rule_which_is_then_previewed_and_deleted(
    live_server, page, running, sweep
):
    task = running(minutes((2, 10), (9, 8), (2, 12), (8, 20)), minutes((1, 50)))
    sign_in(page, live_server.url, person("ada", "vision"))
    page.goto(f"{live_server.url}/tasks/{task.pk}/monitoring/?perspective=custom&start={T0}")
    drawn(page, "loss").get_by_role("link", name="Alert on this").click()
    expect(page.get_by_label("Threshold")).to_have_value("9.9")
    expect(page.locator("[data-outcome]")).to_contain_text("It would not have fired")
    assert f"start={T0}" in page.url
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("A finding opens when loss is above 9.9 for 5 min.")).to_be_visible()

    page.get_by_role("link", name="Findings").first.click()
    page.get_by_role("link", name="Alert rules").click()
    page.get_by_role("link", name="loss is above 9.9 for 5 min").click()
    page.get_by_label("Threshold").fill("5")
    expect(page.locator("[data-outcome]")).to_contain_text("It would have fired 2 times")
    expect(drawn(page, "alert-preview").locator('.chart-span[data-kind="alert"]')).to_have_count(2)
    page.get_by_label("Name").fill("<b>Loss</b> is high")
    page.get_by_label("Every task of vision").check()
    screenshots(page, "alert-rule")
    page.get_by_role("button", name="Save").click()
    page.wait_for_url(re.compile("/alerts/$"))
    rule_on(task, "below", 20, "gpu-utilization", name="Long name " * 19, filters=["gpu=0|1"])
    sweep(45)
    page.reload()
    screenshots(page, "alert-rules")
    page.get_by_role("link", name="Firing on 1 task").click()
    page.get_by_role("link", name="<b>Loss</b> is high: loss is above 5").click()
    screenshots(page, "alert-finding")

    page.goto(f"{live_server.url}/alerts/")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete <b>Loss").click()
    expect(page.get_by_text("Deleted the rule")).to_be_visible()
    assert task.findings.get().summary.endswith("The rule has been deleted.")
