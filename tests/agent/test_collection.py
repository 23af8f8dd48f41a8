"""What the wrapper collects from real processes, and that they cannot tell."""

import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

from agent import procfs
from tests.rigs.agent import write_files
from tests.rigs.collecting import Listener, Wrapped
from tests.rigs.processes import clean_environment, free_port, wait_until

pytestmark = pytest.mark.slow(seconds=55)

ECHO = ["sh", "-c", 'while read line; do echo "$line"; echo "$line" >&2; done; exit 3']
TWO_RANKS = ["sh", "-c", 'for r in 0 1; do RANK=$r WORLD_SIZE=2 "$0" -u job.py & done; wait']


@pytest.fixture
def console():
    with Listener() as listener:
        yield listener


@pytest.fixture
def wrap(tmp_path, console):
    def wrap(command, *options, script="", **more):
        write_files(tmp_path, {"job.py": script})
        return Wrapped(tmp_path, console.url, "the-wrappers-token", command, *options, **more)

    return wrap


def without_ours(output):
    return output.replace(b"trainvitals-agent: this is task u\n", b"")


def relay_of(wrapper):
    children = [one.pid for one in procfs.processes() if one.parent == wrapper.pid]
    return next(pid for pid in children if os.getsid(pid) == pid)


def echoed(job, word):
    job.stdin.write(word + b"\n")
    job.stdin.flush()
    return job.stdout.readline() == word + b"\n"


NOSY = """
import os, random, signal, sys, threading, sitecustomize
print(sys.path, sitecustomize.OURS, threading.enumerate()[1:], type(sys.stdout.buffer))
print([signal.getsignal(n) for n in range(1, 32)], signal.pthread_sigmask(signal.SIG_BLOCK, []))
for number in range(3000):
    stream = (sys.stdout, sys.stderr)[number % 2]
    stream.buffer.write(random.Random(number).randbytes(number))
    stream.flush()
if not os.fork():
    sys.exit(print("a child"))
os.wait()
getattr(sys.stdout.buffer, "raw", sys.stdout.buffer).write("not bytes")
"""


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT])
def test_output_and_exit_code_are_the_same_to_the_byte(tmp_path, wrap, stderr):
    write_files(tmp_path, {"site/sitecustomize.py": "OURS = 'the site has its own'"})
    command, env = [sys.executable, "job.py"], {"PYTHONPATH": tmp_path / "site"}
    with wrap(command, script=NOSY, env=env, stderr=stderr) as job:
        wrapped = [without_ours(output or b"") for output in job.communicate()]
    bare = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(**env), stdout=subprocess.PIPE, stderr=stderr
    )

    assert b"the site has its own" in bare.stdout
    assert wrapped == [bare.stdout, bare.stderr or b""]
    assert job.returncode == bare.returncode == 1


AT_A_TERMINAL = """
import os, sys, time
print(os.isatty(0), os.isatty(1), os.isatty(2), *os.get_terminal_size(), input())
try:
    while os.get_terminal_size().columns == 120:
        time.sleep(0.05)
    print(*os.get_terminal_size())
    for _ in range(600):  # A signal that comes just before a sleep is noticed only after it.
        time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_terminal_stays_one_with_its_size_and_keys(wrap, console):
    ours, theirs = os.openpty()
    shown = bytearray()

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read_until(text):
        while text not in shown:
            shown.extend(os.read(ours, 1000))

    resize(40, 120)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    streams["preexec_fn"] = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    with wrap([sys.executable, "job.py"], script=AT_A_TERMINAL, **streams) as job:
        os.close(theirs)
        os.write(ours, b"typed\n")
        read_until(b"True True True 120 40 typed\r\n")
        resize(30, 90)
        read_until(b"90 30\r\n")
        os.write(ours, b"\x03")
        read_until(b"interrupted\r\n")

        assert job.wait() == 0
    os.close(ours)
    assert console.all("lines")[-1]["text"] == "interrupted"


def test_the_job_goes_on_when_the_relay_dies(wrap, console):
    with wrap(ECHO) as job:
        assert echoed(job, b"before")
        relay = relay_of(job)
        os.kill(relay, signal.SIGKILL)
        wait_until(lambda: procfs.process(relay).state == "Z")

        assert echoed(job, b"after")
        job.communicate()
    assert job.returncode == 3
    assert "after" in [line["text"] for line in console.all("lines")]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_goes_on_when_the_wrapper_dies_or_freezes(tmp_path, wrap, number):
    script = "print('ready')\ninput()\nfor n in range(30_000): print(n, 'x' * 1000)\nprint('done')"
    with wrap([sys.executable, "-u", "job.py"], script=script) as job:
        job.stdout.readline()
        job.send_signal(number)
        job.stdin.write(b"\n")
        job.stdin.flush()

        assert [job.stdout.readline() for _ in range(30_001)][-1] == b"done\n"
        job.kill()
        assert job.stdout.read() == b""


def test_a_reader_that_leaves_breaks_the_pipe_as_it_would_have(wrap):
    with wrap(["yes"]) as job:
        job.stdout.readline()
        job.stdout.close()

        assert job.wait(60) == -signal.SIGPIPE


def test_a_daemon_neither_holds_the_wrapper_nor_loses_its_output(wrap):
    with wrap(["sh", "-c", "exec 9<&0; (read line <&9; echo late) & echo early"]) as job:
        assert job.wait(60) == 0
        assert job.communicate(b"\n")[0] == b"early\nlate\n"


MIXING = """
import os, pathlib, sys, time
rank = int(os.environ["RANK"])
def after(name):
    while not os.path.exists(name): time.sleep(0.01)
