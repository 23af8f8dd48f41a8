"""Installs and jobs tell the truth."""

import os
import subprocess

import pytest

from jobs.install.batches import Options, install_line
from jobs.models import Agent
from tests.rigs.agent import StandIn
from tests.rigs.fleet import enrolled


@pytest.mark.parametrize(("status", "printed"), [(404, ""), (200, "t --commands builtin \\n\n")])
def test_the_install_line_fails_if_its_download_does(settings, tmp_path, status, printed):
    (tmp_path / "sudo").write_text('#!/bin/sh\necho "$*" >&2; exec env "$@"\n')
    (tmp_path / "sudo").chmod(0o755)
    script = rb"""printf '%s\n' "$TRAINVITALS_ENROLLMENT_TOKEN $* "'\n'"""
    with StandIn(lambda request: (status, {}, script)) as console:
        settings.PUBLIC_URL = console.url
        done = subprocess.run(
            ["sh", "-c", install_line("t", Options())],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )

    assert (done.returncode == 0, done.stdout) == (status == 200, printed)
    assert "TOKEN" not in done.stderr  # Any user could read it in sudo's arguments.


def test_a_setting_whose_job_failed_is_not_kept_and_replaces_none(jobs, cluster):
    (ash,) = enrolled(cluster, "ash", project="llm")
    keep = {"targets": {"project": "llm"}, "keep_for_new_nodes": True}
    jobs.start("second-level-monitoring", parameters={"enable": False}, **keep)
    ash.work_off()
    failed = jobs.start("second-level-monitoring", parameters={"enable": True}, **keep)

    (meanwhile,) = enrolled(cluster, "birch", project="llm")
    ash.work_off("failed")
    (later,) = enrolled(cluster, "cedar", project="llm")

    for agent in (meanwhile, later):
        assert agent.take()
        assert agent.work["parameters"]["enable"] is False
    assert "not kept for new nodes" in jobs.get(f"jobs/{failed['id']}/")["message"]


def test_revoking_an_agent_says_what_goes_on_and_how_to_stop_it(jobs, cluster):
    enrolled(cluster, "ash", "birch")
    first, second = Agent.objects.values_list("pk", flat=True)

    page = jobs.session.post(f"/agents/{first}/revoke/", follow=True).text
    reply = jobs.post(f"agents/{second}/revoke/")

    for text in (page, str(reply)):
        assert "still sends samples" in text
        assert "systemctl disable --now trainvitals-agent" in text


@pytest.mark.parametrize(
    ("language", "program", "lines"),
    [
        ("shell", "bash", ["# Adds.", "a=2", "echo $a"]),
        ("python", "python3", ["a = 2", "print(a)"]),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_script_runs_whatever_its_line_ends(jobs, cluster, language, program, lines, end):
    (ash,) = enrolled(cluster, "ash", commands="all")
    jobs.start(jobs.command(end.join(lines) + end, language))
    ash.take()

    done = subprocess.run([program, "-c", ash.work["script"]], capture_output=True, text=True)

    assert done.stdout == "2\n"
