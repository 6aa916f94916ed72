"""The cap on one person's rows in a many-to-many join."""

import pyarrow as pa
import pytest

from rewriter.people import joins
from tests.support.datasets import make_dataset
from tests.support.queries import SHARP

POLICY = "tables: {calls: {unit: pid, keep_rows: forever}}"


@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_only_the_heavy_person_is_capped_and_every_scan_keeps_the_same_rows(tmp_path, monkeypatch, join):
    monkeypatch.setattr(joins, "_CAPS", (5, 5, 5))
    monkeypatch.setattr("rewriter.releases._LOW_CAP", 5)
    calls = pa.table({"pid": [0] * 30 + [1] * 5 + [2] * 2, "n": [2**n for n in range(37)]})
    data = make_dataset(tmp_path, POLICY, calls=calls)
    pairs = f"FROM calls a {join} calls b USING (pid)"
    answer = data.ask(f"SELECT COUNT(*) {pairs}", epsilon=SHARP)
    assert answer["rows"] == [[30 * 5 + 5 * 5 + 2 * 2]]
    assert "at most 5" in answer["notes"][0]
    # A distinct count has a scan of its own.
    side = "a" if join == "LEFT JOIN" else "b"
    both = ", ".join(
        f"COUNT_IF({side}.n = {2**n}), COUNT(DISTINCT NULLIF({side}.n = {2**n}, FALSE))" for n in range(30)
    )
    [row] = data.rows(f"SELECT {both} {pairs}", epsilon=SHARP)
    assert row[::2] == [30 * kept for kept in row[1::2]] and sum(row[1::2]) == 5
