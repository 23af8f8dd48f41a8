import os
import signal
import sys
import time

import pytest

from console.errors import StartError
from console.local.children import ForkedChild


def forked(tmp_path, function):
    return ForkedChild("otter", ["otter"], tmp_path / "otter.log", function=function)


def refuse():
    os.write(2, b"out of memory\n")
    sys.exit(3)


@pytest.mark.parametrize(
    ("function", "obituary"),
    [
        (refuse, r"(?s)otter exited with status 3.*out of memory"),
        (lambda: 7, "otter exited with status 7"),
        (lambda: 1 / 0, "otter exited with status 1"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "otter was killed by signal 9"),
    ],
)
def test_a_bad_end_is_named_and_never_returns_into_the_parents_code(tmp_path, function, obituary):
    with pytest.raises(StartError, match=obituary):
        forked(tmp_path, function).run()


def test_a_child_that_is_stopped_at_once_does_not_run_the_parents_handler(tmp_path):
    before = signal.signal(signal.SIGTERM, lambda *_: os._exit(99))
    try:
        child = forked(tmp_path, lambda: time.sleep(60))
        child.start()
        child.send(signal.SIGTERM)

        assert child.process.wait(30) == -signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, before)
