"""The soak's checks can fail."""

import pytest

from benchmarks.soak import Outage, report
from benchmarks.soaking.users import Record, Request, check_chart


def chart(middle):
    """Task 1 in the first 300 s: its GPUs read 25 to 32."""
    series = [{"name": "mean", "values": [28.5, 28.5, middle, 28.5, 28.5]}]
    panel = {"series": series, "no_data": None, "notices": []}
    return {"step": 30, "timestamps": [60, 90, 120, 150, 180], "panels": [panel]}


@pytest.mark.parametrize(("middle", "wrong"), [(28.5, 0), (28.4, 1), (0, 1), (None, 1)])
def test_a_wrong_point_or_an_unexplained_gap_is_counted(middle, wrong):
    record = Record()

    check_chart(1, chart(middle), record)

    assert len(record.wrong) == wrong


@pytest.mark.parametrize(
    ("killed", "began", "status", "held"),
    [
        ("PostgreSQL", 15, 503, True),
        ("PostgreSQL", 15, 500, False),
        ("PostgreSQL", 50, 503, False),
        ("Redis", 15, 503, False),
    ],
)
def test_only_a_503_for_a_server_that_it_needs_is_excused(killed, began, status, held):
    fine = [Request(kind, 0, 0.1, 200) for kind in ("page", "chart", "write")] * 2
    record = Record([*fine, Request("page", began, 0.1, status)], [(1, "a")], checked=[5])

    assert report(record, [Outage(killed, 10, 20, 30)], lost=0) is held
