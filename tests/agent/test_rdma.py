import json
import os
import re
import shutil
import time
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

import agent
from agent.rdma.ethtool import Pauses, interfaces_of
from agent.rdma.port import Port, Tick, find_ports
from agent.remote_write.encoding import encode
from tests.rigs.agent import (
    STALE,
    Agent,
    Namespace,
    StandIn,
    add_port,
    bare_python,
    decode,
    pick,
    set_counter,
    settings,
    write_files,
)
from tests.rigs.processes import wait_until

START = 4_000_000_020  # Ahead of the clock, so that every read is on time. A multiple of 30.
TRANSMIT = "trainvitals_rdma_transmit_bytes_total"


class Reader:
    """Reads a port as if a second had passed each time."""

    def __init__(self, folder):
        self.port = Port(folder, folder.parents[4], {"node": "ash"})
        self.second = START

    def __call__(self):
        self.port.read(tick := Tick(self.second))
        self.second += 1
        values = {}
        for key, ((_, value),) in decode(encode(tick.points)).items():
            labels = dict(key)
            name = labels["__name__"].removeprefix("trainvitals_rdma_")
            values[f"stuck {labels['counter']}" if "counter" in labels else name] = value
        return values


@pytest.fixture
def folder(tmp_path):
    return add_port(tmp_path, port_xmit_data=1000, port_xmit_packets=7)


@pytest.fixture
def read(folder):
    reader = Reader(folder)
    yield reader
    reader.port.close(Tick(START))


def test_words_become_bytes_whatever_the_width_of_the_link(folder, read):
    (folder / "rate").write_text("200 Gb/sec (2X NDR)\n")

    values = read()

    assert values["transmit_bytes_total"] == 4000
    assert values["transmit_packets_total"] == 7
    assert values["rate_bytes_per_second"] == 25e9
    assert (values["link_up"], values["state_id"], values["physical_state_id"]) == (1, 4, 5)


def test_twelve_series_go_each_second_and_the_rest_on_change_and_every_30_s(folder, read):
    everything = set(read())
    pauses = dict.fromkeys(["rx_prio3_pause", "rx_prio3_pause_duration"], 0)
    pauses |= dict.fromkeys(["tx_prio3_pause", "tx_prio3_pause_duration"], 0)
    read.port.pauses.sources = {"eth0": lambda: pauses}
    read()
    each_second = set(read())
    set_counter(folder / "counters/symbol_error", 3)

    assert len(each_second) == 12
    assert {n: v for n, v in read().items() if n not in each_second} == {"symbol_errors_total": 3}
    assert all(set(read()) == each_second for _ in range(26))
    assert set(read()) >= everything


def test_a_counter_at_its_maximum_is_reported_as_stuck_until_it_is_reset(folder, read):
    set_counter(folder / "counters/link_downed", 255)
    values = read()
    assert (values["link_downed_total"], values["stuck link_downed_total"]) == (255, 1)

    set_counter(folder / "counters/link_downed", 0)
    assert read()["stuck link_downed_total"] == STALE


def test_a_stuck_traffic_counter_is_not_sent_as_silence_and_a_wider_one_takes_over(folder, read):
    read()
    set_counter(folder / "counters/port_xmit_data", 2**32 - 1)
    values = read()
    assert (values["transmit_bytes_total"], values["stuck transmit_bytes_total"]) == (STALE, 1)

    write_files(folder, {"counters_ext/port_xmit_data_64": 2**33})
    assert read()["transmit_bytes_total"] == 2**35


@pytest.mark.parametrize("junk", ["N/A (no PMA)", "-1", "1e999", "\0\1", "9" * 40])
def test_an_unreadable_counter_is_absent_and_not_zero(folder, read, junk):
    (folder / "counters/port_xmit_data").write_text(junk)

    values = read()

    assert "transmit_bytes_total" not in values
    assert values["receive_bytes_total"] == 0


def test_a_replaced_file_is_followed(folder, read):
    time.sleep(0.06)
    read()
    (folder / "counters/draft").write_text("2000\n")
    (folder / "counters/draft").replace(folder / "counters/port_xmit_data")

    assert read()["transmit_bytes_total"] == 8000


def test_a_file_that_is_replaced_while_traffic_goes_on_is_followed_within_15_s(folder, read):
    time.sleep(0.06)
    for second in range(16):
        set_counter(folder / "counters/port_xmit_data", second)
        if second == 4:
            (folder / "draft").write_text("1: DOWN\n")
            (folder / "draft").replace(folder / "state")
        values = read()

    assert (values["link_up"], values["transmit_bytes_total"]) == (0, 60)


TEXTS = {
    "counters/port_xmit_data": [5, 6, 7, 2**32 - 1, 2**64, -1, "N/A"],
    "counters_ext/port_xmit_data_64": [2**40, 2**64 - 1],
    "counters/link_downed": [0, 1, 255],
    "counters/symbol_error": [0, 2, 65535, "N/A"],
    "hw_counters/np_cnp_sent": [0, 255],
    "state": ["4: ACTIVE", "1: DOWN", "?"],
}
CHANGES = [None, *((name, text) for name, texts in TEXTS.items() for text in texts)]


