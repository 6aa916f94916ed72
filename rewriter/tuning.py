"""A release's rows in a form that DuckDB runs faster. They are the same rows, so privacy is untouched."""

from dataclasses import replace
from typing import Any, TypeGuard

from policy.model import Policy, Reference
from policy.types import TEXT, quote_name
from rewriter import tree
from rewriter.facts import Facts
from rewriter.plan import CODED, PERSON, TunedRows, has_twin, rows_table
from rewriter.render import PRIVATE
from rewriter.timeline import column_equalities
from rewriter.tree import Aggregate, Block, Call, Col, Expr, Scan

Outputs = list[tuple[str, Expr]]


def tuned_rows(aggregate: Aggregate, outputs: Outputs, facts: Facts) -> TunedRows | None:
    """`outputs` are the owner, the keys and then the measures."""
    unless: list[str] = []
    block = tree.as_block(_without_caps(aggregate.input, unless))
    block, twins = _with_twins(block, {key for _, key in aggregate.keys}, facts)
    count = 1 + len(aggregate.keys)
    outputs = [(name, twins.get(value, value)) for name, value in outputs[:count]] + outputs[count:]
    block, outputs = _on_parent_keys_alone(block, outputs, facts.policy, unless)
    if not (twins or unless):
        return None
    return TunedRows(PRIVATE.select(block, outputs), tuple(dict.fromkeys(unless)))


def _with_twins(block: Block, keys: set[Expr], facts: Facts) -> tuple[Block, dict[Expr, Col]]:
    """A twin goes straight from its scan to the output, so no expression, sort or hash meets its codes."""
    twins: dict[Expr, Col] = {}
    leaves = []
    for leaf in block.leaves:
        if isinstance(leaf, Scan) and leaf.person:
            own = {
                column: Col(TEXT, f"{column.id}_coded", (leaf.table, CODED + column.origin[1]))
                for column in leaf.columns
                if column in keys and column.type == TEXT and column.origin
                if has_twin(column.origin[1], facts.tables[leaf.table].columns)
            }
            twins |= own.items()
            leaf = replace(leaf, columns=(*leaf.columns, *own.values()))
        leaves.append(leaf)
    return replace(block, leaves=tuple(leaves)), twins


def _without_caps(node: Any, unless: list[str]) -> Any:
    """Only a cap on one table can be seen from that table's sizes to cut nothing."""
    node = tree.map_children(node, lambda child: _without_caps(child, unless))
    if isinstance(node, Block):
        return tree.join(*node.leaves, where=node.conditions)
    if isinstance(node, tree.Cap):
        first, *others = tree.as_block(node.input).leaves
        if isinstance(first, Scan) and not others:
            unless.append(
                f"SELECT 1 FROM {rows_table(first.table)} GROUP BY {PERSON} HAVING count(*) > {node.rows}"
            )
            return node.input
    return node


def _on_parent_keys_alone(
    block: Block, outputs: Outputs, policy: Policy, unless: list[str]
) -> tuple[Block, Outputs]:
    """Reads the parent's person in place of the child's, which leaves one column to join them on.

    The two are equal in every row of the join, unless some child shares its key with another person's parent.
    """
    scan_of = {c: leaf for leaf in block.leaves if isinstance(leaf, Scan) for c in leaf.columns}
    pairs = [pair for sides in column_equalities(block.conditions) for pair in (sides, sides[::-1])]
    same: dict[Expr, Expr] = {}
    for via, key in pairs:
        child, parent = scan_of.get(via), scan_of.get(key)
        if not (child and child.person and parent and parent.person and via.type == key.type):
            continue
        unit = policy.tables[child.table].unit
        if isinstance(unit, Reference) and (via.origin, key.origin) == (
            (child.table, unit.via),
            (unit.parent, unit.key),
        ):
            same[child.person] = parent.person
            unless.append(
                f"SELECT 1 FROM {rows_table(child.table)} c JOIN {rows_table(parent.table)} p "
                f"ON c.{quote_name(unit.via)} = p.{quote_name(unit.key)} WHERE c.{PERSON} <> p.{PERSON}"
            )
    if not same:
        return block, outputs
    for person in same:  # A parent may have a parent. The policy allows no circle.
        while same[person] in same:
            same[person] = same[same[person]]
    people = set(same.values())
    conditions = tuple(
        replace(c, args=tuple(same.get(side, side) for side in c.args)) if _is_equality(c) else c
        for c in block.conditions
    )
    # A scan's person is never NULL, so it equals itself.
    conditions = tuple(c for c in conditions if not (_is_equality(c) and c.args[0] == c.args[1] in people))
    return replace(block, conditions=conditions), [(name, same.get(value, value)) for name, value in outputs]


def _is_equality(condition: Expr) -> TypeGuard[Call]:
    return isinstance(condition, Call) and condition.op == "eq"
