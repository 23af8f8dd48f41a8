"""The kernel's log here is always a file or a pipe that the test made."""

import os
import time

import pytest

from agent.commands.transport import ConsoleError
from agent.hardware import inventory
from agent.kernel.lines import Reader
from agent.kernel.watch import MOST_WAITING, KernelWatch
from tests.rigs.nvidia import Gpus, uuid_of


def xid(code, pid=7, bus="9b"):
    return f"NVRM: Xid (PCI:0000:{bus}:00): {code}, pid={pid}, name=python3, Channel 8"


def record(sequence, text, seconds_ago=0):
    return f"4,{sequence},{int((time.monotonic() - seconds_ago) * 1e6)},-;{text}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "NVRM: Xid (PCI:0000:05:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off",
            [("xid", "0000:05:00", 79, "")],
        ),
        ("NVRM: Xid (0000:03:00): 14, Channel 00000001", [("xid", "0000:03:00", 14, "")]),
        ("NVRM: Xid (PCI:0000:3B:00 GPU-I:05): 94, pid=1", [("xid", "0000:3b:00", 94, "")]),
        (
            "NVRM: Xid (PCI:0008:01:00): 145, pid=11, name=x, RLW_SRC_TRACK Nonfatal XC1",
            [("xid", "0008:01:00", 145, "non-fatal")],
        ),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", [("xid", "0000:18:00", 79, "")]),
        ("NVRM: GPU at 0000:18:00.0 has fallen off the bus.", [("xid", "0000:18:00", 79, "")]),
        *(
            (
                f"NVRM: The NVIDIA GPU 0000:29:00.0{between}NVRM: (PCI ID: 10de:2330) installed in "
                f"this system has{between}NVRM: fallen off the bus and is not responding",
                [("xid", "0000:29:00", 79, "")],
            )
            for between in ("\n", "\\x0a")
        ),
        ("NVRM: The NVIDIA GPU 0000:29:00.0\nNVRM: is not supported by this driver", []),
        (
            "nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Fatal, Link 30 LTSSM Fault Up\n"
            "nvidia-nvswitch0: SXid (PCI:0000:a9:00.0): 20034, Data {0x50610002, 0x10100030}",
            [("sxid", "0000:a9:00", 20034, "fatal")],
        ),
        (
            "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32 egress error",
            [("sxid", "0000:05:00", 12028, "non-fatal")],
        ),
        *(
            (
                f"pcieport 0000:00:1d.0: {prefix}PCIe Bus Error: severity={severity}, type=Link",
                [("pcie-error", "0000:00:1d", None, gravity)],
            )
            for prefix, severity, gravity in (
                ("", "Corrected", "corrected"),
                ("AER: ", "Correctable", "corrected"),
                ("", "Uncorrected (Non-Fatal)", "uncorrected"),
                ("", "Uncorrectable (Fatal)", "fatal"),
            )
        ),
        ("audit: comm=NVRM: Xid (PCI:0000:05:00): 79, a name that a user chose", []),
        ("NVRM: GPU at PCI:0000:05:00: GPU-5edb06e6", []),
    ],
)
def test_a_line_says_what_happened_and_where(text, expected):
    reports = filter(None, map(Reader().read, text.split("\n")))
    found = [(r.kind, inventory.pci_address(r.pci), r.code, r.gravity) for r in reports]
    assert found == expected


def test_an_oom_kill_is_one_report_with_its_victims_cgroup():
    lines = (
        "python3 invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=/slurm/uid_5/job_81,"
        "task_memcg=/slurm/uid_5/job_81/step_0,task=python3,pid=4242,uid=5",
        "Memory cgroup out of memory: Killed process 4242 (python3) total-vm:9kB, anon-rss:8kB",
        "oom_reaper: reaped process 4242 (python3), now anon-rss:0kB",
    )
    [report] = filter(None, map(Reader().read, lines))
    assert (report.kind, report.cgroup) == ("oom-kill", "/slurm/uid_5/job_81/step_0")


class Node:
    """An agent's watch, which can be started again, and a console that can be down."""

    def __init__(self, folder):
        self.folder, self.log, self.gpus = folder, folder / "kmsg", Gpus(folder / "bin")
        self.bodies, self.is_down = [], False

    def start(self):
        self.watch = KernelWatch(self.log, self.folder / "sys", self.folder / "state", self._send)
        return self.turn()

    def _send(self, route, body):
        if self.is_down:
            raise ConsoleError("Cannot reach it.")
        self.bodies.append(body)

    def turn(self, *lines):
        if lines:
            with self.log.open("a") as file:
                file.writelines(lines)
        self.watch.look()
        self.watch.deliver()
        return [line["code"] for line in self.lines]

    @property
    def lines(self):
        return [line for body in self.bodies for line in body["lines"]]


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return Node(tmp_path)


def test_a_restart_neither_repeats_nor_drops_a_line(node):
    node.log.write_text(record(1, xid(48)))
    assert node.start() == [48]
    node.is_down = True
    node.turn(record(2, xid(63)), record(3, xid(64))[:30])
    with node.log.open("a") as file:  # While no agent runs.
        file.writelines([record(3, xid(64))[30:], record(4, xid(74))])
    node.is_down = False

    assert node.start() == [48, 63, 64, 74]
    assert node.start() == [48, 63, 64, 74]


