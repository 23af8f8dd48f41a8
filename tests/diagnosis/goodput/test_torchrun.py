"""A real job stalls, dies of it, and resumes from its checkpoint.

Its steps are timed as they happen, and stored with a minute for each second, since a hang takes
minutes to tell.
"""

import bisect
import os
import re
import subprocess
import time

import pytest

from diagnosis import backlog
from monitoring.archiver.keeper import archive_due
from tasks.models import Task
from tests.diagnosis.goodput.conftest import ORIGIN, Site
from tests.monitoring.archiver.test_archive import storage  # noqa: F401
from tests.rigs import seats
from tests.rigs.collecting import ON_LOOPBACK, end_family, torchrun
from tests.rigs.exported import pod, series
from tests.rigs.prometheus import Prometheus

pytestmark = pytest.mark.slow(seconds=30)

STRETCH, SAVED_AT, STALLS_AT, LAST, STALL_SECONDS = 60, 40, 70, 110, 10


def attempt(folder, zero):
    """Return its start, each step with its time, and its end, in stretched seconds."""

    def now():
        return int((time.monotonic() - zero) * STRETCH)

    options = ("--steps", LAST, "--save-at", SAVED_AT, "--timeout", STALL_SECONDS)
    began, steps, is_first = now(), [], not (folder / "checkpoint").exists()
    env = os.environ | ON_LOOPBACK | {"PYTHONUNBUFFERED": "1"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(torchrun(*options, ranks=2), cwd=folder, env=env, **streams) as job:
        try:
            for line in job.stdout:
                if found := re.match(r"step (\d+)", line):
                    steps.append((now(), int(found[1])))
                    if is_first and steps[-1][1] == STALLS_AT:
                        (folder / "deadlock").touch()
        finally:
            end_family(job.pid)
    (folder / "deadlock").unlink(missing_ok=True)
    # How long Python takes to exit is no part of the story.
    return began, steps, now() if is_first else steps[-1][0]


@pytest.mark.usefixtures("db", "storage")
def test_a_stall_and_a_restart_of_a_real_job_get_their_classes(tmp_path, request):
    seats.take(request)
    request.addfinalizer(lambda: seats.leave(request))
    zero = time.monotonic()
    first, second = attempts = [attempt(tmp_path, zero) for _ in range(2)]
    reached = first[1][-1]
    assert (reached[1] >= STALLS_AT, second[1][0][1]) == (True, SAVED_AT + 1)

    def step(t):
        _, steps, end = first if t <= first[2] else second
        done = bisect.bisect(steps, (t, LAST))
        return steps[done - 1][1] if done and t <= end else None

    with Prometheus(tmp_path) as server:
        span = {"last": second[2], "every": 15, "origin": ORIGIN}
        server.write([series("step", step, namespace="lab", pod="job", **span)])
        site = Site(server.url)
        task = site.task(*(pod("job", "ash", a[0], a[2], ORIGIN, gpu_count=2) for a in attempts))
        archive_due(site.cluster, 60)
        backlog.judge_life(Task.objects.get())
        goodput, run = site.summary(task)["goodput"], site.get(task, "goodput")["run"]

    caught_up = next(at for at, number in second[1] if number == reached[1])
    expected = {
        "startup": sum(steps[0][0] - began for began, steps, _ in attempts),
        "hang": first[2] - reached[0],
        "redone": caught_up - second[1][0][0],
        "productive": reached[0] - first[1][0][0] + second[2] - caught_up,
    }
    seconds = {name[:-6]: 1800 * hours for name, hours in goodput.items() if name[-6:] == "_hours"}
    # On a busy machine the job really is slow at times.
    seconds["productive"] += seconds["slow"] + seconds["pause"]
    # Each of a phase's two edges is told by the minute, from samples 15 s apart.
    assert {name: seconds[name] for name in expected} == pytest.approx(expected, abs=150)
    assert (run["restarts"], run["steps_redone"]) == (
        1,
        pytest.approx(reached[1] - SAVED_AT, abs=6),
    )
