"""Events beyond the traps: outages, ends of tasks, and what the sweep finds."""

import pytest

from tests.rigs.exported import T0, Api, gpu, host, pod, port, series, stamp
from tests.rigs.prometheus import Prometheus

pytestmark = pytest.mark.django_db


@pytest.fixture
def events(tmp_path):
    with Prometheus(tmp_path) as server:

        def find(written, *pods, **query):
            server.write(written)
            api = Api(server.url)
            found = api.events(api.task(*pods), **query)
            return [(event["kind"], event["time"]) for event in found]

        yield find


def test_the_fault_that_ends_a_task_counts_for_two_scrapes_after_it(events):
    codes = [
        gpu("DEV_XID_ERRORS", lambda t, at=at: 48 * (t >= at), index=n, pod=None)
        for n, at in enumerate((360, 390))
    ]

    assert events(codes, pod(last=300, gpus=["0", "1"])) == [("xid", stamp(T0 + 360))]


def test_a_code_that_changed_during_an_outage_is_an_event_and_one_that_stayed_is_not(events):
    def across_outage(before, after):
        return lambda t: before if t < 0 else None if t < 7200 else after

    span = {"first": -600, "last": 7800, "pod": None}
    codes = [
        gpu("DEV_XID_ERRORS", across_outage(0, 79), **span),
        gpu("DEV_XID_ERRORS", across_outage(43, 43), index=1, **span),
    ]

    assert events(codes, pod(first=6600, last=7800, gpus=["0", "1"])) == [("xid", stamp(T0 + 7200))]


def test_a_stream_of_errors_is_one_event_and_a_stuck_counter_none(events):
    written = [
        gpu("DEV_ECC_DBE_VOL_TOTAL", lambda t: max(t - 90, 0) // 30),
        port("symbol_error_total", 65535),
        port("link_error_recovery_total", lambda t: 3 + (t >= 450)),
    ]

    assert events(written) == [("ecc", stamp(T0 + 120)), ("link-recovery", stamp(T0 + 450))]


def test_a_reboot_and_a_lost_node_are_events(events):
    ready = {"node": "ash", "condition": "Ready", "status": "true"}
    written = [
        host("boot_time_seconds", lambda t: T0 - 9e6 if t < 200 else None if t < 400 else T0 + 350),
        series("kube_node_status_condition", lambda t: not 240 <= t < 420, **ready),
    ]

    assert events(written) == [("node-not-ready", stamp(T0 + 240)), ("reboot", stamp(T0 + 350))]


@pytest.mark.parametrize(("query", "count"), [({}, 0), ({"node": "ash"}, 1)])
def test_a_neighbours_xid_shows_only_in_the_nodes_view(events, query, count):
    written = [
        gpu("DEV_XID_ERRORS", 0),
        gpu("DEV_XID_ERRORS", lambda t: 31 * (t > 99), index=1, pod="heron-0"),
    ]

    assert len(events(written, **query)) == count
