"""How far a query can multiply the work on one private row, as a formula over public tables.

Privacy: clipping bounds what a row adds to an answer, but not the time that it takes. Joined to a million
public rows, one row would show on the clock, or as a time-out. The formula reads no private row, so a refusal
that rests on it reveals nothing.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from policy.errors import TooLarge
from policy.types import TEXT
from rewriter import tree
from rewriter.facts import Facts
from rewriter.render import PUBLIC
from rewriter.scalars import logic
from rewriter.tree import Call, Col, Expr, Lit, Node, Relation, Subquery
from rewriter.work import Work

Part = Work | str | int

MOST_NESTED = 3
"""Subqueries of private rows inside each other. Each level may multiply by a person's number of rows."""
_LONG_SEARCH = 100
"""What a search of long text that the query itself made counts as, in rows."""
_SEARCHES = ("regexp_matches", "regexp_full_match", "regexp_extract", "like", "replace")
_PLAIN_PATTERN = 20
_MOST_REPEATS = 1000
_BUILDERS = ("concat", "concat_ws", "replace")
_LONG = 200
_MOST_STARTS = 8
"""How many tables of a public join are tried as the one whose rows the others multiply."""


def work_of(aggregate: tree.Aggregate, facts: Facts) -> Work | None:
    """None where nothing multiplies."""
    if _nesting(aggregate) > MOST_NESTED:
        raise TooLarge(
            f"Subqueries of private rows are nested more than {MOST_NESTED} deep.",
            "Aggregate the inner ones for each person in a CTE, and join that.",
        )
    # The engine skips a public part when no private row is left to meet it, so one row can decide whether
    # it runs. Its growth is squared, which holds it to the root of the limit.
    growths = [growth for part in _public_parts(aggregate) if (growth := _growth(part)) != 1]
    parts = (*(Work("product", (growth, growth)) for growth in growths), _work(aggregate))
    after_release = any(isinstance(node, tree.Stored) for node in tree.walk(aggregate))
    return None if parts == (1,) else Work("max", parts, after_release)


def _nesting(node: Node) -> int:
    below = max(map(_nesting, node.children), default=0)
    return below + (isinstance(node, Subquery) and tree.reads_private(node.relation))


def _varies(relation: Relation) -> bool:
    """It holds private rows, or is worked out again for each row of an enclosing query."""
    return tree.reads_private(relation) or bool(tree.free_columns(relation))


def _rows(relation: Relation) -> Part:
    """How many rows one private row can become."""
    if not _varies(relation):
        return _most_rows(relation, [])
    inputs = tree.inputs_of(relation)
    if isinstance(relation, tree.Block | tree.OuterJoin):
        return _product(*_joined(inputs, relation.conditions))
    return _sum(map(_rows, inputs))


def _work(relation: Relation) -> Part:
    """At the costliest step. A step's expressions run once for each of its rows, not for each other's."""
    if not _varies(relation):
        return _rows(relation)
    steps = [_work(source) for source in tree.inputs_of(relation) if _varies(source)]
    costly = tuple(step for step in (*steps, _product(_rows(relation), _on_each_row(relation))) if step != 1)
    return Work("max", costly) if costly else 1


def _public_parts(node: Node) -> Iterator[Relation]:
    for child in node.children:
        if isinstance(child, Relation) and not _varies(child):
            yield child
        elif not isinstance(child, Col):
            yield from _public_parts(child)


def _growth(relation: Relation) -> Part:
    """How far a public relation multiplies the rows of its own tables."""
    inputs = tree.inputs_of(relation)
    below = tuple(growth for part in _public_parts(relation) if (growth := _growth(part)) != 1)
    joined: Part = 1
    if isinstance(relation, tree.Block | tree.OuterJoin) and len(inputs) > 1:
        others = (inputs[:first] + inputs[first + 1 :] for first in range(min(len(inputs), _MOST_STARTS)))
        joined = Work("min", tuple(_product(*_joined(each, relation.conditions)) for each in others))
    return _product(Work("max", below) if below else 1, joined, _on_each_row(relation))


def _on_each_row(relation: Relation) -> Part:
    own = (child for child in relation.children if not isinstance(child, Relation))
    return _sum(part for child in own for part in _extras(child))


