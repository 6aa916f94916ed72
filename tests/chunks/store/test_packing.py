"""A large sealed file is written again, packed. Readers need not know."""

from contextlib import closing

import numpy as np
import pyarrow as pa

from chunks.store import duck
from chunks.store.duck import SEALED, connect, reading_sealed, writing_sealed


def test_a_packed_file_is_smaller_and_keeps_every_row_in_its_place(tmp_path, monkeypatch):
    """Cells at rest name their totals by row number, so this spans several of DuckDB's row groups."""
    numbers = np.random.default_rng(1).integers(-999, 999, 300_000)
    cells = pa.table({"n": numbers, "again": numbers[::-1]})
    packed, plain = tmp_path / "packed.duckdb", tmp_path / "plain.duckdb"
    with closing(connect(tmp_path)) as db:
        for path in (packed, plain):
            with writing_sealed(db, path, 1):
                db.from_arrow(cells).create(f"{SEALED}.cells")
            with reading_sealed(db, path, 1):
                assert db.sql(f"FROM {SEALED}.cells").to_arrow_table() == cells
            monkeypatch.setattr(duck, "_WORTH_PACKING", 2**40)
    assert packed.stat().st_size < plain.stat().st_size / 2
    assert set(tmp_path.iterdir()) == {packed, plain}
