"""The price of a statement: the most time that one ordinary person's rows can add to it.

Privacy: clipping bounds what a person adds to an answer, but not the time that they take. The price bounds
that, and the delay is scaled to it. It follows from the query, the policy and public tables, so a refusal
that rests on it reveals nothing. An ordinary person has up to `limits.person_rows` rows in each table,
but in a join one table is taken to describe them, and counts as 2 rows: the first by name that has no time
and no parent, and is read once. A table whose unit is a key that another table references counts as 1 row.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, partial

from policy.model import Policy
from policy.types import TEXT, Value
from rewriter import tree
from rewriter.arrange import arranged
from rewriter.facts import Facts
from rewriter.people.tracked import unit_columns
from rewriter.plan import Measure
from rewriter.ranges import parent_keys
from rewriter.references import unique_keys
from rewriter.render import PUBLIC
from rewriter.row_costs import STORED_TEXT, cost_of, length_of
from rewriter.scalars.coercion import TRUE
from rewriter.steps import Join, Shared, is_private, people_of
from rewriter.timeline import touched_chunks
from rewriter.tree import Col, Expr, Relation, Subquery, Window
from rewriter.work import Work

Count = Callable[[str], int]
"""Runs a query on public tables, and returns its one number."""

START_UP = "start-up"
"""Names the part of a price that is spent on starting steps, which the delay treats separately."""
_STEP, _CALL = 450_000, 2000
"""The nanoseconds that a step with a buffer or a hash table, and a function, take to start."""
_BATCH, _FEW_CALLS = 400, 16
"""A row can put a function on a slower path for its whole batch, as the only NULL or value there. That takes
so many nanoseconds, and is priced after a statement's first few functions."""

_DESCRIBING_ROWS = 2
_KEYS_OF_A_PERSON = 10
"""A person's rows in a parent are taken to spread over at least so many of its keys."""
# In nanoseconds, for each row.
_COLUMN, _BYTE, _PASS, _HASH, _SORT, _FRAME, _GROUP = 3, 0.3, 10, 45, 700, 2000, 4000
_SUM, _SUM_IN_LIMBS = 45, 75
"""To add a row to a person's total. A double or a long decimal is clamped, and added in two parts."""
_KEEPS_VALUES = (*tree.QUANTILES, "arg_min", "arg_max", "merge")


def work_of(aggregate: tree.Aggregate, facts: Facts, values: Iterable[tuple[Measure, Expr]] = ()) -> Work:
    """`values` are what the statement works out for each row, in place of the aggregate's own arguments."""
    aggs = tuple((Col(value.type, m.name), tree.Agg(value.type, m.kind, (value,))) for m, value in values)
    aggregate = replace(aggregate, aggs=aggs)
    read: dict[str, frozenset[date]] = {}
    for scan, chunks in touched_chunks(aggregate, facts):
        read[scan.table] = read.get(scan.table, frozenset()) | chunks
    unread = {
        table: frozenset(chunk for chunk in facts.tables[table].covered - chunks if chunk <= facts.today)
        for table, chunks in read.items()
    }
    first, *others = tree.as_block(aggregate.input).leaves
    builds_text = any(key.type == TEXT and not isinstance(key, Col) for _, key in aggregate.keys)
    only_table = first.table if isinstance(first, tree.Scan) and not (others or builds_text) else None
    rows, _ = arranged(aggregate, ())
    assert isinstance(rows, tree.Aggregate)
    certain = (TRUE, first.person) if only_table and isinstance(first, tree.Scan) else (TRUE,)
    return Work(rows, unread, only_table, frozenset(m.id for m, agg in aggs if agg.args[0] in certain))


@dataclass(frozen=True)
class Price:
    parts: Counter[str]
    """Nanoseconds for each kind of work, by its description."""
    rows: float
    """How many of the statement's rows may be one person's."""
    key_bytes: float
    fan_out: float
    """The most that public tables and UNION ALL repeat one row."""


