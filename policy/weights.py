"""The policy's `weights`. Their expressions and their population are checked when they are fitted."""

from collections.abc import Collection, Mapping
from typing import Any

from policy.document import Node
from policy.errors import did_you_mean
from policy.model import MAX_GAMMA, PEOPLE, Table, Variable, Weights
from policy.tables import named_entries

_REQUIRED = ("table", "features", "population")
_LARGEST_CAP = 1000


def parse_weights(node: Node, tables: Mapping[str, Table]) -> dict[str, Weights]:
    return {name: _weights(entry, tables) for name, entry in named_entries(node).items()}


def _weights(node: Node, tables: Mapping[str, Table]) -> Weights:
    keys = node.section((*_REQUIRED, "interactions", "cap", "gamma"), required=_REQUIRED)
    features: dict[str, Variable] = {}
    for item in keys["features"].items():
        feature = _feature(item)
        if feature.label.lower() == PEOPLE:
            raise item.error(f"`{PEOPLE}` is the population's count", "Rename it with {name: ..., sql: ...}.")
        if features.setdefault(feature.label.lower(), feature) is not feature:
            raise item.error(f"{feature.label} is listed twice", "Keep one of the two.")
    if not features:
        raise keys["features"].error("no feature is listed", "List the columns that opting in depends on.")
    labels = [feature.label for feature in features.values()]
    fields: dict[str, Any] = {}
    for key, most in (("cap", _LARGEST_CAP), ("gamma", MAX_GAMMA)):
        if key in keys:
            fields[key] = float(keys[key].number())
            if not 1 <= fields[key] <= most:
                raise keys[key].error(f"must lie between 1 and {most}")
    if "interactions" in keys:
        terms = (_interaction(item, labels) for item in keys["interactions"].items())
        fields["interactions"] = tuple(dict.fromkeys(terms))
    return Weights(
        table=_one_of(keys["table"], [name for name in tables if not tables[name].public], "private table"),
        population=_one_of(keys["population"], [n for n in tables if tables[n].public], "public table"),
        features=tuple(features.values()),
        **fields,
    )


def _feature(node: Node) -> Variable:
    if not node.is_mapping:
        return Variable(sql=node.name())
    keys = node.section(("name", "sql"), required=("name", "sql"))
    return Variable(name=keys["name"].name(), sql=keys["sql"].name())


def _interaction(node: Node, labels: list[str]) -> tuple[str, ...]:
    named = {_one_of(item, labels, "feature") for item in node.items()}
    if len(named) < 2:
        raise node.error("an interaction needs two or more features", "Write it as [[first, second]].")
    return tuple(label for label in labels if label in named)


def _one_of(node: Node, names: Collection[str], what: str) -> str:
    for name in names:
        if name.lower() == node.name().lower():
            return name
    raise node.error(f"there is no {what} {node.name()}", did_you_mean(node.name(), names))
