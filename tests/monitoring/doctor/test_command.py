"""`trainvitals doctor` beside a real console."""

import re
import signal
import time

import pytest

from tests.rigs.console import Console
from tests.rigs.processes import wait_until
from tests.rigs.prometheus import Prometheus

pytestmark = pytest.mark.slow

# The command's own checks, with less patience.
SERVICES = """
from monitoring.doctor import services
services.BEAT_SILENT_SECONDS = {silent}
print(*(check.title for check in services.check_services({patience}) if check.state == "broken"))
"""


def states(done):
    return {title: state for state, title in re.findall(r"(?m)^  (\w+) +(\S+)  ", done.stdout)}


def test_doctor_exits_with_1_only_for_a_broken_link_and_names_it(tmp_path):
    now = time.time()
    labels = {"__name__": "DCGM_FI_DEV_POWER_USAGE", "gpu": "0", "Hostname": "ash"}
    with Prometheus(tmp_path) as prometheus:
        prometheus.write([(labels, [(now + 30 * n, 300) for n in range(-9, 10)])])
        with Console(tmp_path, "--prometheus", prometheus.url) as console:
            sound = console.run("doctor")
            assert sound.returncode == 0, sound.stdout + sound.stderr
            assert {states(sound)[title] for title in ("Worker", "Beat", "dcgm-exporter")} == {"ok"}

            for child, silent, patience in (("worker", 40, 2), ("beat", 1, 3)):
                console.signal_child(child, signal.SIGSTOP)
                code = SERVICES.format(silent=silent, patience=patience)
                try:
                    wait_until(lambda: console.shell(code) == child.title(), f"a dead {child}")  # noqa: B023
                finally:
                    console.signal_child(child, signal.SIGCONT)

            prometheus.stop()
            broken = console.run("doctor")

    assert (broken.returncode, states(broken)["Prometheus"]) == (1, "broken")
    assert "connection refused" in broken.stdout