@examples(max_examples=40)
@given(st.lists(st.sampled_from(CHANGES), min_size=8, max_size=40))
def test_routine_seconds_send_what_reading_each_counter_would(tmp_path_factory, changes):
    folder = add_port(tmp_path_factory.getbasetemp() / "routine")
    write_files(folder, {"counters_ext/port_xmit_data_64": 0})
    usual, careful = (Port(folder, folder.parents[4], {}) for _ in range(2))
    sent = {usual: [], careful: []}
    with patch("agent.rdma.port.SETTLED_NS", 0), patch("agent.rdma.port.MOST_ROUTINES", 99):
        for second, change in enumerate(changes, START + 22):
            if change:
                set_counter(folder / change[0], change[1])
            careful._routine = None
            for port, entries in sent.items():
                port.read(tick := Tick(second))
                entries += tick.points
    for port in sent:
        port.close(Tick(START))

    assert decode(encode(sent[usual])) == decode(encode(sent[careful]))


def test_efa_counts_in_bytes_already_and_has_its_own_errors(folder, read):
    shutil.rmtree(folder / "counters")
    shutil.rmtree(folder / "hw_counters")
    theirs = {"tx_bytes": 1000, "rx_bytes": 3000, "retrans_bytes": 90, "rx_drops": 0}
    write_files(folder / "hw_counters", theirs | {"rdma_write_wr_err": 0})

    first = read()
    set_counter(folder / "hw_counters/rx_drops", 7)
    second = read()

    assert (first["transmit_bytes_total"], first["receive_bytes_total"]) == (1000, 3000)
    assert (first["efa_write_errors_total"], "symbol_errors_total" in first) == (0, False)
    assert {name: value for name, value in second.items() if name.startswith("efa_")} == {
        "efa_retransmitted_bytes_total": 90,
        "efa_receive_drops_total": 7,
    }


def test_a_late_read_bears_its_own_time(read):
    before = time.time()
    read.port.read(tick := Tick(int(before) - 1))

    ((milliseconds, _),) = pick(decode(encode(tick.points)), TRANSMIT)

    assert before - 0.001 <= milliseconds / 1000 <= time.time()


def test_pause_time_is_that_of_the_most_paused_priority_and_survives_a_reset():
    now = {"rx_prio3_pause_duration": 9_000_000, "rx_prio4_pause_duration": 0, "rx_prio3_pause": 9}
    pauses = Pauses({"eth0": lambda: now})
    pauses.read()
    now = {"rx_prio3_pause_duration": 9_200_000, "rx_prio4_pause_duration": 150_000}
    now["rx_prio3_pause"] = 509
    expected = {"receive_pause_seconds_total": 0.2, "receive_pause_frames_total": 500}

    assert pauses.read() == expected
    now = dict.fromkeys(now, 0)
    assert pauses.read() == expected


def test_a_roce_port_finds_its_interfaces(tmp_path, folder):
    write_files(folder.parents[1], {"device/net/eth0/dev_port": 1, "device/net/eth1/dev_port": 0})
    assert interfaces_of(folder, tmp_path) == []

    write_files(folder, {"link_layer": "Ethernet\n"})
    assert interfaces_of(folder, tmp_path) == ["eth1"]

    write_files(folder, {"gid_attrs/ndevs/0": "bond0\n"})
    write_files(tmp_path, {"class/net/bond0/bonding/slaves": "eth1 eth2\n"})
    assert interfaces_of(folder, tmp_path) == ["eth1", "eth2"]


def test_the_kernel_answers_our_ethtool_calls(tmp_path):
    # No interface here has pause counters, but a veth's statistics name its peer's index.
    code = (
        "import json, re; from agent.rdma.ethtool import Statistics as S; "
        "print(json.dumps([S('near', re.compile('.*'))(), S('near')(), S('lo')()]))"
    )
    with Namespace(tmp_path) as network:
        made = network.shell("ip link add near type veth peer name far && ip -o link show far")
        if made.returncode:
            pytest.skip(f"This kernel makes no veth: {made.stderr}")
        done = network.shell(f'{bare_python()} -B -c "{code}"', cwd=Path(agent.__file__).parents[1])

    everything, pauses, loopback = json.loads(done.stdout or done.stderr)
    assert everything["peer_ifindex"] == int(re.match(r"\d+", made.stdout)[0])
    assert pauses == loopback == {}


def test_odd_entries_hide_no_port(tmp_path, folder):
    write_files(
        tmp_path / "class/infiniband", {"a_file": "", "no_ports/fw_ver": "", "x/ports/y": ""}
    )

    assert find_ports(tmp_path) == {str(folder)}


def test_devices_come_and_go_among_known_ones(tmp_path, folder):
    gone, new = str(folder).replace("mlx5_0", "mlx5_9"), add_port(tmp_path, "mlx5_1")

    assert find_ports(tmp_path, {str(folder), gone}) == {str(folder), str(new)}


@pytest.mark.slow
def test_a_device_that_hangs_or_leaves_costs_the_others_no_second(tmp_path):
    hung = add_port(tmp_path / "sys", "mlx5_0") / "counters/port_xmit_data"
    hung.unlink()
    os.mkfifo(hung)  # Opening it waits for a writer that never comes.
    add_port(tmp_path / "sys", "mlx5_1")
    leaving = add_port(tmp_path / "sys", "mlx5_2").parents[1]

    with StandIn() as server, Agent(tmp_path, settings(server.url)) as running:

        def sent(device):
            return pick(server.samples(), TRANSMIT, device=device)

        wait_until(lambda: sent("mlx5_2"))
        shutil.rmtree(leaving)
        add_port(tmp_path / "sys", "mlx5_3")
        wait_until(lambda: sent("mlx5_3") and sent("mlx5_2")[-1][1] == STALE)

    seconds = [milliseconds // 1000 for milliseconds, _ in sent("mlx5_1")]
    assert seconds == list(range(seconds[0], seconds[-1] + 1))
    assert len(seconds) >= 5
    assert "mlx5_0/1 is slow to read" in running.log.read_text()
