import io
import random

import pytest

from diagnosis.causes.logs import scanning
from diagnosis.causes.logs.excerpts import cut_down
from diagnosis.causes.logs.judging import explain_logs
from diagnosis.causes.logs.reading import LogReader
from tests.diagnosis.causes.stories import (
    BACKWARD,
    LOST_PEER,
    MAIN,
    READING,
    SITE,
    echoes,
    explained,
    prefixed,
    steps,
    told_to_dump,
    torchrun_exit,
    torchrun_summary,
    traceback,
    watchdog,
)

BAD = "ValueError: bad record"
LINE = "data/shards.py:31"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
STOP = "slurmstepd: error: *** JOB 7 ON ash CANCELLED AT 2026-01-02T03:04:05{} ***\n"
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"
CAUGHT = traceback("OSError: [Errno 5] Input/output error", READING[2:])
RETRY_EXCEEDED = (
    "ash:34:39 [4] ib_plugin.c:1615 NCCL WARN NET/IB : Got completion from peer 10.0.0.9<54862> "
    "with status=12 opcode=0 len=0 vendor err 129 (Recv)\n"
)
REMOTE = "torch.distributed.DistBackendError: NCCL error: remote process exited"
STRANGE = "RuntimeError: the ring has fallen apart"
SNIPPET = traceback("NameError: name 'x' is not defined", [("<string>", 1, "<module>")])
POOL_WORKER = [("/opt/env/lib/python3.12/multiprocessing/process.py", 314, "_bootstrap")]
RICH = f"""╭───── Traceback (most recent call last) ─────╮
│ /proj/run.py:90 in <module>                 │
│                                             │
│ ❱ 90 main()                                 │
│                                             │
│ /proj/data/sh                               │
│ ards.py:31 in read                          │
│                                             │
│ ❱ 31 │   raise ValueError("bad record")     │
╰─────────────────────────────────────────────╯
{BAD}
"""
SEGFAULT = """Fatal Python error: Segmentation fault

Thread 0x00007f01 (most recent call first):
  File "/proj/logger.py", line 3 in flush

Current thread 0x00007f02 (most recent call first):
  File "/proj/data/shards.py", line 31 in read
  File "/proj/run.py", line 90 in <module>

"""


def woven(*texts):
    rows = [text.splitlines(keepends=True) for text in texts]
    return "".join(row[i] for i in range(max(map(len, rows))) for row in rows if i < len(row))


def fingerprint(rank, kind, other, other_kind):
    said = (
        f"RuntimeError: Detected mismatch between collectives on ranks. Rank {rank} is running "
        f"collective: CollectiveFingerPrint(SequenceNumber=3, OpType={kind}), but Rank {other} is "
        f"running collective: CollectiveFingerPrint(SequenceNumber=3, OpType={other_kind})."
    )
    return traceback(said, READING if kind == "BROADCAST" else BACKWARD, rank)


