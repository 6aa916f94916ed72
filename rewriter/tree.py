"""The small typed tree that SQL is bound to. What is not a node here cannot be run.

Every column has an id of its own, so nothing is ever shadowed, and a relation passes on all the columns of
its inputs unless it groups or unites them. Select lists are inlined: an expression means the same wherever
it stands, whatever the analyst called it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import count
from types import UnionType
from typing import Any, Literal, TypeVar, cast

from policy.errors import TooLarge
from policy.types import SqlType, Value

MAX_SIZE = 60_000
MAX_DEPTH = 100
CHARACTERS_PER_NODE = 32
"""So much text adds as much to a size as one node does."""
_SHORT_LIST, _LONG_LIST = 4, 100
_DERIVED = ("children", "size", "depth")

VARIANCES = ("var_pop", "var_samp", "stddev_pop", "stddev_samp")
COVARIANCES = ("covar_pop", "covar_samp", "corr", "regr_slope", "regr_intercept", "regr_r2")
QUANTILES = ("quantile_cont", "quantile_disc")
JUST_PAST = 2.0**-40
"""Added to a discrete quantile's share, so that between two values it takes the larger."""


class TooComplex(TooLarge):
    def __init__(self) -> None:
        super().__init__("The query is too long or too deeply nested.", "Split it into simpler queries.")


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise TooComplex


