"""The functions over finished sketches. Only the database without private data gets them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import duckdb

from policy.errors import HushqlError, Refused
from sketches.text import count_of, merged_base64

PREFIX = "sfm_"
_MARK = "sketch refused: "


@lru_cache(maxsize=16)
def _count(text: str) -> list[int]:
    found = count_of(text)
    return [min(number, 2**63 - 1) for number in (found.estimate, *found.interval)]


def add_sketch_functions(db: duckdb.DuckDBPyConnection) -> None:
    text = db.sqltype("VARCHAR")
    db.create_function(f"{PREFIX}count", _marked(_count), [text], db.sqltype("BIGINT[]"))
    db.create_function(f"{PREFIX}bytes", _marked(merged_base64), [text], text, side_effects=True)


def _marked(function: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wraps a function so that `refusal_in` finds its errors: DuckDB passes on only their text."""

    def call(text: str) -> Any:
        try:
            return function(text)
        except HushqlError as error:
            raise ValueError(f"{_MARK}{error.message}\t{error.hint}") from None

    return call


def refusal_in(cause: str) -> Refused | None:
    _, marked, rest = cause.partition(_MARK)
    message, _, hint = rest.partition("\t")
    return Refused(message, hint) if marked else None
