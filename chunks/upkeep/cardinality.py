"""Rough counts from the open rows, for the owner's advice. No analyst may see them."""

import math
from functools import cache

from chunks.store.duck import Connection, one_row, parquet_scan
from chunks.store.home import Snapshot
from policy.types import BOOLEAN, quote_name
from rewriter import tree
from rewriter.plan import PERSON

_UNKNOWN_VALUES, _MOST_COMPUTED_VALUES = 30, 30


class Cardinality:
    def __init__(self, db: Connection, snapshot: Snapshot) -> None:
        self._db, self._snapshot = db, snapshot
        self._distinct = cache(self._count_distinct)

    def people(self) -> int | None:
        tables = self._snapshot.facts.policy.tables
        counts = [self._distinct(name, PERSON) for name, table in tables.items() if not table.public]
        return max(filter(None, counts), default=None)

    def values(self, dimension: tree.Expr) -> int:
        if dimension.type == BOOLEAN:
            return 2
        origins = {column.origin for column in tree.free_columns(dimension) if column.origin}
        product = math.prod(self._column(*origin) for origin in origins)
        # An expression mostly makes bands of its columns.
        return product if isinstance(dimension, tree.Col) else min(product, _MOST_COMPUTED_VALUES)

    def _column(self, table: str, column: str) -> int:
        declared = self._snapshot.facts.policy.tables[table].columns.get(column)
        if declared and declared.values:
            return len(declared.values)
        return self._distinct(table, column) or _UNKNOWN_VALUES

    def _count_distinct(self, table: str, column: str) -> int | None:
        if not (files := self._snapshot.row_files[table]):
            return None
        sql = f"SELECT count(DISTINCT {quote_name(column)}) FROM {parquet_scan(files)}"
        return int(one_row(self._db, sql)[0])
