"""Plans an aggregate that no rollup covers as an `Estimate` from parts that rollups do cover.

Its keys, filters and conditions are split into *variables*, each of one column. To interpolate, one part
groups by them and by the bands that they cut. To model, each part groups by those of a few columns.

Privacy: the parts are ordinary releases, and the estimate reads only their noisy totals.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

from policy.types import DOUBLE, INTEGER, quote_name
from rewriter import timeline, tree
from rewriter.domains import find_domain
from rewriter.drafts import Draft
from rewriter.facts import Facts
from rewriter.measures import ROWS, Total
from rewriter.per_person import grouping_in
from rewriter.plan import (
    CELL,
    KEPT,
    WEIGHT,
    CutBands,
    Domain,
    Estimate,
    Regrouping,
    Release,
    Term,
    keys_table,
)
from rewriter.render import PUBLIC
from rewriter.rollup_shape import shape_of
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import TRUE, literal, unguarded
from rewriter.sealed.banded import CutKey
from rewriter.sealed.source import may_read
from rewriter.sealed.suggestion import NotCovered
from rewriter.spelling import spell
from rewriter.tree import Agg, Aggregate, Call, Col, Expr, Lit, Names, Relation

MOST_COLUMNS = 6
_INTERPOLATED = (
    "The rollup keeps {} in bands, and the query cuts some. Their rows are taken to lie evenly, and the "
    "intervals allow for anywhere in the band. Groups that can't be told from empty ones may be missing."
)
_MODELLED = (
    "This answer is modelled, not measured: it is the maximum-entropy fit to the noisy totals by {}. "
    "The intervals are the limits that those totals imply."
)


@dataclass(frozen=True)
class Wanted:
    draft: Draft
    release: Release
    """Without sources."""
    totals: dict[Total, str]


class _Split:
    """An aggregate in terms of variables. What it does not split stays as it is in each part."""

    def __init__(self, wanted: Wanted, splits: Callable[[Expr], bool], names: Names) -> None:
        self._wanted, self._splits, self._names = wanted, splits, names
        aggregate = wanted.draft.aggregate
        self.variables: dict[Expr, Col] = {}
        self.totals: dict[Total, str] = {}
        self._filters = [each for each in tree.uncapped(aggregate.input).conditions if splits(each)]
        self._keys = [self._over_variables(key) for _, key in aggregate.keys]
        self._kept = logic.all_of(map(self._over_variables, self._filters))
        self._terms = {
            name: list(self._terms_of(total, total.value, TRUE)) for total, name in wanted.totals.items()
        }

    def column_of(self, variable: Expr) -> Col | None:
        return next(iter(tree.free_columns(variable))) if self._splits(variable) else None

    def part(self, name: str, keys: Sequence[Expr], totals: Sequence[Total], facts: Facts) -> Draft:
        draft, names = self._wanted.draft, self._names
        rows = _without(draft.aggregate.input, self._filters)
        named = tuple((names.column(key.type), key) for key in keys)
        aggs = tuple((names.column(agg.type), agg) for agg in map(_as_aggregate, totals))
        plain = tuple((c, Lit(key.type, None) if isinstance(key, CutKey) else key) for c, key in named)
        domain = find_domain(rows, plain, facts, names) if named else None
        return Draft(name, Aggregate(rows, named, aggs), replace(draft.rows, relation=rows), domain)

    def estimate(
        self, parts: dict[str, dict[str, str]], joint: Relation, more: list[tuple[str, Expr]], note: str
    ) -> Estimate:
        """`joint` has the variables, and `more` the other columns of `Estimate.sql`."""
        outputs = [(f"k{place}", key) for place, key in enumerate(self._keys)]
        outputs += [(KEPT, logic.not_distinct(self._kept, TRUE)), *more]
        terms = {}
        for name, own in self._terms.items():
            terms[name] = tuple(
                Term(f"{name}_{n}", total, factor) for n, (total, factor, _) in enumerate(own)
            )
            outputs += [(f"{name}_{n}", where) for n, (_, _, where) in enumerate(own)]
        return Estimate(self._wanted.release, parts, PUBLIC.select(joint, outputs), terms, note)

    def _over_variables(self, expr: Expr) -> Expr:
        read = tree.free_columns(expr)
        if not read:
            return expr
        if self._splits(expr) and not tree.is_function_of(expr, {next(iter(read))}):
            return tree.map_only(Expr, expr, self._over_variables)
        key = numbers.canonical(expr)
        return self.variables.get(key) or self.variables.setdefault(key, self._names.column(key.type))

    def _terms_of(self, total: Total, value: Expr, where: Expr) -> Iterator[tuple[str, Fraction, Expr]]:
        plain, rows = unguarded(value), Total(total.kind, value)
        if tree.is_null_literal(plain):
            return
        tests = logic.case_parts(plain)[0] if isinstance(plain, Call) and plain.op == "case" else []
        if isinstance(plain, Call) and any(self._splits(test) for test, _ in tests):
            earlier = [where]
            for test, result in [*tests, (TRUE, plain.args[-1])]:
                holds = logic.not_distinct(self._over_variables(test), TRUE)
                yield from self._terms_of(total, result, logic.all_of([*earlier, holds]))
                earlier.append(logic.negate(holds))
            return
        factor, flag = Fraction(1), plain.args[0] if isinstance(plain, Call) and plain.op == "cast" else plain
        if isinstance(plain, Lit) and total.kind != "distinct":
            rows, factor = ROWS, Fraction(str(float(plain.value)) if total.kind == "sum" else 1)  # type: ignore[arg-type]
        elif flag.type.kind == "boolean" and total.kind != "distinct" and self._splits(flag):
            held = self._over_variables(flag)
            counts = logic.negate(logic.is_null(held)) if total.kind == "count" else held
            rows, where = ROWS, logic.all_of([where, logic.not_distinct(counts, TRUE)])
        if factor:
            yield self.totals.setdefault(rows, f"t{len(self.totals)}"), factor, where


def can_estimate(wanted: Wanted) -> bool:
    aggregate = wanted.draft.aggregate
    rows = tree.uncapped((grouping_in(aggregate) or aggregate).input)
    plain = all(isinstance(leaf, tree.Scan) for leaf in rows.leaves)
    adds_up = not any(total.kind == "histogram" or total.flip for total in wanted.totals)
    return plain and adds_up and not (wanted.draft.lookup or tree.find(tree.Subquery, aggregate))


def interpolated(
    wanted: Wanted, refusal: NotCovered, plan: Callable[[Draft], Release], facts: Facts, names: Names
) -> list[Release] | None:
    """`plan` plans a draft that a rollup must cover."""
    read, origins, cut = tree.find(Col, wanted.draft.aggregate), frozenset[tuple[str, str]](), refusal.cut
    while not cut <= origins:
        origins |= cut
        columns = list(dict.fromkeys(column for column in read if column.origin in origins))
        split = _Split(wanted, lambda expr, own={*columns}: bool(tree.free_columns(expr) & own), names)  # type: ignore[misc]
        if not split.totals:
            split.totals[ROWS] = "rows"
        markers = [CutKey(INTEGER, None, column) for column in columns]
        draft = split.part(
            f"{wanted.release.name}_bands", [*split.variables, *markers], [*split.totals], facts
        )
        draft.regrouping = Regrouping(rest=wanted.release.regrouping.rest)
        try:
            part = plan(draft)
        except NotCovered as further:
            cut = further.cut
            continue
        if not (part.sealed and _adds_up(part)):
            return None
        joint, more = _with_pieces(part, list(split.variables.values()), part.sealed.cuts, names)
        note = _INTERPOLATED.format(" and ".join(map(spell, columns)))
        estimate = split.estimate({part.name: _measures(part, split.totals)}, joint, more, note)
        by_band = any(tree.free_columns(key) & {*columns} for _, key in wanted.draft.aggregate.keys)
        estimate = _listing(estimate, hide_empty=by_band or _hides_empty(part))
        domain = part.domain and _with_bands(part.domain, part, part.sealed.cuts)
        return [replace(part, domain=domain, meaning=None, is_part=True, completes=(estimate,))]
    return None


def modelled(
    wanted: Wanted, plan: Callable[[Draft], list[Release]], facts: Facts, names: Names
) -> list[Release] | None:
    """`plan` may interpolate."""
    split = _Split(wanted, _reads_a_dimension(wanted.draft, facts), names)
    split.totals = {ROWS: "rows"} | split.totals
    columns = list(dict.fromkeys(filter(None, map(split.column_of, split.variables))))
    public = any(not scan.person for scan in tree.find(tree.Scan, wanted.draft.aggregate))
    if public or not 2 <= len(columns) <= MOST_COLUMNS:
        return None

    def attempt(name: str, kept: Collection[Col], totals: Sequence[Total]) -> list[Release] | None:
        keys = [each for each in split.variables if split.column_of(each) in (None, *kept)]
        draft = split.part(name, keys, totals, facts)
        draft.regrouping = Regrouping(rest=True)
        with suppress(NotCovered):
            return found if _adds_up((found := plan(draft))[-1]) else None
        return None

    served: dict[frozenset[Col], list[Total]] = {}
    for total in split.totals:
        own: list[frozenset[Col]] = []
        for kept in _kept_together(columns, facts):
            if not any(kept <= other for other in own) and attempt("trial", kept, [total]):
                own.append(kept)
                served.setdefault(kept, []).append(total)
        if not own or (total == ROWS and frozenset().union(*own) != {*columns}):
            return None
    releases: list[Release] = []
    parts, sources, tables = dict[str, dict[str, str]](), {}, []
    for kept, totals in served.items():
        together = attempt(f"{wanted.release.name}_part{len(parts)}", kept, totals)
        for each in [totals] if together else [[total] for total in totals]:
            found = together or attempt(f"{wanted.release.name}_part{len(parts)}", kept, each)
            assert found
            last = found[-1]
            part = last.completes[-1].release if last.completes else last
            releases += [*found[:-1], _as_part(last)]
            parts[part.name] = _measures(part, {total: split.totals[total] for total in each})
            source = last.sealed or last.noisy
            sources[part.name] = (
                source.rollup if source else "",
                tuple(spell(c) for c in columns if c in kept),
            )
            tables.append(
                (part, [c for v, c in split.variables.items() if split.column_of(v) in (None, *kept)])
            )
    note = _MODELLED.format(
        "; by ".join(f"{' and '.join(by)} (rollup {name})" for name, by in dict.fromkeys(sources.values()))
    )
    estimate = replace(split.estimate(parts, *_joined(tables, names), note), sources=sources)
    keyed = tree.columns_read(key for _, key in wanted.draft.aggregate.keys)
    cut = {name for part, _ in tables if not (part.sealed or part.noisy) for name in sources[part.name][1]}
    estimate = _listing(
        estimate, hide_empty=bool({*map(spell, keyed)} & cut) or any(map(_hides_empty, releases))
    )
    return [*releases[:-1], replace(releases[-1], completes=(*releases[-1].completes, estimate))]


def _reads_a_dimension(draft: Draft, facts: Facts) -> Callable[[Expr], bool]:
    """Not the join's own conditions, nor time at the grain of chunks: every rollup has that."""
    scans = [scan for scan in tree.find(tree.Scan, draft.aggregate) if scan.person]
    private = {column for scan in scans for column in scan.columns} - draft.rows.links.keys()
    clocks = {timeline.time_origin(scan.table, facts): facts.policy.time_of(scan.table) for scan in scans}

    def reads(expr: Expr) -> bool:
        read = tree.free_columns(expr) & private
        for column in read:
            if (clock := clocks.get(column.origin)) and timeline.only_of(expr, column):
                whole_days = timeline.by_day(expr, column)
                return not whole_days or bool(timeline.split_chunks(expr, column, clock, facts))
        return bool(read)

    return reads


