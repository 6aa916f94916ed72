"""The cells that a rollup has at rest: every combination of its chunks and of its dimensions' listed values.

Privacy: the grid, its order and its levels follow from the policy, public tables, the run's period and keys
that were selected privately. Each exact cell goes to one cell of the grid by its own keys alone, which raises
no subject's L1 norm. A value that is not listed goes to its dimension's pooled cell, so totals stay whole.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import encode, find_keys, match_domain
from chunks.sealing.band_edges import to_edges
from mechanisms.arrays import Ints
from policy.calendar import Grain, chunk_of
from policy.errors import Refused
from rewriter.plan import CHUNK, pooled_column

MAX_CELLS = 1_000_000
_TIMES = ("chunk", "quarter", "year", "run")


@dataclass(frozen=True)
class Axis:
    name: str
    listed: pa.Table
    """Its values. Those of a dimension that is made of time stand beside their CHUNK."""
    pools: bool
    selected: int = 0
    """How many of the last values this seal selected privately."""
    reused: int = 0
    """How many before those were selected by earlier seals."""
    banded: bool = False
    """Its values are `band_edges`."""


@dataclass(frozen=True)
class Level:
    """The cells merged to coarser time and fewer dimensions."""

    time: str
    dimensions: frozenset[str]
    place: Ints
    """For each cell, the number of its total."""
    count: int

    def refines(self, other: "Level") -> bool:
        return _TIMES.index(self.time) <= _TIMES.index(other.time) and self.dimensions >= other.dimensions


class Grid:
    def __init__(self, rollup: str, time: Axis, dimensions: Sequence[Axis]) -> None:
        self._rollup = rollup
        self._axes = axes = [time, *dimensions]
        self._values = [find_keys([axis.listed.select([axis.name])])[0] for axis in axes]
        self._codes = codes = np.zeros((1, 0), np.int64)
        for axis, values in zip(axes, self._values, strict=True):
            if axis is time or CHUNK not in axis.listed.column_names:
                cell, code = np.divmod(
                    _counting(len(codes) * (len(values) + axis.pools), rollup), len(values) + axis.pools
                )
            else:
                cell, code = self._by_chunk(axis, values, rollup)
            self._codes = codes = np.column_stack((codes[cell], code))
        self.count = len(codes)

    def _by_chunk(self, axis: Axis, values: pa.Table, rollup: str) -> tuple[Ints, Ints]:
        """Pairs each cell so far with the values that its chunk can have. Pooled time has only the pool.

        So has every chunk, if a filter leaves none of them a value: a grid is never empty.
        """
        chunks = len(self._values[0])
        [chunk] = match_domain(self._values[0], [axis.listed.select([CHUNK])], -1)
        [code] = match_domain(values, [axis.listed.select([axis.name])], -1)
        pools = np.arange(
            0 if axis.pools or not np.isin(chunk, self._codes[:, 0]).any() else chunks, chunks + 1
        )
        pairs = pa.table(
            {"chunk": np.append(chunk, pools), "code": np.append(code, [len(values)] * len(pools))}
        )
        cells = pa.table({"chunk": self._codes[:, 0], "cell": np.arange(len(self._codes))})
        _counting(len(cells) // max(chunks, 1) * int((chunk >= 0).sum()), rollup)
        joined = cells.join(pairs, "chunk", join_type="inner").sort_by(
            [("cell", "ascending"), ("code", "ascending")]
        )
        return joined["cell"].to_numpy(), joined["code"].to_numpy()

    @property
    def keys(self) -> pa.Table:
        """For each cell, CHUNK and the dimensions, which are NULL where their `pooled_column` is set."""
        columns = {}
        for axis, values, code in zip(self._axes, self._values, self._codes.T, strict=True):
            pooled = code == len(values)
            columns[axis.name] = values[axis.name].take(pa.array(code, mask=pooled))
            columns[pooled_column(axis.name)] = pooled
        return pa.table(columns)

    def place(self, exact: pa.Table) -> Ints:
        """For each exact cell, the one that it goes to."""
        for axis in (each for each in self._axes if each.banded):
            edges = to_edges(exact[axis.name], axis.listed[axis.name])
            exact = exact.set_column(exact.column_names.index(axis.name), axis.name, edges)
        codes = [
            match_domain(values, [exact.select(values.column_names)], len(values))[0]
            for values in self._values
        ]
        for axis, values, code in zip(self._axes[1:], self._values[1:], codes[1:], strict=True):
            if CHUNK in axis.listed.column_names:
                code[codes[0] == len(self._values[0])] = len(values)
        names = [axis.name for axis in self._axes]
        [place] = match_domain(pa.table(list(self._codes.T), names), [pa.table(codes, names)], -1)
        if (place < 0).any():
            raise Refused(
                f"Nothing was changed: the rollup {self._rollup} has a value that is no longer public.",
                "Ingest the rows that its public tables had when it was sealed, and try again.",
            )
        return place

    @cached_property
    def levels(self) -> list[Level]:
        return levels_of(self.keys, [axis.name for axis in self._axes[1:]])

    @cached_property
    def chunk_level(self) -> int:
        """The level with one total for each chunk that has cells."""
        chunks = len(np.unique(self._codes[:, 0]))
        return next(
            n for n, level in enumerate(self.levels) if level.time == "chunk" and level.count == chunks
        )


def levels_of(keys: pa.Table, dimensions: Sequence[str]) -> list[Level]:
    """The cells first, and then every different way to keep all, two, one or none of the dimensions."""
    subsets = [dimensions, *(each for size in (2, 1, 0) for each in itertools.combinations(dimensions, size))]
    periods = {time: periods_of(keys, time) for time in _TIMES}
    codes = {name: encode(keys[name].combine_chunks())[0] for name in dimensions}
    codes = {name: 2 * code + keys[pooled_column(name)].to_numpy() for name, code in codes.items()}
    found: list[Level] = []
    for time, kept in itertools.product(_TIMES, dict.fromkeys(map(frozenset, subsets))):
        place = periods[time]
        for code in (codes[name] for name in dimensions if name in kept):
            place = encode(pa.array(place * (int(code.max()) + 1) + code))[0]
        level = Level(time, kept, place, int(place.max()) + 1)
        if not any(each.refines(level) and each.count == level.count for each in found):
            found.append(level)
    return found


def periods_of(keys: pa.Table, time: str) -> Ints:
    """For each cell, the number of its chunk, quarter, year or run. Pooled time has one of its own."""
    if time == "run":
        return np.zeros(len(keys), np.int64)
    grain: Grain = "day" if time == "chunk" else "quarter" if time == "quarter" else "year"
    chunks = keys[CHUNK].combine_chunks().dictionary_encode()
    starts = pa.array([chunk_of(chunk, grain) for chunk in chunks.dictionary.to_pylist()], pa.date32())
    return encode(starts.take(chunks.indices))[0]


def _counting(cells: int, rollup: str) -> Ints:
    if cells > MAX_CELLS:
        raise Refused(
            f"Nothing was sealed: the rollup {rollup} has over {MAX_CELLS:,} cells, and each needs noise.",
            "Seal less time at once, or split it into rollups of fewer dimensions. Leave out a dimension "
            "that follows from another, such as a city's country: a query can join that from a public table. "
            "`noise: query` stores it exact, which gives its rows away to whoever holds HOME.",
        )
    return np.arange(cells)
