"""The field, the config, and what a device makes of its rows."""

import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from hushql.device import field
from hushql.device.config import RoundConfig, digit_weights
from hushql.device.encoding import digits, encode, randomise
from hushql.device.forms import LENIENT, STRICT, evaluate
from hushql.device.sharing import Layout
from tests.support.rounds import config_of

P = field.PRIME


def test_arithmetic_matches_pythons():
    numbers = [0, 1, 2, 2**30, 2**31 - 1, 2**31, 2**60, P - 2, P - 1, *random.Random(1).sample(range(P), 60)]
    pairs = list(itertools.product(numbers, repeat=2))
    left, right = np.array(pairs, dtype=np.uint64).T
    assert field.add(left, right).tolist() == [(a + b) % P for a, b in pairs]
    assert field.subtract(left, right).tolist() == [(a - b) % P for a, b in pairs]
    assert field.multiply(left, right).tolist() == [a * b % P for a, b in pairs]
    assert field.total(left[:, None]).tolist() == [sum(a for a, _ in pairs) % P]
    assert field.to_signed(field.from_signed([-5, 0, 7])).tolist() == [-5, 0, 7]


def test_the_xof_has_its_known_values():
    assert field.expand(b"share", [bytes(80)], 2).tolist() == [[1474857846604092433, 847018791851017731]]


@pytest.mark.parametrize("most", [1, 2, 3, 7, 8, 600])
def test_digits_spell_every_number_and_none_above_the_bound(most):
    weights = digit_weights(most)
    assert sum(weights) == most
    assert [np.dot(digits(n, weights), weights) for n in range(most + 1)] == list(range(most + 1))


def test_a_report_has_one_size_whatever_the_rows():
    layout = Layout(config_of())
    held = ([], [{"x": 3}], [{"x": "junk"}], [{}], [{"x": n} for n in range(50)])
    assert {len(layout.seal(layout.vector(encode(layout.config, rows)))) for rows in held} == {16 + 728 + 80}


def test_no_value_makes_a_form_fail():
    values = [None, True, 0, -1, 1e308, math.nan, "", "1e999999", "\ud800", "2024-01-01", b"x", [1], 10**5000]
    columns = [["column", "x", kind] for kind in ("integer", "double", "text", "boolean", "date")]
    for op, first, second, x in itertools.product({**STRICT, **LENIENT}, columns, columns, values):
        evaluate([op, first], {"x": x})
        evaluate([op, first, second], {"x": x})


@pytest.mark.parametrize(
    "fields",
    [
        {"where": ["__import__", ["literal", "text", "os"]]},
        {"where": ["column", "x"]},
        {"where": ["and", *[["null"]] * 6000]},
        {"statistics": [{"kind": "count", "epsilon": 0}]},
        {"statistics": [{"kind": "count", "epsilon": -1}]},
        {"statistics": [{"kind": "histogram", "levels": 10**6, "epsilon": 1}]},
        {"statistics": [{"kind": "squares", "levels": 2**20, "epsilon": 1}]},
        {"statistics": [{"kind": "sum", "levels": 9, "epsilon": 1}], "noise": "local"},
        {"partner_key": "1" * 64},
        {"format": 3},
        {"tiered": True, "rows": 2},
        {"statistics": [{"kind": "tier", "epsilon": 1}]},
        {"where": ["column", "x", "timestamp", "Mars/Olympus"]},
    ],
)
def test_a_bad_config_is_refused(fields):
    with pytest.raises(ValidationError):
        config_of(**fields)


def test_the_hash_survives_the_wire_and_covers_epsilon():
    config = config_of()
    assert RoundConfig.model_validate_json(config.text).digest == config.digest
    assert (
        RoundConfig.model_validate_json(config.text.replace('"epsilon":"1"', '"epsilon":"2"')).digest
        != config.digest
    )


def test_randomised_response_has_its_stated_chances():
    counts = np.bincount([randomise(1, 4, 1.0) for _ in range(20_000)])
    for epsilon, fits in ((1.0, True), (0.75, False), (1.25, False)):
        weights = np.array([1, math.exp(epsilon), 1, 1])
        assert (stats.chisquare(counts, 20_000 * weights / weights.sum()).pvalue > 1e-7) == fits


def test_the_client_loads_nothing_of_the_server():
    code = (
        "import sys, hushql.device; print([m for m in ('duckdb', 'sqlglot', 'pyarrow') if m in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
