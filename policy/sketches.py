"""The policy's `sketches`: what a seal keeps to share with a partner."""

from collections.abc import Collection
from decimal import Decimal

from policy.document import Node, Parsers
from policy.model import SharedSketch
from policy.tables import named_entries

_SIZE_HINT = "Both sides need the same size, and a seal fixes it. `hushql sketch size` helps to choose."


def parse_sketches(node: Node, private_tables: Collection[str]) -> dict[str, SharedSketch]:
    return {name: _sketch(entry, private_tables) for name, entry in named_entries(node).items()}


def _sketch(node: Node, private_tables: Collection[str]) -> SharedSketch:
    parsers: Parsers = {
        "table": lambda entry: entry.one_of(private_tables, "private table"),
        "column": Node.name,
        "where": Node.name,
        "epsilon": _epsilon,
        "key": Node.name,
        "hash": lambda entry: entry.choice(("xxh64",)),
        "type": lambda entry: entry.choice(("id", "integer", "text")),
        "cap": lambda entry: entry.whole(1, 1000),
        "buckets": lambda entry: entry.whole(2, 2**23),
        "precision": lambda entry: entry.whole(1, 63),
    }
    fields = node.fields(parsers, required=("table", "column", "epsilon"))
    if ("key" in fields) == ("hash" in fields):
        raise node.error("needs either `key: FILE` or `hash: xxh64`", "Use the same as the other party.")
    if "buckets" not in fields:
        raise node.error("`buckets` is missing", _SIZE_HINT)
    return SharedSketch(**fields)


def _epsilon(node: Node) -> Decimal:
    if node.positive() * 1000 < 1:
        raise node.error("must be at least 0.001", "A usual one is 2.")
    return node.positive()
