"""Drops what nothing reads, so that an unused aggregate in a CTE is not paid for."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from rewriter import tree
from rewriter.tree import Col, Node, Relation, Subquery


def prune(relation: Relation, needed: set[Col]) -> Relation:
    match relation:
        case tree.Scan():
            return replace(relation, columns=tuple(c for c in relation.columns if c in needed))
        case tree.Values():
            return relation
        case tree.Union():
            kept = [n for n, column in enumerate(relation.columns) if column in needed] or [0]
            branches = []
            for branch, outputs in relation.branches:
                outputs = tuple(_inside(outputs[n]) for n in kept)
                branches.append((prune(branch, _read(outputs)), outputs))
            return tree.Union(tuple(relation.columns[n] for n in kept), tuple(branches))
        case tree.Extend():
            relation = replace(
                relation, outputs=tuple(pair for pair in relation.outputs if pair[0] in needed)
            )
            if not relation.outputs:
                return prune(relation.input, needed)
        case tree.Aggregate():
            relation = replace(relation, aggs=tuple(pair for pair in relation.aggs if pair[0] in needed))
            needed = set()
    relation = tree.map_children(
        relation, lambda child: child if isinstance(child, Relation) else _inside(child)
    )
    needed = needed | _read(child for child in relation.children if not isinstance(child, Relation))
    relation = tree.map_children(relation, lambda c: prune(c, needed) if isinstance(c, Relation) else c)
    return (
        tree.join(*relation.leaves, where=relation.conditions)
        if isinstance(relation, tree.Block)
        else relation
    )


def _inside(node: Any) -> Any:
    if isinstance(node, Subquery):
        node = replace(node, relation=prune(node.relation, _read([node.output])))
    return tree.map_children(node, lambda child: child if isinstance(child, Relation) else _inside(child))


def _read(nodes: Iterable[Node]) -> set[Col]:
    return {column for node in nodes for column in tree.free_columns(node)}