# A log, and its reason, culprits and line.
STORIES = {
    "the root cause that torchrun names is a victim": (
        echoes(0) + traceback(BAD, rank=2) + echoes(1) + torchrun_summary({0: 1, 1: 1, 2: -15}),
        ("exception", [2], LINE),
    ),
    "ranks print into each other": (
        woven(echoes(0), traceback(BAD, rank=3), echoes(1)),
        ("exception", [3], LINE),
    ),
    "two ranks share one line": (
        traceback(BAD, rank=3).replace("\n", "", 3) + echoes(0).replace("\n", "", 2),
        ("exception", [3], LINE),
    ),
    "every rank raises": (
        "".join(traceback("KeyError: 'lr'", rank=rank) for rank in range(3)),
        ("exception", [0, 1, 2], LINE),
    ),
    "srun labels ranks": (
        prefixed(" 1: ", traceback(LOST_PEER, BACKWARD)) + prefixed("12: ", traceback(BAD)),
        ("exception", [12], LINE),
    ),
    "srun labels launchers": (
        prefixed("1: ", prefixed("[default2]:", traceback(BAD)))
        + prefixed("1: ", torchrun_summary({10: 1, 8: -15, 9: -15})),
        ("exception", [10], LINE),
    ),
    "a local rank of an unknown node": (
        prefixed("1: [default2]:", traceback(BAD)),
        ("exception", [], LINE),
    ),
    "mpirun tags": (prefixed("[1,7]<stderr>:", traceback(BAD)), ("exception", [7], LINE)),
    "pdsh names hosts": (prefixed("node-3: ", traceback(BAD, rank=9)), ("exception", [9], LINE)),
    "kubectl stamps": (
        prefixed("[pod/w-1/main] 2026-01-02T03:04:05.123456789Z ", traceback(BAD, rank=9)),
        ("exception", [9], LINE),
    ),
    "ray": (
        prefixed("\x1b[36m(RayTrainWorker pid=88, ip=10.0.0.4)\x1b[0m ", traceback(OOM)),
        ("gpu-out-of-memory", [], LINE),
    ),
    "a logger prefixes every line": (
        prefixed("ERROR 01-02 03:04:05 [core.py:12] ", traceback(BAD)),
        ("exception", [], LINE),
    ),
    "no prefix, and the launcher knows who": (
        traceback(BAD) + torchrun_summary({1: 1, 0: -15}),
        ("exception", [1], LINE),
    ),
    "no prefix, and an echo exited too": (
        traceback(BAD) + traceback(LOST_PEER, BACKWARD) + torchrun_summary({0: 1, 1: 1}),
        ("exception", [], LINE),
    ),
    "no prefix, and an echo is woven in": (
        woven(traceback(BAD), traceback(LOST_PEER, BACKWARD)),
        ("exception", [], None),
    ),
    "no prefix, and equal tracebacks are woven": (
        woven(traceback(BAD), traceback(BAD)),
        ("exception", [], LINE),
    ),
    "torchrun quotes the traceback": (
        torchrun_summary({5: 1, 4: -15})
        + "  traceback : "
        + prefixed("  ", traceback(BAD, READING[2:])).lstrip(),
        ("exception", [5], "shards.py:31"),
    ),
    "spawn": (
        traceback("torch.multiprocessing.spawn.ProcessRaisedException: ", [MAIN])
        + "\n-- Process 1 terminated with the following error:\n"
        + traceback(BAD, READING[1:]),
        ("exception", [1], "shards.py:31"),
    ),
    "a loader worker raised": (
        traceback("KeyError: Caught KeyError in DataLoader worker process 0.", READING[:2], 1)
        + prefixed("[rank1]: ", "Original " + traceback("KeyError: 'text'", READING[1:])),
        ("exception", [1], LINE),
    ),
    "cleaning up failed too": (
        traceback(BAD, READING[2:], 2)
        + "\n[rank2]: During handling of the above exception, another exception occurred:\n\n"
        + echoes(2, 0),
        ("exception", [2], LINE),
    ),
    "rich": (RICH, ("exception", [], LINE)),
    "an exception of the user's own": (
        traceback("lab.checks.Diverged: loss is nan", rank=0),
        ("exception", [0], LINE),
    ),
    "a syntax error": (
        '  File "/proj/run.py", line 17\n    x = 1y\n        ^\nSyntaxError: invalid syntax\n',
        ("exception", [], "run.py:17"),
    ),
    "the user's package is installed": (
        traceback(
            BAD,
            [
                ("/opt/env/bin/labtrain", 8, "<module>"),
                (f"{SITE}/lab/model.py", 12, "forward"),
                (f"{SITE}/torch/nn/modules/linear.py", 125, "forward"),
            ],
        ),
        ("exception", [], "lab/model.py:12"),
    ),
    "accelerate repeats the failure": (
        traceback(BAD)
        + traceback(
            "subprocess.CalledProcessError: Command '['python']' returned non-zero exit status 1.",
            [("/opt/env/bin/accelerate", 8, "<module>"), (f"{SITE}/accelerate/launch.py", 6, "go")],
        ),
        ("exception", [], LINE),
    ),
    "an error that was got over, then the real one": (
        CAUGHT + steps() + traceback(BAD, rank=1),
        ("exception", [1], LINE),
    ),
    "buffered steps come after the crash": (
        traceback(BAD, rank=2) + steps(0, 50) + echoes(0),
        ("exception", [2], LINE),
    ),
    "a crash, then a wait until the time limit": (
        traceback(BAD, rank=2) + STOP.format(" DUE TO TIME LIMIT"),
        ("exception", [2], LINE),
    ),
    "a restart that trained on until the time limit": (
        traceback(BAD, rank=2) + torchrun_exit(2, 1) + steps() + STOP.format(" DUE TO TIME LIMIT"),
        ("time-limit", [], None),
    ),
    "a restart that trained on, then echoes": (
        traceback(BAD, rank=2) + torchrun_exit(2, 1) + steps() + echoes(0),
        ("unknown", [], None),
    ),
    "errors after a preemption": (
        STOP.format(" DUE TO PREEMPTION")
        + traceback("RuntimeError: cannot save", rank=0)
        + "srun: error: ash: task 3: Killed\n",
        ("preempted", [], None),
    ),
    "a node failed": (
        echoes(0) + "srun: error: Node failure on elm\n" + STOP.format(" DUE TO NODE FAILURE"),
        ("node-failure", [], None),
    ),
    "killed": (echoes(0) + torchrun_summary({0: 1, 1: -9, 2: -15}), ("killed", [1], None)),
    "killed, by the scheduler's word for memory": (
        torchrun_summary({1: -9, 0: -15}) + OOM_KILL + "srun: error: ash: task 0: Out Of Memory\n",
        ("host-out-of-memory", [1], None),
    ),
    "a victim that ignored SIGTERM is killed": (
        traceback(BAD, rank=0) + torchrun_summary({0: 1, 1: -9}, stopped=[1]),
        ("exception", [0], LINE),
    ),
    "the shell says killed": (
        steps() + "/var/spool/job7/slurm_script: line 28:  8156 Killed       python run.py\n",
        ("killed", [], None),
    ),
    "deepspeed quotes its last rank's command": (
        "[2026-01-02 03:04:05,1] [ERROR] [launch.py:321:sigkill_handler] ['python', 'run.py', "
        "'--local_rank=7'] exits with return code = -9\n",
        ("killed", [], None),
    ),
    "mpirun says killed": (
        "mpirun noticed that process rank 7 with PID 0 on node elm exited on signal 9 (Killed).\n",
        ("killed", [7], None),
    ),
    "a segmentation fault": (SEGFAULT + torchrun_summary({1: -11, 0: -15}), ("killed", [1], LINE)),
    "a silent exit": (
        echoes(0, 1) + torchrun_summary({0: 1, 1: 1, 2: 3}),
        ("unknown", [2], None),
    ),
    "an exit and nothing else": (steps() + torchrun_summary({0: 1, 1: -15}), ("unknown", [], None)),
    "only echoes": (echoes(0, 1, 3), ("unknown", [], None)),
    "words that we do not know": (steps() + "FATAL: the flux is low\n", ("unknown", [], None)),
    "one rank did not time out": (
        watchdog(0) + watchdog(1) + watchdog(3) + torchrun_summary({0: -6, 1: -15, 2: -15, 3: -15}),
        ("collective-timeout", [2], None),
    ),
    "one rank enqueued less": (
        watchdog(0)
        + told_to_dump(0, 808, 807)
        + told_to_dump(5, 807, 807)
        + told_to_dump(6, 808, 807),
        ("collective-timeout", [5], None),
    ),
    "every rank timed out": (
        "".join(map(watchdog, range(4))) + torchrun_summary(dict.fromkeys(range(4), -6)),
        ("collective-timeout", [], None),
    ),
    "most were stopped before they could time out": (
        watchdog(0) + torchrun_summary({0: -6, 1: -15, 2: -15, 3: -15}),
        ("collective-timeout", [], None),
    ),
    "timeouts in different collectives": (
        watchdog(0) + watchdog(1, kind="BROADCAST") + watchdog(2),
        ("collective-mismatch", [1], None),
    ),
    "all-to-all sizes differ by design": (
        "".join(watchdog(rank, kind="ALLTOALL_BASE", size=rank + 1) for rank in range(3)),
        ("collective-timeout", [], None),
    ),
    "fingerprints differ": (
        fingerprint(0, "ALLREDUCE", 2, "BROADCAST")
        + fingerprint(2, "BROADCAST", 0, "ALLREDUCE")
        + fingerprint(1, "ALLREDUCE", 2, "BROADCAST"),
        ("collective-mismatch", [2], LINE),
    ),
    "a link failed": (
        RETRY_EXCEEDED + traceback(REMOTE, BACKWARD, 4) + watchdog(1),
        ("network-error", [], None),
    ),
    "a peer died, and its link with it": (
        RETRY_EXCEEDED + traceback(REMOTE, BACKWARD, 4) + traceback(OOM, rank=9),
        ("gpu-out-of-memory", [9], LINE),
    ),
    "NCCL's message goes on over several lines": (
        traceback(
            "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:317, system error\n"
            "Last error:\nError while creating shared memory segment /dev/shm/nccl-a1",
            rank=1,
        ),
        ("shared-memory-full", [1], LINE),
    ),
    "the storage's connection was reset, not a peer's": (
        traceback("ConnectionResetError: [Errno 104] Connection reset by peer", rank=1) + echoes(0),
        ("exception", [1], LINE),
    ),
    "a GPU failed, and its peer noticed first": (
        traceback("RuntimeError: CUDA error: unspecified launch failure", BACKWARD, 4)
        + traceback("RuntimeError: CUDA error: uncorrectable ECC error encountered", rank=5),
        ("gpu-fault", [5], LINE),
    ),
    "a message was only mentioned, long before": (
        "Tip: on CUDA out of memory, halve the batch.\n" + "reading\n" * 300 + traceback(BAD),
        ("exception", [], LINE),
    ),
    "healthy: the script ends its helper": (
        steps() + "slurm_script: line 30:  8157 Killed       nvidia-smi dmon\n",
        ("none", [], None),
    ),
    "Ctrl-C": (steps() + traceback("KeyboardInterrupt", rank=0), ("cancelled", [], None)),
    "healthy: an error that was caught": (steps() + CAUGHT + steps(5), ("none", [], None)),
    "healthy: warnings": (
        steps()
        + "WARNING: CUDA out of memory, retrying with a smaller batch\n"
        + "ash:34:39 [0] NCCL WARN NET/IB : mlx5_0:1 Got non-fatal async event: port active\n"
        + "ash:34:39 [0] NCCL INFO NET/Plugin : dlerror=libnccl-net.so: cannot open\n"
        + "+ grep -q 'CUDA out of memory' last.log\nval_error 0.1 exit code 0\n"
        + "[W102 03:04:05.6 socket.cpp:697] [c10d] The client socket has failed to connect\n",
        ("none", [], None),
    ),
    "healthy: noise as it ends": (
        steps()
        + "Exception ignored in: <function Pool.__del__>\n"
        + traceback("AttributeError: 'NoneType' object has no attribute 'dumps'", READING[2:]),
        ("none", [], None),
    ),
    "healthy: a metric is named like an error": (
        "MeanSquaredError: 0.031\nError: 0.5\n",
        ("none", [], None),
    ),
    "healthy: it only speaks of errors": (
        'Found no uncorrectable ECC errors\nSample: "CUDA out of memory" means\n'
        "Killed 3 stale workers before training\n",
        ("none", [], None),
    ),
    "healthy: multiprocessing cannot clean up": (
        traceback("OSError: [Errno 16] busy", [(f"{SITE}/util.py", 300, "_run_finalizers")]),
        ("none", [], None),
    ),
    **{
        f"a victim says {said}": (
            traceback(f"RuntimeError: {said}", BACKWARD, 1) + torchrun_summary({0: -9, 1: 1}),
            ("killed", [0], None),
        )
        for said in (
            "Broken pipe",
            "Stop_waiting response is expected",
            "Operation timed out!",
            "[1] is setting up NCCL communicator and retrieving ncclUniqueId from [0]",
            "Rank 1 successfully reached monitoredBarrier, but received errors",
        )
    },
    "a download's lost connection is no echo": (
        echoes(0) + traceback("ConnectionError: (104, 'Connection reset by peer')", rank=1),
        ("exception", [1], LINE),
    ),
    "every rank quotes the one that could not save": (
        "".join(
            traceback("CheckpointException: CheckpointException ranks:dict_keys([2])", rank=rank)
            + traceback("OSError: No space left on device", BACKWARD[-1:], rank).replace(
                "last):", "last): (RANK 2)"
            )
            for rank in range(4)
        ),
        ("disk-full", [2], None),
    ),
    "a victim's watchdog gets stuck after its timeout": (
        watchdog(0) + watchdog(1) + "[rank1]: ProcessGroupNCCL's watchdog got stuck for 480 s\n",
        ("collective-timeout", [], None),
    ),
    "srun cancels the step of a task that failed": (
        "srun: error: elm: task 1: Exited with exit code 3\n"
        + STOP.format("").replace("JOB 7", "STEP 7.0"),
        ("unknown", [], None),
    ),
    "ray's driver quotes its worker": (
        traceback("ray.exceptions.RayTaskError(ValueError): ray::Actor.fit() (pid=3)", READING[:1])
        + traceback(BAD, READING[1:]).partition("\n")[2],
        ("exception", [], LINE),
    ),
    "an adapter's rank is no process's": (
        "lora rank 16: CUDA out of memory. Tried to allocate\n",
        ("gpu-out-of-memory", [], None),
    ),
    "a rank is merely missing from a part of the log": (
        "".join(map(watchdog, (0, 2, 3, 4))),
        ("collective-timeout", [], None),
    ),
    "an older torchrun does not list the rank that it stopped": (
        "".join(map(watchdog, (0, 2, 3)))
        + "Sending process 501 closing signal SIGTERM\n"
        + torchrun_summary({0: -6, 2: -6, 3: -6}),
        ("collective-timeout", [1], None),
    ),
    "a rank's timeout is cut off, and its exit shows that it had one": (
        "".join(map(watchdog, (0, 2, 3))) + torchrun_summary({0: 1, 1: 1, 2: 1, 3: 1}),
        ("collective-timeout", [], None),
    ),
    **{
        f"a victim's strange words, and {name}": (traceback(STRANGE, BACKWARD, 0) + end, expected)
        for name, end, expected in (
            ("a kill", torchrun_summary({0: 1, 1: -9, 2: -15}), ("killed", [1], None)),
            ("its own kill", torchrun_summary({0: -9, 1: -15}), ("exception", [0], "run.py:55")),
            (
                "a clean-up",
                torchrun_summary({0: 1, 1: -9}, stopped=[1]),
                ("exception", [0], "run.py:55"),
            ),
            ("a crash", SEGFAULT + torchrun_summary({0: 1, 1: -11}), ("killed", [1], LINE)),
            (
                "an OOM kill",
                torchrun_summary({0: 1, 1: -9}) + OOM_KILL,
                ("host-out-of-memory", [1], None),
            ),
            ("DeepSpeed's kill", "['python'] exits with return code = -9\n", ("killed", [], None)),
            ("a lost node", STOP.format(" DUE TO NODE FAILURE"), ("node-failure", [], None)),
            ("a mistake", traceback(BAD, rank=2), ("exception", [2], LINE)),
        )
    },
    "a killed rank's peer loses its GPU's memory": (
        traceback("RuntimeError: CUDA error: unspecified launch failure", BACKWARD, 0)
        + torchrun_summary({1: -9, 0: 1}),
        ("killed", [1], None),
    ),
    "a mistake is seen before a kill": (
        traceback(BAD, rank=0) + torchrun_summary({0: 1, 1: -9}),
        ("exception", [0], LINE),
    ),
    "healthy: a snippet fails near the end": (SNIPPET + "Saving the model\n", ("none", [], None)),
    "healthy: a child's output is quoted": (
        "the scorer's stderr:\n" + traceback(BAD) + steps(5, 1),
        ("none", [], None),
    ),
    "healthy: a pool's worker is left behind": (
        "Process ForkPoolWorker-3:\n" + traceback("EOFError", POOL_WORKER),
        ("none", [], None),
    ),
    "healthy: a library's own process fails": (
        traceback("KeyError: 3", [(f"{SITE}/wandb/__main__.py", 3, "<module>")]),
        ("none", [], None),
    ),
    "the job is a snippet": (SNIPPET, ("exception", [], None)),
    "a child's failure ends the job": (
        "stderr:\n" + traceback(BAD) + "srun: error: elm: tasks 0-1: Exited with exit code 1\n",
        ("exception", [], LINE),
    ),
    "a snippet failed, and then the job": (
        SNIPPET + traceback(BAD, rank=1) + torchrun_summary({1: 1, 0: -15}),
        ("exception", [1], LINE),
    ),
    "healthy: it finished": (CAUGHT + "Training completed.\n", ("none", [], None)),
}


