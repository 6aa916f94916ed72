"""The places of parameters in SQL, and lists as parameters of ANY and ALL."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import sqlglot
from sqlglot import TokenType
from sqlglot.errors import SqlglotError

from policy.errors import Refused, TooLarge
from rewriter.binding.parse import DIALECTS

_QUANTIFIERS = (TokenType.ANY, TokenType.SOME, TokenType.ALL)


@dataclass(frozen=True)
class Mark:
    """A `?` or a `$1`."""

    number: int
    start: int
    end: int
    takes_list: bool


def marks(sql: str, dialect: str) -> list[Mark]:
    try:
        tokens = sqlglot.tokenize(sql, read=dialect) if dialect in DIALECTS else []
    except SqlglotError:  # The planner will say what is wrong, in its own words.
        return []
    found, numbers, quantified = [], count(1), False
    for token, following in zip(tokens, [*tokens[1:], *tokens[-1:]], strict=True):
        if token.token_type == TokenType.PLACEHOLDER:
            found.append(Mark(next(numbers), token.start, token.end + 1, quantified))
        elif token.token_type == TokenType.PARAMETER and following.text.isdecimal():
            found.append(Mark(int(following.text[:6]), token.start, following.end + 1, quantified))
        if token.token_type != TokenType.L_PAREN and token.text.upper() != "CAST":
            quantified = token.token_type in _QUANTIFIERS
    return found


def respelled(sql: str, found: Sequence[Mark], spelling: Callable[[Mark], str]) -> str:
    pieces, start = [], 0
    for mark in found:
        pieces += [sql[start : mark.start], spelling(mark)]
        start = mark.end
    return "".join([*pieces, sql[start:]])


def spread_lists(sql: str, params: Sequence[Any], dialect: str, most: int) -> tuple[str, list[Any]]:
    """Turns `ANY(?)` and a list into `ANY(ARRAY[?, ?])` and its items, up to `most` values in all."""
    found = marks(sql, dialect) if any(isinstance(value, list) for value in params) else []
    if not any(mark.takes_list for mark in found):
        return sql, list(params)
    if {mark.number for mark in found} != set(range(1, len(params) + 1)):
        raise Refused(f"The query's parameters are not the {len(params)} given.", "Give one value for each.")
    values: list[Any] = []

    def spelling(mark: Mark) -> str:
        value = params[mark.number - 1]
        spreads = mark.takes_list and isinstance(value, list)
        values.extend(value if spreads else [value])
        if len(values) > most:
            raise TooLarge(
                "The parameters are too large.", f"Send at most {most:,} values, with lists' items."
            )
        return f"ARRAY[{', '.join('?' * len(value))}]" if spreads else "? "

    return respelled(sql, found, spelling), values
