from types import SimpleNamespace

import pytest
from celery.worker import state

from console.operations import pool


class Processes:
    num_processes = 2

    def grow(self, more):
        self.num_processes += more

    def shrink(self, fewer):
        self.num_processes -= fewer

    def maintain_pool(self):
        pass


@pytest.fixture
def after(monkeypatch):
    """`after(seconds, with_work)` gives the number of processes, of 2 to 4."""
    clock, processes = SimpleNamespace(now=0), Processes()
    monkeypatch.setattr(pool, "monotonic", lambda: clock.now)
    scaler = pool.OnDemand(processes, 4, 2)

    def run(seconds, with_work):
        monkeypatch.setattr(state, "reserved_requests", set(range(with_work)))
        for _ in range(2 * seconds):
            clock.now += 0.5
            scaler.maybe_scale()
        return processes.num_processes

    return run


def test_bursts_and_work_that_has_a_process_add_none(after):
    assert [(after(1, 4), after(4, 0), after(300, 2)) for _ in range(3)] == [(2, 2, 2)] * 3


def test_work_that_waits_gets_all_processes_and_a_sweep_each_minute_keeps_them(after):
    assert [(after(2, 3), after(58, 0)) for _ in range(3)] == [(4, 4)] * 3


def test_spare_processes_end_only_while_no_work_is_on_its_way_to_one(after):
    assert (after(2, 4), after(300, 1), after(1, 0)) == (4, 4, 2)