def _kept_together(columns: Sequence[Col], facts: Facts) -> list[frozenset[Col]]:
    """The sets of the columns that some rollup's dimensions read, the largest first, and each alone."""
    found = []
    for name in dict.fromkeys(name for run in facts.runs for name in (*run.bounds, *run.noisy)):
        if name in facts.policy.rollups and any(
            may_read(name, c.origin[1], facts) for c in columns if c.origin
        ):
            read = tree.columns_read(key for _, key in shape_of(name, facts).aggregate.keys)
            found.append(frozenset(c for c in columns if c.origin in {each.origin for each in read}))
    found += [frozenset([column]) for column in columns]
    return sorted(dict.fromkeys(filter(None, found)), key=len, reverse=True)


def _as_aggregate(total: Total) -> Agg:
    if total.kind == "sum":
        return Agg(DOUBLE, "sum", (total.value,))
    return Agg(INTEGER, "count", () if total == ROWS else (total.value,), distinct=total.kind == "distinct")


def _adds_up(part: Release) -> bool:
    """Counts of people add up over groups only if a released bound says that each person is in one."""
    distinct = [each for each in part.measures if each.kind == "distinct"]
    sealed = (
        part.sealed.measures if part.sealed and not (part.rows_sql or part.noisy or part.disjoint) else {}
    )
    return all(m.once_per_group and m.name in sealed and sealed[m.name].bound <= 1 for m in distinct)


