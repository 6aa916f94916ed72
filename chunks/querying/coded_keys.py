"""Takes ENUM columns out of DuckDB as codes, and gives all their batches one dictionary.

Privacy: DuckDB would copy the dictionary into every batch, so a person's own values would cost more time the
larger the table is.
"""

from collections.abc import Mapping
from typing import cast

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from policy.types import quote_name


class Dictionaries:
    """Those of one version's tables."""

    def __init__(self) -> None:
        self._known: list[tuple[DuckDBPyType, pa.Array]] = []

    def of(self, relation: duckdb.DuckDBPyRelation) -> dict[str, pa.Array]:
        """For each ENUM column, its values and then NULL."""
        columns = zip(relation.columns, relation.types, strict=True)
        return {name: self._values(type) for name, type in columns if type.id == "enum"}

    def _values(self, enum: DuckDBPyType) -> pa.Array:
        if not any(known == enum for known, _ in self._known):
            values = cast(list[str], dict(enum.children)["values"])
            self._known.append((enum, pa.array([*values, None], pa.string())))
        return next(values for known, values in self._known if known == enum)


def as_codes(sql: str, dictionaries: Mapping[str, pa.Array]) -> str:
    codes = (
        f"CAST(COALESCE(enum_code({quote_name(name)}), {len(values) - 1}) AS INTEGER) AS {quote_name(name)}"
        for name, values in dictionaries.items()
    )
    return f"SELECT * REPLACE ({', '.join(codes)}) FROM ({sql})"


def with_dictionaries(table: pa.Table, dictionaries: Mapping[str, pa.Array]) -> pa.Table:
    for name, values in dictionaries.items():
        # Even without rows, or one person's row would decide whether the dictionary is worked through.
        codes = table[name].chunks or [pa.array([], pa.int32())]
        parts = [pa.DictionaryArray.from_arrays(part, values, safe=False) for part in codes]
        column = pa.chunked_array(parts, pa.dictionary(pa.int32(), pa.string()))
        table = table.set_column(table.column_names.index(name), name, column)
    return table
