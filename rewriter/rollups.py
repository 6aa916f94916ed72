"""Checks the policy's rollups, and plans what a seal keeps of each."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date
from functools import lru_cache, partial
from typing import Any

from sqlglot import exp

from policy.errors import BadInput, HushqlError, Refused, did_you_mean
from policy.model import Policy
from policy.types import TEXT
from rewriter import tree
from rewriter.binding.scope import UnknownColumn
from rewriter.facts import Facts, TableFacts
from rewriter.noisy_keys import check_bands, noisy_keys
from rewriter.plan import CHUNK, SUBJECT, Key, NoisyKeys, RollupPlan
from rewriter.render import SEALING
from rewriter.rollup_shape import RollupShape, finest_table, parse_rollup_sql, shape_of
from rewriter.spelling import spell
from rewriter.subjects import subject_of

Shared = Mapping[str, Mapping[str, tuple[str, str]]]
"""By rollup and measure, the rollup and the measure whose bound it takes."""

RARE_VALUES = (
    "the values that too few people have, in {}. Their rows are pooled. To keep such a value, list it in the "
    "column's `values`, or join a public table"
)


@contextmanager
def _naming(rollup: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise BadInput(f"The rollup {rollup} is too deeply nested.", "Simplify its SQL.") from None
    except HushqlError as error:
        raise BadInput(f"In the rollup {rollup}: {error.message}", error.hint) from None


@lru_cache(maxsize=4096)
def _tables_in(sql: str) -> tuple[str, ...]:
    return tuple(node.name for node in parse_rollup_sql(sql).find_all(exp.Table))


def rollup_tables(name: str, policy: Policy) -> tuple[str, ...]:
    """The tables that it reads, the finest first."""
    with _naming(name):
        known = {table.lower(): table for table in policy.tables}
        tables = []
        for table in _tables_in(policy.rollups[name].sql):
            if table.lower() not in known:
                raise Refused(f"There is no table {table}.", did_you_mean(table, policy.tables))
            tables.append(known[table.lower()])
        if all(policy.tables[table].public for table in tables):
            raise Refused(
                "It reads no private table.", "Remove it: public tables are kept and answered exactly."
            )
        return tuple(dict.fromkeys([finest_table(tables, policy), *tables]))


def check_rollups(policy: Policy) -> None:
    """All that can be checked before any file is read."""
    facts = policy_facts(policy)
    for name in policy.rollups:
        finest, *others = rollup_tables(name, policy)
        with _naming(name):
            _check_bounds_from(name, finest, policy)
            for other in others:
                _check_lifetime(finest, other, policy)
            with suppress(UnknownColumn):
                shape_of(name, facts)
                _noisy_keys(name, facts)
                _axes(name, facts)


def _noisy_keys(name: str, facts: Facts) -> NoisyKeys | None:
    return noisy_keys(shape_of(name, facts), facts) if facts.policy.rollups[name].noise == "seal" else None


def _axes(name: str, facts: Facts) -> tuple[NoisyKeys, ...] | None:
    check_bands(shape_of(name, facts))
    if facts.policy.rollups[name].noise != "rest":
        return None
    shape = shape_of(name, facts)
    return tuple(noisy_keys(shape, facts, place) for place in range(len(shape.dimensions)))


def private_dimensions(facts: Facts, table: str | None = None) -> list[str]:
    """The dimensions, of one table's rollups or all, whose rare values a seal would pool."""
    found = []
    for name in facts.policy.rollups:
        with suppress(UnknownColumn):  # A file will show it.
            shape = shape_of(name, facts)
            keys = zip(shape.aggregate.keys, _axes(name, facts) or (), strict=False)
            found += [
                spell(key)
                for (_, key), axis in keys
                if axis.private and not axis.band and table in (None, shape.table)
            ]
    return list(dict.fromkeys(found))


def policy_facts(policy: Policy) -> Facts:
    """What is known before a file shows the columns that the policy does not list."""
    tables = {}
    for name, table in policy.tables.items():
        unit = {table.unit: TEXT} if isinstance(table.unit, str) else {}
        tables[name] = TableFacts(unit | {column: spec.type for column, spec in table.columns.items()})
    return Facts(policy, tables, (), date.today())


def _check_bounds_from(name: str, table: str, policy: Policy) -> None:
    lender, names = policy.rollups[name].bounds_from, list(policy.rollups)
    if lender is None:
        return
    if lender not in names[: names.index(name)] or rollup_tables(lender, policy)[0] != table:
        raise Refused(
            f"`bounds_from` names {lender}, which is not an earlier rollup of {table}.",
            "Name one that stands above it in the policy, or remove the key.",
        )
    if "seal" in (policy.rollups[name].noise, policy.rollups[lender].noise):
        raise Refused("`bounds_from` does not work with `noise: seal`.", "Remove it from this rollup.")