def test_a_device_that_gives_its_whole_buffer_again_repeats_nothing(node):
    os.mkfifo(node.log)
    buffer = [record(10, xid(48), 70), " SUBSYSTEM=pci\n", record(11, xid(63), 1)]
    node.start()
    assert node.turn(*buffer) == [48, 63]
    node.watch._follower.close()

    node.start()

    assert node.turn(*buffer, record(12, xid(74))) == [48, 63, 74]


def test_what_was_logged_while_the_console_was_down_outlasts_the_log(node):
    node.is_down = True
    node.log.write_text(record(900, xid(79)))
    node.start()
    node.log.unlink()
    node.log.write_text(record(1, xid(48)))  # The node has rebooted.
    node.is_down = False

    assert node.start() == [79, 48]


def test_an_earlier_line_keeps_its_own_time(node):
    ago = min(time.monotonic() / 2, 600)
    node.log.write_text(record(1, xid(48), ago) + f"[{time.monotonic() - ago:12.6f}] {xid(63)}\n")
    node.start()

    assert [line["time"] for line in node.lines] == [pytest.approx(time.time() - ago, abs=20)] * 2


def test_a_burst_is_one_line_and_a_flood_does_not_push_out_the_fault(node):
    node.log.touch()
    node.start()
    lost = "NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus."
    burst = [record(n, text) for n, text in enumerate([xid(79), lost, *[xid(45)] * 500])]
    flood = [record(1000 + pid, xid(13, pid)) for pid in range(MOST_WAITING + 50)]

    assert node.turn(*burst, *flood) == [79, 45, *[13] * (MOST_WAITING - 2)]


def test_a_lost_gpu_is_still_known_by_its_address(node):
    node.log.touch()
    node.start()
    node.gpus.change(3, {"lost": True})
    node.start()

    card = node.bodies[-1]["gpus"][3]
    assert (card["pci"], card["index"], card["uuid"]) == ("0000:9b:00", "3", uuid_of(3))
    assert card["serial"] == "1654922000003"


def test_without_nvidia_smi_the_driver_names_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for bus, uuid in (("17", "GPU-e953c3c5"), ("65", "GPU-????????")):
        (tmp_path / f"0000:{bus}:00.0").mkdir()
        text = f"Model: \t\t A100\nGPU UUID: \t {uuid}\nDevice Minor: \t {bus[0]}\n"
        (tmp_path / f"0000:{bus}:00.0/information").write_text(text)

    assert inventory.find_gpus({"0000:65:00": {"uuid": "GPU-4ce175fe"}}, tmp_path) == {
        "0000:17:00": {"model": "A100", "uuid": "GPU-e953c3c5", "minor": "1"},
        "0000:65:00": {"model": "A100", "uuid": "GPU-4ce175fe", "minor": "6"},
    }


def test_a_ports_error_belongs_to_the_one_gpu_below_it(node):
    links = node.folder / "sys/bus/pci/devices"
    links.mkdir(parents=True)
    for port, bus in (("0000:10:01.0", "18"), ("0000:10:02.0", "2a")):
        device = node.folder / f"sys/devices/0000:00:03.0/{port}/0000:{bus}:00.0"
        device.mkdir(parents=True)
        (links / device.name).symlink_to(device)
    error = "pcieport {}: PCIe Bus Error: severity=Corrected"
    ports = ("0000:10:02.0", "0000:00:03.0")
    node.log.write_text("".join(record(n, error.format(port)) for n, port in enumerate(ports)))
    node.start()

    assert [line["pci"] for line in node.lines] == ["0000:2a:00", "0000:00:03"]


def test_the_console_hears_that_the_log_cannot_be_read_and_when_it_can(node):
    node.start()
    assert node.bodies[-1]["error"] == f"{node.log} cannot be read: No such file or directory."

    assert node.turn(record(1, xid(48))) == [48]
    assert node.bodies[-1]["error"] == ""


@pytest.mark.parametrize("while_it", ["had no file", "was stopped"])
def test_a_line_that_a_file_gains_is_new_whatever_its_stamp(node, while_it):
    line = f"4,1,1,-;{xid(79)}\n"  # Stamped at the boot.
    if while_it == "had no file":
        node.start()
        node.turn(line)
    else:
        node.log.touch()
        node.start()
        node.log.write_text(line)
        node.start()

    assert [line["time"] for line in node.lines] == [pytest.approx(time.time(), abs=90)]


def test_syslogs_and_the_journals_prefixes_are_read_with_their_times(node):
    then = int(time.time()) - 600
    classic, iso = time.ctime(then)[4:-5], time.strftime("%FT%T", time.gmtime(then))
    prefixes = [
        f"{classic} ash kernel: [ 1234.567890] ",
        f"{classic} ash kernel: ",
        f"{iso}.123456+00:00 ash kernel: [1234.5] ",
        f"{iso}+0000 ash kernel: ",
        f"{iso},123456+00:00 ",
        f"kern  :warn  : [{time.ctime(then)}] ",
        "[ 1234.567890] ash kernel: ",
        f"{classic} ash train.py[7]: kernel: ",
    ]
    node.log.write_text("".join(f"{each}{xid(60 + n)}\n" for n, each in enumerate(prefixes)))

    assert node.start() == list(range(60, 67))
    assert {line["time"] for line in node.lines[:6]} == {then}


def test_dmesgs_readable_times_are_read(node):
    then = int(time.time()) - 600
    node.log.write_text(f"[{time.ctime(then)}] {xid(48)}\n[Mo Dez 14 06:21:37 2026] {xid(63)}\n")

    assert node.start() == [48, 63]
    assert node.lines[0]["time"] == then