@dataclass(frozen=True)
class _Rows:
    """Bounds on the number of one person's rows in a relation."""

    most: float
    joined: float
    """How many rows they count as in a join: fewer than `most` for the table that describes a person."""
    repeats: float = 1
    keys: tuple[frozenset[Col], ...] = ()
    """Sets of columns on which one person's rows are unique."""
    parent_keys: frozenset[Col] = frozenset()

    def for_each(self, exprs: Iterable[Expr]) -> "_Rows":
        """Those that share one value of the expressions."""
        if self.parent_keys.isdisjoint(exprs):
            return self
        most = math.ceil(self.most / _KEYS_OF_A_PERSON)
        return replace(self, most=most, joined=min(self.joined, most))

    def unique_on(self, exprs: Iterable[Expr]) -> bool:
        return any(map(set(exprs).issuperset, self.keys))


_ONE = _Rows(1, 1, keys=(frozenset(),))


def price_of(work: Work, policy: Policy, count: Count) -> Price:
    return _Pricer(work, policy, count).price()


def declared_values(expr: Expr, policy: Policy) -> tuple[Value, ...]:
    """The `values` that the policy lists for a column. Empty for any other expression."""
    origin = expr.origin if isinstance(expr, Col) else None
    column = origin and policy.tables[origin[0]].columns.get(origin[1])
    return (column and column.values) or ()