def _measures(part: Release, totals: dict[Total, str]) -> dict[str, str]:
    return {name: each.measures[0] for name, each in zip(totals.values(), part.statistics, strict=False)}


def _as_part(release: Release) -> Release:
    if not release.completes:
        return replace(release, is_part=True)
    *earlier, last = release.completes
    return replace(release, completes=(*earlier, replace(last, release=_as_part(last.release))))


def _hides_empty(part: Release) -> bool:
    return bool(part.at_rest and part.at_rest.hide_empty)


def _listing(estimate: Estimate, *, hide_empty: bool) -> Estimate:
    """Its keys are public by the time that it is worked out."""
    release = estimate.release
    if release.domain or not release.keys:
        return estimate
    listed = Domain("", complete=not release.regrouping.rest, hide_empty=hide_empty)
    return replace(estimate, release=replace(release, domain=listed))


def _without(relation: Relation, conditions: Collection[Expr]) -> Relation:
    if isinstance(relation, tree.Block):
        relation = replace(relation, conditions=tuple(c for c in relation.conditions if c not in conditions))
    return tree.map_only(Relation, relation, lambda inner: _without(inner, conditions))


def _groups_of(part: Release, names: Names) -> tuple[tree.Stored, list[Col], Col]:
    keys, cell = [names.column(key.type) for key in part.keys], names.column(INTEGER)
    stored = ((cell, CELL), *((column, key.name) for column, key in zip(keys, part.keys, strict=True)))
    return tree.Stored(quote_name(keys_table(part.name)), stored), keys, cell


