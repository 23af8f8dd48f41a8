import json
from datetime import timedelta

import pytest
from django.utils import timezone

from diagnosis.evidence import digest, keeping
from diagnosis.evidence.models import Excerpt, LogLine
from diagnosis.models import Destination, Subscription
from diagnosis.notifications import outbox
from monitoring.models import Event
from tasks.models import Pod, Task
from tasks.reporting import TaskReport, report
from tests.diagnosis.causes.stories import (
    BACKWARD,
    READING,
    echoes,
    spied,
    steps,
    torchrun_summary,
    traceback,
    watchdog,
)
from tests.diagnosis.evidence.conftest import end, lines, snapshot
from tests.rigs.people import api_of, person, signed_in

CRASH = steps() + traceback("ValueError: bad record", rank=2) + echoes(3)
SENTENCE = "Rank 2 raised ValueError at data/shards.py:31: bad record."
LOST_GPU = traceback("RuntimeError: CUDA error: unspecified launch failure", rank=2)
KILLED = torchrun_summary({2: -9, 3: -15}, host="pod-1")


def upload(api, task, text, name="job.out", **more):
    return api.post(f"/api/v1/tasks/{task.pk}/evidence/", {"name": name, "text": text, **more})


def failure(api, task):
    [found] = api.get(f"/api/v1/tasks/{task.pk}/findings/?kind=failure").json()["results"]
    return found


def event(task, kind, node, **fields):
    when = {"time": timezone.now() - timedelta(seconds=40), "interval_seconds": 30}
    said = {"message": f"An {kind}.", "severity": "critical"}
    Event.objects.create(
        cluster=task.cluster, key=kind, kind=kind, node=node, **when, **said, **fields
    )


def test_a_failed_task_says_why_in_its_finding_header_list_and_notification(
    task, owner, api, hook, inbox
):
    Destination.objects.create(name="h", channel="webhook", address=hook.url)
    Subscription.objects.create(user=owner, email="user-17@example.org", failures=True)
    keeping.store_lines(task, task.pods.get(name="pod-0"), "a", lines(echoes(0, 1)))
    keeping.store_lines(task, task.pods.get(name="pod-1"), "b", lines(CRASH))

    end(task)
    digest.explain_due(5)
    outbox.deliver_due()

    found, browser = failure(api, task), signed_in(owner)
    assert (found["reason"], found["cause"], found["location"], found["summary"]) == (
        *("exception", "code", "data/shards.py:31"),
        SENTENCE,
    )
    assert [(s["rank"], s["pod"], s["node"]) for s in found["suspects"]] == [("2", "pod-1", "n1")]
    for page in ("/tasks/", f"/tasks/{task.pk}/", f"/tasks/{task.pk}/report/"):
        assert SENTENCE in browser.get(page).text
    assert (
        browser.get(found["evidence"][0]["url"]).context["marked"].text == "ValueError: bad record"
    )
    assert "line 31, in read" in browser.get(f"/tasks/{task.pk}/report/").text.split("<h2>Logs")[1]
    [message] = hook.at("/")
    assert (message["event"], message["finding"]["summary"]) == ("opened", SENTENCE)
    assert inbox.subjects("user-17") == ["Failed: otter"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "unknown"),
        ({"status_reason": "pod-1: OOMKilled", "exit_code": 137}, "host-out-of-memory"),
        ({"status_reason": "Reached its time limit"}, "time-limit"),
        ({"status_reason": "A node failed"}, "node-failure"),
        ({"exit_code": 137}, "killed"),
    ],
)
def test_without_logs_the_scheduler_s_word_is_all_there_is(task, api, fields, reason):
    end(task, **fields)

    assert (failure(api, task)["reason"], failure(api, task)["suspects"]) == (reason, [])


@pytest.mark.parametrize(
    ("log", "happened", "expected"),
    [
        (LOST_GPU, ("xid", "n1", 79), ("gpu-fault", "node", "n1", "1")),
        (LOST_GPU, ("xid", "n0", 79), ("gpu-fault", "unknown", "n1", None)),
        (LOST_GPU, ("xid", "n1", 13), ("gpu-fault", "unknown", "n1", None)),
        (CRASH, ("xid", "n1", 79), ("exception", "code", "n1", None)),
        (echoes(2), ("xid", "n0", 79), ("gpu-fault", "node", "n0", "1")),
        (KILLED, ("oom-kill", "n1", None), ("host-out-of-memory", "code", "n1", None)),
        (KILLED, ("oom-kill", "n0", None), ("killed", "unknown", "n1", None)),
    ],
    ids=range(7),
)
def test_logs_are_joined_with_what_happened_on_the_culprit_s_node(
    task, api, log, happened, expected
):
    kind, node, code = happened
    event(task, kind, node, code=code, gpu="1" if code else "")
    end(task)

    upload(api, task, log, pod="pod-1")

    found = failure(api, task)
    [suspect] = found["suspects"]
    assert (found["reason"], found["cause"], suspect["node"], suspect["gpu"]) == expected


