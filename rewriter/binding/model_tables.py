"""Binds `model_coefficients('name' [, from, to])`, a private model's coefficients as a table."""

from dataclasses import dataclass
from datetime import date

from sqlglot import exp

from policy.errors import Refused
from policy.types import DATE, DOUBLE, TEXT, quote_name
from rewriter import tree
from rewriter.binding.expressions import bind_expr
from rewriter.binding.parse import anonymous_name, only
from rewriter.binding.scope import Query, Scope
from rewriter.plan import ModelUse
from rewriter.scalars.coercion import as_time, literal_text

FUNCTION = "model_coefficients"
_EXAMPLE = f"Write {FUNCTION}('churn'), or {FUNCTION}('churn', '2024-01-01', '2024-12-31')."


@dataclass(frozen=True)
class ModelTable(tree.Stored):
    use: ModelUse = ModelUse("")  # noqa: RUF009 (it is frozen)

    @property
    def estimate(self) -> tree.Col:
        return self.columns[2][0]

    @property
    def ends(self) -> tuple[tree.Col, tree.Col]:
        """Of the estimate's interval. A query can't name them."""
        return self.columns[3][0], self.columns[4][0]


def is_model_table(node: exp.Expr) -> bool:
    return isinstance(node, exp.Table) and anonymous_name(node.this) == FUNCTION


def bind_model_table(node: exp.Expr, scope: Scope) -> Query:
    only(node, ("this", "alias"))
    arguments = [bind_expr(each, Scope(scope.binder)) for each in node.this.expressions]
    if len(arguments) not in (1, 3):
        raise Refused(f"{FUNCTION} takes a model's name, and perhaps two dates.", _EXAMPLE)
    first, last = [_day(each) for each in arguments[1:]] or (None, None)
    use = ModelUse(literal_text(arguments[0], "A model's name", 100).lower(), first, last)
    types = {"term": TEXT, "outcome": TEXT, "estimate": DOUBLE, "low": DOUBLE, "high": DOUBLE}
    columns = tuple((scope.binder.names.column(type), name) for name, type in types.items())
    table = ModelTable(quote_name(use.relation), columns, use=use)
    return Query(table, tuple((name, column) for column, name in columns[:3]))


def _day(argument: tree.Expr) -> date | None:
    day = as_time(argument, FUNCTION)
    if not (isinstance(day, tree.Lit) and day.type == DATE):
        raise Refused(f"The range of {FUNCTION} must be literal dates, or NULL.", _EXAMPLE)
    return day.value if isinstance(day.value, date) else None


def model_tables(query: Query) -> list[ModelTable]:
    """Finds the query's model tables. A fit spends all the epsilon, so other private reads are refused."""
    roots = (query.relation, *(expr for _, expr in query.outputs))
    tables = tree.find(ModelTable, *roots)
    if len({table.use for table in tables}) > 1 or (tables and any(map(tree.reads_private, roots))):
        raise Refused(
            f"A query on {FUNCTION} can read one model, and public tables.",
            "Ask for each model, and for private tables, in a query of its own.",
        )
    return tables
