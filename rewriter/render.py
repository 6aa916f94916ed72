"""Writes the tree as DuckDB SQL."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime

from policy.errors import Refused
from policy.types import INTEGER, Kind, Value, quote_name, quote_value
from rewriter import tree
from rewriter.arrange import arranged
from rewriter.plan import CHUNK, PERSON, rows_table
from rewriter.portable import portable_rank
from rewriter.ranges import clamped
from rewriter.row_costs import is_costly
from rewriter.steps import Join, Shared, WithDecoy
from rewriter.tree import Agg, Call, Col, Expr, Lit, Order, Relation, Subquery, Window

_ROUNDING = ("sum", "avg", *tree.VARIANCES, *tree.COVARIANCES)
_BY_POSITION = ("row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value")
_COPY = Col(INTEGER, "row_copy")
_UNTYPED_NULL = Col(INTEGER, "NULL")
_BLANKS: dict[Kind, Value] = {
    "null": False, "boolean": False, "integer": 0, "decimal": 0, "double": 0.0, "text": "",
    "date": date(2000, 1, 1), "timestamp": datetime(2000, 1, 1),
}  # fmt: skip


def _by_position(window: Window) -> bool:
    return window.func in _BY_POSITION or window.frame.startswith("ROWS")


def _is_conditional(expr: Expr) -> bool:
    return isinstance(expr, Call) and ("CASE" in expr.template or "nullif" in expr.template)


def _spread(sql: str) -> str:
    """Makes DuckDB hold a value for each row, even where a CASE or a join gives a whole batch the same.

    Otherwise it works out a function once for that batch, and one person's row can cost as much as 2,048.
    """
    return f"coalesce({sql}, NULL)"


@dataclass(frozen=True)
class Renderer:
    """Writes SQL. With `steady`, no value depends on the order in which the engine meets rows.

    That order depends on everybody's rows. If ties or floating-point sums followed it, one person's presence
    could change what many others contribute, and the sensitivity bound would not hold.
    """

    steady: bool
    portable: bool = False
    """Whether a `Cap` must keep the same rows on DuckDB and on Spark, which is slower."""
    arranges: bool = False
    """Whether to fix the order of joins with `arrange.py`, for a database that won't reorder them."""
    guarded: bool = False
    """Whether to wrap each call in TRY. It needs `arranges`, since TRY can hold no subquery."""
    spreads_columns: bool = False
    """Whether to `_spread` columns, as an outer or keyless join can give a whole batch one value."""

    def select(self, relation: Relation, outputs: Iterable[tuple[str, Expr]]) -> str:
        if not self.arranges:
            return self._named(relation, outputs)
        named = dict(outputs)
        relation, values = arranged(relation, list(named.values()))
        loose = any(not (join.kind == "INNER" and join.keys) for join in tree.find(Join, relation))
        own = replace(self, spreads_columns=loose)
        shared = {node.name: node for node in tree.find(Shared, relation)}
        defined = ", ".join(
            f"{node.name} AS MATERIALIZED ({own.relation(node.input)})"
            for node in sorted(shared.values(), key=lambda node: node.depth)
        )
        return f"WITH {defined} " * bool(shared) + own._named(relation, zip(named, values, strict=True))

    def _named(self, relation: Relation, outputs: Iterable[tuple[str, Expr]]) -> str:
        items = ", ".join(f"{self.expr(expr)} AS {quote_name(name)}" for name, expr in outputs)
        return self._select(items, relation)

    def _select(self, items: str, relation: Relation) -> str:
        if not isinstance(relation, tree.Sort):
            return self._select_unsorted(items, relation)
        sql = self._select_unsorted(items, relation.input)
        sql += self._order(relation.order, tree.columns_of(relation.input) if self.steady else ())
        sql += "" if relation.limit is None else f" LIMIT {relation.limit}"
        return f"{sql} OFFSET {relation.offset}" if relation.offset else sql

    def _select_unsorted(self, items: str, relation: Relation) -> str:
        block = tree.as_block(relation)
        sql = f"SELECT {items} FROM " + ", ".join(f"({self.relation(leaf)})" for leaf in block.leaves)
        return f"{sql} WHERE {self._all(block.conditions)}" if block.conditions else sql

    def relation(self, relation: Relation) -> str:
        match relation:
            case tree.Scan():
                names = [(column, column.origin[1]) for column in relation.columns if column.origin]
                names += [(c, name) for c, name in ((relation.person, PERSON), (relation.chunk, CHUNK)) if c]
                ranges, items = dict(relation.ranges), []
                for column, name in names:
                    value = clamped(Col(column.type, f"t.{quote_name(name)}"), ranges.get(name, (None, None)))
                    items.append(f"{self.expr(value)} AS {column.id}")
                return f"SELECT {', '.join(items) or 1} FROM {rows_table(relation.table)} t"
            case tree.Stored():
                item = "t.{0} AS {2}" if relation.typed else "TRY_CAST(t.{0} AS {1}) AS {2}"
                items = [item.format(quote_name(name), c.type.sql, c.id) for c, name in relation.columns]
                return f"SELECT {', '.join(items) or 1} FROM {relation.source} t"
            case tree.Values() if not relation.columns:
                return "SELECT 1"
            case tree.Values():
                rows = ", ".join(f"({self._list(row)})" for row in relation.rows)
                return f"SELECT * FROM (VALUES {rows}) t({self._list(relation.columns)})"
            case tree.Days():
                ends = f"{quote_value(relation.first)}, {quote_value(relation.last)}"
                day = f"CAST(day AS {relation.column.type.sql}) AS {relation.column.id}"
                return f"SELECT {day} FROM generate_series({ends}, INTERVAL 1 DAY) t(day)"
            case tree.Block() | tree.Sort():
                return self._select("*", relation)
            case tree.OuterJoin():
                left, right = self.relation(relation.left), self.relation(relation.right)
                on = self._all(relation.conditions)
                return f"SELECT * FROM ({left}) {relation.kind} JOIN ({right}) ON {on}"
            case tree.Extend():
                return self._extend(relation)
            case tree.Aggregate():
                items = [f"{self.expr(e)} AS {c.id}" for c, e in relation.keys + relation.aggs]
                places = ", ".join(str(place + 1) for place in range(len(relation.keys)))
                sql = self._select_unsorted(", ".join(items) or "count(*)", relation.input)
                return f"{sql} GROUP BY {places}" if places else sql
            case tree.Union():
                ids = [column.id for column in relation.columns]
                return " UNION ALL ".join(
                    f"({self._named(branch, zip(ids, outputs, strict=True))})"
                    for branch, outputs in relation.branches
                )
            case tree.Cap():
                return self._cap(relation)
            case Join():
                return self._join(relation)
            case WithDecoy():
                decoy = self._list(
                    Lit(column.type, _BLANKS[column.type.kind]) if column in relation.keys else _UNTYPED_NULL
                    for column in tree.columns_of(relation)
                )
                rows = self._select_unsorted(self._list(tree.columns_of(relation)), relation.input)
                return f"{rows} UNION ALL SELECT {decoy}"
            case Shared():
                return f"SELECT * FROM {relation.name}" if self.arranges else self.relation(relation.input)
            case tree.GroupingSets():
                raise Refused(
                    "ROLLUP, CUBE and GROUPING SETS are not supported in this subquery.", "Move it into FROM."
                )
        raise TypeError(f"cannot render {type(relation).__name__}")

    def _join(self, join: Join) -> str:
        left, right = self.relation(join.left), self.relation(join.right)
        # An equality can't raise, and inside TRY it would not be seen as a key.
        keys = [f"({key.template.format(*map(self.expr, key.args))})" for key in join.keys]
        on = " AND ".join([*keys, *map(self.expr, join.conditions)])
        if not on and join.kind == "INNER":
            return f"SELECT * FROM ({left}) CROSS JOIN ({right})"
        return f"SELECT * FROM ({left}) {join.kind} JOIN ({right}) ON {on or 'TRUE'}"

    def _cap(self, cap: tree.Cap) -> str:
        rows, subject = self._select_unsorted("*", cap.input), self._list(cap.subject)
        columns = tree.columns_of(cap.input)
        row = self._list(columns)
        mixed = portable_rank((c.id, c.type) for c in columns) if self.portable else f"hash({row})"
        # The row itself breaks ties, as a query can compute values whose hashes collide.
        keep = f"QUALIFY row_number() OVER (PARTITION BY {subject} ORDER BY {mixed}, {row}) <= {cap.rows}"
        return f"{rows} {keep}"

    def _extend(self, extend: tree.Extend) -> str:
        rows, kept = extend.input, "*"
        ties = tree.columns_of(rows) if self.steady else ()
        if ties and sum(isinstance(expr, Window) and _by_position(expr) for _, expr in extend.outputs) > 1:
            # Two windows could each put equal rows in another order, so those get numbers first.
            rows = tree.Extend(rows, ((_COPY, Window(_COPY.type, "row_number", (), ties, ())),))
            ties, kept = (*ties, _COPY), f"* EXCLUDE ({_COPY.id})"
        items = "".join(f", {self.expr(expr, ties)} AS {c.id}" for c, expr in extend.outputs)
        return self._select_unsorted(kept + items, rows)

    def expr(self, expr: Expr, ties: tuple[Col, ...] = ()) -> str:
        sql = self._unguarded(expr, ties)
        sql = _spread(sql) if self.arranges and _is_conditional(expr) else sql
        # Around each call, so that a value can't depend on which parts the engine happens to skip.
        return f"TRY({sql})" if self.guarded and isinstance(expr, Call) else sql

    def _unguarded(self, expr: Expr, ties: tuple[Col, ...]) -> str:
        match expr:
            case Col():
                return expr.id
            case Lit():
                sql = quote_value(expr.value)
                return f"CAST({sql} AS {expr.type.sql})" if expr.value is None or expr.type.is_exact else sql
            case Subquery():
                inner = self._select(self.expr(expr.output), expr.relation)
                if expr.operand:
                    return f"({self.expr(expr.operand)} IN ({inner}))"
                return f"(EXISTS ({inner}))" if expr.kind == "exists" else f"({inner})"
            case Call(op="finite", args=(Call(op="widen", args=(number,)) as double,)) if (
                number.type.is_exact and "isfinite" in expr.template
            ):
                return self.expr(double)  # An exact number needs no guard against NaN or -0.0.
            case Call():
                sql = expr.template.format(*self._arguments(expr))
            case Agg():
                sql = self._aggregate(expr)
            case Window():
                sql = self._window(expr, ties)
            case _:
                raise TypeError(f"cannot render {type(expr).__name__}")
        # The cast pins the engine's type to ours, which is what the overflow arguments are about.
        # Should a value ever lie outside its type all the same, it becomes NULL and raises nothing.
        if expr.type.is_exact or expr.type.is_time:
            return f"TRY_CAST({sql} AS {expr.type.sql})"
        widens = isinstance(expr, Call) and expr.op == "widen"
        return f"CAST({sql} AS {expr.type.sql})" if widens else f"({sql})"

    def _arguments(self, call: Call) -> Iterable[str]:
        costly = self.arranges and is_costly(call)  # Storage, too, can give a batch one value.
        for arg in call.args:
            spread = (costly and not _is_conditional(arg)) or (self.spreads_columns and isinstance(arg, Col))
            yield _spread(self.expr(arg)) if spread and tree.free_columns(arg) else self.expr(arg)

    def _function(self, call: Agg | Window, tail: str = "") -> str:
        arguments = self._list(call.args) or ("*" if call.func == "count" else "")
        if call.func in tree.QUANTILES:
            arguments += f", {call.quantile!r}"
        name = "min" if call.func == "the" else call.func
        return f"{name}({'DISTINCT ' if call.distinct else ''}{arguments}{tail})"

    def _depends_on_order(self, call: Agg | Window) -> bool:
        return self.steady and call.func in _ROUNDING and not call.args[0].type.is_exact

    def _aggregate(self, agg: Agg) -> str:
        if agg.func == "merge":
            return f"string_agg({self._list(agg.args)}, ','{self._order((Order(agg.args[0]),))})"
        if agg.func in ("arg_min", "arg_max"):
            value, by = map(self.expr, agg.args)
            order = self._order((Order(agg.args[1], agg.func == "arg_max"), Order(agg.args[0])))
            return f"first({value}{order}) FILTER ({value} IS NOT NULL AND {by} IS NOT NULL)"
        order = self._order(map(Order, agg.args)) if self._depends_on_order(agg) else ""
        return self._function(agg, order)

    def _window(self, window: Window, ties: tuple[Col, ...]) -> str:
        partition = f"PARTITION BY {self._list(window.partition)}" if window.partition else ""
        order = self._order(window.order, ties if _by_position(window) else ())
        if ties and window.func in ("first_value", "last_value") and not window.frame.startswith("ROWS"):
            # This frame takes in a row's peers, so ties are broken inside it and not in its own order.
            over = f"OVER ({partition}{self._order(window.order)} {window.frame})"
            return f"{self._function(window, order)} {over}"
        over = f"OVER ({partition}{order} {window.frame})"
        if not self._depends_on_order(window):
            return f"{self._function(window)} {over}"
        if window.func not in ("sum", "avg") or window.distinct:
            raise Refused(
                f"{window.func.upper()} of doubles is not supported as a window over private rows.",
                "Compute it with GROUP BY for each person, and join the result back.",
            )
        fixed_point = f"TRY_CAST({self.expr(window.args[0])} AS DECIMAL(27,10))"
        return f"CAST({window.func}({fixed_point}) {over} AS DOUBLE)"

    def _order(self, order: Iterable[Order], ties: tuple[Col, ...] = ()) -> str:
        keys = [
            f"{self.expr(key.expr)} {'DESC' if key.descending else 'ASC'} "
            f"NULLS {'FIRST' if key.nulls_first else 'LAST'}"
            for key in order
            if not isinstance(key.expr, Lit)
        ] + [column.id for column in ties]
        return f" ORDER BY {', '.join(keys)}" if keys else ""

    def _list(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self.expr, exprs))

    def _all(self, conditions: Iterable[Expr]) -> str:
        return " AND ".join(map(self.expr, conditions)) or "TRUE"


PRIVATE = Renderer(steady=True, arranges=True)
GUARDED = replace(PRIVATE, guarded=True)
SEALING = Renderer(steady=True, portable=True)
PUBLIC = Renderer(steady=False)
