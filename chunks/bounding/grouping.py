"""Turns key columns into group numbers. NULL equals NULL, as in GROUP BY.

Privacy: one person can add many different keys, so their number never decides which passes are made.
"""

from collections.abc import Callable, Sequence, Sized
from itertools import accumulate, chain, pairwise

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


def encode_runs(values: Ints, step: int = 1) -> tuple[Ints, Ints]:
    """Like `encode`, counting in steps, and much quicker where equal values stand together."""
    starts = np.flatnonzero(run_begins(values))
    numbers, different = encode(pa.array(values[starts]))
    return np.repeat(numbers * step, np.diff(starts, append=len(values))), different.to_numpy()


def _dictionary_of(column: pa.Array | pa.ChunkedArray) -> pa.Array | None:
    """A coded column has one for all its parts, and no NULL among its codes: see `coded_keys`."""
    coded = pa.types.is_dictionary(column.type) and column.num_chunks
    return column.chunk(0).dictionary if coded else None


def _looked_up(column: pa.ChunkedArray, dictionary: pa.Array, numbers: Ints) -> Ints:
    """For a coded column, with a number for each entry of the dictionary."""
    found = np.empty(len(column), np.int64)
    for part, out in zip(column.chunks, _split(found, column.chunks), strict=True):
        if part.dictionary.buffers()[1].address != dictionary.buffers()[1].address:
            raise ValueError("The parts of a coded key have different dictionaries.")
        numbers.take(part.indices.to_numpy(), out=out, mode="clip")
    return found


def _split(numbers: Ints, parts: Sequence[Sized]) -> list[Ints]:
    ends = accumulate(map(len, parts), initial=0)
    return [numbers[start:end] for start, end in pairwise(ends)]


class _Listed:
    """Numbers values by the different ones of a public list. All others share the last number."""

    def __init__(self, listed: pa.Array | pa.ChunkedArray) -> None:
        self.own, self._values = encode(listed)
        self.count = len(self._values) + 1
        self._coded: tuple[pa.Array, Ints] | None = None

    def numbers(self, column: pa.Array | pa.ChunkedArray) -> Ints:
        if (dictionary := _dictionary_of(column)) is not None:
            self._coded = self._coded or (dictionary, self.numbers(dictionary))
            return _looked_up(column, *self._coded)
        # Even without rows, or one person's row would decide whether the whole list is hashed.
        places = pc.index_in(column.cast(self._values.type), self._values).fill_null(self.count - 1)
        return np.asarray(places).astype(np.int64)


def matcher(domain: pa.Table, missing: int) -> Callable[[pa.Table], Ints]:
    """Gives, for each row of a table, the row of `domain` that equals it, or else `missing`."""
    first, *others = map(_Listed, domain.columns)
    codes, count, cuts = first.own, first.count, []
    for listed in others:
        codes, count = codes * listed.count + listed.own, count * listed.count
        cuts.append(cut := _Listed(pa.array(codes)) if count > 4 * len(domain) + _SPARE_CODES else None)
        codes, count = (cut.own, cut.count) if cut else (codes, count)
    place = np.full(count, missing, np.int64)
    place[codes] = np.arange(len(domain))
    in_place = (place == np.arange(count)).all()

    def match(table: pa.Table) -> Ints:
        found = first.numbers(table.column(0))
        for listed, cut, column in zip(others, cuts, table.columns[1:], strict=True):
            found *= listed.count
            found += listed.numbers(column)
            found = cut.numbers(pa.array(found)) if cut else found
        return found if in_place else place.take(found)

    return match


def match_domain(domain: pa.Table, tables: Sequence[pa.Table], missing: int) -> list[Ints]:
    return list(map(matcher(domain, missing), tables))


def _encode_together(columns: Sequence[pa.ChunkedArray]) -> tuple[list[Ints], pa.Array]:
    """`encode` for several columns, of which the first gives the type. Some values may be unused."""
    type, coded = columns[0].type, [pa.types.is_dictionary(column.type) for column in columns]
    dictionary = next((each for each in map(_dictionary_of, columns) if each is not None), pa.array([], type))
    plain: list[list[pa.Array]] = [
        [] if is_coded else column.cast(type).chunks for column, is_coded in zip(columns, coded, strict=True)
    ]
    codes, values = encode(pa.chunked_array(chain([dictionary], *plain), type))
    found, start = [], len(dictionary)
    for column, is_coded in zip(columns, coded, strict=True):
        found.append(
            _looked_up(column, dictionary, codes) if is_coded else codes[start : start + len(column)]
        )
        start += len(column) * (not is_coded)
    return found, values


def number_keys(tables: Sequence[pa.Table]) -> tuple[pa.Table, list[Ints]]:
    """Different keys, and where each row of each table stands among them.

    Their order depends on everybody's rows, and a coded column may bring keys that no row has.
    """
    first, *others = (_encode_together(columns) for columns in zip(*(t.columns for t in tables), strict=True))
    codes, columns = first[0], [first[1]]
    for more, values in others:
        pairs = [own * len(values) + theirs for own, theirs in zip(codes, more, strict=True)]
        numbers, seen = encode(pa.chunked_array(pairs))
        earlier, own = np.divmod(seen.to_numpy(), len(values))
        codes, columns = _split(numbers, tables), [*(c.take(earlier) for c in columns), values.take(own)]
    return pa.table(columns, tables[0].column_names), codes


def by_value(keys: pa.Table) -> Ints:
    """The order in which any two keys say nothing about the rows or the other keys."""
    order: Ints = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
    return order


def find_keys(tables: Sequence[pa.Table]) -> tuple[pa.Table, list[Ints]]:
    """The different rows of tables that are not coded, sorted, and where each row stands among them."""
    keys, numbers = number_keys(tables)
    order, place = by_value(keys), np.empty(len(keys), np.int64)
    place[order] = np.arange(len(keys))
    return keys.take(order), [place[each] for each in numbers]
