"""Saved charts: what they draw, and who may change them."""

import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitoring.custom.filters import LabelFilter, parse_filter
from monitoring.custom.models import Chart
from tasks.models import Team
from tests.monitoring.custom.conftest import T0, known, make_task, scraped


@pytest.fixture
def task(prometheus, cluster):
    task = make_task(cluster, pods=["w0", "w1"], team="nlp", user="user-17")
    steps = range(41)
    prometheus.write(
        [
            scraped(task, "loss", [1] * 41, split="train"),
            scraped(task, "loss", [3] * 41, split="train", pod="w1"),
            scraped(task, "loss", [8] * 41, split="val (é)", exported_job="mine"),
            scraped(task, "step", [30 * step for step in steps]),
            scraped(task, "jumpy", [0] * 20 + [100] + [0] * 20),
            *(
                scraped(task, f"t_{part}", [rate * step for step in steps], pod=pod, **le)
                for pod, fast, every in (("w0", 30, 30), ("w1", 0, 10))
                for part, rate, le in (
                    ("bucket", fast, {"le": "1"}),
                    ("bucket", every, {"le": "2"}),
                    ("bucket", every, {"le": "+Inf"}),
                    ("count", every, {}),
                    ("sum", 15, {}),
                )
            ),
        ]
    )
    return task


def post(client, task, **chart):
    chart = {"title": "Mine", "metrics": ["loss"], **chart}
    return client.post(f"/api/v1/tasks/{task.pk}/charts/", chart, "application/json")


@pytest.fixture
def draw(task, admin_client, metrics):
    def panel(**chart):
        saved = post(admin_client, task, **chart)
        assert saved.status_code == 201, saved.content
        return metrics(task, panel=saved.json()["panel"])["panels"][0]

    return panel


@pytest.mark.parametrize(
    ("chart", "last_values"),
    [
        ({"filters": ["split=train"]}, [1, 3]),
        ({"filters": ["split != train"]}, [8]),
        ({"filters": ['split="val (é)"']}, [8]),
        ({"filters": ["split=v*|nothing"]}, [8]),
        ({"filters": ["job=mine"]}, [8]),
        ({"filters": ["pod=w1", "endpoint=8000/*"]}, [3]),
        ({"filters": ["task=otter", "pod=w1"]}, [3]),
        ({"filters": ['split=x"} or loss{a="']}, []),
        ({"filters": ["pod=nobody"]}, []),
        ({"group_by": ["split"]}, [2, 8]),
        ({"group_by": ["pod"], "aggregation": "sum"}, [3, 9]),
        ({"aggregation": "min"}, [1]),
        ({"aggregation": "max", "metrics": ["loss", "step"]}, [8, 1200]),
        ({"metrics": ["step"], "function": "rate"}, [2]),
        # Of 40 observations 30 are under 1, so the 20th is two thirds of the way there.
        ({"metrics": ["t"], "function": "p50", "aggregation": "mean"}, [2 / 3]),
        ({"metrics": ["t"], "function": "p50", "aggregation": "max"}, [1.5]),
        ({"metrics": ["t"], "function": "mean", "aggregation": "mean"}, [30 / 40]),
        ({"metrics": ["t"], "function": "rate", "aggregation": "sum"}, [40 / 15]),
    ],
)
def test_a_chart_draws_what_its_settings_say(chart, last_values, draw, prometheus):
    panel = draw(**chart)

    assert sorted(known(one)[-1] for one in panel["series"]) == pytest.approx(last_values)
    assert (panel["no_data"] is None) == bool(last_values)
    queries = filter(None, panel["promql"].split("\n\n"))
    answers = [one["value"][1] for query in queries for one in prometheus.query(query, T0 + 600)]
    assert sorted(map(float, answers)) == pytest.approx(last_values)


def test_smoothing_calms_the_line_and_keeps_the_spike(draw):
    (series,) = draw(metrics=["jumpy"], smoothing=0.5)["series"]

    assert series["values"][20:23] == pytest.approx([50, 25, 12.5], rel=1e-5)
    assert max(series["peaks"]) == 100


def test_what_a_chart_cannot_show_is_said(draw):
    def notices(**chart):
        panel = draw(**chart)
        return " ".join(one["message"] for one in [*panel["notices"], panel["no_data"]] if one)

    assert "log scale cannot show" in notices(metrics=["jumpy"], log_scale=True)
    assert "loss is a gauge and has no 90th percentile" in notices(function="p90")
    assert "no metric called lost" in notices(metrics=["loss", "lost"])


