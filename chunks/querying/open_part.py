"""What subjects add to a release through their open rows, before and after clipping."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from chunks.bounding import clipping
from chunks.bounding.grouping import encode_runs
from chunks.bounding.picking import Picker
from chunks.bounding.tally import Tally, as_doubles, limbs_of
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bins import bin_of
from mechanisms.grid import grid_of
from policy.lazy import lazy
from rewriter.plan import Measure


@dataclass(frozen=True)
class Entries:
    """The rows of a scan, and the group of each."""

    table: pa.Table
    group: Ints
    labels: Ints | None = None
    """The value of `subject`, if it was computed already."""

    def numbers(self, column: str) -> NDArray[Any]:
        own = self.table[column]
        values: NDArray[Any] = as_doubles(own) if pa.types.is_decimal(own.type) else own.to_numpy()
        return values

    def where(self, mask: Bools) -> "Entries":
        """It copies even where nothing is dropped, or one person's entry could decide that work."""
        labels = None if self.labels is None else self.labels[mask]
        bits = pa.py_buffer(np.packbits(mask, bitorder="little"))  # 20 times as quick as `pa.array`
        kept = pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])
        columns = [column.combine_chunks().filter(kept) for column in self.table.columns]
        return Entries(pa.table(columns, self.table.column_names), self.group[mask], labels)

    def tallied(self, measures: Sequence[Measure], groups: int, *, few: bool) -> "Entries":
        """From `gather_sql.open_rows`, what `open_totals` gives. `few` must follow from public facts."""
        key, ids = encode_runs(self.numbers("subject"), step=groups)
        key += self.group
        tally = Tally(key, len(ids) * groups if few else None, adds=any(m.kind == "sum" for m in measures))
        subject = tally.keys // groups
        columns: dict[str, Ints | Floats] = {"subject": ids[subject]}
        for index, measure in enumerate(measures):
            name = f"a{index}"
            if measure.kind == "sum":
                columns[name] = tally.sum(limbs_of(self.table[name]))
            else:
                counts = tally.count(self.table[name]) if name in self.table.column_names else tally.sizes
                columns[name] = np.minimum(counts, 1) if measure.kind == "people" else counts
        return Entries(pa.table(columns), tally.keys - subject * groups, subject)

    def regroup(self, place: Ints) -> "Entries":
        """Renumbers the groups, and drops those whose new number is negative."""
        group = place[self.group]
        return Entries(self.table, group, self.labels).where(group >= 0)

    @lazy
    def subject(self) -> Ints:
        """Numbers the subjects from 0. The numbers shift with other people, so never hash them."""
        return encode_runs(self.numbers("subject"))[0] if self.labels is None else self.labels

    @lazy
    def subjects(self) -> int:
        return int(self.subject.max(initial=-1)) + 1

    @lazy
    def sizes(self) -> Ints:
        """How many entries each subject has."""
        return np.bincount(self.subject)