def _extras(node: Node) -> list[Part]:
    """The costly parts of an expression, each as often as the SQL around it repeats it."""
    parts: list[Part] = []
    if isinstance(node, Subquery):
        outer = tree.free_columns(node.output) - set(tree.columns_of(node.relation))
        if outer or _varies(node.relation):
            on_output = _product(_rows(node.relation), _sum(_extras(node.output)))
            parts.append(Work("max", (_work(node.relation), on_output)))
        return parts + (_extras(node.operand) if node.operand else [])
    if isinstance(node, Call) and node.op in _SEARCHES:
        weight = _pattern_weight(node) * (_LONG_SEARCH if _may_be_long(node.args[0]) else 1)
        parts += [weight] * (weight > 1)
    for place, child in enumerate(node.children):
        parts += [_product(node.repeats(place), part) for part in _extras(child)]
    return parts


def _pattern_weight(search: Call) -> int:
    """RE2 takes at worst the text's length times the pattern's, with its repeats written out."""
    pattern = search.args[1]
    if not (search.op.startswith("regexp") and isinstance(pattern, Lit)):
        return 1
    text = re.sub(r"\\x\{[0-9a-f]+\}", "x", str(pattern.value))
    repeats = math.prod(max(1, int(most)) for most in re.findall(r"[{,]([0-9]{1,4}),?\}", text))
    return max(1, len(text) * min(repeats, _MOST_REPEATS) // _PLAIN_PATTERN)


def _may_be_long(text: Expr) -> bool:
    nodes = list(tree.walk(text))
    if any(isinstance(node, Col) and node.type == TEXT and not node.origin for node in nodes):
        return True  # made elsewhere in the query
    built = sum(len(node.args) for node in nodes if isinstance(node, Call) and node.op in _BUILDERS)
    written = sum(len(node.value) for node in nodes if isinstance(node, Lit) and isinstance(node.value, str))
    return written > _LONG or (built > 1 and built * (written + 1) > _LONG)


def _joined(leaves: list[Relation], conditions: tuple[Expr, ...]) -> list[Part]:
    """Takes the public leaves one by one, each matched on its equalities with what came before."""
    parts = [_rows(leaf) for leaf in leaves if _varies(leaf)]
    waiting = [(leaf, set(tree.columns_of(leaf))) for leaf in leaves if not _varies(leaf)]
    if not waiting:
        return parts
    implied = [part for condition in conditions for part in logic.conjuncts(condition)]
    # The engine applies a condition with a subquery only after the join, so it spares no work.
    implied = [part for part in implied if not any(isinstance(n, Subquery) for n in tree.walk(part))]
    equalities = [part.args for part in implied if isinstance(part, Call) and part.op == "eq"]

    def keys(own: set[Col]) -> list[Expr]:
        unknown = {column for _, columns in waiting for column in columns}
        return [
            side
            for sides in equalities
            for side, other in (sides, sides[::-1])
            if _reads_only(side, own) and (read := tree.free_columns(other)) and not read & unknown
        ]

    while waiting:
        leaf, own = max(waiting, key=lambda each: len(keys(each[1])))
        filters = tuple(part for part in implied if _reads_only(part, own))
        parts.append(_most_rows(tree.join(leaf, where=filters), keys(own)))
        waiting.remove((leaf, own))
    return parts


def _reads_only(expr: Expr, columns: set[Col]) -> bool:
    read = tree.free_columns(expr)
    return bool(read) and read <= columns and not tree.reads_private(expr)


def _most_rows(relation: Relation, keys: list[Expr]) -> str:
    """SQL for the most rows that share the keys. Columns are renumbered, so that queries can share it."""
    columns = dict.fromkeys(node for node in tree.walk(relation) if isinstance(node, Col))
    plain = {column: replace(column, id=f"c{number}") for number, column in enumerate(columns)}
    named = {f"k{place}": tree.substitute(key, plain) for place, key in enumerate(keys)}
    rows = tree.substitute(relation, plain)
    if not named:
        return f"SELECT count(*) FROM ({PUBLIC.relation(rows)})"
    known = " AND ".join(f"{name} IS NOT NULL" for name in named)
    sizes = f"count(*) AS n FROM ({PUBLIC.select(rows, named.items())}) WHERE {known}"
    return f"SELECT max(n) FROM (SELECT {sizes} GROUP BY {', '.join(named)})"


def _product(*parts: Part) -> Part:
    factors = tuple(part for part in parts if part != 1)
    return Work("product", factors) if factors else 1


def _sum(parts: Iterable[Part]) -> Part:
    terms = tuple(parts) or (1,)
    return Work("sum", terms) if len(terms) > 1 else terms[0]