print("starting")
if rank == 0:
    sys.stdout.write("zero begins, "); pathlib.Path("begun").touch(); after("cut")
    print("and ends", os.environ["LAB_SECRET"])
    print("step 7 loss 0.5")
else:
    after("begun"); print("one cuts in"); pathlib.Path("cut").touch()
    os.write(2, b"[rank1]:[E101 00:00:00.0 Work.cpp:1] from C++\\n")
"""


def test_lines_get_their_rank_unmixed_and_masked(wrap, console):
    with wrap([*TWO_RANKS, sys.executable], script=MIXING, env={"LAB_SECRET": "opensesame"}) as job:
        output = job.communicate()[0]

    said = {(rank, line["text"]) for line in console.all("lines") for rank in line["ranks"]}
    assert b"opensesame" in output
    assert said == {
        *[(0, "starting"), (0, "zero begins, and ends [masked]"), (0, "step 7 loss 0.5")],
        *[
            (1, "starting"),
            (1, "one cuts in"),
            (1, "[rank1]:[E101 00:00:00.0 Work.cpp:1] from C++"),
        ],
    }
    assert [(one["step"], one["loss"]) for one in console.all("progress")] == [(7, 0.5)]
    assert json.loads(console.seen[-1].body)["status"] == "succeeded"


def test_a_bar_gives_progress_before_its_line_ends(wrap, console):
    script = "import sys\nfor n in 1, 2: sys.stderr.write(f'\\r 9%|# | {n}/9 [00:01<00:02, 1it/s]')"
    with wrap([sys.executable, "-u", "job.py"], script=f"{script}\ninput()") as job:
        wait_until(lambda: 2 in [one["step"] for one in console.all("progress")])
        job.communicate(b"\n")

    assert [line["text"] for line in console.all("lines")] == [" 9%|# | 2/9 [00:01<00:02, 1it/s]"]


def test_lines_wait_for_a_console_that_is_away(wrap, console):
    with wrap(ECHO) as job:
        echoed(job, b"first")
        console.first("lines")
        console.is_down, asked = True, len(console.seen)
        assert echoed(job, b"meanwhile")
        wait_until(lambda: len(console.seen) > asked + 2)
        console.is_down = False
        job.communicate()

    assert "meanwhile" in [line["text"] for line in console.all("lines")]


@pytest.mark.parametrize("where", ["console", "option", "variable"])
def test_collection_can_be_turned_off(wrap, console, where):
    console.collection = None if where == "console" else console.collection
    options = ["--no-collect"] if where == "option" else []
    env = {"TRAINVITALS_COLLECT_EVIDENCE": "false"} if where == "variable" else {}
    with wrap(["echo", "private"], *options, env=env) as job:
        assert job.communicate()[0] == b"private\n"

    assert console.seen
    assert not any(b"private" in request.body for request in console.seen)


def innermost(snapshot):
    return {
        (group["role"], rank): (
            group["threads"][0]["frames"][0]["name"] if group["threads"] else ""
        )
        for group in snapshot["groups"]
        for rank in group["ranks"]
    }


HOLDING = """
import ctypes, os, signal, time
def hold_the_lock(password="a local variable"): ctypes.PyDLL(None).sleep(600)
def wait(): time.sleep(600)
print("step 1 loss 2.0"); time.sleep(1.5)
FAULT if os.environ["RANK"] == "1" else wait()
"""


@pytest.mark.parametrize(
    ("fault", "function", "problem"),
    [
        ("hold_the_lock()", "hold_the_lock", "interpreter's lock"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "", "stopped"),
    ],
)
def test_a_rank_that_cannot_answer_is_still_accounted_for(wrap, console, fault, function, problem):
    console.collection = {"stall_seconds": 7}
    with wrap([*TWO_RANKS, sys.executable], script=HOLDING.replace("FAULT", fault)):
        snapshot = console.first("snapshots")

    assert snapshot["trigger"] == "stall"
    assert innermost(snapshot) == {("rank", 0): "wait", ("rank", 1): function}
    assert problem in snapshot["groups"][1]["problem"]
    assert "a local variable" not in json.dumps(snapshot)


def test_a_stall_that_ends_is_taken_back(wrap, console):
    script = "print('step 1 loss 2')\ninput()\nprint('step 2 loss 1')\ninput()"
    with wrap([sys.executable, "-u", "job.py"], script=script) as job:
        snapshot = console.first("snapshots")
        job.stdin.write(b"\n")
        job.stdin.flush()
        wait_until(lambda: any(report.get("resumed_at") for report in console.reports))

    assert snapshot["time"] - snapshot["still_since"] >= 4


@pytest.mark.parametrize(
    "script",
    [
        "import time\ntime.sleep(600)",
        "import time\nprint('step 1 loss 2')\nwhile True: time.sleep(0.3)",
    ],
    ids=["it never trained", "its one slow line keeps coming round"],
)
def test_a_script_that_only_looks_still_is_no_stall(wrap, console, script):
    with wrap([sys.executable, "-u", "job.py"], script=script):
        time.sleep(6.5)
        console.request = 5
        snapshot = console.first("snapshots")

    assert (snapshot["request"], snapshot["still_since"]) == (5, None)
    assert innermost(snapshot) == {("rank", 0): "<module>"}


def test_a_script_that_shuts_the_probe_out_is_read_by_py_spy(wrap, console):
    script = "import time\ndef work(): print('ready', flush=True); time.sleep(600)\nwork()"
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}  # noqa: PTH120
    with wrap([sys.executable, "-I", "job.py"], script=script, env=path) as job:
        job.stdout.readline()
        console.request = 1

        assert innermost(console.first("snapshots")) == {("rank", 0): "work"}


SERVING_RAS = """
import os, socket
server = socket.create_server(("127.0.0.1", int(os.environ["NCCL_RAS_ADDR"].split(":")[1])))
print("ready", flush=True)
while True:
    with server.accept()[0] as client, client.makefile("rw") as talk:
        assert talk.readline() == "SET FORMAT json\\n"
        print(FIRST, file=talk, flush=True)
        assert talk.readline() == "VERBOSE STATUS\\n"
        print(THEN, file=talk, flush=True)
"""


@pytest.mark.parametrize(
    ("first", "then", "expected"),
    [
        ("OK", '{"communicators_count": 1}', {"communicators_count": 1}),
        ("ERROR: Unknown command", "Job summary", "Job summary\n"),
    ],
)
def test_a_stand_in_for_nccl_ras_is_asked_in_either_format(wrap, console, first, then, expected):
    script = SERVING_RAS.replace("FIRST", repr(first)).replace("THEN", repr(then))
    env = {"NCCL_RAS_ADDR": f"localhost:{free_port()}"}
    with wrap([sys.executable, "job.py"], script=script, env=env) as job:
        job.stdout.readline()
        console.request = 1

        assert console.first("snapshots")["nccl_ras"] == expected


def test_the_ras_of_another_job_is_not_asked(wrap, console):
    with Listener() as other:
        env = {"NCCL_RAS_ADDR": other.url.removeprefix("http://")}
        with wrap([sys.executable, "job.py"], script="print(flush=True)\ninput()", env=env) as job:
            job.stdout.readline()
            console.request = 1

            assert console.first("snapshots")["nccl_ras"] is None
