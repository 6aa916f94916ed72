"""Writes expressions back in the analyst's terms, for hints and explanations. Never for execution."""

import re

from policy.types import quote_name, quote_value
from rewriter.tree import Agg, Call, Col, Expr, Lit

_INVISIBLE = ("widen", "finite", "whole", "in_range")
_ARITHMETIC = ("add", "sub", "mul", "div", "intdiv", "mod")
_OPERATORS = (*_ARITHMETIC, "lt", "ge", "eq", "ne", "and", "or", "not", "in", "like")


def spell_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name) else quote_name(name)


def spell(expr: Expr, *, nested: bool = False) -> str:
    match expr:
        case Col():
            return spell_name(expr.origin[1]) if expr.origin else "..."
        case Lit():
            return repr(expr.value) if isinstance(expr.value, float) else quote_value(expr.value)
        case Call() if expr.op in _INVISIBLE:
            return spell(expr.args[0], nested=nested)
        case Call() if expr.op == "band":
            return "BAND(" + spell(expr.args[0]) + ", 'year'" * ("'year'" in expr.template) + ")"
        case Call():
            text = expr.template.format(*(spell(arg, nested=expr.op in _OPERATORS) for arg in expr.args))
            return f"({text})" if nested and expr.op in _OPERATORS else text
        case Agg():
            share = f", {expr.quantile}" if expr.func.startswith("quantile") else ""
            arguments = ", ".join(map(spell, expr.args)) or "*"
            return f"{expr.func.upper()}({'DISTINCT ' if expr.distinct else ''}{arguments}{share})"
    return "..."
