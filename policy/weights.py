"""The policy's `weights`. Their expressions and their population are checked when they are fitted."""

from collections.abc import Mapping
from typing import Any

from policy.document import Node
from policy.model import MAX_GAMMA, PEOPLE, Table, Variable, Weights
from policy.models import parse_features
from policy.tables import named_entries

_REQUIRED = ("table", "features", "population")
_LARGEST_CAP = 1000


def parse_weights(node: Node, tables: Mapping[str, Table]) -> dict[str, Weights]:
    return {name: _weights(entry, tables) for name, entry in named_entries(node).items()}


def _weights(node: Node, tables: Mapping[str, Table]) -> Weights:
    keys = node.section((*_REQUIRED, "interactions", "cap", "gamma"), required=_REQUIRED)
    features = parse_features(keys["features"], _feature, "List the columns that opting in depends on.")
    labels = [feature.label for feature in features]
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
        table=keys["table"].one_of([name for name in tables if not tables[name].public], "private table"),
        population=keys["population"].one_of([n for n in tables if tables[n].public], "public table"),
        features=features,
        **fields,
    )


def _feature(node: Node) -> Variable:
    if node.is_mapping:
        keys = node.section(("name", "sql"), required=("name", "sql"))
        feature = Variable(name=keys["name"].name(), sql=keys["sql"].name())
    else:
        feature = Variable(sql=node.name())
    if feature.label.lower() == PEOPLE:
        raise node.error(f"`{PEOPLE}` is the population's count", "Rename it with {name: ..., sql: ...}.")
    return feature


def _interaction(node: Node, labels: list[str]) -> tuple[str, ...]:
    named = {item.one_of(labels, "feature") for item in node.items()}
    if len(named) < 2:
        raise node.error("an interaction needs two or more features", "Write it as [[first, second]].")
    return tuple(label for label in labels if label in named)
