import os
import signal

import pytest

from agent.commands.transport import check_console_url
from tests.rigs.fleet import is_alive, supervise
from tests.rigs.processes import wait_until

# A child, a daemon in its own session, an orphan, and one that ignores SIGTERM.
TREE = """
sleep 600 & echo $! >> {pids}
setsid sleep 600 & echo $! >> {pids}
(setsid sleep 600 & echo $! >> {pids})
sh -c 'trap "" TERM; echo $$ >> {pids}; while :; do sleep 1; done' &
echo planted
wait
"""


def shell(script, **more):
    return {"kind": "shell", "script": script, **more}


def planted(pids):
    found = pids.read_text().split() if pids.exists() else []
    return found if len(found) == 4 else None


def test_the_exit_code_and_both_streams_are_recorded(tmp_path):
    result = supervise(tmp_path, shell("echo out; echo err >&2; cat; exit 3"))

    assert (result["status"], result["exit_code"]) == ("failed", 3)
    assert (result["stdout"], result["stderr"]) == ("out\n", "err\n")


def test_cancelling_kills_the_whole_tree_and_keeps_the_output(tmp_path):
    entry, supervisor = supervise(tmp_path, shell(TREE.format(pids=tmp_path / "pids")), wait=False)
    pids = wait_until(lambda: planted(tmp_path / "pids"))
    progress = wait_until(lambda: entry.read("progress.json"))
    assert all(map(is_alive, pids))

    entry.flag("cancel")
    supervisor.wait(60)

    result = entry.read("result.json")
    assert (result["status"], result["stdout"], progress["stdout"]) == (
        "cancelled",
        *["planted\n"] * 2,
    )
    assert not any(map(is_alive, pids))


def test_a_time_out_kills_a_daemon_that_left_the_session(tmp_path):
    script = "(setsid sleep 600 >/dev/null 2>&1 & echo $!); sleep 600"

    result = supervise(tmp_path, shell(script, timeout_seconds=2))

    assert result["status"] == "timed-out"
    assert not is_alive(int(result["stdout"]))


def test_a_service_that_a_successful_command_starts_lives_on(tmp_path):
    script = f"(while :; do echo tick; echo >> {tmp_path}/ticks; sleep .1; done) & echo $! >&2"
    entry, supervisor = supervise(tmp_path, shell(script), wait=False)
    result = wait_until(lambda: entry.read("result.json"))
    ticks = len((tmp_path / "ticks").read_text())

    try:
        wait_until(lambda: len((tmp_path / "ticks").read_text()) > ticks + 3, seconds=30)
    finally:
        os.kill(int(result["stderr"]), signal.SIGKILL)
    assert result["status"] == "succeeded"
    assert supervisor.wait(60) == 0


def test_secrets_never_reach_the_disk(tmp_path):
    work = shell('echo "pw=$V"', values={"V": "hunter2"}, secrets=["hunter2"])

    assert supervise(tmp_path, work)["stdout"] == "pw=********\n"
    assert not any(b"hunter2" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_missing_interpreter_is_named(tmp_path):
    result = supervise(tmp_path, shell(f"#!{tmp_path}/bash\necho"))

    assert result["status"] == "failed"
    assert f"{tmp_path}/bash" in result["message"]


@pytest.mark.parametrize("url", ["http://console.invalid", "http://127.0.0.1.invalid:8000"])
def test_plain_http_to_another_machine_needs_leave(url):
    with pytest.raises(ValueError, match="--allow-http"):
        check_console_url(url, allow_http=False)
    assert check_console_url(url, allow_http=True) == url
