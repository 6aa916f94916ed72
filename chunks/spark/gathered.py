"""A release's open rows, clipped where they are.

Spark runs the plan's SQL and puts each subject's rows together. Every task then hands whole subjects, a slice
at a time, to the `Gathered` that DuckDB's queries use.

Privacy: what `Gathered` takes from a subject follows from that subject's rows alone, so the slices' totals
add up to exactly those of all rows. The driver gets rung counts, and totals by public or selected group.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chunks.bounding.clipping import add_by, merge_histograms
from chunks.bounding.grouping import arrow_type, find_keys
from chunks.bounding.slicing import spans, whole_subjects
from chunks.querying.gathered import Gathered
from chunks.querying.sealed_part import UnpackedCells
from chunks.spark.candidates import Candidates, Collect
from chunks.spark.cluster import Frame
from chunks.spark.dialect import spark_name
from chunks.spark.reading import type_in_spark
from chunks.spark.slices import Batches
from chunks.spark.workspace import frame_of
from chunks.store.duck import connect_in_task
from mechanisms.arrays import Bools, Floats, Ints
from mechanisms.bounds import ladder
from mechanisms.grid import grid_of
from policy.types import INTEGER
from rewriter.facts import SKETCH_KEY
from rewriter.plan import SUBJECT, WEIGHT, Measure, Release

Triples = Iterator[tuple[Any, Any, Any]]
"""Arrays, or single numbers, of group, item and amount."""
Terms = Sequence[tuple[Measure, Floats]]
_ANY_ROW = Measure(SUBJECT, "count", INTEGER)


class _Slice(Gathered):
    def kept_pairs(self, measure: Measure, bound: int) -> pa.Table:
        group, values = self.kept_values(measure, bound)
        return pa.table({"group": group, "value": values.cast(pa.string())})


@dataclass(frozen=True)
class _Task:
    release: Release
    domain: pa.Table | None
    masks: tuple[Bools, ...]
    combined: Mapping[str, Terms]
    secrets: Mapping[str, bytes]
    step: Callable[[_Slice], Iterator[pa.Table]]

    def run(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        with closing(connect_in_task()) as db:
            for rows in whole_subjects(batches, SUBJECT):
                db.register("slice", rows)
                part = _Slice(
                    self.release,
                    self.domain,
                    fetch=lambda sql: db.sql(sql).to_arrow_table(),
                    secret=self.secrets.__getitem__,
                    unpacked=UnpackedCells(),
                )
                for mask in self.masks:
                    part.keep(mask)
                for name, terms in self.combined.items():
                    part = part.combining(name, terms)
                for result in self.step(part):
                    yield from result.to_batches()


class SparkGathered(Gathered):
    """A `Gathered` whose open rows are in Spark. `rows` is sorted by subject within each partition."""

    def __init__(
        self,
        release: Release,
        domain: pa.Table | None,
        rows: Frame,
        collect: Collect,
        persist: Callable[[Frame], Frame],
        **sealed: Any,
    ) -> None:
        self._rows, self._collect, self._persist, self._sealed_from = rows, collect, persist, sealed
        self._whole = replace(release, rows_sql="FROM slice", tuned=None, sealed=None, noisy=None)
        self._closed = replace(release, rows_sql=None, tuned=None)
        self._schema = pa.schema([(key.name, arrow_type(key.type)) for key in release.keys])
        self._masks: tuple[Bools, ...] = ()
        self._combined: Mapping[str, Terms] = {}
        self._group_by(domain)
        if release.keys and domain is None and release.weighted:  # It places every key on the driver.
            seen = collect(lambda: rows.select(*map(spark_name, self._schema.names)).distinct())
            self._group_by(find_keys([self.keys, seen.cast(self._schema)])[0])

    def _group_by(self, domain: pa.Table | None) -> None:
        """Reads the sealed cells into the base class. Without a domain, `keys` holds only their keys."""
        super().__init__(self._closed, domain, **self._sealed_from)
        self._domain = domain

    def key_weights(self, max_weight: int, max_groups: int) -> Ints:
        """Without a domain, `keys` is `Candidates` from here until `keep`."""
        sealed = super().key_weights(max_weight, max_groups)
        if self._domain is not None:
            return sealed + self._by_group(_ANY_ROW, lambda part: part.key_weights(max_weight, max_groups))

        def weighed(part: _Slice) -> Iterator[pa.Table]:
            yield part.keys.append_column(WEIGHT, pa.array(part.key_weights(max_weight, max_groups)))

        columns = [f"{spark_name(key.name)} {type_in_spark(key.type)}" for key in self._whole.keys]
        of_cells = self.keys.append_column(WEIGHT, pa.array(sealed))

        def parts() -> Frame:
            found = self._map(_ANY_ROW, weighed, ", ".join([*columns, f"{WEIGHT} long"]))
            return found.union(frame_of(self._rows.sparkSession, of_cells)) if len(sealed) else found

        self.keys = candidates = Candidates(parts, self._schema, self._persist, self._collect)
        return candidates.weights

    def keep(self, mask: Bools) -> None:
        if isinstance(self.keys, Candidates):
            self._group_by(self.keys.filter(mask))  # Rows outside a domain are dropped, from the norms too.
        else:
            super().keep(mask)
            self._masks += (mask,)

    def combining(self, name: str, terms: Terms) -> Self:
        """Each slice combines its own subjects' totals, whenever the sum is asked for."""
        if self._sealed:
            raise ValueError("Sealed cells were clipped one measure at a time.")
        combined = copy.copy(self)
        combined._combined = {**self._combined, name: terms}
        return combined

    def norms(self, measure: Measure, norm: int) -> Floats:
        raise NotImplementedError("People's norms stay in Spark: ask for rung_counts.")

    def rung_counts(self, measure: Measure, norm: int, whole: bool) -> Ints:
        return self._by_group(
            measure, lambda part: part.rung_counts(measure, norm, whole), len(ladder(whole))
        )

    def sums(
        self, measure: Measure, bound: float | None, norm: int, bands: int = 1, lift: int = 0
    ) -> list[tuple[Ints, Fraction]]:
        unit = Fraction(2) ** grid_of(bound, counting=measure.kind != "sum") if bound else Fraction(1)

        def clipped(part: _Slice) -> Ints:
            ((totals, its_unit),) = part.sums(measure, bound, norm, bands)
            assert its_unit == unit
            return totals.ravel()

        shape = bands, self.groups if measure.adds_up else 1
        totals = self._by_group(measure, clipped, math.prod(shape)).reshape(shape)
        return [(totals, unit), *super().sums(measure, bound, norm, bands, lift)]

    def people_in_many(self, measure: Measure, most: int) -> Ints:
        return self._by_group(measure, lambda part: part.people_in_many(measure, most), self.groups + 1)

    def distinct(self, measure: Measure, bound: int | None, lift: int = 0) -> Ints:
        if self._release.reads_exact_cells:
            return super().distinct(measure, bound, lift)
        assert bound is not None
        pairs = self._map(
            measure, lambda part: iter([part.kept_pairs(measure, int(bound))]), "group long, value string"
        )
        found = self._collect(lambda: pairs.distinct().groupBy("group").count())
        return add_by(found["group"].to_numpy(), found["count"].to_numpy(), self.groups)

    def _positions(
        self, measure: Measure, bound: int | None, lift: int, place: Callable[[pa.Array], Ints]
    ) -> dict[int, list[NDArray[Any]]]:
        other = None if place == self._stored_bits else place  # A method would take the driver's state along.

        def bits(part: _Slice) -> Triples:
            of_group = part.sketch_bits(measure, bound, 0, other)
            return ((group, of_group(group), 1) for group in range(part.groups))

        positions = super()._positions(measure, bound, lift, place)
        groups, found, _ = self._totals(measure, bits)
        for group, span in spans(groups):
            positions.setdefault(group, []).append(found[span])
        return positions

    def histograms(self, measure: Measure, bound: float | None, lift: int = 0) -> list[tuple[Ints, Ints]]:
        groups, bins, weights = self._totals(
            measure,
            lambda part: ((group, *each) for group, each in enumerate(part.histograms(measure, bound))),
        )
        merged = super().histograms(measure, bound, lift)
        for group, span in spans(groups):
            merged[group] = merge_histograms([np.stack(merged[group]), np.stack((bins[span], weights[span]))])
        return merged

    def _by_group(self, measure: Measure, totals: Callable[[_Slice], Ints], size: int | None = None) -> Ints:
        def entries(part: _Slice) -> Triples:
            amounts = totals(part)
            yield np.flatnonzero(amounts), 0, amounts[amounts != 0]

        groups, _, amounts = self._totals(measure, entries)
        return add_by(groups, amounts, self.groups if size is None else size)

    def _totals(self, measure: Measure, entries: Callable[[_Slice], Triples]) -> list[Ints]:
        """The slices' amounts added up, as sorted arrays of group, item and amount."""

        def tables(part: _Slice) -> Iterator[pa.Table]:
            found = [np.stack(np.broadcast_arrays(*each)).astype(np.int64) for each in entries(part)]
            yield pa.table(list(np.hstack([np.zeros((3, 0), np.int64), *found])), ["group", "item", "amount"])

        parts = self._map(measure, tables, "group long, item long, amount long")
        found = self._collect(lambda: parts.groupBy("group", "item").sum("amount"))
        return [each.to_numpy() for each in found.sort_by([("group", "ascending"), ("item", "ascending")])]

    def _map(self, measure: Measure, step: Callable[[_Slice], Iterator[pa.Table]], schema: str) -> Frame:
        secrets = {"pick": self._secret("pick"), SKETCH_KEY: self._secret(self._sketch_key)}
        terms = self._combined.get(measure.name)
        read = {each.name: each for each, _ in terms} if terms else {measure.name: measure}
        release = replace(self._whole, measures=tuple(read.values()))
        task = _Task(
            release, self._domain, self._masks, {measure.name: terms} if terms else {}, secrets, step
        )
        names = dict.fromkeys([SUBJECT, *(key.name for key in self._whole.keys), *read])
        return self._rows.select(*map(spark_name, names)).mapInArrow(task.run, schema)