class _Pricer:
    def __init__(self, work: Work, policy: Policy, count: Count) -> None:
        self._top, self._policy, self._count = work.aggregate, policy, count
        uses = Counter(scan.table for scan in set(tree.find(tree.Scan, self._top)) if scan.person)
        plain = (t for t in uses if uses[t] == 1 and not policy.time_of(t) and len(policy.lineage(t)) == 1)
        self._describes_the_person = min(plain, default=None)
        """One table that has no time, is no child, and is read once."""
        self._units = unit_columns(policy)
        self._parts: Counter[str] = Counter()
        self._texts: dict[Col, Callable[[], float]] = {}
        self._shared: dict[str, _Rows] = {}
        self._fan_out, self._calls = 1.0, 0

    def price(self) -> Price:
        rows = self._rows(self._top.input)
        self._parts[START_UP] += _STEP
        keys = [key for _, key in self._top.keys]
        self._evaluate(rows.most, keys, hashed=True)
        self._add("grouping by person", rows.most, _HASH + self._width(keys))
        for _, agg in self._top.aggs:
            # A filter or a clamp may work a value out again.
            self._evaluate(rows.most * (1 if agg.func == "count" else 2), agg.args, hashed=True)
            adding = _SUM if agg.type.is_exact and agg.type.digits <= 19 else _SUM_IN_LIMBS
            self._add("grouping by person", rows.most, self._width(agg.args) + adding * (agg.func == "sum"))
        return Price(self._parts, rows.most, sum(length_of(key, self._length) for key in keys), self._fan_out)

    def _add(self, part: str, rows: float, nanoseconds: float) -> None:
        self._parts[f"{part} ({rows:,.0f} rows of one person)"] += round(rows * nanoseconds)

    def _length(self, column: Col) -> float:
        if column in self._texts:
            return self._texts[column]()
        values = declared_values(column, self._policy)
        return max((len(str(value).encode()) for value in values), default=STORED_TEXT)

    def _width(self, exprs: Iterable[Expr]) -> float:
        """The nanoseconds to hash, compare or copy one row of these values."""
        return sum(_COLUMN + _BYTE * length_of(expr, self._length) for expr in exprs)

    def _evaluate(self, rows: float, exprs: Iterable[Expr], *, hashed: bool = False) -> None:
        for expr in exprs:
            nodes = [node for node in tree.walk_expr(expr) if isinstance(node, Expr)]
            self._parts[START_UP] += _CALL * sum(isinstance(node, tree.Call) for node in nodes)
            texts = any(node.type == TEXT for node in nodes)
            cost = cost_of(expr, self._length, hashed=hashed)
            self._add("functions of text" if texts else "expressions", rows, cost)
            self._calls += (calls := _calls_in(expr))
            batches = min(rows, self._policy.limits.person_rows * self._fan_out)
            self._add("expressions", batches, _BATCH * min(calls, max(0, self._calls - _FEW_CALLS)))

    def _note_length(self, column: Col, *values: Expr) -> None:
        if column.type == TEXT and column not in values:
            longest = max(length_of(value, self._length) for value in values)
            self._texts[column] = lambda: longest

    def _note_public_lengths(self, relation: Relation) -> None:
        """Notes how to measure a public relation's longest texts. Its own work depends on no person."""
        for column in tree.columns_of(relation):
            self._texts[column] = cache(partial(self._longest, relation, column))

    def _longest(self, relation: Relation, column: Col) -> float:
        return self._count(f"SELECT max(strlen(k0)) FROM ({_renumbered(relation, [column])})")

    def _rows(self, relation: Relation) -> _Rows:
        rows = self._step(relation)
        self._parts[START_UP] += _STEP * _buffers(relation)
        self._fan_out = max(self._fan_out, rows.repeats)
        return rows

    def _step(self, node: Relation) -> _Rows:
        match node:
            case tree.Scan() | tree.Stored():
                return self._scan(node)
            case Shared():
                if node.name not in self._shared:
                    self._shared[node.name] = rows = self._rows(node.input)
                    self._add("subqueries", rows.most, _PASS + self._width(tree.columns_of(node)))
                return self._shared[node.name]
            case Join():
                return self._join(node)
            case tree.Union():
                return self._union(node)
        (source,) = tree.inputs_of(node)
        rows = self._rows(source)
        match node:
            case tree.Block():
                self._evaluate(rows.most, node.conditions, hashed=True)
            case tree.Extend():
                for column, value in node.outputs:
                    self._extend(rows, source, column, value)
            case tree.Aggregate():
                return self._aggregate(node, rows)
            case tree.Cap():
                self._add("the cap on a join", rows.joined, _SORT + 10 * self._width(tree.columns_of(node)))
                most = node.rows if len(node.subject) == 1 else rows.most
                return replace(rows, most=min(rows.most, most), joined=min(rows.joined, most))
        return rows

    def _scan(self, node: tree.Scan | tree.Stored) -> _Rows:
        most = self._policy.limits.person_rows
        rows = _Rows(most, most)
        if isinstance(node, tree.Scan):
            keys, parents = unique_keys(self._policy), parent_keys(self._policy)
            rows = replace(rows, parent_keys=frozenset(c for c in node.columns if c.origin in parents))
            rows = replace(rows, keys=tuple(frozenset([c]) for c in node.columns if c.origin in keys))
            if (node.table, self._policy.tables[node.table].unit) in keys:
                rows = _ONE
            elif node.table == self._describes_the_person:
                rows = replace(rows, joined=min(most, _DESCRIBING_ROWS))
        self._add("reading", rows.most, _PASS + self._width(tree.columns_of(node)))
        return rows

    def _join(self, join: Join) -> _Rows:
        left = self._rows(join.left)
        lefts, rights = ([key.args[side] for key in join.keys] for side in (0, 1))
        if is_private(join.right):
            part, right = "joins and subqueries within a person", self._rows(join.right)
            self._add(part, right.joined, 2 * _HASH + self._width(tree.columns_of(join.right)))
            rows = _joined_rows(left, right, lefts, rights)
            if join.kind != "INNER":
                rows = replace(rows, most=max(rows.most, left.most) + right.most * (join.kind == "FULL"))
        else:
            part, matches = "joins with public tables", self._matches(join)
            self._note_public_lengths(join.right)
            keys = left.keys if matches == 1 else ()
            sizes = (left.most * matches, left.joined * matches, left.repeats * matches)
            rows = _Rows(*sizes, keys, left.parent_keys)
        self._fan_out = max(self._fan_out, rows.repeats)
        self._evaluate(left.most, lefts)
        self._add(part, left.most, bool(lefts) * _HASH + self._width(lefts))
        self._evaluate(rows.most, join.conditions)
        self._add(part, rows.most, _PASS + _COLUMN * len(tree.columns_of(join.right)) + self._width(lefts))
        return rows

    def _matches(self, join: Join) -> int:
        """The most rows of a public right side that share one key."""
        rows = _renumbered(join.right, [key.args[1] for key in join.keys])
        if not join.keys:
            return self._count(f"SELECT count(*) FROM ({rows})")
        known = [f"k{place} IS NOT NULL" for place, key in enumerate(join.keys) if key.op == "eq"]
        keys = ", ".join(f"k{place}" for place in range(len(join.keys)))
        sizes = f"SELECT count(*) AS n FROM ({rows}) WHERE {' AND '.join(known) or 'TRUE'} GROUP BY {keys}"
        return self._count(f"SELECT max(n) FROM ({sizes})")

    def _union(self, union: tree.Union) -> _Rows:
        found = []
        for branch, outputs in union.branches:
            if is_private(branch):
                found.append(self._rows(branch))
                self._evaluate(found[-1].most, outputs, hashed=True)
        for place, column in enumerate(union.columns):
            self._note_length(column, *(outputs[place] for _, outputs in union.branches))
        if len(union.branches) == 1:
            return found[0]
        most = sum(rows.most for rows in found)
        return _Rows(most, most, sum(rows.repeats for rows in found))

    def _extend(self, rows: _Rows, source: Relation, column: Col, value: Expr) -> None:
        if isinstance(value, Subquery):
            self._note_public_lengths(value.relation)
            asked = [value.operand] if value.operand else []
            self._evaluate(rows.most, asked)
            self._add("subqueries", rows.most, bool(asked) * _HASH + self._width(asked))
        elif isinstance(value, Window):
            read = [*value.args, *value.partition, *(key.expr for key in value.order)]
            self._evaluate(rows.most, read)
            sorting = _SORT + 10 * self._width((*read, *tree.columns_of(source)))
            self._add("windows", rows.most, sorting + _FRAME * bool(value.args))
        else:
            self._evaluate(rows.most, [value], hashed=True)
        self._note_length(column, value)

    def _aggregate(self, node: tree.Aggregate, rows: _Rows) -> _Rows:
        people = people_of(node.input)
        keys = {c: key for c, key in node.keys if key not in people and not self._is_unit(key)}
        groups = replace(rows, keys=(frozenset(keys),), parent_keys=frozenset()) if keys else _ONE
        read = [*(key for _, key in node.keys), *(arg for _, agg in node.aggs for arg in agg.args)]
        self._evaluate(rows.most, read)
        part = "grouping within a person"
        self._add(part, rows.most, _HASH + self._width(read))
        self._add(part, groups.most, _HASH + self._width(read))
        for _, agg in node.aggs:
            rounds = agg.func not in ("count", "min", "max", "the") and not agg.args[0].type.is_exact
            if agg.distinct or agg.func in _KEEPS_VALUES or (rounds and agg.args[0].type.is_number):
                self._add(part, rows.most, _SORT + 10 * self._width(agg.args))
                self._add(part, groups.most, _GROUP)
        for column, value in node.keys + node.aggs:
            self._note_length(column, value)
        return groups

    def _is_unit(self, key: Expr) -> bool:
        return isinstance(key, Col) and key.origin in self._units


