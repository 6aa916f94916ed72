"""Reads an expression of time off a dimension that is made of time, such as the day or the weekday."""

from datetime import date

from rewriter import timeline, tree
from rewriter.evaluate import evaluate
from rewriter.render import PUBLIC
from rewriter.scalars import dates, logic
from rewriter.scalars.coercion import unguarded, widen
from rewriter.tree import Call, Col, Expr, Lit, Named

_CYCLE = date(2000, 1, 1), date(2027, 12, 31)
"""Weekdays and dates pair up in every way within these 28 years."""
_MOST_VALUES = 31
_RECURRING = ("'dow'", "'isodow'", "dayname(", "date_part('day'", "'%a'", "'%A'", "'%w'", "'%u'", "'%d'")


def over_days(expr: Expr, time: Col, dimensions: Named) -> Expr | None:
    """`expr` is made of `time` alone."""
    if not timeline.by_day(expr, time):
        return None
    days = (dates.to_date(time), dates.truncate("day", time))
    for column, key in dimensions:
        if unguarded(key) in days:
            return tree.substitute(expr, {time: widen(column, time.type)})
    for column, key in dimensions if _recurs(expr, time) else ():
        if timeline.only_of(key, time) and _recurs(key, time):
            both = f"{PUBLIC.expr(key)}, {PUBLIC.expr(expr)}"
            pairs = evaluate(
                f"SELECT DISTINCT {both} FROM ({PUBLIC.relation(tree.Days(time, *_CYCLE))}) ORDER BY 1"
            )
            if len(dict(pairs)) == len(pairs) <= _MOST_VALUES:
                return logic.case(
                    [(logic.equal(column, Lit(key.type, a)), Lit(expr.type, b)) for a, b in pairs]
                )
    return None


def _recurs(expr: Expr, time: Col) -> bool:
    """Whether it reads only the day of the week or of the month."""
    if isinstance(expr, Call) and time in expr.args:
        plain = expr.op == dates.BY_DAY and all(isinstance(arg, Lit) for arg in expr.args[1:])
        return plain and any(part in PUBLIC.expr(expr) for part in _RECURRING)
    return expr != time and all(_recurs(child, time) for child in getattr(expr, "args", ()))