def _joined(
    parts: Sequence[tuple[Release, Sequence[Col]]], names: Names
) -> tuple[Relation, list[tuple[str, Expr]]]:
    first: dict[Col, Expr] = {}
    leaves, same = [], []
    more: list[tuple[str, Expr]] = [(WEIGHT, literal(1.0))]
    for part, variables in parts:
        groups, keys, cell = _groups_of(part, names)
        leaves.append(groups)
        more.append((part.name, cell))
        pairs = list(zip(variables, keys, strict=True))
        same += [logic.not_distinct(first[variable], key) for variable, key in pairs if variable in first]
        first = dict(pairs) | first
    return tree.Extend(tree.join(*leaves, where=tuple(same)), tuple(first.items())), more


def _with_pieces(
    part: Release, variables: Sequence[Col], cuts: Sequence[CutBands], names: Names
) -> tuple[Relation, list[tuple[str, Expr]]]:
    groups, keys, cell = _groups_of(part, names)
    joint: Relation = groups
    values: list[Expr] = [*keys]
    weight: Expr = literal(1.0)
    for cut in (cut for cut in cuts if cut.pieces):
        columns = (
            names.column(INTEGER),
            names.column(DOUBLE),
            *(names.column(keys[n].type) for n in cut.cutting),
        )
        rows = (zip(columns, (piece.band, piece.share, *piece.values), strict=True) for piece in cut.pieces)
        pieces = tree.Values(columns, tuple(tuple(Lit(c.type, value) for c, value in row) for row in rows))
        joint = tree.OuterJoin("LEFT", joint, pieces, (logic.equal(keys[cut.place], columns[0]),))
        weight = numbers.multiply(weight, logic.choose("coalesce", columns[1], literal(1.0)))
        for place, own in zip(cut.cutting, columns[2:], strict=True):
            values[place] = logic.choose("coalesce", own, keys[place])
    return tree.Extend(joint, tuple(zip(variables, values, strict=False))), [
        (WEIGHT, weight),
        (part.name, cell),
    ]


def _with_bands(domain: Domain, part: Release, cuts: Sequence[CutBands]) -> Domain:
    """The public keys, and for each band that is cut those that don't read its column."""
    sql = domain.sql
    for cut in (cut for cut in cuts if cut.pieces):
        bands = sorted({piece.band for piece in cut.pieces})
        changed = "".join(f"NULL AS {part.keys[place].name}, " for place in cut.cutting)
        changed += f"unnest({bands}) AS {part.keys[cut.place].name}"
        sql = f"FROM ({sql}) UNION SELECT * REPLACE ({changed}) FROM ({sql})"
    return replace(domain, sql=sql)
