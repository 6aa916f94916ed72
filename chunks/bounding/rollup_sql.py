"""The SQL of sealing one rollup. It groups each subject's rows for `run_clipping`, and clips nothing.

An *entry* has `subject`, `chunk`, the number of its `cell`, and a `rank`: a keyed hash of its subject, keys
and value, which decides what a subject with too much keeps. Entries are sorted by subject and chunk.
"""

from collections.abc import Sequence

from chunks.bounding import measure_sql
from mechanisms.bands import MOST_BANDS
from rewriter.plan import CHUNK, SUBJECT, Measure, RollupPlan

GROUPED = "seal_grouped"
CELLS = "seal_cells"
TOTALS = "seal_totals"


def own_measures(plan: RollupPlan) -> dict[int, Measure]:
    """The measures that have a bound of their own, by their index in the plan."""
    return {index: measure for index, measure in enumerate(plan.measures) if measure.scaled_like is None}


class RollupSql:
    def __init__(self, plan: RollupPlan, pick_key: bytes) -> None:
        self._plan, self._pick_key = plan, pick_key
        self._keys = ["chunk", *measure_sql.key_names(plan.dimensions)]
        self._cell = ", ".join(self._keys)
        columns = [f"{SUBJECT} AS subject, {CHUNK} AS chunk", *measure_sql.key_columns(plan.dimensions)]
        columns += [f"{measure_sql.value_of(each)} AS v{i}" for i, each in enumerate(plan.measures)]
        self._rows = f"(SELECT {', '.join(columns)} FROM ({plan.rows_sql}))"

    def grouped(self) -> str:
        """GROUPED: a row for each subject and cell, with the amount `a<i>` of each measure i."""
        columns = []
        for index, measure in enumerate(self._plan.measures):
            total = measure_sql.total_of(measure, f"v{index}")
            columns.append(f"CAST({total} AS {'DOUBLE' if measure.kind == 'sum' else 'BIGINT'}) AS a{index}")
            if measure.once_per_group:
                columns.append(f"MIN(v{index}) AS person{index}")
        return f"SELECT subject, {self._cell}, {', '.join(columns)} FROM {self._rows} GROUP BY ALL"

    def cells(self) -> str:
        """CELLS: numbers the cells in the order of their keys."""
        cells = f"SELECT DISTINCT {self._cell} FROM {GROUPED}"
        return f"SELECT *, row_number() OVER (ORDER BY {self._cell}) AS cell FROM ({cells})"

    def totals(self) -> str:
        """TOTALS: the rows of GROUPED as entries."""
        return self._entries(f"FROM {GROUPED}")

    def values(self, index: int) -> str:
        """An entry for each different `value`, or bin, that a subject has in a cell, with its `rows`."""
        measure, value = self._plan.measures[index], f"v{index}"
        if measure.once_per_group:
            return f"""
                SELECT subject, chunk, cell, person{index} AS value, rank
                FROM {TOTALS} WHERE value IS NOT NULL ORDER BY subject, chunk"""
        item = measure_sql.bin_of(value, measure.bits) if measure.kind == "histogram" else value
        counts = f"""
            SELECT subject, {self._cell}, {item} AS value, COUNT(*) AS "rows"
            FROM {self._rows} WHERE {value} IS NOT NULL GROUP BY ALL"""
        return self._entries(counts, "value")

    def slots(self, tables: Sequence[str], added: Sequence[str], packed: Sequence[str]) -> str:
        """A row for each cell and band, from tables whose `slot` is cell * MOST_BANDS + band."""
        columns = [f"CAST(COALESCE(SUM({name}), 0) AS BIGINT) AS {name}" for name in added]
        columns += [f"any_value({name}) AS {name}" for name in packed]
        parts = " UNION ALL BY NAME ".join(f"FROM {table}" for table in tables)
        return f"""
            SELECT {self._cell}, slot % {MOST_BANDS} AS band, totals.*
            FROM (SELECT slot, {", ".join(columns)} FROM ({parts}) GROUP BY slot) AS totals
            JOIN {CELLS} ON cell = slot // {MOST_BANDS}"""

    def _entries(self, rows: str, *hashed: str) -> str:
        same = " AND ".join(f"c.{key} IS NOT DISTINCT FROM r.{key}" for key in self._keys)
        rank = measure_sql.pick_rank(
            self._pick_key, [f"r.{name}" for name in ("subject", *self._keys, *hashed)]
        )
        return f"""
            SELECT r.* EXCLUDE ({self._cell}), r.chunk, cell, {rank} AS rank
            FROM ({rows}) AS r JOIN {CELLS} AS c ON {same} ORDER BY subject, r.chunk"""