@pytest.mark.parametrize(
    ("kind", "minutes_before", "reason", "summary"),
    [
        ("gpu-fault", 0, "gpu-fault", "GPU 1 of n0 failed: It stopped reporting."),
        ("hang", 0, "unknown", "The task failed. Until then: It was stuck."),
        ("gpu-fault", 8, "unknown", "The task failed, and nothing that we have says why."),
    ],
)
def test_a_finding_that_held_until_the_end_is_part_of_the_failure(
    task, api, kind, minutes_before, reason, summary
):
    until = timezone.now() - timedelta(minutes=minutes_before)
    task.findings.create(
        **{"kind": kind, "severity": "critical", "summary": "It was stuck.", "gpu_hours_lost": 1},
        **{"started_at": task.started_at, "seen_at": until, "ended_at": until},
        suspects=[{"node": "n0", "pod": "pod-0", "gpu": "1", "device": None, "rank": None}],
        evidence=[{"text": "It stopped reporting.", "panel": "", "node": "", "custom": False}],
    )

    end(task)

    assert (failure(api, task)["reason"], failure(api, task)["summary"]) == (reason, summary)


def test_a_timeout_gets_its_line_from_the_stacks_in_which_the_task_stood(task, api):
    pod = task.pods.first()
    keeping.store_snapshot(task, pod, snapshot([([0, 2], BACKWARD), ([1], READING)]))
    keeping.store_lines(task, pod, "a", lines(watchdog(0)))

    end(task)

    assert failure(api, task)["summary"] == (
        "Rank 1 was stuck at data/shards.py:31, in read. Ranks 0 and 2 waited for it."
    )


def test_an_imported_failure_gets_a_finding_and_one_that_is_undone_loses_it(task, api):
    old = timezone.now() - timedelta(days=2)
    past = report(
        task.cluster, TaskReport(name="old", team="vision", status="failed", ended_at=old)
    )
    digest.explain_past_failures(5)
    assert failure(api, past)["reason"] == "unknown"

    report(task.cluster, TaskReport(status="succeeded"), task=past)

    assert not past.findings.exists()


def test_an_upload_is_masked_cut_down_and_seen_only_by_those_who_see_the_task(task, api):
    secret = "hf_Abcdefghijklmnopqrstuvwx"
    text = f"export HF_TOKEN={secret}\n\0" + steps(0, 200_000) + CRASH

    reply = upload(api, task, text)

    assert (reply.status_code, reply.json()["explanation"]["summary"]) == (201, SENTENCE)
    [kept] = api.get(f"/api/v1/tasks/{task.pk}/logs/").json()["results"]
    assert kept["lines"][0]["text"] == "export HF_TOKEN=[masked]"
    assert (kept["length"], len(kept["lines"])) == (text.count("\n"), 1200)
    assert not task.findings.exists()
    stranger = api_of(person("user-99", "speech"))
    assert upload(stranger, task, CRASH).status_code == 404
    for route in ("logs", "stacks"):
        assert stranger.get(f"/api/v1/tasks/{task.pk}/{route}/").status_code == 404


def test_an_upload_may_hold_the_stray_bytes_that_python_read_as_surrogates(task, api):
    body = json.dumps({"name": "a.log", "text": "\udcff🔥 \\udcff\ud83d\n" + CRASH})
    evidence, tasks = (
        api.post(f"/api/v1/tasks/{route}", body, content_type="application/json")
        for route in (f"{task.pk}/evidence/", "")
    )

    assert evidence.json()["explanation"]["summary"] == SENTENCE
    [kept] = api.get(f"/api/v1/tasks/{task.pk}/logs/").json()["results"]
    assert kept["lines"][0]["text"] == "🔥 \\udcff"
    assert "half of a surrogate pair" in tasks.json()["detail"]


def test_a_bad_upload_is_refused_by_its_field(task, api):
    assert [*upload(api, task, CRASH, pod="other").json()] == ["pod"]
    assert "cut short" in upload(api, task, spied(READING)[:-5], "rank0.json").json()["text"][0]
    assert upload(api, task, "\n").json() == {"text": ["It is empty."]}
    assert not Excerpt.objects.exists()


def test_uploaded_dumps_are_explained_together(task, api):
    end(task)
    for rank, frames in enumerate([BACKWARD, BACKWARD, READING]):
        upload(api, task, spied(frames), f"rank{rank}.json")

    [listed] = api.get(f"/api/v1/tasks/{task.pk}/stacks/").json()["results"]
    assert [group["ranks"] for group in listed["groups"]] == [[2], [0, 1]]
    assert failure(api, task)["location"] == "data/shards.py:31"


def test_a_long_log_keeps_its_start_its_errors_and_its_end(task, api):
    text = steps(0, 300) + traceback("KeyError: 1", READING[2:]) + steps(300, 3000) + CRASH
    for first in range(0, 3400, 400):
        for _ in range(2):
            keeping.store_lines(task, task.pods.first(), "a", lines(text)[first : first + 400])

    end(task)

    kept = list(LogLine.objects.values_list("text", flat=True))
    assert len(kept) < 1250
    assert {"step 0 loss 2.0", "KeyError: 1", "step 3299 loss 2.3299"} <= set(kept)
    assert failure(api, task)["summary"] == SENTENCE


def test_evidence_outlives_its_pod_and_its_finding_outlives_it(task, api):
    upload(api, task, CRASH, pod="pod-1")
    end(task)
    Pod.objects.all().delete()
    keeping.forget_old()
    assert LogLine.objects.exists()

    old = timezone.now() - timedelta(days=91)
    Task.objects.update(ended_at=old)
    Excerpt.objects.update(updated_at=old)
    keeping.forget_old()

    assert not LogLine.objects.exists()
    assert failure(api, task)["summary"] == SENTENCE
