"""The catalog's relations, and SQL that makes one from a few rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from policy.types import quote_name, quote_value

Row = Mapping[str, Any]

_TYPES_AND_BLANKS = {
    "": ("VARCHAR", "''"),
    "bool": ("BOOLEAN", "FALSE"),
    "int": ("INTEGER", "0"),
    "oid": ("BIGINT", "0"),
    "real": ("DOUBLE", "0"),
    "ints": ("BIGINT[]", "[]"),
    "texts": ("VARCHAR[]", "[]"),
}


@dataclass(frozen=True)
class Relation:
    name: str
    oid: int
    columns: tuple[str, ...]
    """As relations.txt spells them."""

    def create_sql(self, rows: Sequence[Row]) -> str:
        given = list(dict.fromkeys(name for row in rows for name in row))
        selected = []
        for column in self.columns:
            name, _, kind = column.rstrip("!").partition(":")
            type, blank = _TYPES_AND_BLANKS[kind]
            value = quote_name(name) if name in given else "NULL"
            if column.endswith("!"):
                value = f"COALESCE({value}, {blank})"
            selected.append(f"CAST({value} AS {type}) AS {quote_name(name)}")
        values = ", ".join(f"({', '.join(quote_value(row.get(name)) for name in given)})" for row in rows)
        source = (
            f"FROM (VALUES {values}) AS t({', '.join(map(quote_name, given))})" if rows else "WHERE FALSE"
        )
        return f"CREATE TEMP TABLE {quote_name(self.name)} AS SELECT {', '.join(selected)} {source}"


def _read() -> dict[str, Relation]:
    text = files(__package__).joinpath("relations.txt").read_text(encoding="utf-8")
    entries = (entry.split() for entry in re.findall(r"^\w.*(?:\n .*)*", text, re.MULTILINE))
    return {name: Relation(name, int(oid), tuple(columns)) for name, oid, *columns in entries}


RELATIONS = _read()
