import json
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest
import requests
from django.contrib.auth import get_user_model
from django.utils import timezone

from agent.run.gpus import describe_gpus
from agent.run.processes import ProcessTree
from agent.run.wrapper import task_name
from tasks.models import Cluster, Node, Pod, Task, Team, Token
from tasks.reporting import end_silent
from tests.rigs.agent import StandIn, program, write_files
from tests.rigs.processes import clean_environment, wait_until

WAIT_FOR_INPUT = ["sh", "-c", "read code; exit $code"]
BURN = "import time\nwhile time.process_time() < 0.5: pass\n"


@pytest.fixture
def token(transactional_db):
    cluster = Cluster.objects.create(name="default")
    Node.objects.bulk_create([Node(cluster=cluster, name=name) for name in ("ash", "elm", "oak")])
    member = get_user_model().objects.create_user("user-17")
    team = Team.objects.create(
        name="vision", granted_nodes=["ash", "elm"], granted_networks=["127.0.0.1/32"]
    )
    team.members.add(member)
    return Token.issue(name="laptop", user=member, scope=Token.Scope.FULL)[1]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(console, token, *arguments, **environment):
        process = subprocess.Popen(
            [*program(tmp_path), "run", "--console", console, "--node", "ash", *arguments],
            env=clean_environment(TRAINVITALS_TOKEN=token, **environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def registered(process):
    """Waits until the console has answered, and returns what the wrapper said."""
    return process.stderr.readline()


def test_a_command_becomes_a_task_with_its_gpus_ports_and_outcome(live_server, token, start):
    options = ["--name", "otter", "--metrics-port", "8000", "--"]
    running = start(live_server.url, token, *options, *WAIT_FOR_INPUT, CUDA_VISIBLE_DEVICES="2,3")
    said = registered(running)
    task, pod = Task.objects.get(), Pod.objects.get()
    metrics = requests.get(f"http://{pod.ip}:{pod.process_port}/metrics", timeout=60).text

    assert f"/tasks/{task.pk}/" in said
    assert (task.name, task.status, task.user) == ("otter", "running", "user-17")
    assert task.monitor_endpoints == [{"port": 8000, "path": "/metrics"}]
    assert (task.team.name, pod.node.name, pod.gpus) == ("vision", "ash", ["2", "3"])
    assert "\ntrainvitals_process_memory_bytes " in metrics

    running.communicate("3\n")
    task.refresh_from_db()
    assert (running.returncode, task.status, task.exit_code) == (3, "failed", 3)


def test_nodes_join_one_task_that_ends_with_the_last_of_them(live_server, token, start):
    workers = []
    for node in ("ash", "elm"):
        options = ["--id", "shared", "--node", node, "--"]
        workers.append(start(live_server.url, token, *options, *WAIT_FOR_INPUT))
        registered(workers[-1])

    workers[0].communicate("0\n")
    assert (Task.objects.get().status, Task.objects.get().node_count) == ("running", 2)
    workers[1].communicate("0\n")
    assert Task.objects.get().status == "succeeded"


def test_signals_reach_the_command_and_end_the_wrapper_alike(live_server, token, start):
    script = "trap 'echo checkpoint' USR1; echo ready; while :; do sleep 0.05; done"
    running = start(live_server.url, token, "--", "sh", "-c", script)
    assert running.stdout.readline() == "ready\n"

    running.send_signal(signal.SIGUSR1)
    assert running.stdout.readline() == "checkpoint\n"
    running.terminate()

    assert running.wait() == -signal.SIGTERM
    assert (Task.objects.get().status, Task.objects.get().exit_code) == ("cancelled", 143)


SIGNAL_TO_A_SIDE_THREAD = """
import signal, threading
from agent.child import Child

def hit():
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

print(Child().run(["sleep", "20"], on_start=lambda pid: threading.Timer(0.3, hit).start()))
"""


def test_a_signal_that_the_kernel_gives_to_another_thread_reaches_the_command():
    told = subprocess.check_output([sys.executable, "-c", SIGNAL_TO_A_SIDE_THREAD], text=True)

    assert int(told) == -signal.SIGTERM


def test_a_wrapper_that_falls_silent_ends_its_task(live_server, token, start):
    running = start(live_server.url, token, "--", *WAIT_FOR_INPUT)
    registered(running)
    os.killpg(running.pid, signal.SIGKILL)
    pod = Pod.objects.get()
    assert pod.expires_at - pod.heard_at == timedelta(seconds=90)

    Pod.objects.update(expires_at=timezone.now() - timedelta(seconds=2))
    end_silent()

    assert Task.objects.get().status == "ended"


def test_grants_hold_but_never_stop_the_training(live_server, token, start):
    refused = start(live_server.url, token, "--node", "oak", "--", "echo", "trained")
    output, said = refused.communicate()
    assert (output, refused.returncode, Task.objects.count()) == ("trained\n", 0, 0)
    assert "oak is not granted" in said

    elsewhere = start(live_server.url, token, "--ip", "127.0.0.2", "--", "true")
    assert "no network granted" in elsewhere.communicate()[1]
    assert (Task.objects.get().status, Pod.objects.get().ip) == ("succeeded", None)


def test_a_deleted_task_is_not_brought_back(live_server, token, start):
    running = start(live_server.url, token, "--", *WAIT_FOR_INPUT)
    registered(running)
    Task.objects.get().delete()

    running.communicate("0\n")

    assert not Task.objects.exists()


def test_training_runs_without_the_token_while_the_console_is_down(start):
    script = 'echo "[$TRAINVITALS_TOKEN]"; read line; exit 7'
    with StandIn(lambda request: (503, {}, b"<html>")) as console:
        running = start(console.url, "secret", "--", "sh", "-c", script)
        assert running.stdout.readline() == "[]\n"
        assert "answered 503" in registered(running)
        back_at = time.time()
        console.respond = lambda request: (200, {}, b'{"id": 1, "url": "u"}')
        said = running.communicate("\n")[1]

    report = json.loads(console.seen[-1].body)
    assert (running.returncode, report["exit_code"]) == (7, 7)
    assert report["started_at"] < back_at
    assert "secret" not in said


def test_a_command_that_does_not_exist_fails_as_in_a_shell(start):
    with StandIn(lambda request: (200, {}, b'{"id": 1, "url": "u"}')) as console:
        running = start(console.url, "secret", "--", "no-such-program")

        assert "cannot run no-such-program" in running.communicate()[1]
    assert running.returncode == 127


def test_cpu_time_counts_every_descendant_once_whether_it_runs_or_has_ended():
    script = '"$0" -c "$1"; "$0" -c "$1$2"; echo done; read line'
    hold = "block = b'x' * 100_000_000; print('holding', flush=True); input()"
    with subprocess.Popen(
        ["sh", "-c", script, sys.executable, BURN, hold],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as shell:
        tree = ProcessTree(shell.pid)
        shell.stdout.readline()
        seconds_while_held, memory_while_held = tree.measure()
        shell.stdin.write(b"\n")
        shell.stdout.readline()
        seconds, memory = tree.measure()
        shell.stdin.write(b"\n")
        usage = os.wait4(shell.pid, 0)[2]

    assert 0.9 < seconds_while_held <= seconds
    assert seconds == pytest.approx(usage.ru_utime + usage.ru_stime, abs=0.08)
    assert memory < 10e6 < 100e6 < memory_while_held < 150e6
    assert wait_until(tree.measure) == (seconds, 0)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, {"gpus": ["GPU-aaa-1", "GPU-bbb-2"]}),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"gpus": ["GPU-bbb-2"]}),
        ({"CUDA_VISIBLE_DEVICES": "GPU-bbb,-1,0"}, {"gpus": ["GPU-bbb-2"]}),
        ({"CUDA_VISIBLE_DEVICES": ""}, {"gpu_count": 0}),
        ({"CUDA_VISIBLE_DEVICES": "MIG-ccc"}, {"gpu_count": 1}),
    ],
)
def test_gpus_are_named_by_uuid_since_indices_shift(tmp_path, monkeypatch, environment, expected):
    write_files(tmp_path, {"nvidia-smi": "#!/bin/sh\necho '0, GPU-aaa-1'; echo '1, GPU-bbb-2'"})
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert describe_gpus(None, environment) == expected


def test_slurms_renumbered_indices_are_not_taken_for_dcgms(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    environment = {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_JOB_ID": "7"}

    assert describe_gpus(None, environment) == {"gpu_count": 2}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python -u src/train.py --out x.py", "train"),
        ("python -m torch.distributed.run --nnodes 2 tune.py", "tune"),
        ("python -m lab.pretrain", "lab.pretrain"),
        ("/opt/trainer --fast", "trainer"),
    ],
)
def test_a_task_is_named_after_its_script(command, name):
    assert task_name(command.split()) == name
