"""The login node's program, where Slurm itself is not the subject."""

import signal
import subprocess

import pytest

from tasks.models import Cluster, Source, Task, Token
from tasks.sources.slurm import records
from tasks.sources.slurm.reporter import main
from tasks.sources.state import source_of
from tests.rigs.console import TRAINVITALS
from tests.rigs.processes import clean_environment

ROW = "{0}|run-{0}|COMPLETED|1790000400|1790000500|n[1-2]|gres/gpu=2\n"


@pytest.fixture
def arguments(live_server, transactional_db, monkeypatch):
    secret = Token.issue(scope=Token.Scope.REPORTER, cluster=Cluster.objects.create(name="hpc"))[1]
    monkeypatch.setenv("TRAINVITALS_TOKEN", secret)
    return secret, ["--slurm", "--console", live_server.url]


def test_saved_output_is_sent_in_parts(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(records, "PART_SIZE", 10)
    header = "JobID|JobName|State|Start|End|NodeList|AllocTRES\n"
    (tmp_path / "past").write_text(header + "".join(map(ROW.format, range(1, 8))))

    assert main([*arguments[1], "--file", str(tmp_path / "past")]) == 0

    assert capsys.readouterr().out == "Slurm: 7 tasks, 7 new, 0 changed.\n"
    assert Task.objects.filter(status="succeeded", node_count=2).count() == 7

    (tmp_path / "one").write_text(header + ROW.format(8))
    assert main([*arguments[1], "--file", str(tmp_path / "one")]) == 0
    assert capsys.readouterr().out == "Slurm: 1 task, 1 new, 0 changed.\n"


@pytest.mark.parametrize(("token", "cause"), [("", "Set TRAINVITALS_TOKEN"), ("tv_wrong", "401")])
def test_without_a_good_token_it_stops_and_says_so(arguments, monkeypatch, capsys, token, cause):
    monkeypatch.setenv("TRAINVITALS_TOKEN", token)
    monkeypatch.setenv("PATH", "")

    assert main([*arguments[1], "--every", "1s"]) == 1

    assert cause in capsys.readouterr().err


def test_it_keeps_trying_tells_the_console_why_and_stops_when_asked(arguments):
    secret, options = arguments
    command = [*TRAINVITALS, "sync", *options, "--every", "1s"]
    env = clean_environment(TRAINVITALS_TOKEN=secret, PATH="")
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as reporter:
        try:
            said = [reporter.stderr.readline() for _ in range(2)]
        finally:
            reporter.send_signal(signal.SIGTERM)

    assert (
        said == ["trainvitals: scontrol is not on PATH on this machine. Trying again in 1 s.\n"] * 2
    )
    assert reporter.returncode == 0
    assert "not on PATH" in source_of(Cluster.objects.get(), Source.SLURM).error
