"""One cause gives one finding, which neither flaps nor outlives it, as the window slides on."""

from collections import Counter

import numpy as np
import pytest

from diagnosis import verdicts
from diagnosis.goodput.runs import steps_redone, with_fresh_starts
from diagnosis.models import Verdict
from diagnosis.timeline import stretches_of
from diagnosis.tracking import moment
from tasks.reporting import TaskReport, report
from tests.diagnosis.runs import DARK, WAITING, Story, at

HOT = {"celsius": 84, "hertz": 420e6, "watts": 300}
BEGINS, ENDS = 30, 150


def spoil(story, kind):
    def line(healthy, spoilt):
        return story.line(healthy, (BEGINS, spoilt), (ENDS, healthy))

    match kind:
        case "hang":
            story.set(BEGINS, ENDS, **WAITING)
        case "overheating":
            story.set(BEGINS, ENDS, gpus=5, **HOT)
        case "gpu-fault":
            story.set(BEGINS, ENDS, gpus=2, **DARK)
        case "straggler":
            story.set(BEGINS, ENDS, watts=400).set(gpus=2, watts=550)
        case "slowdown":
            story.metric("step_time", line(1, 1.3))
        case "idle-gpu":
            story.set(BEGINS, ENDS, gpus=1, utilization=0)
        case "network":
            story.add("ports", "link_up", line(1, 0), device="mlx5_0")
        case "loss-diverged":
            story.metric("loss", line(3, np.inf))
        case "input-bound":
            story.set(BEGINS, ENDS, utilization=20).add("hosts", "io_wait", line(1, 60))
    return story


KINDS = "hang overheating gpu-fault straggler slowdown idle-gpu network loss-diverged input-bound"


@pytest.mark.parametrize("kind", KINDS.split())
def test_trouble_that_lasts_longer_than_the_window_is_one_finding(task, look, kind):
    story = spoil(Story(minutes=230), kind)

    assert look(story, *range(10, 50, 5)).state == "abnormal"
    assert {look(story, minute).state for minute in range(50, ENDS, 5)} == {"abnormal"}
    assert look(story, *range(ENDS, 230, 5)).state == "healthy"
    [finding] = task.findings.all()
    assert finding.kind == kind
    assert abs(finding.started_at.timestamp() - at(BEGINS)) <= 180
    assert abs(finding.ended_at.timestamp() - at(ENDS)) <= 180


def test_lost_gpu_hours_add_up_over_the_looks(task, look):
    look(spoil(Story(minutes=200), "hang"), *range(10, 200, 5))

    assert task.findings.get().gpu_hours_lost == pytest.approx(8 * 2, rel=0.02)


@pytest.mark.parametrize("kind", ["hang", "overheating", "idle-gpu"])
def test_an_outage_neither_ends_a_finding_nor_doubles_it(task, look, kind):
    story = spoil(Story(minutes=230), kind).set(55, 115, **DARK)

    look(story, 45)
    assert {look(story, minute).state for minute in range(50, ENDS, 5)} == {"abnormal"}
    assert task.findings.count() == 1


def test_a_finding_takes_on_its_cause_when_that_shows_itself(task, look):
    story = Story().metric("step_time", Story().line(1, (30, 1.6))).set(38, gpus=5, **HOT)

    assert look(story, 20, 40).kind == "slowdown"
    assert look(story, 45).kind == "overheating"
    assert task.findings.get().effects == ["slowdown", "straggler"]


@pytest.mark.parametrize(
    ("story", "state", "words"),
    [
        (Story(), "healthy", "checks could run, and are clear"),
        (Story().set(50, **DARK), "unknown", "8 of 8 GPUs are not reporting"),
        (
            Story().set(50, gpus=slice(4, 8), **DARK),
            "partial",
            "4 of 8 GPUs are not reporting (n1)",
        ),
        (Story().set(50, tensor=np.nan, unprofiled=True), "partial", "paused or stalled"),
        (
            Story().add(
                "hosts", "node_memory_share", Story().line(30), Story().line(30, (50, np.nan))
            ),
            "partial",
            "node_exporter is not reporting on n1",
        ),
        (Story().metric("loss", Story().line(3, (50, np.nan))), "partial", "its own metrics"),
        (Story().set(57, **WAITING), "partial", "cannot yet tell"),
    ],
)
def test_what_cannot_be_seen_is_never_healthy(task, look, story, state, words):
    verdict = look(story, 60)

    assert (verdict.state, task.findings.count()) == (state, 0)
    assert words in verdict.summary


def test_a_task_that_is_queued_again_has_nothing_open(
    task, look, django_capture_on_commit_callbacks
):
    look(Story().set(20, **WAITING), 40)
    with django_capture_on_commit_callbacks(execute=True):
        report(task.cluster, TaskReport(status="pending"), task=task)

    assert task.findings.get().ended_at is not None


def test_a_crash_is_failed_at_once(task, look, django_capture_on_commit_callbacks):
    assert look(Story(), 40).state == "healthy"
    with django_capture_on_commit_callbacks(execute=True):
        report(task.cluster, TaskReport(status="failed"), task=task)

    assert Verdict.objects.get().state == "failed"


def stepping(story, *stops):
    """Thirty steps a minute, but for each (first, until)."""
    made = story.line(30, *(c for first, until in stops for c in ((first, 0), (until, 30))))
    return story.metric("step", np.cumsum(made))