@dataclass(frozen=True)
class Node:
    children: tuple["Node", ...] = field(init=False, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        children = tuple(_nodes_in(tuple(vars(self).values())))
        size = self.own_size() + sum(child.size * self.weight(i) for i, child in enumerate(children))
        depth = 1 + max((child.depth for child in children), default=0)
        if size > MAX_SIZE or depth > MAX_DEPTH:
            raise TooComplex
        vars(self).update(children=children, size=size, depth=depth)

    def own_size(self) -> int:
        return 1

    def weight(self, child: int) -> int:
        """How many times the child at that index counts toward this node's size."""
        return self.repeats(child)

    def repeats(self, child: int) -> int:
        """How many times this node's SQL repeats the child at that index."""
        return 1


@dataclass(frozen=True)
class Expr(Node):
    type: SqlType


@dataclass(frozen=True)
class Relation(Node):
    pass


@dataclass(frozen=True)
class Col(Expr):
    id: str
    origin: tuple[str, str] | None = None
    """The table and column that it was read from."""
    source: str = field(default="", compare=False)
    """Tells apart two scans of one table."""


@dataclass(frozen=True)
class Lit(Expr):
    value: Value

    def own_size(self) -> int:
        return 1 + (len(self.value) // CHARACTERS_PER_NODE if isinstance(self.value, str) else 0)


@dataclass(frozen=True)
class Call(Expr):
    """A scalar function. `template` is its SQL, which never raises, with `{0}`, `{1}`... for `args`."""

    op: str
    template: str
    args: tuple[Expr, ...]

    def weight(self, child: int) -> int:
        """DuckDB copies some arguments itself, takes the square of that in time, and can't be stopped."""
        if self.op == "in" and child == 0 and len(self.args) - 1 <= _SHORT_LIST:
            return (len(self.args) - 1) ** 2
        in_macro = self.op == "split_part" or (len(self.args) == 2 and f"nullif({{{child}}}" in self.template)
        return self.repeats(child) * (4 if in_macro else 1)

    def repeats(self, child: int) -> int:
        return max(1, self.template.count(f"{{{child}}}")) if len(self.args) < 10 else 1


@dataclass(frozen=True)
class Agg(Expr):
    """An aggregate call. `func` is DuckDB's name, or `the` for the value of a subquery's only row."""

    func: str
    args: tuple[Expr, ...]
    distinct: bool = False
    quantile: float = 0.5


@dataclass(frozen=True)
class Order(Node):
    expr: Expr
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True)
class Window(Expr):
    func: str
    args: tuple[Expr, ...]
    partition: tuple[Expr, ...]
    order: tuple[Order, ...]
    frame: str = ""
    distinct: bool = False
    quantile: float = 0.5


@dataclass(frozen=True)
class Subquery(Expr):
    kind: Literal["scalar", "exists", "in"]
    relation: Relation
    output: Expr
    operand: Expr | None = None


Named = tuple[tuple[Col, Expr], ...]


@dataclass(frozen=True)
class Scan(Relation):
    table: str
    columns: tuple[Col, ...]
    person: Col | None
    chunk: Col | None
    ranges: tuple[tuple[str, tuple[float | None, float | None]], ...] = ()
    """By name, the ranges that the table's columns are held to as they are read."""


@dataclass(frozen=True)
class Stored(Relation):
    """Reads a release or a rollup's cells from the table `source`, each column by its stored name."""

    source: str
    columns: tuple[tuple[Col, str], ...]
    typed: bool = False
    """Whether the columns need no cast. That is true only of an exact rollup's cells."""


@dataclass(frozen=True)
class Values(Relation):
    columns: tuple[Col, ...]
    rows: tuple[tuple[Expr, ...], ...]


@dataclass(frozen=True)
class Days(Relation):
    column: Col
    first: date
    last: date


@dataclass(frozen=True)
class Block(Relation):
    """An inner join of the leaves, and a filter."""

    leaves: tuple[Relation, ...]
    conditions: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class OuterJoin(Relation):
    kind: Literal["LEFT", "FULL"]
    left: Relation
    right: Relation
    conditions: tuple[Expr, ...]


@dataclass(frozen=True)
class Extend(Relation):
    input: Relation
    outputs: Named


@dataclass(frozen=True)
class Aggregate(Relation):
    input: Relation
    keys: Named
    aggs: tuple[tuple[Col, Agg], ...] = ()


@dataclass(frozen=True)
class GroupingSets(Relation):
    """`finest` grouped once for each set of its keys; `which` holds the set's number."""

    finest: Aggregate
    sets: tuple[tuple[int, ...], ...]
    which: Col


@dataclass(frozen=True)
class Union(Relation):
    columns: tuple[Col, ...]
    branches: tuple[tuple[Relation, tuple[Expr, ...]], ...]


@dataclass(frozen=True)
class Sort(Relation):
    input: Relation
    order: tuple[Order, ...]
    limit: int | None = None
    offset: int = 0

    @property
    def cuts(self) -> bool:
        return self.limit is not None or self.offset > 0


@dataclass(frozen=True)
class Cap(Relation):
    """Keeps at most `rows` rows of each subject: a person, or a person in one chunk."""

    input: Relation
    subject: tuple[Col, ...]
    rows: int


N = TypeVar("N", bound=Node)


class Names:
    """Hands out column ids for one query."""

    def __init__(self) -> None:
        self._numbers = count()

    def column(self, type: SqlType, origin: tuple[str, str] | None = None, source: str = "") -> Col:
        return Col(type, f"c{next(self._numbers)}", origin, source)


def _nodes_in(value: object) -> Iterator[Node]:
    if isinstance(value, Node):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _nodes_in(item)


ONE_ROW = Values((), ((),))


def map_children(node: N, change: Callable[[Any], Node]) -> N:
    def visit(value: object) -> object:
        if isinstance(value, Node):
            return change(value)
        return tuple(map(visit, value)) if isinstance(value, tuple) else value

    if not node.children:
        return node
    parts: dict[str, Any] = {name: visit(value) for name, value in vars(node).items() if name not in _DERIVED}
    return replace(node, **parts)


def map_only(kind: type | UnionType, node: N, change: Callable[[Any], Node]) -> N:
    return map_children(node, lambda child: change(child) if isinstance(child, kind) else child)


def walk(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        yield (current := stack.pop())
        stack.extend(reversed(current.children))


def find(kind: type[N], *roots: Node) -> list[N]:
    return [node for root in roots for node in walk(root) if isinstance(node, kind)]


def walk_expr(node: Node) -> Iterator[Node]:
    """Like `walk`, but stays out of subqueries, whose aggregates and windows are their own."""
    yield node
    if not isinstance(node, Subquery):
        for child in node.children:
            yield from walk_expr(child)
    elif node.operand:
        yield from walk_expr(node.operand)


def substitute(node: N, replacements: Mapping[Any, Expr]) -> N:
    if isinstance(node, Expr) and node in replacements:
        return cast(N, replacements[node])
    return map_children(node, lambda child: substitute(child, replacements))


def inputs_of(relation: Relation) -> list[Relation]:
    return [child for child in relation.children if isinstance(child, Relation)]


def columns_of(relation: Relation) -> tuple[Col, ...]:
    match relation:
        case Scan():
            return relation.columns + tuple(c for c in (relation.person, relation.chunk) if c)
        case Stored():
            return tuple(column for column, _ in relation.columns)
        case Values() | Union():
            return relation.columns
        case Days():
            return (relation.column,)
        case Aggregate():
            return tuple(column for column, _ in relation.keys + relation.aggs)
        case Extend():
            return columns_of(relation.input) + tuple(column for column, _ in relation.outputs)
        case GroupingSets():
            return (*columns_of(relation.finest), relation.which)
    return tuple(column for source in inputs_of(relation) for column in columns_of(source))


def free_columns(node: Node) -> set[Col]:
    """The columns that `node` reads and that no relation inside it provides."""
    nodes = list(walk(node))
    provided = {column for inner in nodes if isinstance(inner, Relation) for column in columns_of(inner)}
    return {inner for inner in nodes if isinstance(inner, Col)} - provided


def columns_read(nodes: Iterable[Node]) -> set[Col]:
    return {column for node in nodes for column in free_columns(node)}


def is_null_literal(expr: Expr) -> bool:
    return isinstance(expr, Lit) and expr.value is None


def is_function_of(expr: Expr, columns: set[Col]) -> bool:
    """Whether it is made of these columns, literals and scalar functions alone."""
    return all(isinstance(node, Call | Lit) or node in columns for node in walk(expr))


def reads_private(node: Node) -> bool:
    return any(isinstance(inner, Scan) and inner.person for inner in walk(node))


def is_simple(*nodes: Node) -> bool:
    """Whether they read only releases or cells and join at most single values, so they need no optimizer."""
    return not any(
        isinstance(inner, Scan | OuterJoin)
        or (isinstance(inner, Subquery) and (inner.kind != "scalar" or free_columns(inner)))
        or (isinstance(inner, Block) and len(inner.leaves) > 1)
        or (isinstance(inner, Call) and len(inner.args) > _LONG_LIST)
        for node in nodes
        for inner in walk(node)
    )


def as_block(relation: Relation) -> Block:
    return relation if isinstance(relation, Block) else Block((relation,))


def join(*relations: Relation, where: tuple[Expr, ...] = ()) -> Block:
    blocks = [as_block(relation) for relation in relations]
    leaves = tuple(leaf for block in blocks for leaf in block.leaves)
    return Block(leaves, tuple(condition for block in blocks for condition in block.conditions) + where)


def uncapped(relation: Relation) -> Block:
    """The same join without the `Cap`s that limit each person's rows in it."""
    block = as_block(relation)
    leaves = (leaf.input if isinstance(leaf, Cap) else leaf for leaf in block.leaves)
    return join(*leaves, where=block.conditions)