def _calls_in(expr: Expr) -> int:
    if not isinstance(expr, tree.Call):
        return 0
    return 1 + sum(_calls_in(arg) * expr.repeats(place) for place, arg in enumerate(expr.args))


def _buffers(node: Relation) -> int:
    """How many buffers or hash tables the engine sets up for this step when its first row comes."""
    match node:
        case tree.Aggregate():
            return 1 + sum(agg.distinct for _, agg in node.aggs)
        case tree.Extend():
            return 2 * sum(isinstance(value, Window) for _, value in node.outputs)
        case tree.Union():
            return len(node.branches) - 1
        case tree.Cap() | tree.Sort():
            return 2
    return int(isinstance(node, Shared) or (isinstance(node, Join) and is_private(node.right)))


def _joined_rows(left: _Rows, right: _Rows, lefts: list[Expr], rights: list[Expr]) -> _Rows:
    if right.unique_on(rights):
        return left
    if left.unique_on(lefts):
        return right
    if right.parent_keys.isdisjoint(rights):
        left = left.for_each(lefts)
    right = right.for_each(rights)
    most = min(left.most * right.joined, left.joined * right.most)
    return _Rows(most, min(most, left.joined * right.joined), left.repeats * right.repeats)


def _renumbered(relation: Relation, keys: list[Expr]) -> str:
    """SQL that selects the keys as `k<i>`, with columns renumbered so that its count can be cached."""
    columns = dict.fromkeys(tree.find(Col, relation))
    plain = {column: replace(column, id=f"c{number}") for number, column in enumerate(columns)}
    named = [(f"k{place}", tree.substitute(key, plain)) for place, key in enumerate(keys)]
    rows = tree.substitute(relation, plain)
    return PUBLIC.select(rows, named) if named else PUBLIC.relation(rows)