def test_an_overlay_is_the_tasks_own_preset_signal_on_a_second_axis(task, draw, prometheus):
    task.pods.filter(name="w0").update(gpus=["0"])
    task.pods.filter(name="w1").update(gpus=["1"])
    prometheus.write(
        (
            {
                "__name__": "DCGM_FI_DEV_GPU_UTIL",
                "Hostname": "ash",
                "gpu": gpu,
                "UUID": f"GPU-{gpu}",
            },
            [(T0 + 30 * step, percent) for step in range(21)],
        )
        for gpu, percent in enumerate((60, 80, 5))
    )

    overlay = draw(overlay="gpu-utilization")["series"][-1]

    assert (overlay["axis"], overlay["unit"], set(known(overlay))) == ("right", "percent", {70})


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("metrics", []),
        ("metrics", ["a"] * 9),
        ("metrics", "loss"),
        ("filters", ["split"]),
        ("filters", ["split=~t.*"]),
        ("smoothing", 1),
        ("smoothing", "nan"),
        ("overlay", "up"),
        ("function", "sum(up)"),
        ("title", "x" * 101),
        ("scope", "world"),
    ],
)
def test_a_bad_setting_is_refused_by_name(field, value, cluster, admin_client):
    reply = post(admin_client, make_task(cluster), **{field: value})

    assert (reply.status_code, list(reply.json())) == (400, [field])


def test_a_team_default_shows_on_its_other_tasks_with_their_own_data(
    task, cluster, prometheus, admin_client, metrics
):
    sibling, stranger = make_task(cluster, team="nlp"), make_task(cluster, team="vision")
    prometheus.write(scraped(other, "loss", [42] * 41) for other in (sibling, stranger))
    default = post(admin_client, task, scope="team").json()["panel"]
    own = post(admin_client, task).json()["panel"]

    assert [panel["id"] for panel in metrics(task)["panels"]][:2] == [default, own]
    drawn = {panel["id"]: known(panel["series"][0])[0] for panel in metrics(sibling)["panels"]}
    assert drawn == {default: 42, "loss": 42}
    assert metrics(stranger, panel=default)["panels"][0]["series"] == []


def test_only_members_change_a_teams_defaults(task, admin_client, client, django_user_model):
    chart = post(admin_client, task, scope="team").json()["id"]
    api, form = f"/api/v1/tasks/{task.pk}/charts/{chart}/", f"/tasks/{task.pk}/charts/{chart}/"

    client.force_login(django_user_model.objects.create(username="user-99"))
    assert {client.get(url).status_code for url in (api, form)} == {404}
    assert post(client, task).status_code == 404

    owner = django_user_model.objects.create(username="user-17")
    client.force_login(owner)
    assert client.get(api).status_code == 200
    assert client.delete(api).status_code == client.post(form, {"delete": ""}).status_code == 403
    assert post(client, task, scope="team").status_code == 400

    Team.objects.get(name="nlp").members.add(owner)
    changed = client.patch(api, {"log_scale": True}, "application/json").json()
    assert (changed["log_scale"], changed["scope"]) == (True, "team")
    assert client.delete(api).status_code == 204
    assert not Chart.objects.exists()


def test_the_form_reads_filters_as_people_paste_them(task, admin_client):
    fields = {"title": "Mine", "metrics": ["loss"], "scope": "task", "smoothing": "0.0"}
    fields |= {"function": "auto", "aggregation": "none", "group_by": " pod,, split "}
    url = f"/tasks/{task.pk}/charts/new/"

    refused = admin_client.post(url, fields | {"filters": "split"})
    admin_client.post(url, fields | {"filters": "\ufeffsplit = “train”\r\n\r\n pod==w0 \r"})

    assert "is not a filter" in refused.text
    chart = Chart.objects.get()
    assert chart.group_by == ["pod", "split"]
    assert list(map(parse_filter, chart.filters)) == [
        LabelFilter("split", ("train",), negated=False),
        LabelFilter("pod", ("w0",), negated=False),
    ]


@given(st.text("ab*", max_size=7), st.text("ab", max_size=7))
def test_stars_match_as_they_do_in_a_shell(pattern, value):
    assert parse_filter(f"x={pattern}").accepts(value) == fnmatch.fnmatchcase(value, pattern)