def test_phases_and_lost_hours_are_two_views_of_the_same_stretches(task, look):
    story = Story(minutes=200).set(0, 8, utilization=0).set(30, 34, **WAITING)
    story.set(70, 160, **WAITING).starts = (at(-1),)
    stepping(story, (0, 8), (30, 34), (70, 160))
    verdict = look(story, *range(3, 200, 4))

    assert [(s.phase, (s.end - at(0)) / 60) for s in stretches_of(verdict)] == [
        *(("starting", 7), ("training", 29), ("pause", 33), ("training", 69)),
        *(("stalled", 159), ("training", 199)),
    ]
    assert task.findings.get().gpu_hours_lost == pytest.approx(8 * 1.5)


def test_a_run_is_given_the_time_of_a_pause_that_it_showed_hours_ago(task, look):
    story = stepping(Story(minutes=330), (20, 40), (150, 170), (280, 330))
    for first, until in ((20, 40), (150, 170), (280, 330)):
        story.set(first, until, watts=400)

    assert look(story, 10, 30).state == "partial"
    assert look(story, 38).finding.confidence == "possible"
    assert look(story, *range(45, 150, 15)).state == "healthy"
    assert (task.findings.count(), look(story, 160, 169).state) == (0, "healthy")
    assert look(story, *range(180, 301, 15)).phase == "pause"
    assert look(story, 315).kind == "hang"


def test_steps_that_a_restart_took_back_are_redone(look):
    story = Story(minutes=150).set(40, 46, utilization=0, memory_bytes=0)
    steps = np.r_[np.arange(40), [np.nan] * 6, np.arange(20, 124)] * 30
    verdict = look(story.metric("step", steps), *range(10, 150, 5))
    [redone] = [each for each in stretches_of(verdict) if each.phase == "redone"]

    assert (redone.steps, redone.end) == (19 * 30, at(65))


@pytest.mark.parametrize(
    ("kind", "changed"),
    [
        ("hang", {"hang_minutes": 60}),
        ("hang", {"hang_minutes": 2}),
        ("idle-gpu", {"unused_gpu_minutes": 5}),
        ("slowdown", {"slowdown_percent": 3}),
        ("input-bound", {"starved_percent": 90}),
    ],
)
def test_a_new_threshold_leaves_the_hours_that_were_lost(task, look, kind, changed):
    story = spoil(Story(minutes=200), kind)
    look(story, *range(10, 70, 10))
    look(story, *range(70, 200, 10), **changed)
    gpus = {"hang": 8, "idle-gpu": 1, "slowdown": 8 * (1 - 1 / 1.3), "input-bound": 8 * 0.8}[kind]

    assert task.findings.get().gpu_hours_lost == pytest.approx(gpus * 2, rel=0.03)


def test_an_old_all_clear_is_not_shown_as_healthy(look):
    verdict = look(Story(), 60)
    verdict.due_at = moment(at(61))

    assert verdict.current()[0] == "unknown"


def test_a_muted_finding_does_not_count_even_when_it_comes_back(task, look):
    story = Story(minutes=120).set(20, 40, **WAITING).set(80, **WAITING)
    look(story, 35)
    verdicts.mark(task.findings.get(), "user-17", muted=True)

    assert look(story, 45, 60, 95).state == "muted"
    assert [finding.muted_by for finding in task.findings.all()] == ["user-17", "user-17"]


def _minutes_by_class(verdict):
    stretches, minutes = with_fresh_starts(stretches_of(verdict), verdict.last_step), Counter()
    for each in stretches:
        minutes[each.phase] += (each.end - each.start) / 60
    return minutes, steps_redone(stretches)


@pytest.mark.parametrize(
    ("second_life", "rest", "redone"),
    [(105, 5, 40), (40, 5, 0), (25, 5, 0), (105, 0, 0)],
    ids=["a restart", "a sweep's next trial", "a shorter stage", "the same process"],
)
def test_a_count_from_zero_in_one_pod_is_redone_once_it_goes_further(
    look, second_life, rest, redone
):
    steps = np.r_[np.arange(41), [np.nan] * rest, np.arange(second_life)] * 30
    story = Story(minutes=len(steps)).set(41, 41 + rest, utilization=0, memory_bytes=0)
    story.metric("step", steps).starts = (at(-1),)
    minutes, steps = _minutes_by_class(look(story, *range(10, len(steps), 5), len(steps)))

    assert (minutes["redone"], steps) == (pytest.approx(redone, abs=1), redone * 30)


def test_steps_that_are_redone_around_a_pause_count_once(look):
    story = Story(minutes=120).set(40, 46, utilization=0).set(55, 59, utilization=0, watts=70)
    steps = np.r_[np.arange(40), [np.nan] * 6, np.arange(20, 29), [28] * 4, np.arange(29, 90)]
    minutes, steps = _minutes_by_class(look(story.metric("step", steps * 30), 50, 80, 119))

    assert (minutes["pause"] > 0, steps) == (True, 19 * 30)


@pytest.mark.parametrize("counter", [np.nan, 0], ids=["no counter yet", "a counter at zero"])
@pytest.mark.parametrize(("wait", "starting"), [(50, 50), (100, 100), (180, 0)])
def test_a_long_wait_was_start_up_once_the_first_step_ends_it(task, look, counter, wait, starting):
    story = Story(minutes=wait + 90).set(0, wait, utilization=0, watts=70, tensor=0)
    story.metric("step", np.r_[[counter] * wait, np.arange(1, 91) * 30]).starts = (at(-1),)

    assert look(story, *range(10, wait, 10), wait - 1).state == "abnormal"
    minutes, _ = _minutes_by_class(look(story, *range(wait + 1, wait + 90, 8)))
    assert minutes["starting"] == pytest.approx(starting, abs=2)
    assert task.findings.exists() == (not starting)
