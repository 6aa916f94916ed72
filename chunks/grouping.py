"""Turns key columns into group numbers. NULL equals NULL, as in GROUP BY."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.clipping import Ints
from policy.types import SqlType

_ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "HUGEINT": pa.decimal128(38, 0),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}


def arrow_type(sql_type: SqlType) -> pa.DataType:
    if sql_type.kind == "decimal":
        return pa.decimal128(sql_type.digits, sql_type.scale)
    return _ARROW_TYPES[sql_type.sql]


def encode(values: pa.Array | pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """A number for each entry, counting from 0 in order of appearance, and the values that they stand for."""
    if not len(values):
        return np.zeros(0, np.int64), pa.array([], values.type)
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    parts = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    return np.concatenate([part.indices.to_numpy() for part in parts], dtype=np.int64), parts[-1].dictionary


def _row_codes(tables: Sequence[pa.Table]) -> tuple[pa.Table, Ints, int]:
    """The tables' rows in one, a number for each that equal rows share, and how many numbers there are."""
    rows = pa.concat_tables(tables)
    codes, seen = encode(rows.column(0))
    for column in rows.columns[1:]:
        more, values = encode(column)
        codes, seen = encode(pa.array(codes * len(values) + more))
    return rows, codes, len(seen)


def _split(numbers: Ints, tables: Sequence[pa.Table]) -> list[Ints]:
    return np.split(numbers, np.cumsum([len(table) for table in tables]))[:-1]


def match_domain(domain: pa.Table, tables: Sequence[pa.Table], missing: int) -> list[Ints]:
    """For each row of each table, the row of `domain` that equals it, or else `missing`."""
    _, codes, count = _row_codes([domain, *tables])
    place = np.full(count, missing, np.int64)
    place[codes[: len(domain)]] = np.arange(len(domain))
    return _split(place[codes[len(domain) :]], tables)


def find_keys(tables: Sequence[pa.Table]) -> tuple[pa.Table, list[Ints]]:
    """The different rows of the tables, and where each row of each table stands among them.

    They are sorted by value, so the order of any two keys says nothing about the rows or the other keys.
    """
    rows, codes, count = _row_codes(tables)
    example = np.zeros(count, np.int64)
    example[codes] = np.arange(len(codes))
    found = rows.take(example)
    order = pc.sort_indices(found, [(name, "ascending") for name in found.column_names]).to_numpy()
    place = np.zeros(count, np.int64)
    place[order] = np.arange(count)
    return found.take(order), _split(place[codes], tables)
