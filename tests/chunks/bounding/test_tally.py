"""Totals by subject and group are exact, and the same in any order."""

import random
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from chunks.bounding.tally import Tally, limbs_of

VALUES = {
    pa.int64(): [2**63 - 1, -(2**63), 1, -7, 2**40],
    pa.decimal128(18, 2): [Decimal("9999999999999999.99"), Decimal("-0.30"), Decimal("0.10")],
    pa.decimal128(27, 4): [Decimal(10**22), Decimal(-(10**20)), Decimal("-0.0001"), Decimal("12.5")],
    pa.float64(): [2.0**82, -1e20, 0.125, -3.5, 1e6],
}


@pytest.mark.parametrize("places", [None, 40])
@pytest.mark.parametrize("kind", VALUES, ids=str)
def test_sums_are_right_past_64_bits_and_the_same_in_any_order(kind, places):
    rng = random.Random(1)
    rows = [(rng.randrange(0, 40, 3), rng.choice(VALUES[kind])) for _ in range(900)]

    def totals():
        rng.shuffle(rows)
        tally, values = (
            Tally(np.array([key for key, _ in rows]), places),
            pa.array([v for _, v in rows], kind),
        )
        sums = tally.sum(limbs_of(pa.chunked_array([values[:0], values[:7], values[7:]])))
        return list(zip(tally.keys.tolist(), tally.sizes.tolist(), sums.tolist(), strict=True))

    found = totals()
    assert totals() == found and [key for key, _, _ in found] == sorted({key for key, _ in rows})
    for key, size, total in found:
        own = [Fraction(value) for its, value in rows if its == key]
        assert (size, total) == (len(own), pytest.approx(float(sum(own)), rel=1e-14))


def test_decimals_that_cancel_leave_nothing():
    values = pa.chunked_array([[Decimal("0.10"), Decimal("0.20"), Decimal("-0.30")]], pa.decimal128(27, 2))
    assert Tally(np.zeros(3, np.int64)).sum(limbs_of(values)).tolist() == [0]
