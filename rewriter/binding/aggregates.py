"""Binds aggregate functions. A FILTER becomes a CASE around the argument, so it needs no rule of its own."""

from dataclasses import replace
from decimal import Decimal

from sqlglot import exp

from policy.errors import Refused
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TIMESTAMP
from rewriter.binding.parse import anonymous_name, only, shown, unsupported
from rewriter.binding.scope import Bind
from rewriter.binding.sketches import bind_sketch
from rewriter.scalars import logic, numbers
from rewriter.scalars.coercion import TRUE, as_double, as_number, call, exact_type, literal, widen
from rewriter.tree import COVARIANCES, JUST_PAST, QUANTILES, VARIANCES, Agg, Expr, Lit

_NAMES: dict[type[exp.Expr], str] = {
    exp.Count: "count", exp.CountIf: "count_if", exp.ApproxDistinct: "count_distinct", exp.Sum: "sum",
    exp.Avg: "avg", exp.Min: "min", exp.Max: "max", exp.VariancePop: "var_pop", exp.Variance: "var_samp",
    exp.Stddev: "stddev_samp", exp.StddevSamp: "stddev_samp", exp.StddevPop: "stddev_pop",
    exp.CovarPop: "covar_pop", exp.CovarSamp: "covar_samp", exp.Corr: "corr", exp.Median: "median",
    exp.PercentileCont: "quantile_cont", exp.ApproxQuantile: "quantile_cont", exp.Quantile: "quantile_disc",
    exp.PercentileDisc: "quantile_disc", exp.LogicalOr: "bool_or", exp.LogicalAnd: "bool_and",
    exp.AnyValue: "the", exp.ArgMin: "arg_min", exp.ArgMax: "arg_max", exp.Grouping: "grouping",
    exp.RegrSlope: "regr_slope", exp.RegrIntercept: "regr_intercept", exp.RegrR2: "regr_r2",
}  # fmt: skip
_PAIRS = (*COVARIANCES, *QUANTILES, "arg_min", "arg_max")
_ROWS_DIGITS = 11  # no query lives to add 10 ** 11 rows
_MOST_GROUPED = 32  # one bit each, in a number of 10 digits


def bind_aggregate(node: exp.Expr, bind: Bind) -> Expr | None:
    condition = None
    if isinstance(node, exp.Filter):
        condition, node = bind(node.expression.this), node.this
    if isinstance(node, exp.IgnoreNulls) and isinstance(node.this, exp.AnyValue):
        node = node.this
    agg = _ordered_set(node, bind) or bind_sketch(node, bind) or _plain(node, bind)
    if condition is None:
        return agg
    if not isinstance(agg, Agg):
        raise unsupported(node)
    return replace(agg, args=tuple(logic.case([(condition, arg)]) for arg in agg.args or (TRUE,)))


def _plain(node: exp.Expr, bind: Bind) -> Agg | None:
    is_mean = anonymous_name(node) == "mean"
    name = "avg" if is_mean else _NAMES.get(type(node))
    if name is None:
        return None
    only(node, ("this", "expression", "expressions", "quantile", "big_int", "null_on_zero_variance"))
    given = [None if is_mean else node.this, node.expression, node.args.get("quantile"), *node.expressions]
    nodes = [arg for arg in given if isinstance(arg, exp.Expr)]
    distinct = name == "count_distinct"
    if nodes and isinstance(nodes[0], exp.Distinct):
        distinct, nodes = True, [*nodes[0].expressions, *nodes[1:]]
    if name == "count" and not distinct and list(map(type, nodes)) in ([], [exp.Star]):
        return Agg(INTEGER, "count", ())
    args = [bind(arg) for arg in nodes]
    if name == "grouping":
        if len(args) > _MOST_GROUPED:
            raise Refused(f"GROUPING takes at most {_MOST_GROUPED} keys.", "Split it into several calls.")
        return Agg(exact_type(10), name, tuple(args))
    if len(args) != (2 if name in _PAIRS else 1):
        raise Refused(f"{shown(node)} has the wrong number of arguments.", "Check the call.")
    return aggregate(name, args, distinct=distinct)


def _ordered_set(node: exp.Expr, bind: Bind) -> Agg | None:
    if not isinstance(node, exp.WithinGroup):
        return None
    function, keys = node.this, node.expression.expressions
    is_percentile = isinstance(function, exp.PercentileCont | exp.PercentileDisc)
    if not is_percentile or len(keys) != 1 or function.expression:
        raise unsupported(node)
    agg = aggregate(_NAMES[type(function)], [bind(keys[0].this), bind(function.this)])
    if not keys[0].args.get("desc"):
        return agg
    # Between two values, a discrete quantile takes the first in the order, which is now the larger.
    return replace(agg, quantile=min(1 - agg.quantile + JUST_PAST * (agg.func == "quantile_disc"), 1))


def aggregate(name: str, args: list[Expr], *, distinct: bool = False) -> Agg:
    value, what = args[0], name.upper()
    if name in ("count", "count_distinct"):
        if isinstance(value, Lit) and value.value is not None and not distinct:
            return Agg(INTEGER, "count", ())
        counted = numbers.canonical(value) if distinct else numbers.finite(value)
        return Agg(INTEGER, "count", (counted,), distinct)
    if name in ("min", "max", "the"):
        return Agg(value.type, name, (numbers.canonical(value),))
    if name in ("sum", "avg"):
        value = as_number(value, what)
        total = value.type
        if total.is_exact:
            total = exact_type(total.digits + _ROWS_DIGITS, total.scale)
        value = value if total.is_exact else numbers.finite(widen(value, DOUBLE))
        return Agg(total if name == "sum" else DOUBLE, name, (value,), distinct)
    if distinct:
        raise Refused(f"{what}(DISTINCT ...) is not supported.", "Remove DISTINCT.")
    if name == "count_if":
        return Agg(INTEGER, "count", (logic.case([(value, TRUE)]),))
    if name in VARIANCES + COVARIANCES:
        return Agg(DOUBLE, name, tuple(_null_if_huge(as_double(arg, what)) for arg in args))
    if name in ("bool_or", "bool_and"):
        return Agg(BOOLEAN, name, (logic.as_condition(value),))
    if name in ("arg_min", "arg_max"):
        return Agg(value.type, name, tuple(map(numbers.canonical, args)))
    return _quantile(name, args)


def _null_if_huge(value: Expr) -> Expr:
    """Makes values of 1e60 or more NULL, since the engine raises when a variance overflows."""
    return call("finite", "CASE WHEN abs({0}) < 1e60 THEN {0} END", DOUBLE, value)


def _quantile(name: str, args: list[Expr]) -> Agg:
    given = literal(0.5) if name == "median" else as_number(args[1], "A quantile's share")
    share = given.value if isinstance(given, Lit) else None
    if not (isinstance(share, int | float | Decimal) and 0 <= share <= 1):
        raise Refused("A quantile needs a literal share from 0 to 1.", "For example: QUANTILE_CONT(x, 0.9).")
    value, func = args[0], "quantile_cont" if name == "median" else name
    if func == "quantile_cont" and value.type not in (DATE, TIMESTAMP):
        value = as_double(value, name.upper())
    return Agg(value.type, func, (numbers.canonical(value),), quantile=float(share))
