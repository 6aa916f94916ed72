"""A sketch for a partner draws what its seal records, and a person moves it no further than is claimed."""

from datetime import date

import pytest

from tests.support.datasets import make_dataset
from tests.support.spending import furthest, watching

POLICY = """
budget: {epsilon: 1}
protect: PROTECT
tables:
  t: {unit: pid, time: {column: day, chunk: month, from: 2024-01-01, to: 2024-02-29}, columns: {v: integer}}
sketches:
  s: {table: t, column: v, epsilon: 2, cap: 2, buckets: 4096, hash: xxh64}
"""


@pytest.mark.parametrize("protect", ["person", "person_per_chunk"])
def test_a_sketch_for_a_partner(tmp_path, protect):
    others = [{"pid": n, "day": date(2024, 1, 1), "v": 1000 + n} for n in range(1, 9)]
    own = [{"pid": 0, "day": date(2024, 1 + n // 20, 1), "v": n} for n in range(40)]
    first = None
    for rows in (own, own[20:] if protect == "person_per_chunk" else []):
        with make_dataset(tmp_path / str(len(rows)), POLICY.replace("PROTECT", protect)) as data:
            with watching(replay=first) as watched:
                data.ingest(t=others + rows)
            watched.assert_composes_to(*data.home.seal_costs()[-1][1:])
        first = first or watched
    assert furthest(first, watched) == 1
