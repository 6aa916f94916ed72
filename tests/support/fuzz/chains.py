"""Chains: an edge value, passed through one step after another."""

from dataclasses import dataclass, field
from datetime import date
from functools import cache

from policy.errors import HushqlError
from policy.load import parse_policy
from policy.types import INTEGER
from rewriter.binding.expressions import bind_expr
from rewriter.binding.parse import parse
from rewriter.binding.scope import Binder, Field, Scope
from rewriter.binding.select import bind_query
from rewriter.facts import Facts
from rewriter.render import PRIVATE
from rewriter.tree import Col, Expr, Window
from tests.support.fuzz.edges import COLUMNS
from tests.support.fuzz.steps import STEPS

_FACTS = Facts(parse_policy("budget: {epsilon: 1}\ntables: {t: {public: true}}"), {}, (), date(2024, 1, 1))
_FIELDS = tuple(
    Field("t", name, Col(type, name, ("t", name))) for name, type in (COLUMNS | {"pid": INTEGER}).items()
)


@cache
def _syntax(step):
    return parse(f"SELECT {step.replace('$', 'x')}").query.expressions[0]


def bound(step, value=None):
    """The step's tree, with `value` for its `$`. None if the rewriter refuses it."""
    fields = (*_FIELDS, Field("t", "x", value)) if value else _FIELDS
    try:
        expr = bind_expr(_syntax(step), Scope(Binder(_FACTS, (), "duckdb", bind_query), fields))
        if isinstance(expr, Window):
            PRIVATE.expr(expr)  # which refuses some
        return expr
    except HushqlError:
        return None


@dataclass(frozen=True)
class Chain:
    start: str
    steps: tuple[str, ...]
    expr: Expr = field(compare=False, repr=False)

    @classmethod
    def of(cls, start, *steps):
        chain = cls(start, (), bound(start))
        for step in steps:
            chain = chain.then(step)
        return chain

    def then(self, step):
        expr = bound(step, self.expr)
        return expr and Chain(self.start, (*self.steps, step), expr)

    def longer(self):
        """One for each step that takes this chain's value."""
        return list(filter(None, map(self.then, STEPS)))

    def __str__(self):
        sql = self.start
        for step in self.steps:
            sql = step.replace("$", sql if sql.isidentifier() else f"({sql})")
        return sql


def bisected(items, check):
    """`check` gives a batch's faults, or raises. Then the halves are checked, to find the item at fault."""
    try:
        return check(items) if items else []
    except Exception as error:
        if len(items) > 1:
            half = len(items) // 2
            if faults := bisected(items[:half], check) + bisected(items[half:], check):
                return faults
        cause = str(error).partition("\n")[0][:300]
        return [f"{type(error).__name__}: {cause}\n    in {' ; '.join(map(str, items))}"]
