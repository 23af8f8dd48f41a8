"""The real client, against a stand-in console that misbehaves on cue."""

import contextlib
import hashlib
import io
import json
import threading
import zipfile

import pytest

from agent import bundle
from agent.commands import upgrade
from agent.commands.client import ENROLLMENT_VARIABLE, CommandClient
from tests.rigs.agent import StandIn
from tests.rigs.processes import wait_until

WORK_ID = "a" * 32


class Script:
    """Offers one piece of work for ever. `faults[route]` lists replies to give first."""

    def __init__(self, script, **faults):
        self.work = {"kind": "shell", "script": script, "values": {}, "secrets": []}
        self.faults, self.calls, self.results = faults, [], []

    def __call__(self, request):
        route, body = request.path.rpartition("/")[2], json.loads(request.body)
        self.calls.append((route, body))
        if body.get("status") != "running" and self.faults.get(route):
            return self.faults[route].pop(0)
        if route == "report" and body["status"] != "running":
            self.results.append(body)
        reply = {"protocol": 1, "poll_seconds": 0.1, "cancel": []}
        reply["offers"] = [] if self.results else [WORK_ID]
        return 200, {}, json.dumps({**reply, "work": {**self.work, "timeout_seconds": 60}}).encode()

    def sent(self, route, key):
        return [body[key] for called, body in self.calls if called == route]


@contextlib.contextmanager
def running(folder, script, allowed="all"):
    stop = threading.Event()
    with StandIn(script) as server:
        client = CommandClient(server.url, "ash", folder, folder / "conf", allowed, "", False)
        thread = threading.Thread(target=client.run, args=(stop,))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv(ENROLLMENT_VARIABLE, "first")


def result_of(folder, script, **options):
    with running(folder, script, **options):
        return wait_until(lambda: script.results)[0]


def test_lost_replies_repeat_the_question_and_never_the_command(tmp_path):
    lost, sign_in_page = (502, {}, b""), (200, {}, b"<html>")
    script = Script(
        f"echo x >> {tmp_path}/runs", enroll=[lost], start=[lost], report=[sign_in_page]
    )

    assert result_of(tmp_path, script)["status"] == "succeeded"

    assert (tmp_path / "runs").read_text() == "x\n"
    for route, key in (("enroll", "digest"), ("start", "claim")):
        first, second = script.sent(route, key)
        assert first == second
    assert (tmp_path / "credential.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("allowed", ["none", "builtin"])
def test_the_node_refuses_a_script_whatever_the_console_says(tmp_path, allowed):
    result = result_of(tmp_path, Script(f"touch {tmp_path}/ran"), allowed=allowed)

    assert result["status"] == "failed"
    assert f"--commands {allowed}" in result["message"]
    assert not (tmp_path / "ran").exists()


def test_a_proxys_size_limit_costs_output_but_not_the_outcome(tmp_path):
    result = result_of(tmp_path, Script("yes | head -c 900000; exit 4", report=[(413, {}, b"")]))

    assert result["exit_code"] == 4
    assert result["cut_bytes"] > 800_000


def test_a_revoked_agent_comes_back_only_with_another_token(tmp_path, monkeypatch, caplog):
    refusal = 401, {}, b'{"code": "unauthorized", "detail": "revoked"}'
    script = Script("true", poll=[refusal, refusal])
    with running(tmp_path, script):
        wait_until(lambda: "revoked" in caplog.text)
    assert len(script.sent("enroll", "digest")) == 1

    monkeypatch.setenv(ENROLLMENT_VARIABLE, "second")
    result_of(tmp_path, script)

    assert len(set(script.sent("enroll", "digest"))) == 2


@pytest.mark.parametrize(("fault", "problem"), [("module", "does not run"), ("sum", "checksum")])
def test_a_bad_upgrade_leaves_the_old_agent_in_place(tmp_path, monkeypatch, fault, problem):
    broken = io.BytesIO(bundle.build())
    with zipfile.ZipFile(broken, "a") as archive:
        archive.writestr("agent/newer.py", "import a_module_that_this_python_lacks")
    content, program = broken.getvalue(), tmp_path / "agent.pyz"
    program.write_bytes(b"old")
    monkeypatch.setattr(bundle, "PACKAGE", program / "agent")
    checksum = hashlib.sha256(content if fault == "module" else b"other").hexdigest()

    with (
        StandIn(lambda _: (200, {}, content)) as server,
        pytest.raises(upgrade.UpgradeError, match=problem),
    ):
        upgrade.upgrade(server.url, checksum)

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
