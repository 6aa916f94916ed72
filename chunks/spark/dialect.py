"""Turns the DuckDB SQL that hushql generates into Spark SQL, by an allow-list.

sqlglot parses it, and writes the clauses and the operators that both engines share. Every function and cast
is spelled out here, because sqlglot's own choices keep the syntax and not always the meaning. Each entry is
pinned by tests/spark/test_dialect.py to give DuckDB's value and to raise on no input, with ANSI mode off.
"""

from collections.abc import Mapping
from typing import Any

import sqlglot
from sqlglot import exp

from chunks.spark.kinds import OF_TYPE, Columns, Kinds
from policy.errors import Refused

_SHARED = {
    *(exp.Select, exp.From, exp.Where, exp.Group, exp.Having, exp.Join, exp.Subquery, exp.Union, exp.With),
    *(exp.CTE, exp.TableAlias, exp.Alias, exp.Identifier, exp.Column, exp.Star, exp.Values, exp.Tuple),
    *(exp.Literal, exp.Null, exp.Boolean, exp.Paren, exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.Between),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.Case, exp.If, exp.Exists),
    *(exp.Add, exp.Sub, exp.Mul, exp.Neg, exp.Mod, exp.Window, exp.WindowSpec, exp.Order, exp.Ordered),
    *(exp.Filter, exp.Distinct, exp.Count, exp.Min, exp.Max, exp.RowNumber, exp.Rank, exp.DenseRank),
}
_WHOLE_FROM = "4503599627370496"
"""Every double from 2 ** 52 on is whole, and Spark's FLOOR would cut it to a BIGINT."""
_INFINITY = "double('Infinity')"
_TEMPLATES = {
    "abs": "abs({0})",
    "sign": "CAST(signum({0}) AS INT)",
    "coalesce": "coalesce({all})",
    "least": "least({all})",
    "greatest": "greatest({all})",
    "nullif": "nullif({0}, {1})",
    "div": "(double({0}) / double({1}))",
    "intdiv": "(({0}) div ({1}))",
    "bitwisexor": "(({0}) ^ ({1}))",
    "sqrt": "sqrt({0})",
    "exp": "exp({0})",
    "ln": "ln({0})",
    "pow": "pow({0}, {1})",
    "isnan": "(({0}) = double('NaN'))",
    "isinf": f"(abs({{0}}) = {_INFINITY})",
    "isfinite": f"(abs({{0}}) < {_INFINITY})",
    "dpipe": "concat({0}, {1})",
    "length": "length({0})",
    "contains": "contains({0}, {1})",
    "startswith": "startswith({0}, {1})",
    "endswith": "endswith({0}, {1})",
    "strposition": "instr({0}, {1})",
    "lastday": "last_day({0})",
    "logicalor": "bool_or({0})",
    "logicaland": "bool_and({0})",
}
_IN_AS_A_VALUE = (
    "CASE WHEN ({0}) IN {1} THEN TRUE WHEN (SELECT count(*) FROM {1}) = 0 THEN FALSE "
    "WHEN ({0}) IS NOT NULL AND (SELECT count(*) = count(v) FROM {1} AS t(v)) THEN FALSE END"
)
"""In a select list, Spark's own IN gives FALSE where it should give NULL."""
_DATE_PARTS = {
    **{part: f"{part}({{0}})" for part in ("year", "quarter", "month", "day", "hour", "minute", "second")},
    "week": "weekofyear({0})",
    "doy": "dayofyear({0})",
    "dow": "(dayofweek({0}) - 1)",
    "isodow": "(weekday({0}) + 1)",
}
_TRUNCATIONS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_TYPES = {"double": "DOUBLE", "text": "STRING", "boolean": "BOOLEAN", "date": "DATE"}
_PLAIN_CASTS = {
    *(("integer", target) for target in ("decimal", "double", "text")),
    *(("boolean", target) for target in ("integer", "decimal", "double", "text")),
    *(("decimal", "double"), ("date", "text"), ("date", "timestamp"), ("timestamp", "date")),
}
_MOST_PLACES = 2**31 - 1
"""No text in Spark is longer, and a larger place would wrap around."""
_KEEP = "_qualifies"


class NotOnSpark(Refused):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is not supported on Spark.",
            "Write it another way, or use the DuckDB engine. docs/owners/spark.md lists what Spark runs.",
        )


def to_spark(sql: str, tables: Mapping[str, Columns], views: Mapping[str, str] | None = None) -> str:
    """`tables` has the columns of all that `sql` may read, and `views` the names that Spark knows them by."""
    return _Translator(Kinds(tables), views or {}).text(sqlglot.parse_one(sql, read="duckdb"))