@dataclass
class OpenPart:
    totals: Entries | None
    """From `gather_sql.open_totals`, for the measures `shared`."""
    shared: Sequence[str]
    scans: Mapping[str, Entries]
    """From `gather_sql.open_entries`, by measure."""
    groups: int
    pool: int | None
    """The group in which one subject may have several totals, one for each undeclared key."""
    picker: Picker
    _amounts: dict[str, tuple[Ints, Ints, Ints | Floats]] = field(default_factory=dict)
    _powers: dict[tuple[str, int], Floats] = field(default_factory=dict)
    _pairs: dict[str, Entries] = field(default_factory=dict)

    def regroup(self, place: Ints, groups: int, keys: pa.Table) -> "OpenPart":
        scans = {name: entries.regroup(place) for name, entries in self.scans.items()}
        pool = None if self.pool is None else int(place[self.pool])
        totals = self.totals and self.totals.regroup(place)
        return OpenPart(totals, self.shared, scans, groups, pool, replace(self.picker, keys=keys))

    def combining(self, name: str, terms: Sequence[tuple[Measure, Floats]]) -> "OpenPart":
        """With a further sum. Each of its entries follows from the same subject's entries in that group."""
        entries = self.totals
        assert entries is not None
        values = np.zeros(len(entries.group))
        for measure, factors in terms:
            values += factors[entries.group] * entries.numbers(self._column(measure))
        table = entries.table.append_column(f"a{len(self.shared)}", pa.array(values))
        totals = Entries(table, entries.group, entries.subject)
        return replace(self, totals=totals, shared=[*self.shared, name], _amounts={}, _powers={})

    def key_weights(self, max_weight: int, max_groups: int) -> Ints:
        entries = self.totals
        assert entries is not None
        weights = clipping.key_weights(entries.subject, partial(self._order, entries), max_groups)
        return clipping.add_by(entries.group, np.minimum(weights, max_weight), self.groups)

    def _order(self, entries: Entries, rows: Ints) -> list[pa.Array | Ints]:
        """The `clipping.Order` in which a subject keeps their groups or values."""
        table, group = entries.table.take(rows), entries.group[rows]
        own = dict(zip(table.column_names, table.columns, strict=True))
        rank = own["rank"] if "rank" in own else self.picker.ranks(own["subject"].to_numpy(), group)
        # Ties go by the keys' values, as a candidate's number depends on other people. The pool has none.
        keys = self.picker.keys
        values = keys.take(pa.array(group, mask=group >= len(keys))).columns if keys.num_columns else []
        return [rank, *values, group >= len(keys), *([own["value"]] if "value" in own else [])]

    def norms(self, measure: Measure, norm: int) -> Floats:
        if measure.kind == "distinct":
            return self._pairs_of(measure).sizes.astype(np.float64)
        if measure.kind == "histogram":
            return self.scans[measure.name].sizes.astype(np.float64)
        powers = self._powers_of(measure, norm)
        return powers if norm == 1 else np.sqrt(powers)

    def sums(self, measure: Measure, bound: float, norm: int, bands: int) -> tuple[Ints, Fraction]:
        groups = self.groups if measure.adds_up else 1
        if bound == 0:
            return np.zeros((bands, groups), np.int64), Fraction(1)
        norms = self.norms(measure, norm)
        if measure.adds_up:
            (subject, group, values), powers = self._amounts_of(measure), self._powers_of(measure, norm)
        else:
            subject, group = np.arange(len(norms)), np.zeros(len(norms), np.int64)
            values = powers = norms
        grid = grid_of(bound, counting=measure.kind != "sum")
        units = clipping.clip(subject, values, powers, bound, norm, grid)
        return clipping.add_in_bands(subject, group, units, norms / bound, bands, groups), Fraction(2) ** grid

    def people_in_many(self, measure: Measure, most: int) -> Ints:
        _, group, values = self._amounts_of(measure)
        in_groups = clipping.add_by(group, values.astype(np.int64), self.groups)
        return np.append(in_groups, np.count_nonzero(self.norms(measure, 1) > most))

    def kept_values(self, measure: Measure, bound: int) -> tuple[Ints, pa.ChunkedArray]:
        """The groups and values of each subject's first `bound` pairs."""
        pairs = self._pairs_of(measure)
        kept = pairs.where(clipping.positions(pairs.subject, partial(self._order, pairs), bound) < bound)
        return kept.group, kept.table["value"]

    def weighted_bins(self, measure: Measure, bound: float) -> tuple[Ints, Ints, Ints]:
        """Groups, bins and clipped weights."""
        entries = self.scans[measure.name]
        bins = bin_of(entries.table["value"].to_numpy(), measure.bits)
        return entries.group, bins, clipping.histogram_weights(entries.subject, entries.group, bins, bound)

    def _column(self, measure: Measure) -> str:
        return f"a{self.shared.index(measure.name)}"

    def _pairs_of(self, measure: Measure) -> Entries:
        if measure.name in self.scans:
            return self.scans[measure.name]
        if measure.name not in self._pairs:
            assert self.totals is not None
            table = self.totals.table.select(["subject", self._column(measure)])
            pairs = Entries(
                table.rename_columns(["subject", "value"]), self.totals.group, self.totals.subject
            )
            self._pairs[measure.name] = pairs.where(pc.is_valid(pairs.table["value"]).to_numpy())
        return self._pairs[measure.name]

    def _amounts_of(self, measure: Measure) -> tuple[Ints, Ints, Ints | Floats]:
        """Subjects, groups and totals, with one entry for each subject and group."""
        if measure.name not in self._amounts:
            assert self.totals is not None
            subject, group = self.totals.subject, self.totals.group
            values = self.totals.numbers(self._column(measure))
            if self.pool is not None:
                pooled = group == self.pool
                # Added in order of size, which is the same whoever else has rows.
                order = np.flatnonzero(pooled)[np.argsort(values[pooled])]
                subjects, index = np.unique(subject[order], return_inverse=True)
                merged = np.bincount(index, values[order]).astype(values.dtype)
                merged = np.minimum(merged, 1) if measure.kind == "people" else merged
                subject = np.concatenate((subject[~pooled], subjects))
                group = np.concatenate((group[~pooled], np.full(len(subjects), self.pool)))
                values = np.concatenate((values[~pooled], merged))
            self._amounts[measure.name] = subject, group, values
        return self._amounts[measure.name]

    def _powers_of(self, measure: Measure, norm: int) -> Floats:
        if (measure.name, norm) not in self._powers:
            assert self.totals is not None
            subject, _, values = self._amounts_of(measure)
            self._powers[measure.name, norm] = clipping.norm_powers(
                subject, values, self.totals.subjects, norm
            )
        return self._powers[measure.name, norm]
