"""A release's exact, clipped totals by group, over open rows and sealed cells. Nothing here is noisy yet.

Privacy: what `OpenPart` takes from a subject follows from that subject's rows alone. So the totals are the
same however the subjects are shared out among cores.
"""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chunks.bounding.clipping import add_by, merge_histograms
from chunks.bounding.grouping import arrow_type, by_value, encode, matcher, number_keys
from chunks.bounding.picking import Picker
from chunks.bounding.slicing import shared_out
from chunks.bounding.tally import FEW_GROUPS
from chunks.querying import gather_sql
from chunks.querying.open_part import Entries, OpenPart
from chunks.querying.sealed_part import SealedPart, UnpackedCells
from chunks.store.cell_format import unpack_histogram
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bins import last_bin
from mechanisms.bounds import ladder, rung_counts
from rewriter.facts import SKETCH_KEY
from rewriter.plan import Measure, Release
from sketches.bitmap import STORED, bit_positions, unpack_bits
from sketches.hashing import hash_values
from sketches.sketch import key_id

A = TypeVar("A")
B = TypeVar("B")

_BITS_FOR_THE_CACHE, _FEW_KEYS = 2, 10_000
"""Many rows are quicker in more parts than cores, unless each part has to match many keys."""
_MOST_PLACES = 2**19
_SKETCH_BITS = STORED.precision << STORED.b


