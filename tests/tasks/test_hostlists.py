import pytest
from hypothesis import given
from hypothesis import strategies as st

from tasks.hostlists import expand_hosts


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("", []),
        ("node[1433,1889-1890]", ["node1433", "node1889", "node1890"]),
        ("gpu[008-011]", ["gpu008", "gpu009", "gpu010", "gpu011"]),
        ("z1,b[2-3] a", ["z1", "b2", "b3", "a"]),
        ("r[1-2]n[01-02].lab", ["r1n01.lab", "r1n02.lab", "r2n01.lab", "r2n02.lab"]),
    ],
)
def test_hosts_keep_their_order_and_their_zeros(text, hosts):
    assert expand_hosts(text) == hosts


@pytest.mark.parametrize(
    "text",
    ["n[1", "n1]", "n[]", "n[2-1]", "n[a-b]", "n[[1]]", "n[0-9999999999]", "n[0-999][0-999]"],
)
def test_a_malformed_or_huge_list_is_refused(text):
    with pytest.raises(ValueError, match=r"brackets|not a number|more than"):
        expand_hosts(text)


@given(st.text("n01-,[]", max_size=14))
def test_any_text_gives_hosts_within_the_limit_or_a_value_error(text):
    try:
        hosts = expand_hosts(text, limit=20)
    except ValueError:
        return
    assert len(hosts) <= 20
    assert not set("".join(hosts)) & set("[],")
