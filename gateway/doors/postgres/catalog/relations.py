"""The catalog's relations, and SQL that makes one from a few rows."""

import re
import string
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
    "big": ("BIGINT", "0"),
    "oid": ("UINTEGER", "0"),
    "char": (f"ENUM({', '.join(map(quote_value, ['', ',', *string.ascii_letters]))})", "''"),
    "proc": ("VARCHAR", "'-'"),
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

    @property
    def kinds(self) -> dict[str, str]:
        return {
            name: kind for name, _, kind in (column.rstrip("!").partition(":") for column in self.columns)
        }

    @property
    def types(self) -> dict[str, str]:
        """For the types of parameters, which take a "char" as text."""
        return {name: _TYPES_AND_BLANKS[kind.replace("char", "")][0] for name, kind in self.kinds.items()}

    def create_sql(self, rows: Sequence[Row]) -> str:
        given = list(dict.fromkeys(name for row in rows for name in row))
        selected = []
        for column, (name, kind) in zip(self.columns, self.kinds.items(), strict=True):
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
PROCEDURE_COLUMNS = {
    name for each in RELATIONS.values() for name, kind in each.kinds.items() if kind == "proc"
}