class Gathered:
    """Reads a release's rows and cells, and gives their clipped totals.

    `bound` is that of the open rows, and None without them. `lift` raises the bounds of the sealed cells
    by so many bands (`mechanisms.bands`).
    """

    keys: pa.Table
    """The domain's rows, or the candidate private keys, which only `keep` sorts. No columns without keys."""
    groups: int
    """One more than there are keys if the last group pools the undeclared ones; 1 without keys."""

    def __init__(
        self,
        release: Release,
        domain: pa.Table | None,
        *,
        fetch: Callable[[str], pa.Table],
        secret: Callable[[str], bytes],
        unpacked: UnpackedCells,
        ungrouped: bool = False,
        cores: int = 1,
    ) -> None:
        """`ungrouped` is for a release that `gather_sql.only_adds_up`. No query may steer it or `cores`."""
        self._release, self._pool = release, ThreadPoolExecutor(cores)
        self._secret, self._sketch_key = secret, release.sealed.sketch_key if release.sealed else SKETCH_KEY
        shared = [measure for measure in release.measures if not gather_sql.has_own_scan(measure)]
        queries: dict[str | Measure, str] = {}
        if release.rows_sql is not None:
            if shared or (release.keys and domain is None):
                queries["totals"] = (gather_sql.open_rows if ungrouped else gather_sql.open_totals)(
                    release, shared
                )
            for measure in filter(gather_sql.has_own_scan, release.measures):
                queries[measure] = gather_sql.open_entries(release, measure, secret("pick"))
        tables = [fetch(sql) for sql in queries.values()]
        sealed = release.sealed if release.sealed and release.sealed.grids else None
        cells = [fetch(gather_sql.sealed_totals(release, sealed))] if sealed else []

        bits = (cores - 1).bit_length()
        has_rows = ungrouped or any(measure.kind == "histogram" for measure in release.measures)
        if bits and has_rows and (domain is None or len(domain) <= _FEW_KEYS):
            bits = max(bits, _BITS_FOR_THE_CACHE)
        split = [shared_out(table, "subject", bits) if bits else [table] for table in tables]
        *shares, grouped_cells = self._group([*map(list, zip(*split, strict=True)), cells], domain)
        self._unsorted = bool(release.keys) and domain is None
        drops = bool(release.keys) and domain is not None and self.groups == len(self.keys)
        # Which private keys there are is no public fact.
        few = (domain is not None or not release.keys) and self.groups <= FEW_GROUPS
        pools = release.keys and self.groups > len(self.keys) and not ungrouped
        picker = Picker(self.keys, secret("pick")) if queries else None

        def in_domain(entries: Entries) -> Entries:
            return entries.where(entries.group < self.groups) if drops else entries

        def part(entries: list[Entries]) -> OpenPart:
            assert picker
            found = dict(zip(queries, entries, strict=True))
            if totals := found.get("totals"):
                totals = in_domain(
                    totals.tallied(shared, self.groups + drops, few=few) if ungrouped else totals
                )
            scans = {each.name: in_domain(own) for each, own in found.items() if isinstance(each, Measure)}
            names = [each.name for each in shared]
            return OpenPart(totals, names, scans, self.groups, self.groups - 1 if pools else None, picker)

        self._open = self._each(part, shares)
        """The open rows, in parts that the cores share. No subject is in two."""
        self._sealed: SealedPart | None = None
        if sealed:
            names = [each.name for each in release.measures]
            self._sealed = SealedPart(sealed, names, in_domain(grouped_cells[0]), self.groups, unpacked)

    def _each(self, step: Callable[[A], B], parts: Sequence[A]) -> list[B]:
        return list((self._pool.map if len(parts) > 1 else map)(step, parts))

    def _group(self, shares: list[list[pa.Table]], domain: pa.Table | None) -> list[list[Entries]]:
        """Settles `keys` and `groups`, and replaces the tables' key columns by group numbers.

        Keys outside the domain share the number after its last.
        """
        release = self._release
        if not release.keys:
            self.keys, self.groups = pa.table({}), 1
            return [[Entries(table, np.zeros(len(table), np.int64)) for table in share] for share in shares]
        schema = pa.schema([(key.name, arrow_type(key.type)) for key in release.keys])

        def keyed(table: pa.Table) -> pa.Table:
            return pa.table(table.columns[: len(schema)], schema.names)

        def entries(table: pa.Table, group: Ints) -> Entries:
            return Entries(table.select(range(len(schema), table.num_columns)), group)

        if domain is None:
            self.keys, numbers = number_keys([schema.empty_table(), *map(keyed, chain(*shares))])
            self.groups, groups = len(self.keys), iter(numbers[1:])
            return [[entries(table, next(groups)) for table in share] for share in shares]
        named = set(schema.names) <= set(domain.column_names)
        self.keys = domain  # The same table where it can be, as answers keep what they work out from it.
        if domain.schema != schema:
            self.keys = pa.table((domain.select(schema.names) if named else domain).columns, schema=schema)
        pools = release.domain is not None and not release.domain.complete
        self.groups = len(domain) + pools
        if not any(shares):  # The plan reads no table, as when all its cells are at rest.
            return [[] for _ in shares]
        match = matcher(self.keys, len(domain))

        def matched(share: list[pa.Table]) -> list[Entries]:
            return [entries(table, match(keyed(table))) for table in share]

        return [*self._each(matched, shares[:-1]), matched(shares[-1])]

    def key_weights(self, max_weight: int, max_groups: int) -> Ints:
        """Each group's weight for key selection.

        The limits apply to open rows. A seal gave each subject WEIGHT_UNIT over SEALED_MAX_CELLS cells.
        One subject can bring any number of candidates whose weight is 0, so those must never be selected.
        """
        weights = np.zeros(self.groups, np.int64)
        for own in self._each(lambda part: part.key_weights(max_weight, max_groups), self._open):
            weights += own
        if self._sealed:
            weights += self._sealed.key_weights()
        return weights

    def keep(self, mask: Bools) -> None:
        """Keeps only the marked groups. The rows of the others no longer count in any subject's norm."""
        kept, place = np.flatnonzero(mask), np.full(len(mask), -1)
        if self._unsorted:  # Not before, or a person's own keys would take the time of a sort.
            kept = kept[by_value(self.keys.take(kept))]
        place[kept], self.groups, self._unsorted = np.arange(len(kept)), len(kept), False
        if self._release.keys:
            self.keys = self.keys.take(kept[kept < len(self.keys)])
        self._open = self._each(lambda part: part.regroup(place, self.groups, self.keys), self._open)
        self._sealed = self._sealed and self._sealed.regroup(place, self.groups)

    def combining(self, name: str, terms: Sequence[tuple[Measure, Floats]]) -> Self:
        """Of open rows alone, with a sum `name`: other measures, each times a public factor by group."""
        if self._sealed or not self._open:
            raise ValueError("Sealed cells were clipped one measure at a time.")
        combined = copy.copy(self)
        combined._open = self._each(lambda part: part.combining(name, terms), self._open)
        return combined

    def norms(self, measure: Measure, norm: int) -> Floats:
        """Each subject's norm over open rows. Distinct counts have pairs and histograms rows, in any norm."""
        return np.concatenate([np.zeros(0), *(part.norms(measure, norm) for part in self._open)])

    def rung_counts(self, measure: Measure, norm: int, whole: bool) -> Ints:
        counts = self._each(lambda part: rung_counts(part.norms(measure, norm), whole), self._open)
        return sum(counts, np.zeros(len(ladder(whole)), np.int64))

    def sums(
        self, measure: Measure, bound: float | None, norm: int, bands: int = 1, lift: int = 0
    ) -> list[tuple[Ints, Fraction]]:
        """Integer totals by band and group, each with its unit. The measure is the sum of their products.

        For a distinct count or a histogram they count values or rows, over all groups as one.
        """
        own = self._each(lambda part: part.sums(measure, _needed(bound), norm, bands), self._open)
        parts = [(np.sum([totals for totals, _ in own], axis=0), own[0][1])] if own else []
        return parts + (list(self._sealed.sums(measure, bands, lift)) if self._sealed else [])

    def people_in_many(self, measure: Measure, most: int) -> Ints:
        """Of open rows, unclipped: each group's people, and last those who are in over `most` groups."""
        own = self._each(lambda part: part.people_in_many(measure, most), self._open)
        return sum(own, np.zeros(self.groups + 1, np.int64))

    def distinct(self, measure: Measure, bound: int | None, lift: int = 0) -> Ints:
        """The exact count on open rows alone. With exact cells, the ones in the union of the sketches."""
        if self._open and not self._sealed:
            group, values = self.kept_values(measure, int(_needed(bound)))
            pairs = pc.unique(pa.array(encode(values)[0] * self.groups + group)).to_numpy()
            return np.bincount(pairs % max(self.groups, 1), minlength=self.groups)
        ones = np.zeros(self.groups, np.int64)
        for each, parts in self._positions(measure, bound, lift, self._stored_bits).items():
            ones[each] = _count_ones(parts)
        return ones

    def kept_values(self, measure: Measure, bound: int) -> tuple[Ints, pa.ChunkedArray]:
        """The groups and values of each subject's first `bound` pairs in the open rows."""
        groups, values = zip(
            *self._each(lambda part: part.kept_values(measure, bound), self._open), strict=True
        )
        return np.concatenate(groups), pa.chunked_array(
            list(chain(*(v.chunks for v in values))), values[0].type
        )

    def sketch_bits(
        self,
        measure: Measure,
        bound: int | None,
        lift: int = 0,
        place: Callable[[pa.Array], Ints] | None = None,
    ) -> Callable[[int], Ints]:
        """Gives a group's set bits, with repeats: as they are stored, or on open rows alone by `place`."""
        if place and self._sealed:
            raise ValueError("Sealed bitmaps were placed at the seal.")
        positions = self._positions(measure, bound, lift, place or self._stored_bits)
        return lambda group: np.concatenate([np.zeros(0, np.int64), *positions.get(group, ())])

    def sketch_key_id(self) -> str:
        return key_id(self._secret(self._sketch_key))

    def _stored_bits(self, values: pa.Array) -> Ints:
        return bit_positions(hash_values(values, self._secret(self._sketch_key)), STORED)

    def _positions(
        self, measure: Measure, bound: int | None, lift: int, place: Callable[[pa.Array], Ints]
    ) -> dict[int, list[NDArray[Any]]]:
        positions = self._sealed.cells(measure, unpack_bits, lift) if self._sealed else {}
        if self._open:
            group, values = self.kept_values(measure, int(_needed(bound)))
            codes, different = encode(values)
            bits = place(different)[codes]
            for each, rows in enumerate(_rows_by_group(group, self.groups)):
                positions.setdefault(each, []).append(bits[rows])
        return positions

    def histograms(self, measure: Measure, bound: float | None, lift: int = 0) -> list[tuple[Ints, Ints]]:
        """For each group, the sorted bins that have any weight, and their weights."""
        if self._unsorted:  # A subject's weights are rounded in the order of the groups.
            raise ValueError("The order of the candidate keys depends on other people: `keep` comes first.")
        if not (self._open or self._sealed):
            return [(np.zeros(0, np.int64), np.zeros(0, np.int64))] * self.groups
        parts = self._sealed.cells(measure, unpack_histogram, lift) if self._sealed else {}
        own = self._each(
            lambda part: _by_group_and_bin(
                *part.weighted_bins(measure, _needed(bound)), self.groups, measure.bits
            ),
            self._open,
        )
        if own:
            group, bins, weights = map(np.concatenate, zip(*own, strict=True))
            for each, rows in enumerate(_rows_by_group(group, self.groups)):
                parts.setdefault(each, []).append(np.stack((bins[rows], weights[rows])))
        return [merge_histograms(parts.get(each, [])) for each in range(self.groups)]


