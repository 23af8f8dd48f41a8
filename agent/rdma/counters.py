"""What is read of each port, and under which name it is sent."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

PREFIX = "trainvitals_rdma_"
ACTIVE = 4


class File(NamedTuple):
    """A file under `ports/<n>/`."""

    path: str
    parse: Callable[[bytes], float] = int
    bits: int = 0  # The counter stops at 2**bits - 1. Newer cards may count on.
    factor: int = 1

    @property
    def maximum(self) -> int | None:
        return 2**self.bits - 1 if self.bits else None


class Metric(NamedTuple):
    name: str
    files: tuple[File, ...]  # In order of preference.
    each_second: bool = False
    # A stuck traffic counter would be drawn as silence, so it is not sent at all.
    sent_when_stuck: bool = True


def _state_id(text: bytes) -> int:
    return int(text.partition(b":")[0])  # "4: ACTIVE"


def _is_active(text: bytes) -> int:
    return int(_state_id(text) == ACTIVE)


def _bytes_per_second(text: bytes) -> float:
    return float(text.partition(b" ")[0]) * 125_000_000  # "400 Gb/sec (4X NDR)"


def _traffic(name: str, counter: str, hardware: str, factor: int = 1) -> Metric:
    files = (
        File(f"counters/{counter}", bits=32, factor=factor),
        File(f"counters_ext/{counter}_64", factor=factor),  # Older stacks.
        File(f"hw_counters/{hardware}"),  # AWS EFA, already in bytes.
    )
    return Metric(name, files, each_second=True, sent_when_stuck=False)


def _counter(name: str, path: str, bits: int = 0, *, each_second: bool = False) -> Metric:
    return Metric(name, (File(path, bits=bits),), each_second)


# Ten go each second; the two pause times from ethtool make twelve. Whatever else is listed must
# change rarely on a healthy port, since each change is sent at once.
METRICS = (
    # Data counters count 4-byte words, whatever the link's width.
    _traffic("transmit_bytes_total", "port_xmit_data", "tx_bytes", factor=4),
    _traffic("receive_bytes_total", "port_rcv_data", "rx_bytes", factor=4),
    _traffic("transmit_packets_total", "port_xmit_packets", "tx_pkts"),
    _traffic("receive_packets_total", "port_rcv_packets", "rx_pkts"),
    Metric("link_up", (File("state", _is_active),), each_second=True),
    _counter("link_downed_total", "counters/link_downed", 8, each_second=True),
    _counter("transmit_wait_total", "counters/port_xmit_wait", 32, each_second=True),
    _counter(
        "ecn_marked_packets_total", "hw_counters/np_ecn_marked_roce_packets", each_second=True
    ),
    _counter("cnp_sent_total", "hw_counters/np_cnp_sent", each_second=True),
    _counter("cnp_handled_total", "hw_counters/rp_cnp_handled", each_second=True),
    Metric("state_id", (File("state", _state_id),)),
    Metric("physical_state_id", (File("phys_state", _state_id),)),
    Metric("rate_bytes_per_second", (File("rate", _bytes_per_second),)),
    _counter("symbol_errors_total", "counters/symbol_error", 16),
    _counter("link_error_recovery_total", "counters/link_error_recovery", 8),
    _counter("receive_errors_total", "counters/port_rcv_errors", 16),
    _counter("transmit_discards_total", "counters/port_xmit_discards", 16),
    _counter("receive_discards_total", "counters/port_rcv_discards"),
    _counter("local_link_integrity_errors_total", "counters/local_link_integrity_errors", 4),
    _counter(
        "excessive_buffer_overrun_errors_total", "counters/excessive_buffer_overrun_errors", 4
    ),
    _counter("out_of_buffer_total", "hw_counters/out_of_buffer"),
    _counter("out_of_sequence_total", "hw_counters/out_of_sequence"),
    _counter("packet_sequence_errors_total", "hw_counters/packet_seq_err"),
    _counter("local_ack_timeouts_total", "hw_counters/local_ack_timeout_err"),
    _counter("rnr_nak_retries_total", "hw_counters/rnr_nak_retry_err"),
    _counter("adaptive_retransmits_total", "hw_counters/roce_adp_retrans"),
    # AWS EFA has none of the above but its state and traffic. It retransmits in normal work.
    _counter("efa_retransmitted_bytes_total", "hw_counters/retrans_bytes", each_second=True),
    _counter("efa_retransmitted_packets_total", "hw_counters/retrans_pkts", each_second=True),
    _counter("efa_retransmit_timeouts_total", "hw_counters/retrans_timeout_events"),
    _counter("efa_receive_drops_total", "hw_counters/rx_drops"),
    _counter("efa_read_errors_total", "hw_counters/rdma_read_wr_err"),
    _counter("efa_write_errors_total", "hw_counters/rdma_write_wr_err"),
    _counter("efa_impaired_connections_total", "hw_counters/impaired_remote_conn_events"),
    _counter("efa_unresponsive_remotes_total", "hw_counters/unresponsive_remote_events"),
)