def shared_bounds(rollups: Iterable[str], facts: Facts) -> Shared:
    """Under `bounds_from`, the measures that both rollups have, unless they declare a bound of their own."""
    shared: dict[str, dict[str, tuple[str, str]]] = {}
    for name in rollups:
        if lender := facts.policy.rollups[name].bounds_from:
            shape, lending = shape_of(name, facts), shape_of(lender, facts)
            if not _reads_all_rows_of(lending, shape):
                continue
            theirs = {total: stored for stored, total in lending.totals.items()}
            coarser = {key for _, key in lending.dimensions} < {key for _, key in shape.dimensions}
            for measure, _ in shape.measures:
                stored = theirs.get(shape.totals[measure.name])
                # A value counts once in each of its cells, so a sketch's bound grows with the dimensions.
                suits = not (measure.kind == "distinct" and coarser)
                if stored and suits and measure.bound is None and measure.scaled_like is None:
                    shared.setdefault(name, {})[measure.name] = lender, stored
    return shared


def _reads_all_rows_of(lender: RollupShape, other: RollupShape) -> bool:
    """A bound chosen on fewer rows would clip for good, and the intervals would not show it."""
    same_joins = lender.join.tables <= other.join.tables and other.join.implies(lender.join)
    return same_joins and set(lender.conditions) <= set(other.conditions)


def _check_lifetime(finest: str, other: str, policy: Policy) -> None:
    if policy.tables[other].public:
        return
    if policy.time_of(other) and other not in policy.lineage(finest):
        raise Refused(
            f"It joins {finest} and {other}, which are cut into chunks by different times.",
            "Give each a rollup of its own, or make one the other's child with `unit: {via, references}`.",
        )
    own, joined = (
        math.inf if (days := policy.tables[t].keep_days) is None else days for t in (finest, other)
    )
    if joined < own:
        raise Refused(
            f"It joins {other}, whose rows expire before those of {finest}, and joins run at the seal.",
            f"Keep the rows of {other} at least as long.",
        )


def plan_rollups(names: Iterable[str], facts: Facts) -> list[RollupPlan]:
    """Those that differ only in what they take from their rows get one `rows_sql`, with all the columns."""
    read = {name: shape_of(name, facts).aggregate.input for name in names}
    bare = {name: _with_scans(rows, _bare) for name, rows in read.items()}
    scans: dict[tree.Relation, list[tree.Scan]] = {}
    for name, rows in read.items():
        scans.setdefault(bare[name], []).extend(tree.find(tree.Scan, rows))

    def widened(among: list[tree.Scan], scan: tree.Scan) -> tree.Scan:
        alike = [each for each in among if _bare(each) == scan]
        columns = dict.fromkeys(column for each in alike for column in each.columns)
        ranges = dict.fromkeys(held for each in alike for held in each.ranges)
        return replace(scan, columns=tuple(columns), ranges=tuple(ranges))

    shared = {rows: SEALING.relation(_with_scans(rows, partial(widened, its))) for rows, its in scans.items()}
    return [replace(plan_rollup(name, facts), rows_sql=shared[bare[name]]) for name in read]


def _bare(scan: tree.Scan) -> tree.Scan:
    return replace(scan, columns=(), ranges=())


def _with_scans(node: Any, change: Callable[[tree.Scan], tree.Scan]) -> Any:
    if isinstance(node, tree.Scan):
        return change(node)
    return tree.map_children(node, lambda child: _with_scans(child, change))


def plan_rollup(name: str, facts: Facts) -> RollupPlan:
    with _naming(name):
        shape, noisy, axes = shape_of(name, facts), _noisy_keys(name, facts), _axes(name, facts)
    subject, _ = subject_of(shape.per_person or shape.aggregate, shape.rows, facts)
    chunk = next(scan.chunk for scan in shape.join.scans if scan.table == shape.table)
    assert chunk
    dimensions = [
        (column.id, key) for (column, _), (_, key) in zip(shape.dimensions, shape.aggregate.keys, strict=True)
    ]
    outputs: list[tuple[str, tree.Expr]] = [(SUBJECT, subject), (CHUNK, chunk), *dimensions]
    outputs += [(measure.name, value) for measure, value in shape.measures]
    return RollupPlan(
        name,
        shape.table,
        tuple(scan.table for scan in shape.join.scans if scan.table != shape.table),
        tuple(Key(stored, key.type) for stored, key in dimensions),
        tuple(measure for measure, _ in shape.measures),
        SEALING.relation(shape.aggregate.input),
        subject_spans_chunks=subject == shape.rows.person and facts.policy.time_of(shape.table) is not None,
        noisy=noisy,
        layout=shape.layout,
        axes=axes,
        filtered=bool(shape.conditions),
        row_a_chunk=bool(shape.per_person and not shape.finer_keys),
        sketch_key=facts.sketch_key(name),
        expressions={column: SEALING.expr(value) for column, value in outputs},
    )
