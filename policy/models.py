"""The policy's `models`. Their expressions are checked later, by the rewriter."""

from collections.abc import Callable, Collection
from typing import Any, get_args

from policy.document import Node
from policy.model import Family, Model, Variable
from policy.tables import named_entries

_LARGEST_CAP = 10**6
_CAPS = ("rows_per_person", "chunks_per_person")
_KEYS = ("table", "family", "target", "features", "offset", "where", "noise", "floor", "anchor", *_CAPS)
_LARGEST = 1e30


def parse_models(node: Node, private_tables: Collection[str]) -> dict[str, Model]:
    return {name: _model(entry, private_tables) for name, entry in named_entries(node).items()}


def _model(node: Node, private_tables: Collection[str]) -> Model:
    keys = node.section(_KEYS, required=("table", "target", "features"))
    table = keys["table"].one_of(private_tables, "private table")
    features = parse_features(keys["features"], _variable, "List at least one column or expression.")
    target = _variable(keys["target"])
    if target.fill is not None:
        raise keys["target"].error(
            "a target has no `fill`", "Rows without one are left out; or use COALESCE."
        )
    fields: dict[str, Any] = {}
    for key, choices in (
        ("family", get_args(Family)),
        ("noise", ("query", "seal")),
        ("anchor", ("renewable", "independent")),
    ):
        if key in keys:
            fields[key] = keys[key].choice(choices)
    if "offset" in keys:
        fields["offset"] = offset = _variable(keys["offset"])
        if fields.get("family") != "poisson":
            raise keys["offset"].error("only a `poisson` model has one", "Else work it into the target.")
        if offset.values or offset.fill is not None:
            raise keys["offset"].error("has no `values` or `fill`", "Rows without one are left out.")
    if "where" in keys:
        fields["where"] = keys["where"].name()
    if "floor" in keys:
        fields["floor"] = float(keys["floor"].positive())
        if not 1 / _LARGEST <= fields["floor"] <= _LARGEST:
            raise keys["floor"].error(f"must lie between {1 / _LARGEST:g} and {_LARGEST:g}")
    fields |= {key: keys[key].whole(1, _LARGEST_CAP) for key in _CAPS if key in keys}
    return Model(table=table, target=target, features=features, **fields)


def parse_features(node: Node, parse: Callable[[Node], Variable], hint: str) -> tuple[Variable, ...]:
    """One or more features with different labels. `hint` goes with the error for an empty list."""
    features: dict[str, Variable] = {}
    for item in node.items():
        feature = parse(item)
        if features.setdefault(feature.label.lower(), feature) is not feature:
            raise item.error(f"{feature.label} is listed twice", "Keep one of the two.")
    if not features:
        raise node.error("no feature is listed", hint)
    return tuple(features.values())


def _variable(node: Node) -> Variable:
    if not node.is_mapping:
        return Variable(sql=node.name())
    keys = node.section(("sql", "name", "min", "max", "fill", "values"), required=("sql",))
    fields: dict[str, Any] = {key: keys[key].name() for key in ("sql", "name") if key in keys}
    for key in ("min", "max", "fill"):
        if key in keys:
            fields[key] = float(keys[key].number())
            if abs(fields[key]) > _LARGEST:
                raise keys[key].error(f"must lie within ±{_LARGEST:g}", "Rescale the expression.")
    if fields.get("min", -_LARGEST) >= fields.get("max", _LARGEST):
        raise node.error("`min` must be below `max`")
    if "values" in keys:
        fields["values"] = tuple(item.text() for item in keys["values"].items())
        if not 2 <= len(set(fields["values"])) == len(fields["values"]):
            raise keys["values"].error("needs two or more values, each listed once")
        if fields.keys() & {"min", "max", "fill"}:
            raise keys["values"].error("a category has no `min`, `max` or `fill`", "Keep one or the other.")
    return Variable(**fields)
