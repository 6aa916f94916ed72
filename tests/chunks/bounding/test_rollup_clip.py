"""A seal's cells are the sum of what each subject adds alone, however the rows are ordered and sliced."""

import gc
import random
from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from chunks.bounding import collected, rollup_clip
from chunks.bounding.rollup_rows import RowSlice
from chunks.bounding.run_clipping import RunSlice, Stays
from chunks.store.cell_format import unpack_histogram
from chunks.store.duck import connect_in_task
from mechanisms.bands import MOST_BANDS, RATIO
from mechanisms.bins import ROW_WEIGHT
from rewriter.facts import SealedBound
from sketches.bitmap import unpack_bits
from tests.support.rollups import MEASURES, MONTHS, rollup, table_of

BOUND = SealedBound(7, 3, -28, banded=True)


def rows_of(rng, person, count, shops=4):
    prices = (0.1, -2.3, 40.0, None)
    return [
        (person, rng.choice(MONTHS), str(rng.randrange(shops)), rng.choice(prices), rng.randrange(10**6))
        for _ in range(count)
    ]


def clipped(rows):
    """Every stored number, by measure or column, chunk, shop, band and bin or bit. Also the rung counts."""
    plan, names = rollup(), {f"t{index}": name for index, name in enumerate(MEASURES)}
    with closing(connect_in_task()) as db:
        db.register("rows_sales", table_of(rows))
        with rollup_clip.clipper(db, [plan], lambda name: name.encode().ljust(16)) as clipper:
            rungs = {name: clipper.rung_counts(0, name).tolist() for name in rollup_clip.norm_columns(plan)}
            cells = next(clipper.clip([dict.fromkeys(MEASURES, BOUND)])).cells
            found = db.sql(f"SELECT * EXCLUDE (slot) FROM {cells}").to_arrow_table().to_pylist()
        assert db.sql("SHOW TABLES").fetchall() == [("rows_sales",)]
    numbers = {}
    for cell in found:
        place = cell.pop("chunk"), cell.pop("k0"), cell.pop("band")
        for column, value in cell.items():
            name, items = names.get(column, column), [(0, value)]
            if isinstance(value, bytes):
                is_sketch = MEASURES[name].kind == "distinct"
                items = Counter(unpack_bits(value)).items() if is_sketch else unpack_histogram(value).T
            numbers |= {(name, *place, int(item)): int(amount) for item, amount in items if amount}
    return numbers, rungs


def test_order_slices_and_other_people_change_nothing(monkeypatch):
    rng = random.Random(3)
    crowd = [row for person in range(30) for row in rows_of(rng, person, rng.randint(1, 25))]
    heavy = rows_of(rng, 15_000, 600, shops=200)
    together = clipped(crowd + heavy)

    added = Counter(clipped(crowd)[0])
    added.update(clipped(heavy)[0])
    sketches = ("items", "buyers")
    assert together[0] == {key: 1 if key[0] in sketches else total for key, total in added.items() if total}

    monkeypatch.setattr(rollup_clip, "SLICE_ROWS", 100)
    for room in (0, 20_000, 100_000):
        monkeypatch.setattr(collected, "_MOST_BYTES", room)
        assert clipped(rng.sample(crowd + heavy, len(crowd + heavy))) == together


def test_slices_leave_memory_without_a_collection():
    """Commands collect rarely, so a cycle would keep every slice of a seal."""
    gc.collect()
    gc.disable()
    try:
        clipped(rows_of(random.Random(5), 1, 20))
        assert not [
            each for each in gc.get_objects() if type(each) in (RowSlice, RunSlice, rollup_clip.Clipper)
        ]
    finally:
        gc.enable()


@pytest.mark.parametrize("months", [MONTHS[:1], MONTHS])
def test_each_band_of_a_sketch_or_histogram_raises_both_bounds_by_the_ratio(months):
    rows = [row for row in rows_of(random.Random(4), 1, 900) if row[1] in months and row[3]]
    numbers, _ = clipped(rows)
    for name, unit in (("items", 1), ("prices", ROW_WEIGHT)):
        by_month = Counter()
        for band in range(MOST_BANDS):
            for (measure, month, _, its_band, _), amount in numbers.items():
                by_month[month] += amount if (measure, its_band) == (name, band) else 0
            assert 0 < max(by_month.values()) <= BOUND.chunk * unit * RATIO**band
            assert by_month.total() <= BOUND.run * unit * RATIO**band
        assert by_month.total() == len(rows) * unit


def entries(chunks):
    stays = Stays(np.ones(len(chunks), np.int64), np.array([chunk.toordinal() for chunk in chunks]))
    return RunSlice(stays, stays.of_row, np.arange(len(chunks)), len(chunks), lambda at: at)


def test_a_count_never_exceeds_the_count_whose_bound_it_shares():
    (lead, other), _ = entries(MONTHS[:2]).totals(
        [np.array([50, 1]), np.array([49, 1000])], BOUND, BOUND.grid
    )
    assert other.any() and (other <= lead).all()


def test_a_bound_of_zero_keeps_nothing():
    nothing = replace(BOUND, run=0, chunk=0)
    found = entries(MONTHS)
    (totals,), lost = found.totals([np.array([1.0, 0.0, -2.0])], nothing, 0)
    assert not totals.any() and lost == (3, 3) and not list(found.sketch_bands(nothing))


def test_a_chunk_in_two_parts_is_refused():
    with pytest.raises(ValueError, match="not sorted"):
        entries([MONTHS[0], MONTHS[1], MONTHS[0]])