def spark_name(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql("spark")


def spark_text(text: str) -> str:
    return exp.Literal.string(text).sql("spark")


def spark_type(type: exp.DataType) -> str:
    kind = OF_TYPE.get(type.this)
    if kind is None:
        raise NotOnSpark(f"The type {type.sql('duckdb')}")
    if type.this == exp.DataType.Type.INT128:  # The rewriter keeps these to 38 digits.
        return "DECIMAL(38, 0)"
    return "TIMESTAMP_NTZ" if kind == "timestamp" else _TYPES.get(kind) or type.sql("spark")


class _Translator:
    def __init__(self, kinds: Kinds, views: Mapping[str, str]) -> None:
        self._kinds = kinds
        self._views = views

    def text(self, node: exp.Expr) -> str:
        return str(self._convert(node).sql("spark", copy=False))

    def _convert(self, node: Any) -> Any:
        """A new tree. The old one stays whole, since kinds are read from it."""
        if isinstance(node, list):
            return [self._convert(item) for item in node]
        if not isinstance(node, exp.Expr):
            return node
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            name = exp.to_identifier(self._views.get(node.name, node.name), quoted=True)
            return exp.Table(this=name, alias=self._convert(node.args.get("alias")))
        if spelled := self._spell(node):
            return exp.Var(this=spelled)
        if type(node) not in _SHARED:
            raise NotOnSpark(_name_of(node))
        args = {key: self._convert(value) for key, value in node.args.items() if key != "qualify"}
        args.pop("materialized", None)
        converted = type(node)(**args)
        if not (qualify := node.args.get("qualify")):
            return converted
        converted.append("expressions", exp.Var(this=f"{self.text(qualify.this)} AS {_KEEP}"))
        outer = exp.Select(expressions=[exp.Var(this=f"* EXCEPT ({_KEEP})")])
        return outer.from_(exp.Subquery(this=converted), copy=False).where(_KEEP, copy=False)

    def _spell(self, node: exp.Expr) -> str | None:
        name = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
        if name in _TEMPLATES:
            parts = [self.text(part) for part in node.iter_expressions()]
            return _TEMPLATES[name].format(*parts, all=", ".join(parts))
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if isinstance(node, exp.Floor | exp.Ceil | exp.Trunc | exp.Round):
            return self._rounded(node)
        if isinstance(node, exp.Sum | exp.Avg):
            return self._total(node)
        if (
            isinstance(node, exp.In)
            and node.args.get("query")
            and isinstance(node.find_ancestor(exp.Alias, exp.Select), exp.Alias)
        ):
            return _IN_AS_A_VALUE.format(self.text(node.this), self.text(node.args["query"]))
        if name == "hash":  # It only orders rows. xxhash64 skips NULL, so (1, NULL) would tie with (NULL, 1).
            return f"xxhash64({', '.join(f'{x}, isnull({x})' for x in map(self.text, node.expressions))})"
        if isinstance(node, exp.Log) and node.this.name in ("2", "10"):
            return f"log{node.this.name}({self.text(node.expression)})"
        if isinstance(node, exp.Window) and isinstance(count := node.this, exp.Count):
            if isinstance(count.this, exp.Distinct):
                collected = node.copy()
                collected.set("this", exp.Var(this=f"collect_set({self.text(count.this.expressions[0])})"))
                return f"size({collected.sql('spark')})"
            return None
        return self._of_time(node, name) or self._of_text(node)

    def _of_time(self, node: exp.Expr, name: str) -> str | None:
        if name == "date_part":
            part, value = node.expressions
            if part.name not in _DATE_PARTS:
                raise NotOnSpark(f"The time unit {part.name}")
            return _DATE_PARTS[part.name].format(self.text(value))
        if isinstance(node, exp.TimestampTrunc | exp.DateTrunc):
            if (unit := node.text("unit").lower()) not in _TRUNCATIONS:
                raise NotOnSpark(f"The time unit {unit}")
            return f"date_trunc('{unit}', {self.text(node.this)})"
        if isinstance(node, exp.Sub) and self._kinds.of(node.expression) == "date":
            return f"datediff({self.text(node.this)}, {self.text(node.expression)})"
        return None

    def _of_text(self, node: exp.Expr) -> str | None:
        if isinstance(node, exp.Like) and node.expression.is_string and not node.args.get("negate"):
            pattern = spark_text(node.expression.name.replace("\\", "\\\\"))  # an escape only in Spark
            return f"({self.text(node.this)} LIKE {pattern})"
        if isinstance(node, exp.Left) and (size := _literal_whole(node.expression)) is not None:
            return f"left({self.text(node.this)}, {size})"
        if isinstance(node, exp.Substring):
            places = [_literal_whole(place) for place in list(node.iter_expressions())[1:]]
            if None in places or not places[0]:
                raise NotOnSpark("SUBSTRING at a place that is not a positive literal")
            return f"substring({self.text(node.this)}, {', '.join(map(str, places))})"
        return None

    def _cast(self, node: exp.Cast) -> str:
        value, target = node.this, spark_type(node.to)
        kinds = source, goal = self._kinds.of(value), self._kinds.of(node)
        tried = isinstance(node, exp.TryCast)
        # The rewriter casts each call to the type that it has anyway, and brackets a call that it converts.
        pins = not tried or (source is None and isinstance(value, exp.Func | exp.Window | exp.Binary))
        if goal == "integer" and isinstance(value, exp.Trunc) and not value.args.get("decimals"):
            text = self.text(value.this)  # Spark's cast truncates.
        elif (
            goal == "integer"
            and (not tried or source == "decimal")
            and isinstance(value, exp.Floor | exp.Ceil)
        ):
            text = f"{value.key}({self.text(value.this)})"
        elif isinstance(value, exp.IntDiv) and target != "BIGINT":  # Spark's DIV gives only 64 bits.
            left, right = (f"({self.text(side)})" for side in value.iter_expressions())
            text = f"CAST({left} - {left} % {right} AS {target}) / CAST({right} AS {target})"
        elif tried and source == "decimal" and goal == "integer":
            text = f"round({self.text(value)})"
        elif tried and source == "double" and target == "BIGINT":
            text = f"rint({self.text(value)})"
        elif tried and source == "double" and goal == "integer":
            # 62 bits at a time: Spark's own cast to a decimal keeps only 17 digits.
            whole, base = f"rint({self.text(value)})", 2**62
            parts = f"{whole} / {base**2}D", f"{whole} % {base**2}D / {base}D", f"{whole} % {base}D"
            high, middle, low = (f"CAST(try_cast({part} AS BIGINT) AS {target})" for part in parts)
            text = f"({high} * {base} + {middle}) * {base} + {low}"
        elif source in (goal, "null") or kinds in _PLAIN_CASTS or (pins and goal != "text"):
            text = self.text(value)  # It only pins a type that holds the value, or reads a literal.
        else:
            raise NotOnSpark(f"CAST from {source or 'this expression'} to {goal}")
        if tried and target == "BIGINT" and source == "double":  # Spark lets 2 ** 63 through.
            text = f"nullif({text}, 9223372036854775808D)"
        return f"{'try_cast' if tried else 'CAST'}({text} AS {target})"

    def _rounded(self, node: exp.Expr) -> str:
        value, kind = f"({self.text(node.this)})", self._kinds.of(node.this)
        places = node.args.get("decimals")
        if isinstance(node, exp.Round) and kind in ("integer", "decimal"):
            return f"round({value}, {self.text(places) if places else 0})"
        if isinstance(node, exp.Round) or (places and places.name != "0"):
            raise NotOnSpark(f"{node.key.upper()} of a {kind or 'number'} to some places")
        if isinstance(node, exp.Trunc):
            return f"({value} - {value} % 1)" if kind != "double" else f"({value} - nanvl({value} % 1, 0))"
        return f"IF(abs({value}) < {_WHOLE_FROM}, {node.key}({value}), {value})"

    def _total(self, node: exp.Expr) -> str:
        distinct = isinstance(node.this, exp.Distinct)
        value = node.this.expressions[0] if distinct else node.this
        kind, text = self._kinds.of(value), self.text(value)
        if isinstance(value, exp.Order) or (isinstance(node, exp.Avg) and kind not in ("integer", "decimal")):
            raise NotOnSpark(f"An inner {node.key.upper()} of doubles")  # Spark can't fix their order.
        if isinstance(node, exp.Avg) and (distinct or isinstance(node.parent, exp.Window | exp.Filter)):
            raise NotOnSpark("AVG with DISTINCT or OVER")
        if kind == "integer":  # Spark's sum of BIGINTs wraps around.
            text = f"CAST({text} AS DECIMAL(38, 0))"
        elif kind not in ("decimal", "double"):
            raise NotOnSpark(f"{node.key.upper()} of this expression")
        total = f"sum({'DISTINCT ' * distinct}{text})"
        return total if isinstance(node, exp.Sum) else f"(double({total}) / count({text}))"


def _literal_whole(node: exp.Expr) -> int | None:
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    return min(int(node.name), _MOST_PLACES) if isinstance(node, exp.Literal) and node.is_int else None


def _name_of(node: exp.Expr) -> str:
    if isinstance(node, exp.ToDays) or (isinstance(node, exp.Anonymous) and node.name.startswith("to_")):
        return "Adding an interval to a column"
    if isinstance(node, exp.Func):
        return node.sql("duckdb").partition("(")[0].upper()
    return node.key.upper()
