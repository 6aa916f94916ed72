"""Turns key columns into group numbers. NULL equals NULL, as in GROUP BY.

Privacy: one person can add many different keys, so their number never decides which passes are made.
"""

from collections.abc import Iterator, Sequence, Sized
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunks.bounding.tally import run_begins
from mechanisms.arrays import Ints
from policy.types import SqlType

_SPARE_CODES = 2**16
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


def encode_runs(values: Ints) -> tuple[Ints, Ints]:
    """Like `encode`, and much quicker where equal values stand together, as one person's rows do."""
    starts = np.flatnonzero(run_begins(values))
    numbers, different = encode(pa.array(values[starts]))
    return np.repeat(numbers, np.diff(starts, append=len(values))), different.to_numpy()


def _own_codes(column: pa.ChunkedArray, type: pa.DataType) -> Iterator[tuple[Ints, pa.Array]]:
    """Parts of the column as numbers, each with the values that they stand for. Some may be unused."""
    if not pa.types.is_dictionary(column.type):
        yield encode(column if column.type == type else column.cast(type))
        return
    for part in column.chunks:
        values, own = part.dictionary.cast(type), part.indices
        if own.null_count:
            own = own.cast(pa.int64()).fill_null(len(values))
            values = pa.concat_arrays([values, pa.nulls(1, type)])
        yield own.to_numpy(), values


class _Codes:
    """Numbers the values of several columns alike. `written` gives each entry's number."""

    def __init__(self, columns: Sequence[pa.ChunkedArray]) -> None:
        type = columns[0].type.value_type if pa.types.is_dictionary(columns[0].type) else columns[0].type
        parts = [part for column in columns for part in _own_codes(column, type)]
        merged, self.values = encode(pa.chunked_array([values for _, values in parts], type))
        places = _split(merged, [values for _, values in parts])
        self.parts = [(own, place) for (own, _), place in zip(parts, places, strict=True)]

    def written(self, renumbered: Ints | None = None) -> Ints:
        owns = [own for own, _ in self.parts]
        codes = np.empty(sum(map(len, owns)), np.int64)
        for (own, place), out in zip(self.parts, _split(codes, owns), strict=True):
            (place if renumbered is None else renumbered[place]).take(own, out=out, mode="clip")
        return codes


def _column_codes(tables: Sequence[pa.Table]) -> Iterator[_Codes]:
    return (_Codes([table.column(n) for table in tables]) for n in range(tables[0].num_columns))


def _cut_to_first(rows: int, codes: Ints) -> tuple[Ints, int]:
    """Gives one number to all the codes above those of the first rows. Also gives a limit on the numbers."""
    other = int(codes[:rows].max(initial=-1)) + 1
    return np.minimum(codes, other, out=codes), other + 1


def _split(numbers: Ints, parts: Sequence[Sized]) -> list[Ints]:
    ends = accumulate(map(len, parts), initial=0)
    return [numbers[start:end] for start, end in pairwise(ends)]


def match_domain(domain: pa.Table, tables: Sequence[pa.Table], missing: int) -> list[Ints]:
    """For each row of each table, the row of `domain` that equals it, or else `missing`."""
    if domain.num_columns == 1 and len(domain) and not pa.types.is_dictionary(domain.column(0).type):
        coded = _Codes([table.column(0) for table in (domain, *tables)])
        own, codes = coded.parts[0]
        place = np.full(len(coded.values), missing, np.int64)
        place[codes[own]] = np.arange(len(domain))
        return _split(coded.written(place)[len(domain) :], tables)
    columns = (_cut_to_first(len(domain), each.written()) for each in _column_codes([domain, *tables]))
    codes, count = next(columns)
    for more, size in columns:
        codes, count = codes * size + more, count * size
        if count > 4 * len(domain) + _SPARE_CODES:
            codes, count = _cut_to_first(len(domain), encode(pa.array(codes))[0])
    place = np.full(count, missing, np.int64)
    place[codes[: len(domain)]] = np.arange(len(domain))
    return _split(place[codes[len(domain) :]], tables)


def find_keys(tables: Sequence[pa.Table]) -> tuple[pa.Table, list[Ints]]:
    """The different rows of the tables, and where each row of each table stands among them.

    They are sorted by value, so the order of any two keys says nothing about the rows or the other keys.
    """
    if tables[0].num_columns == 1:
        coded = _Codes([table.column(0) for table in tables])
        seen = np.zeros(len(coded.values), np.bool_)
        for own, codes in coded.parts:
            seen[codes[np.bincount(own, minlength=len(codes)) > 0]] = True
        used = np.flatnonzero(seen)
        found, place = _sorted(pa.table([coded.values.take(used)], tables[0].column_names), used, len(seen))
        return found, _split(coded.written(place), tables)
    first, *others = _column_codes(tables)
    codes, columns = first.written(), [first.values]
    for coded in others:
        size = len(coded.values)
        codes, seen = encode(pa.array(codes * size + coded.written()))
        earlier, own = np.divmod(seen.to_numpy(), size)
        columns = [*(column.take(earlier) for column in columns), coded.values.take(own)]
    count = len(columns[0])
    found, place = _sorted(pa.table(columns, tables[0].column_names), np.arange(count), count)
    return found, _split(place[codes], tables)


def _sorted(found: pa.Table, used: Ints, count: int) -> tuple[pa.Table, Ints]:
    """`found` has a row for each of the codes `used`. Gives it sorted, and the place of each code in it."""
    order = pc.sort_indices(found, [(name, "ascending") for name in found.column_names]).to_numpy()
    place = np.zeros(count, np.int64)
    place[used[order]] = np.arange(len(used))
    return found.take(order), place
