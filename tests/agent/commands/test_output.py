from hypothesis import given, settings
from hypothesis import strategies as st

from agent.commands.output import MASK, MAX_OUTPUT_BYTES, Capture, Masker, excerpts, mask


def captured(data, secrets=()):
    capture = Capture(secrets)
    capture.feed(data, final=True)
    return capture


@settings(max_examples=400)
@given(st.lists(st.text("ab", min_size=1, max_size=4)), st.lists(st.text("abc", max_size=5)))
def test_masking_does_not_depend_on_where_reads_fall(secrets, pieces):
    masker = Masker(secrets)

    streamed = "".join(map(masker.feed, pieces)) + masker.feed("", final=True)

    assert streamed == mask("".join(pieces), secrets)
    assert not any(secret in streamed for secret in secrets)


def test_text_that_cannot_begin_a_secret_is_not_held_back():
    assert Masker(["hunter2"]).feed("step 1 done\nhun") == "step 1 done\n"


def test_a_secret_on_the_cut_leaves_no_half_behind():
    data = b"hunter2!" * MAX_OUTPUT_BYTES

    output = excerpts(captured(data[: 2 * MAX_OUTPUT_BYTES], ["hunter2"]), Capture())["stdout"]

    assert "hun" not in output
    assert "r2" not in output
    assert output.startswith(MASK)


def test_a_flood_keeps_its_start_its_end_and_the_other_stream():
    flood = b"first" + "é".encode() * MAX_OUTPUT_BYTES + b"last"

    report = excerpts(captured(flood), captured(b"the error"))

    head, note, tail = report["stdout"].split("\n")
    assert (head[:5], tail[-4:], report["stderr"]) == ("first", "last", "the error")
    assert report["cut_bytes"] == len(flood) - len((head + tail).encode())
    assert f"{report['cut_bytes']:,} bytes" in note
    assert MAX_OUTPUT_BYTES - 200 < len(report["stdout"].encode()) + 9 <= MAX_OUTPUT_BYTES


def test_a_megabyte_is_kept_whole():
    report = excerpts(captured(b"x" * 1_000_000), Capture())

    assert (len(report["stdout"]), report["cut_bytes"]) == (1_000_000, 0)


def test_binary_output_becomes_storable_text():
    assert excerpts(captured(b"a\0b\xff"), Capture())["stdout"] == "a\ufffdb\ufffd"