def verdict(found):
    return found.reason, list(found.ranks), found.location


@pytest.mark.parametrize("story", STORIES)
def test_the_first_error_is_told_from_its_echoes(story):
    log, expected = STORIES[story]

    assert verdict(explained(steps() + log)) == expected


def _coloured(data):
    return b"".join(b"\x1b[31m%s\x1b[0m\n" % line for line in data.splitlines())


def _with_bars(data):
    bar = " 41%|████      | 41/100 [00:41<00:59,  1.00it/s]".encode()
    return b"".join(b"\r%s\r%s\n" % (bar, line) for line in data.splitlines())


DAMAGE = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "colours": _coloured,
    "bars": _with_bars,
    "stray bytes": lambda data: b"\xff\xfe\x00\n" + data.replace(b"\n", b"\n\x00\x9c\xc3\n", 9),
    "stray bytes at line ends": lambda data: data.replace(b"\n", b"\xff\n"),
    "a bar with no newline": lambda data: data.replace(
        b"[rank2]: Traceback", b" 41%|##  | 41/100 [00:41<00:59,  1.00it/s][rank2]: Traceback"
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_log_reads_the_same_however_it_was_saved(damage):
    for story, (log, expected) in STORIES.items():
        assert verdict(explained(DAMAGE[damage]((steps() + log).encode()))) == expected, story


def test_the_excerpt_that_is_kept_explains_as_the_whole_log_does():
    noise = "".join(f"INFO unloading part {n}\n" for n in range(1500))
    for story, (log, _) in STORIES.items():
        whole = steps(0, 500) + log + noise
        cut, reader = cut_down("job.out", io.BytesIO(whole.encode())), LogReader("job.out")
        for number, text in cut.lines.items():
            reader.read(number, text)
        found, expected = explain_logs([reader.finish()]), explained(whole)

        assert len(cut.lines) < 1400
        assert cut.length == whole.count("\n")
        assert (verdict(found) if found else ("none", [], None)) == verdict(expected), story


@pytest.mark.parametrize(
    ("message", "reason", "cause"),
    [
        ("torch.OutOfMemoryError: HIP out of memory. Tried", "gpu-out-of-memory", "code"),
        ("CUDA error: out of memory", "gpu-out-of-memory", "unknown"),
        ("ProcessGroupNCCL's watchdog got stuck for 480 seconds", "stuck-rank", "unknown"),
        ("NET/IB: Got completion from peer a with error 12, opcode 0", "network-error", "network"),
        ("NET/IB: Got completion from peer a with status=FLUSH(5) len=0", "unknown", "unknown"),
        ("NET/IB: Got completion from peer a with status=4 opcode=0", "network-error", "node"),
        ("NET/IB : mlx5_0:1 async fatal event on QP", "network-error", "network"),
        ("Call to ibv_reg_mr failed with error Cannot allocate memory", "network-error", "node"),
        ("socketProgress: Connection closed by remote peer elm", "unknown", "unknown"),
        ("Bootstrap : no socket interface found", "network-error", "network"),
        ("Duplicate GPU detected : rank 0 and rank 1", "exception", "code"),
        ("CUDA error: uncorrectable ECC error encountered", "gpu-fault", "node"),
        ("CUDA error: uncorrectable NVLink error detected", "gpu-fault", "unknown"),
        ("CUDA error: unspecified launch failure", "gpu-fault", "unknown"),
        ("Unable to determine the device handle for GPU0", "gpu-fault", "node"),
        ("CUDA error: an illegal memory access was encountered", "exception", "code"),
        ("CUDA error: device-side assert triggered", "exception", "code"),
        ("no kernel image is available for execution", "exception", "code"),
        ("Error 802: system not yet initialized", "gpu-fault", "node"),
        ("DataLoader worker (pid 9) is killed by signal: Killed.", "host-out-of-memory", "code"),
        ("DataLoader worker (pid 9) is killed by signal: Bus error.", "shared-memory-full", "code"),
        ("failed to extend /dev/shm/nccl-a: No space left on device", "shared-memory-full", "code"),
        ("PytorchStreamWriter failed writing file data/3", "disk-full", "storage"),
        ("[Errno 122] Disk quota exceeded", "disk-full", "storage"),
        ("PytorchStreamReader failed reading zip archive", "exception", "code"),
        ("[Errno 116] Stale file handle", "storage-error", "storage"),
        ("Transport endpoint is not connected", "storage-error", "storage"),
        ("The client socket has timed out after 900s", "network-error", "unknown"),
        ("The server socket has failed to listen on any address", "network-error", "code"),
        ("Failed to recv, got 0 bytes.", "unknown", "unknown"),
        ("Expected to have finished reduction in the prior iteration", "exception", "code"),
    ],
)
def test_a_known_message_is_found_in_a_traceback_and_by_itself(message, reason, cause):
    for log in (traceback(f"RuntimeError: {message}", rank=1), f"{message}\n"):
        found = explained(steps() + log)

        assert (found.reason, found.cause) == (reason, cause)
        assert message in found.evidence[0].text


@pytest.mark.parametrize(
    "line",
    [
        "slurm_script: line 12: torchrun: command not found",
        "python: can't open file 'train.py': [Errno 2] No such file or directory",
        "train.py: error: unrecognized arguments: --local-rank=0",
        "srun: error: Unable to create step for job 7: More processors requested than permitted",
        "slurmstepd: error: pyxis: container start failed with error code: 1",
        "terminate called after throwing an instance of 'std::runtime_error'",
    ],
)
def test_a_job_that_never_started_is_not_called_healthy(line):
    found = explained(f"{line}\n")

    assert (found.reason, found.evidence[0].text) == ("unknown", line)
    assert explained(f"{line}\n{steps()}").reason == "none"


def test_each_rank_may_have_a_file_of_its_own():
    victim = steps() + traceback(LOST_PEER, BACKWARD)
    by_name = {"rank0.log": victim, "rank11.log": steps() + traceback(BAD)}
    by_torchrun = {"x/attempt_0/0/stderr.log": victim, "x/attempt_0/3/stderr.log": traceback(BAD)}

    assert verdict(explained(by_name)) == ("exception", [11], LINE)
    assert verdict(explained(by_torchrun)) == ("exception", [3], LINE)


def test_a_rank_that_did_not_time_out_is_named_only_if_its_own_file_is_there():
    files = {f"rank{rank}.log": steps() + watchdog(rank) for rank in (0, 2, 3)}

    assert explained(files).ranks == ()
    assert "nothing of rank 1" in explained(files).advice
    assert explained(files | {"rank1.log": steps()}).ranks == (1,)


def test_a_snippet_that_fails_after_the_job_has_finished_is_no_failure():
    assert explained(steps() + "Training completed.\n" + SNIPPET).reason == "none"
    assert explained(steps() + "Training completed.\n" + traceback(BAD)).reason == "exception"


def test_a_lora_s_rank_in_a_name_is_no_process_s():
    for name in ("lora_rank8.log", "sweep-rank8/job.out"):
        assert explained({name: traceback(BAD)}).ranks == ()


def test_an_error_that_was_caught_is_over_if_the_other_stream_says_that_the_job_finished():
    assert explained({"job.err": CAUGHT, "job.out": steps() + "Training done\n"}).reason == "none"


def test_the_crash_is_found_by_its_line_in_a_flood_of_errors_that_were_got_over(monkeypatch):
    monkeypatch.setattr(scanning, "FLOOD_LINES", 1000)
    monkeypatch.setattr(scanning, "BLOCK_BYTES", 1 << 11)
    flood = "".join(CAUGHT + steps(n, 1) for n in range(3000))

    found = explained(flood + traceback(BAD, rank=2) + echoes(*range(3, 500)))

    assert verdict(found) == ("exception", [2], LINE)
    assert found.evidence[0].number == flood.count("\n") + 8


def test_no_shuffle_of_lines_or_bytes_breaks_the_reader():
    chance = random.Random(1)
    lines = [line for log, _ in STORIES.values() for line in log.encode().splitlines(True)]
    for _ in range(300):
        picked = [line[chance.choice([0, 0, 0, 5]) :] for line in chance.sample(lines, 30)]

        assert explained(b"".join(picked)).summary