def _needed(bound: float | None) -> float:
    if bound is None:
        raise ValueError("Open rows are never totalled without a bound.")
    return float(bound)


def _rows_by_group(group: Ints, groups: int) -> list[Ints]:
    """Of the empty groups too, so that a person who is alone in a group adds no step."""
    order = np.argsort(group.astype(np.min_scalar_type(groups)), kind="stable")  # a radix sort if small
    return np.split(order, np.cumsum(np.bincount(group, minlength=groups)))[:-1]


def _by_group_and_bin(
    group: Ints, bins: Ints, weights: Ints, groups: int, bits: int
) -> tuple[Ints, Ints, Ints]:
    """Adds up equal entries in one pass, where all possible bins are few enough: no value may decide that."""
    last = last_bin(bits)
    span = 2 * last + 1
    if groups * span > _MOST_PLACES:
        return group, bins, weights
    place = group * span
    place += bins
    place += last
    totals = add_by(place, weights, groups * span)
    used = np.flatnonzero(totals > 0)
    return used // span, used % span - last, totals[used]


def _count_ones(parts: list[NDArray[Any]]) -> int:
    positions = np.concatenate(parts, dtype=np.intp)
    if len(positions) < 256:
        return len(set(positions.tolist()))
    bitmap = np.zeros(_SKETCH_BITS, np.bool_)
    bitmap[positions] = True
    return int(np.count_nonzero(bitmap))
