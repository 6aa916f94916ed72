"""A total's bitmap has a one wherever any of its cells has."""

import numpy as np
import pyarrow as pa
import pytest

from chunks.sealing.grid import Level
from chunks.sealing.sensitivities import ONES_GRID, ExactCells
from rewriter.facts import SealedBound
from rewriter.plan import Measure
from sketches.bitmap import STORED, pack_bits


@pytest.mark.parametrize("totals", [3, 2**31 // STORED.bits, 2**31 // STORED.bits + 1])
def test_the_ones_of_united_cells_count_once(totals):
    ones = [[0, 5], [5, STORED.bits - 1], [], [0, STORED.bits - 1]]
    table = pa.table({"m": [pack_bits(np.array(each, np.int64)) for each in ones]})
    cells = ExactCells(None, {"m": SealedBound(1, 1, 0)}, table, np.arange(4), 4)
    level = Level("run", frozenset(), np.array([0, 0, 1, totals - 1]), totals)
    found = cells.ones_at(level, Measure("m", "distinct", None))._exact >> -ONES_GRID
    assert found.tolist() == [3, *[0] * (totals - 2), 2]
