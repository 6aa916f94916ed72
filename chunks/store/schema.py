"""How pydantic's core checks and writes nested dataclasses. Pydantic itself is slow to import."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic_core import core_schema as core

_PLAIN = ("str", "int", "float", "bool", "date", "datetime", "decimal")


def schema_of(kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return core.literal_schema(list(parts))
    if origin in (Union, UnionType):
        (only,) = (part for part in parts if part is not NoneType)
        return core.nullable_schema(schema_of(only))
    if origin is tuple:
        items = [schema_of(part) for part in parts if part is not ...]
        return core.tuple_schema(items, variadic_item_index=0 if ... in parts else None)
    if origin in (dict, Mapping):
        return core.dict_schema(*map(schema_of, parts))
    if origin in (list, set, frozenset):
        return {"type": origin.__name__, "items_schema": schema_of(*parts)}
    if isinstance(kind, type) and is_dataclass(kind):
        own = core.dataclass_args_schema(kind.__name__, [_field(each) for each in fields(kind)])
        names = [each.name for each in fields(kind)]
        return core.dataclass_schema(kind, own, names, post_init=hasattr(kind, "__post_init__"))
    assert kind.__name__.lower() in _PLAIN, kind
    return {"type": kind.__name__.lower()}


def _field(field: Field[Any]) -> core.DataclassField:
    schema = schema_of(field.type)
    if field.default is not MISSING:
        schema = core.with_default_schema(schema, default=field.default)
    elif field.default_factory is not MISSING:
        schema = core.with_default_schema(schema, default_factory=field.default_factory)
    return core.dataclass_field(field.name, schema)
