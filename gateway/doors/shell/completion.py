"""Completion of commands, tables, columns and keywords, from the public schema."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from gateway.doors.shell.session import COMMANDS
from gateway.doors.terminal.answers import Format
from gateway.text.tables import visible
from policy.types import quote_name

Tables = Mapping[str, Sequence[str]]

_KEYWORDS = (
    "ALL, AND, AS, AVG, BETWEEN, CASE, CAST, COALESCE, CORR, COUNT, COUNT_IF, COVAR_POP, DATE, DATE_TRUNC, "
    "DESC, DISTINCT, ELSE, END, EXISTS, EXPLAIN, EXTRACT, FILTER, FROM, GROUP BY, HAVING, IN, INTERVAL, IS, "
    "JOIN, LEFT JOIN, LIKE, LIMIT, MAX, MEDIAN, MIN, NOT, NULL, ON, OR, ORDER BY, OVER, PARTITION BY, "
    "QUANTILE_CONT, ROLLUP, ROUND, SELECT, STDDEV, SUM, THEN, UNION ALL, USING, VARIANCE, WHEN, WHERE, WITH"
)
_SWITCH = ["on", "off"]
_CHOICES: Tables = {
    "\\format": list(Format),
    "\\intervals": _SWITCH,
    "\\timing": _SWITCH,
    "\\x": [*_SWITCH, "auto"],
}
_WORD = re.compile(r"(?:(\w+)\.)?(\w*)\Z")
# A table comes after FROM, but not after the FROM of EXTRACT(year FROM ...).
_BEFORE_TABLE = re.compile(r"(\(\s*\w+\s+)?\b(?:FROM|JOIN)\s+(?:\w+(?:\s+\w+){0,2}\s*,\s*)*\Z", re.IGNORECASE)


class SqlCompleter(Completer):
    def __init__(self, tables: Callable[[], Tables]) -> None:
        self._tables = tables

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        line, tables = document.current_line_before_cursor.lstrip(), self._tables()
        if line.startswith("\\i "):
            return PathCompleter(expanduser=True).get_completions(Document(line[3:].lstrip()), complete_event)
        if line.startswith("\\"):
            command, space, argument = line.partition(" ")
            if not space:
                return _matching(line, COMMANDS)
            return _matching(argument.lstrip(), tables if command == "\\d" else _CHOICES.get(command, []))
        return _complete_sql(document, tables, complete_event.completion_requested)


def _complete_sql(document: Document, tables: Tables, requested: bool) -> list[Completion]:
    before = document.text_before_cursor
    found = _WORD.search(before)
    assert found, "the pattern matches the empty word"
    qualifier, word = found.groups()
    if before.count("'") % 2 or not (word or qualifier or requested):
        return []
    if qualifier:
        named = [table for table in tables if _goes_by(table, qualifier, document.text)]
        return _matching(word, (column for table in named for column in tables[table]), _as_sql)
    place = _BEFORE_TABLE.search(before[: found.start()])
    if place and not place[1]:
        return _matching(word, tables, _as_sql)
    words = set(re.findall(r"\w+", document.text.lower()))
    mentioned = [table for table in tables if table.lower() in words] or list(tables)
    columns = (column for table in mentioned for column in tables[table])
    return _matching(word, columns, _as_sql) + _matching(word, _KEYWORDS.split(", "))


def _goes_by(table: str, qualifier: str, sql: str) -> bool:
    alias = rf'\b{re.escape(table)}"?\s+(AS\s+)?{qualifier}\b'
    return table.lower() == qualifier.lower() or re.search(alias, sql, re.IGNORECASE) is not None


def _as_sql(name: str) -> str:
    return name if name.isidentifier() else quote_name(name)


def _matching(word: str, names: Iterable[str], spell: Callable[[str], str] = str) -> list[Completion]:
    return [
        Completion(spell(name), -len(word), display=visible(name))
        for name in dict.fromkeys(names)
        if name.lower().startswith(word.lower())
    ]
