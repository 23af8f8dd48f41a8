"""The quick decoding of samples, against Python's own."""

import json
import random

import msgspec
import numpy as np
import pytest

from monitoring.prometheus.decoding import RawSeries, parse_samples

# Prometheus writes whole numbers without an exponent up to 1e21.
AWKWARD = ["NaN", "+Inf", "-Inf", "18446744073709552000", "-9223372036854776000", "1e+21", "5e-324"]


def parse(result):
    return parse_samples(msgspec.json.decode(json.dumps(result), type=list[RawSeries]))


@pytest.mark.parametrize("awkward", ["0", *AWKWARD])
def test_samples_keep_their_exact_values_and_their_series(awkward):
    chance = random.Random(awkward)
    result = [
        {
            "metric": {"gpu": f'"],[{number}'},
            "values": [
                [1_790_000_000 + 30 * step + number / 8, repr(chance.lognormvariate(0, 30))]
                for step in range(chance.randint(1, 400))
            ],
        }
        for number in range(80)
    ]
    chance.choice(chance.choice(result)["values"])[1] = awkward
    for number in chance.sample(range(1, 80), 30):  # As the GPUs of one node may.
        result[number]["values"] = result[number - 1]["values"]
    for series, (labels, times, values) in zip(result, parse(result).each(), strict=True):
        assert labels == series["metric"]
        assert times.tolist() == [time for time, _ in series["values"]]
        np.testing.assert_array_equal(values, [float(text) for _, text in series["values"]])


def test_an_answer_without_plain_samples_is_empty():
    assert len(parse([])) == len(parse([{"metric": {}, "histograms": []}])) == 0


@pytest.mark.parametrize("text", ["true", "high", "{}"])
def test_text_in_place_of_a_number_is_refused(text):
    with pytest.raises(msgspec.DecodeError):
        parse([{"metric": {}, "values": [[1, text]]}])


def test_a_sample_that_is_not_a_pair_is_refused():
    with pytest.raises(ValueError, match="not a pair"):
        parse([{"metric": {}, "values": [[1, "2", "3"]]}, {"metric": {}, "values": [[1]]}])
