"""Finds what serves each group's distinct count at rest: one stored count, or else a union of sketches.

It reads only public keys and levels, so a refusal here can come before the charge.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np

from chunks.querying.at_rest import Reading, RestRollupSource, Stack
from chunks.store.rest_cells import sketch_column
from mechanisms.arrays import Bools, Floats, Ints
from policy.errors import Refused
from rewriter.plan import CHUNK, Measure
from sketches.bitmap import STORED
from sketches.joint import MAX_RELATIVE_ERROR, describe_error, predicted_error

_HINT = (
    "Ask for one chunk, quarter or year of one seal, for all of a seal, or for any time without a filter or "
    "grouping by dimensions. Group by a dimension in place of filtering on several of its values."
)

Flipped = tuple[float, bytes]
"""A stored sketch: the chance that a bit was flipped, and its bits."""


@dataclass(frozen=True)
class Counted:
    """Groups that are one stored total, or are made of cells that add up. The rest is as in `RestMeasure`."""

    stack: Stack
    variance: Floats
    """For each of the groups that `stack` uses."""
    grid: int
    ones_of: int


@dataclass
class Coverage:
    counted: list[Counted] = field(default_factory=list)
    united: dict[int, list[Flipped]] = field(default_factory=dict)
    """By group, the sketches to unite."""


def cover(source: RestRollupSource, measure: Measure) -> Coverage:
    """A group that is in neither part has no cells at rest, or is never shown."""
    return source.remembered(("coverage", measure.name), lambda: _cover(source, measure))


def _cover(source: RestRollupSource, measure: Measure) -> Coverage:
    readings = [_once_each(each) for each in source.readings(measure, with_pool=False)]
    runs = np.bincount(np.concatenate([np.unique(each.group) for each in readings]), minlength=source.groups)
    wanted = runs > 0
    wanted[-1:] &= not source.hides_a_group
    found, alone = Coverage(), wanted & (runs == 1) & source.plan.apart
    counted: list[tuple[Reading, int]] = []
    for reading in (_of(each, alone) for each in readings):
        level = 0
        if len(reading.group) and reading.described.ones_of:
            # One level for the whole run, or a subject could count in it once for each level.
            fits = {
                each: _totals_in(reading, each, source.groups) == 1 for each in reading.described.variances
            }
            level = max(fits, key=lambda each: fits[each].sum())
            reading = _of(reading, fits[level])
        wanted[reading.group] = False
        counted.append((reading, level))
    found.counted = list(_stacked(source, counted))

    by_chunk: dict[int, list[tuple[date | None, Flipped | None]]] = defaultdict(list)
    found.united = {group: [] for group in np.flatnonzero(wanted).tolist()}
    for reading in (_of(each, wanted) for each in readings):
        described = reading.described
        united = [] if described.united is None else [described.united]
        for level in dict.fromkeys([*united, *sorted(described.flips, reverse=True)]):
            if len(reading.group):
                whole = _totals_in(reading, level, source.groups) > 0
                for group, chunk, sketch in _sketches(_of(reading, whole), level):
                    held = chunk and level == described.united and chunk.year not in described.left_years
                    by_chunk[group].append((chunk if held else None, sketch))
                reading = _of(reading, ~whole)
        if len(reading.group):
            raise _no_sketch(measure)
    for group, parts in by_chunk.items():
        for union in sorted(source.unions, key=lambda each: each.first - each.end):
            others = [part for part in parts if not (part[0] and union.first <= part[0] < union.end)]
            if (
                len(parts) - len(others) == union.parts
            ):  # It holds these pairs of run and chunk, and no other.
                parts = [*others, (None, (union.chance, union.bits))]
        found.united[group] = [sketch for _, sketch in parts if sketch]
        if len(found.united[group]) < len(parts):
            raise _no_sketch(measure)
    for chances in {tuple(sorted(q for q, _ in sketches)) for sketches in found.united.values()}:
        if (error := predicted_error(STORED, chances)) > MAX_RELATIVE_ERROR:
            raise Refused(
                f"{measure.label} would have to unite {len(chances):,} noisy sketches. Its error would be "
                f"{describe_error(error)}, and the limit is {MAX_RELATIVE_ERROR:.0%}.",
                _HINT,
            )
    return found


def _stacked(source: RestRollupSource, counted: list[tuple[Reading, int]]) -> Iterator[Counted]:
    """No group is in two of the readings."""
    kinds, variance = defaultdict(list), np.zeros(source.groups)
    for reading, level in (each for each in counted if len(each[0].group)):
        if reading.described.ones_of:
            used, first = np.unique(reading.group, return_index=True)
            total = reading.cells.level(level).place[reading.cell[first]]
            part = used, reading.cells.ones(reading.term.stored, level)[total][:, None]
            variance[used] = sum(each.variances[level] for each in source.noises(reading))
        else:
            part = reading.group, reading.values()[:, :1]
            variance[reading.group] = source.variances([reading])[reading.group]
        kinds[reading.described.grid, reading.described.ones_of].append(part)
    for (grid, ones_of), parts in kinds.items():
        stack = Stack(parts)
        yield Counted(stack, variance[stack.used], grid, ones_of)


def _no_sketch(measure: Measure) -> Refused:
    return Refused(
        f"The sealed counts for {measure.label} don't add up to these groups, as a value may be in several "
        "of them, and no sketch was kept that could unite them.",
        _HINT,
    )


def _once_each(reading: Reading) -> Reading:
    count = len(reading.cells.table)
    group, cell = np.divmod(np.unique(reading.group * count + reading.cell), count)
    return replace(reading, group=group, cell=cell)


def _of(reading: Reading, groups: Bools) -> Reading:
    kept = groups[reading.group]
    return replace(reading, group=reading.group[kept], cell=reading.cell[kept])


def _totals_in(reading: Reading, level: int, groups: int) -> Ints:
    """How many of the level's totals make up each group: 0 if it cuts through one."""
    margin = reading.cells.level(level)
    pairs, cells = np.unique(
        reading.group * len(margin.sizes) + margin.place[reading.cell], return_counts=True
    )
    group, total = np.divmod(pairs, len(margin.sizes))
    cuts = np.bincount(group, cells < margin.sizes[total], groups)
    return np.asarray(np.bincount(group, minlength=groups) * (cuts == 0))


def _sketches(reading: Reading, level: int) -> list[tuple[int, date | None, Flipped | None]]:
    """For each of the level's totals in each group: the group, a chunk of it, and any sketch of it."""
    table, total = reading.cells.table, reading.cells.level(level).place[reading.cell]
    chance, found = reading.described.flips.get(level), []
    for row in np.unique(reading.group * len(table) + total, return_index=True)[1].tolist():
        sketch = None
        if chance is not None:
            sketch = chance, table[sketch_column(reading.term.stored, level)][total[row]].as_py()
        found.append((int(reading.group[row]), table[CHUNK][reading.cell[row]].as_py(), sketch))
    return found
