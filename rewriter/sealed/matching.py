"""Rewrites a query's filters, keys and totals over one rollup's cells, or says what the rollup lacks."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from fractions import Fraction

from policy.calendar import chunk_of, next_chunk
from policy.types import BOOLEAN
from rewriter import timeline, tree
from rewriter.algebra import Polynomial, combination, polynomial
from rewriter.canonical import Join, canonical, residue
from rewriter.facts import Facts
from rewriter.layout import as_planned
from rewriter.measures import Total, filtered
from rewriter.plan import CutBands
from rewriter.rollup_shape import RollupShape
from rewriter.scalars import logic
from rewriter.scalars.coercion import TRUE, literal, widen
from rewriter.sealed.banded import Banded, CutKey, banded
from rewriter.sealed.days import over_days
from rewriter.sealed.periods import CHUNK_COLUMN
from rewriter.sealed.sensitivity import runs_touching
from rewriter.spelling import spell
from rewriter.tree import Aggregate, Call, Col, Expr, Lit, Relation, Scan


class Mismatch(Exception):
    def __init__(self, reason: str, closeness: int, hint: str = "") -> None:
        super().__init__(reason)
        self.reason, self.closeness, self.hint = reason, closeness, hint


class Cut(Mismatch):
    """The query cuts bands of a column, so that only interpolation can answer it."""

    def __init__(self, column: Col, reason: str, hint: str) -> None:
        super().__init__(reason, 6, hint)
        self.origin = column.origin


@dataclass(frozen=True)
class Part:
    """`coefficient` times a stored measure, in the cells where `condition` holds."""

    stored: str
    coefficient: Fraction
    condition: Expr


@dataclass
class Match:
    shape: RollupShape
    public: list[Relation]
    """Joined to the cells at query time."""
    conditions: list[Expr] = field(default_factory=list)
    keys: list[Expr] = field(default_factory=list)
    parts: dict[Total, list[Part]] = field(default_factory=dict)
    cuts: list[CutBands] = field(default_factory=list)


def match(
    aggregate: Aggregate, totals: list[Total], shape: RollupShape, chunks: frozenset[date], facts: Facts
) -> Match:
    """`chunks` are the sealed chunks that the query touches."""
    block = tree.uncapped(aggregate.input)
    scans = [leaf for leaf in block.leaves if isinstance(leaf, Scan)]
    private = [scan for scan in scans if scan.person]
    wanted = sorted(table for table in shape.join.tables if facts.policy.tables[table].public)
    mismatch = Mismatch("joins other tables, or joins them differently", 0)
    for public in itertools.islice(
        itertools.product(*([s for s in scans if s.table == t] for t in wanted)), 24
    ):
        join = Join.of([*private, *public], block.conditions, facts.policy)
        if join.tables == shape.join.tables and join.implies(shape.join):
            extra = [leaf for leaf in block.leaves if leaf not in join.scans]
            try:
                return _Matcher(Match(shape, extra), join, chunks, facts).run(aggregate, totals)
            except Mismatch as error:
                mismatch = error
    raise mismatch


class _Matcher:
    def __init__(self, found: Match, join: Join, chunks: frozenset[date], facts: Facts) -> None:
        self._found, self._join, self._chunks, self._facts = found, join, chunks, facts
        self._shape = shape = found.shape
        self._renaming = join.renaming(shape.join.equalities)
        self._private = {column for column in self._renaming.values() if isinstance(column, Col)}
        self._dimensions: dict[Expr, Expr] = {}
        for column, expr in shape.dimensions:
            self._dimensions[expr] = column
            if isinstance(expr, Call) and expr.op == "finite":  # A key has this guard, and a filter lacks it.
                self._dimensions.setdefault(expr.args[0], column)
            if expr.type == BOOLEAN:
                self._dimensions.setdefault(logic.negate(expr), logic.negate(column))
        self._clock = facts.policy.time_of(shape.table)
        origin = timeline.time_origin(shape.table, facts)
        self._time = next((column for column in self._private if origin and column.origin == origin), None)

    def run(self, aggregate: Aggregate, totals: list[Total]) -> Match:
        conditions = residue(self._join, self._renaming)
        for required in self._shape.conditions:
            if required not in conditions:
                raise Mismatch(f"keeps only rows where {spell(required)}", 1)
        conditions = [condition for condition in conditions if condition not in self._shape.conditions]
        # Taken together, as a filter may cut a chunk that another one excludes.
        of_time = [c for c in conditions if self._time and timeline.only_of(c, self._time)]
        others = [c for c in conditions if c not in of_time]
        found = self._found
        found.conditions = [self._over_cells(c) for c in (*others, logic.all_of(of_time))]
        keys = [canonical(key, self._renaming) for _, key in aggregate.keys]
        cut = self._cut_keys(keys)
        found.keys = [cut.get(place) or self._key(key) for place, key in enumerate(keys)]
        for total in totals:
            found.parts[total] = self._parts(total, canonical(total.value, self._renaming), TRUE)
        return found

    def _cut_keys(self, keys: list[Expr]) -> dict[int, Expr]:
        """By place, each `CutKey`, and the keys that are made of its column."""
        found: dict[int, Expr] = {}
        for place, marker in enumerate(keys):
            if isinstance(marker, CutKey):
                own = [n for n, key in enumerate(keys[:place]) if timeline.only_of(key, marker.column)]
                found[place] = Lit(marker.type, None)
                if bands := self._banded(marker.column, [keys[n] for n in own]):
                    found |= {place: bands.cut_number(), **{n: bands.value(i) for i, n in enumerate(own)}}
                    self._found.cuts.append(CutBands(place, tuple(own), bands.pieces, bands.count))
        return found

    def _banded(self, column: Col, exprs: list[Expr]) -> Banded | None:
        """Not if the dimensions give the expressions as they are."""
        if column == self._time or all(
            column not in tree.walk(tree.substitute(e, self._dimensions)) for e in exprs
        ):
            return None
        runs = runs_touching(self._shape.table, self._chunks, self._facts)
        runs = as_planned(runs, self._shape.name, self._shape.layout)
        bands = banded(column, exprs, self._shape, runs, self._facts)
        if bands and bands.is_too_fine:
            name = spell(column)
            hint = f"Put {name} into ranges, as in CASE WHEN {name} < ... or FLOOR({name} / 10)."
            raise Mismatch(f"keeps {name} in bands, and {spell(exprs[0])} is finer than those", 3, hint)
        return bands

    def _key(self, expr: Expr) -> Expr:
        """Made of the chunk where it can be, even if it is a dimension too: only that shows its periods."""
        if self._time and expr in self._dimensions and timeline.only_of(expr, self._time):
            with suppress(Mismatch):
                return self._over_chunks(expr, self._time)
        return self._over_cells(expr)

    def _over_cells(self, expr: Expr) -> Expr:
        if expr in self._dimensions:
            return self._dimensions[expr]
        if not tree.free_columns(expr) & self._private:
            return expr
        (column, *more) = tree.free_columns(expr)
        if not more and timeline.only_of(expr, column) and (bands := self._banded(column, [expr])):
            if not bands.pieces:
                return bands.value(0)
            edges = " and ".join(
                f"{each:.9g}" if isinstance(each, float) else str(each) for each in bands.edges_near()
            )
            hint = (
                f"Only counts, sums and means are interpolated. Use the edges of its bands, such as {edges}."
            )
            raise Cut(column, f"keeps {spell(column)} in bands, and {spell(expr)} cuts one", hint)
        if isinstance(expr, Col) and expr != self._time:
            raise Mismatch(f"does not keep {spell(expr)} as a dimension", 2)
        if isinstance(expr, tree.Subquery):
            cells = {c: self._over_cells(c) for c in tree.free_columns(expr.relation) & self._private}
            operand = expr.operand and self._over_cells(expr.operand)
            return tree.substitute(
                tree.Subquery(expr.type, expr.kind, expr.relation, expr.output, operand), cells
            )
        if self._time and timeline.only_of(expr, self._time):
            try:
                return self._over_chunks(expr, self._time)
            except Mismatch:
                if by_day := over_days(expr, self._time, self._shape.dimensions):
                    return by_day
                if not any(node in self._dimensions for node in tree.walk(expr)):
                    raise
        return tree.map_children(expr, self._over_cells)

    def _over_chunks(self, expr: Expr, time: Col) -> Expr:
        clock = self._clock
        assert clock
        split = self._chunks
        if timeline.by_day(expr, time, lambda day: chunk_of(day, clock.chunk) in self._chunks):
            split = timeline.split_chunks(expr, time, clock, self._facts) & self._chunks
        if split:
            reason = f"keeps time by the {clock.chunk}, and {spell(expr)} is finer than that"
            first, end = min(self._chunks), next_chunk(max(self._chunks), clock.chunk)
            hint = f"Group by DATE_TRUNC('{clock.chunk}', {clock.column}) or anything coarser."
            if expr.type == BOOLEAN:
                hint = (
                    f"Use whole {clock.chunk}s. "
                    f"The nearest sealed range is {first} to {end - timedelta(days=1)}: "
                    f"{clock.column} >= DATE '{first}' AND {clock.column} < DATE '{end}'."
                )
            raise Mismatch(reason, 3, hint)
        first_day = logic.choose("greatest", CHUNK_COLUMN, literal(clock.first))
        return tree.substitute(expr, {time: widen(first_day, time.type)})

    def _parts(self, total: Total, value: Expr, where: Expr) -> list[Part]:
        if isinstance(value, Lit) and value.value is None:
            return []
        if (found := self._combination(total, value)) is not None:
            return [Part(stored, coefficient, where) for stored, coefficient in found.items()]
        while isinstance(value, Call) and value.op in ("widen", "finite") and total.kind != "distinct":
            value = value.args[0]
        additive = total.kind in ("count", "sum")
        if isinstance(value, Call) and value.op == "case" and (additive or filtered(value)[0] != TRUE):
            branches, otherwise = logic.case_parts(value)
            parts, earlier = [], [where]
            for test, result in [*branches, (TRUE, otherwise)]:
                holds = logic.not_distinct(self._over_cells(test), TRUE)
                parts += self._parts(total, result, logic.all_of([*earlier, holds]))
                earlier.append(logic.negate(holds))
            return parts
        if additive and isinstance(value, Call) and value.op == "coalesce":
            last = value.args[-1]
            if total.kind == "count" and isinstance(last, Lit) and last.value is not None:
                return self._parts(total, TRUE, where)
            if total.kind == "sum" and len(value.args) == 2 and isinstance(last, Lit) and last.value == 0:
                return self._parts(total, value.args[0], where)
        if total.kind == "count" or (total.kind == "sum" and value.type == BOOLEAN):
            try:
                test = logic.negate(logic.is_null(value)) if total.kind == "count" else value
                counted = TRUE if value == self._time else self._over_cells(test)
                return self._parts(Total("count", TRUE), TRUE, logic.all_of([where, counted]))
            except Mismatch:
                pass
        if additive and self._combination(total, value, same_nulls=False) is not None:
            raise Mismatch(
                f"keeps the columns of {spell(value)} apart, so it can't leave out rows where one is NULL",
                5,
                "Aggregate each column by itself, as in SUM(a) + SUM(b).",
            )
        raise Mismatch("does not keep the aggregate that is asked for", 4)

    def _combination(
        self, total: Total, value: Expr, *, same_nulls: bool = True
    ) -> dict[str, Fraction] | None:
        stored = self._shape.totals
        if total.kind == "distinct":
            return next(({n: Fraction(1)} for n, t in stored.items() if t == Total("distinct", value)), None)
        target = polynomial(value)
        forms = [(name, other.kind, polynomial(other.value)) for name, other in stored.items()]
        if total.kind == "histogram":
            same = (name for name, kind, form in forms if kind == "histogram" and form == target)
            return next(({name: Fraction(1)} for name in same if self._shape.same_bins(name, total)), None)
        forms = [
            (name, kind, form)
            for name, kind, form in forms
            if (form.atoms == target.atoms if same_nulls else form.atoms and form.atoms <= target.atoms)
        ]
        counts = [
            (name, Polynomial({(): Fraction(1)}, form.atoms)) for name, kind, form in forms if kind == "count"
        ]
        if total.kind == "count":
            covered = {atom for _, form in counts for atom in form.atoms} == target.atoms
            return {counts[0][0]: Fraction(1)} if counts and covered else None
        return combination(target, [(name, form) for name, kind, form in forms if kind == "sum"] + counts)
