"""A release's rows in a form that DuckDB runs faster. They are the same rows, so privacy is untouched."""

from dataclasses import replace
from typing import Any

from policy.types import TEXT
from rewriter import tree
from rewriter.facts import Facts
from rewriter.plan import CODED, TunedRows, has_twin
from rewriter.render import PRIVATE
from rewriter.tree import Aggregate, Col, Expr


def tuned_rows(aggregate: Aggregate, outputs: list[tuple[str, Expr]], facts: Facts) -> TunedRows | None:
    """`outputs` are the owner, the keys and then the measures."""
    caps: list[tuple[str, int]] = []
    block = tree.as_block(_without_caps(aggregate.input, caps))
    keys = {key for _, key in aggregate.keys}
    twins: dict[Expr, Col] = {}
    leaves = []
    # A twin goes straight from its scan to the output, so no expression, sort or hash meets its codes.
    for leaf in block.leaves:
        if isinstance(leaf, tree.Scan) and leaf.person:
            own = {
                column: Col(TEXT, f"{column.id}_coded", (leaf.table, CODED + column.origin[1]))
                for column in leaf.columns
                if column in keys and column.type == TEXT and column.origin
                if has_twin(column.origin[1], facts.tables[leaf.table].columns)
            }
            twins |= own.items()
            leaf = replace(leaf, columns=(*leaf.columns, *own.values()))
        leaves.append(leaf)
    if not (twins or caps):
        return None
    count = 1 + len(aggregate.keys)
    coded = [(name, twins.get(value, value)) for name, value in outputs[:count]] + outputs[count:]
    return TunedRows(PRIVATE.select(replace(block, leaves=tuple(leaves)), coded), tuple(caps))


def _without_caps(node: Any, dropped: list[tuple[str, int]]) -> Any:
    """Only a cap on one table can be seen from that table's sizes to cut nothing."""
    node = tree.map_children(node, lambda child: _without_caps(child, dropped))
    if isinstance(node, tree.Block):
        return tree.join(*node.leaves, where=node.conditions)
    if isinstance(node, tree.Cap):
        first, *others = tree.as_block(node.input).leaves
        if isinstance(first, tree.Scan) and not others:
            dropped.append((first.table, node.rows))
            return node.input
    return node
