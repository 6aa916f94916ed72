"""COPY ... TO STDOUT: its syntax, and rows in its three formats."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.values import Field, encode
from gateway.doors.postgres.wire import row_body

_NAME = r'(?:\w++|"(?:[^"]|"")++")'
_NAMES = rf"{_NAME}(?:\s*+,\s*+{_NAME})*+"
_STATEMENT = re.compile(
    rf"copy\s*+(?:\((?P<query>.*)\)|(?P<table>{_NAME}(?:\.{_NAME})*+)\s*+(?:\(\s*+(?P<columns>{_NAMES})\s*+\))?)"
    r"\s*+to\s++stdout\b(?P<options>.*)",
    re.IGNORECASE | re.DOTALL,
)
_OPTION = re.compile(
    r"(?P<name>format|delimiter|null|quote|escape|encoding)\b(?:\s++as\b)?\s*+"
    rf"(?P<value>e'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'|{_NAME})"
    r"|(?P<format>csv|binary)\b"
    r"|(?P<header>header)\b\s*+(?P<flag>'?(?:true|false|on|off|1|0)\b'?)?"
    rf"|force[_\s]++quote\s*+\(?\s*+(?P<forced>\*|{_NAMES})"
    r"|with\b|[\s(),]|--[^\n]*+|/\*.*?\*/|(?P<unknown>\w+|.)",
    re.IGNORECASE | re.DOTALL,
)
_LETTERS = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
_BINARY_START, _BINARY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_HINT = "Write COPY (query) TO STDOUT (FORMAT csv, HEADER), or use psql's \\copy."


@dataclass(frozen=True)
class Layout:
    format: str
    header: bool
    delimiter: str
    null: str
    quote: str
    escape: str
    forced: frozenset[str]
    """The columns that CSV always quotes, or `*`."""

    def check(self, fields: Sequence[Field]) -> None:
        if missing := self.forced - {"*", *(field.name for field in fields)}:
            raise PgError("42703", f"FORCE_QUOTE names {min(missing)[:63]}, which the query does not select.")

    def lines(self, fields: Sequence[Field], rows: Iterable[Sequence[Any]]) -> Iterator[bytes]:
        """One for each message. Drivers expect the binary signature in the first row's."""
        if self.format == "binary":
            start = _BINARY_START
            for row in rows:
                yield start + row_body([encode(v, field, True) for v, field in zip(row, fields, strict=True)])
                start = b""
            yield start + _BINARY_END
            return
        if self.header:
            yield self._line([field.name.encode() for field in fields], [False] * len(fields))
        forced = [bool(self.forced & {"*", field.name}) for field in fields]
        for row in rows:
            yield self._line([encode(v, field, False) for v, field in zip(row, fields, strict=True)], forced)

    def _line(self, cells: Sequence[bytes | None], forced: Sequence[bool]) -> bytes:
        texts = (
            self.null if cell is None else self._cell(cell.decode(), force, len(cells) == 1)
            for cell, force in zip(cells, forced, strict=True)
        )
        return f"{self.delimiter.join(texts)}\n".encode()

    def _cell(self, text: str, forced: bool, alone: bool) -> str:
        if self.format == "text":
            special = {*_LETTERS, "\\", self.delimiter}
            return "".join(f"\\{_LETTERS.get(char, char)}" if char in special else char for char in text)
        mistakable = text == self.null or (alone and text == "\\.")  # Alone on a line, that ends the data.
        if not (forced or mistakable or {self.delimiter, self.quote, "\n", "\r"} & set(text)):
            return text
        inside = "".join(self.escape * (char in (self.quote, self.escape)) + char for char in text)
        return self.quote + inside + self.quote


def parse_copy(sql: str) -> tuple[str, Layout]:
    """The query, and how to write its rows."""
    if not (match := _STATEMENT.fullmatch(sql)):
        raise PgError("0A000", "COPY only goes TO STDOUT: nothing is written on the server.", _HINT)
    query = match["query"] or f"SELECT {match['columns'] or '*'} FROM {match['table'] or ''}"
    return query.strip(), _layout(match["options"])


def _layout(options: str) -> Layout:
    if len(options) > 10_000:
        raise PgError("54000", "The options of COPY are too long.", _HINT)
    given: dict[str, Any] = {}
    for option in _OPTION.finditer(options):
        if option["unknown"]:
            raise PgError("42601", f"COPY can't read its options at {option['unknown'][:40]!r}.", _HINT)
        if option["name"] or option["format"]:
            given[(option["name"] or "format").lower()] = _unquoted(option["value"] or option["format"])
        elif option["header"]:
            given["header"] = (option["flag"] or "on").strip("'").lower() in ("true", "on", "1")
        elif option["forced"]:
            given["forced"] = frozenset(map(_unquoted, re.findall(rf"\*|{_NAME}", option["forced"])))
    if given.pop("encoding", "utf8").lower().replace("-", "") not in ("utf8", "unicode"):
        raise PgError("22023", "The only encoding is UTF8.", "Leave ENCODING out.")
    format = given.pop("format", "text")
    allowed = {"text": {"header", "delimiter", "null"}, "csv": set(given), "binary": set()}
    if format not in allowed or any(given[name] is not False for name in set(given) - allowed[format]):
        hint = (
            "FORMAT is csv; text, which takes only HEADER, DELIMITER and NULL; or binary, which takes none."
        )
        raise PgError("22023", "The options of COPY do not fit its format.", hint)
    quote = given.get("quote", '"')
    usual: dict[str, Any] = {"header": False, "quote": quote, "escape": quote, "forced": frozenset()}
    usual |= {"delimiter": ",", "null": ""} if format == "csv" else {"delimiter": "\t", "null": r"\N"}
    layout = Layout(format, **usual | given)
    _check_readable(layout)
    return layout


def _check_readable(layout: Layout) -> None:
    """Refuses what could not be read back."""
    if not all(len(mark.encode()) == 1 for mark in (layout.delimiter, layout.quote, layout.escape)):
        raise PgError("22023", "DELIMITER, QUOTE and ESCAPE are one ASCII character each.", _HINT)
    taken = "\r\n" + (layout.quote if layout.format == "csv" else "")
    escaped = layout.format == "text" and re.match(r"[\\.a-z0-9]", layout.delimiter)
    if escaped or layout.delimiter in taken or set(layout.null) & {*taken, layout.delimiter}:
        raise PgError("22023", "This DELIMITER or NULL would make the rows ambiguous.", "Choose another.")


def _unquoted(word: str) -> str:
    if word[:2].lower() == "e'":
        if re.search(r"\\[0-7xuU]", word):
            raise PgError("0A000", "COPY's options take no numbered escapes.", "Write the character itself.")
        controls = {letter: char for char, letter in _LETTERS.items()}
        return re.sub(r"[\\'](.)", lambda found: controls.get(found[1], found[1]), word[2:-1])
    return word[1:-1].replace(word[0] * 2, word[0]) if word[0] in "'\"" else word.lower()
