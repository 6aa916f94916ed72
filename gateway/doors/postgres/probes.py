"""Queries by which tools learn a table's columns. They are told from the query alone, and never run."""

from rewriter import tree
from rewriter.binding.scope import Query
from rewriter.evaluate import evaluate
from rewriter.render import PUBLIC
from rewriter.tree import Expr, Relation

NO_ROW = (
    "LIMIT 1 over private rows is taken for a probe of the columns, and is free. "
    "A person's row is never returned, so this does not say that there is none."
)


def has_no_rows(relation: Relation) -> bool:
    """Whatever the data, as with `WHERE 1 <> 1` or `LIMIT 0`."""
    match relation:
        case tree.Sort():
            return relation.limit == 0 or has_no_rows(relation.input)
        case tree.Block():
            return any(map(has_no_rows, relation.leaves)) or _never_hold(relation.conditions)
        case tree.Extend():
            return has_no_rows(relation.input)
        case tree.Aggregate():  # Without keys it has a row even over nothing.
            return bool(relation.keys) and has_no_rows(relation.input)
        case tree.OuterJoin():
            return relation.kind == "LEFT" and has_no_rows(relation.left)
        case tree.Union():
            return all(has_no_rows(branch) for branch, _ in relation.branches)
    return False


def asks_for_any_row(query: Query) -> bool:
    """Not for the top row, and not whether there is one: no row would be a wrong answer to those."""
    last = query.relation
    any_one = isinstance(last, tree.Sort) and (last.limit, last.offset, last.order) == (1, 0, ())
    return any_one and not all(_is_constant(value) for _, value in query.outputs)


def _never_hold(conditions: tuple[Expr, ...]) -> bool:
    constants = tuple(filter(_is_constant, conditions))
    held = " AND ".join(f"({PUBLIC.expr(condition)})" for condition in constants)
    return bool(constants) and not evaluate(f"SELECT {held}")[0][0]


def _is_constant(expr: Expr) -> bool:
    return all(isinstance(node, tree.Lit | tree.Call) for node in tree.walk(expr))
