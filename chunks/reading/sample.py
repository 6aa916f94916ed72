"""A look at a file before there is a policy for it."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb

from chunks.reading.formats import open_source
from chunks.reading.source import Rows, loose_key
from chunks.reading.typed import nearest_type
from policy.types import SqlType


@dataclass(frozen=True)
class Sample:
    """The rows are private: they are for the owner's eyes only."""

    names: list[str]
    types: dict[str, SqlType]
    """Those that the file itself declares."""
    rows: list[tuple[str | None, ...]]
    separator: str
    """Empty unless the file is delimited text."""


def sample_file(
    path: Path | Rows, *, scratch: Path, rows: int = 1000, expected: Collection[str] = ()
) -> Sample:
    """The header, and the first rows as trimmed text. `expected` names help to find the header.

    The first of them that the file has is taken for the person. JSON keys that few people have are left out.
    """
    config: dict[str, str | bool | int | float | list[str]] = {
        "temp_directory": "",
        "autoinstall_known_extensions": False,
    }
    with closing(duckdb.connect(config=config)) as db, open_source(db, path, scratch, expected) as source:
        asked = list(map(loose_key, expected))
        rare = source.rare([key for key in asked if key in map(loose_key, source.names)][:1])
        named = {
            index: name
            for index, name in enumerate(source.names)
            if name and (name not in rare or loose_key(name) in asked)
        }
        if source.native and (scan := source.direct_scan()):
            types = {name: nearest_type(source.native[index]) for index, name in named.items()}
            texts = ", ".join(f"c{index}::VARCHAR" for index in named)
            cells = db.execute(f"SELECT {texts} FROM ({scan.sql}) LIMIT {rows:d}").fetchall()
        else:
            types = {}
            first = islice(source.rows(dict.fromkeys(named)), rows)
            cells = [tuple(row[index] for index in named) for _, row in first]
    trimmed = [tuple((cell or "").strip() or None for cell in row) for row in cells]
    return Sample(list(named.values()), types, trimmed, source.separator)
