"""JSON objects, one a line or in an array. Numbers keep their digits, and nested values become JSON text."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from chunks.reading.limits import MAX_COLUMNS, MAX_DEPTH, MAX_LINE, mib
from chunks.reading.packing import head
from chunks.reading.source import (
    Job,
    OpenFile,
    Row,
    Wanted,
    clean_name,
    column_key,
    loose_key,
    number_text,
)
from chunks.reading.text import count_lines
from policy.errors import BadInput
from policy.types import SqlType

_HINT = "Give one whole object on each line, or one array of objects."
_ENOUGH = 20
"""A key is no one person's if so many people have it. So many objects settle its place and spelling."""
_BETWEEN = re.compile(r"[\s,\[\]]+")
_key = lru_cache(maxsize=4096)(column_key)


class _Number(str):
    """A number as the file spells it."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key is given twice")
    return members


_DECODER = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_object
)


class JsonSource(OpenFile):
    def __init__(self, job: Job, path: Path) -> None:
        super().__init__(job)
        self.path, self.wrapper = path, ""
        self.has_lines = not re.match(rb"(\xef\xbb\xbf)?\s*(\[|\{[ \t]*[\r\n])", head(path))
        if self.has_lines:
            count_lines(path, job)
        job.row_word = "line" if self.has_lines else "object"
        if wrapper := self._wrapper():
            self.wrapper, job.row_word = wrapper, "object"
        uses: dict[str, list[tuple[int, str]]] = defaultdict(list)
        settled: set[str] = set()
        for line, members in self._objects():  # a key may first appear on the last line
            for place, name in enumerate(() if settled.issuperset(members) else members):
                if len(its := uses[_key(name)]) < _ENOUGH:
                    its.append((place, name))
                else:
                    settled.add(name)
            if len(uses) > MAX_COLUMNS:
                raise job.error(
                    f"the objects so far have more different keys than the limit of {MAX_COLUMNS:,}",
                    "Each key is a column. Put keys that vary inside one nested value.",
                    line,
                )
        self.names = [clean_name(name) for _, name in sorted(map(mode, uses.values()))]
        if not any(self.names):
            problem = self.malformed.problem or "the file is empty, or no object has a key"
            raise job.error(problem, _HINT, self.malformed.line)

    def _wrapper(self) -> str:
        """The key of the rows, if the file is one object like {"count": 2, "orders": [{...}, {...}]}."""
        first = [members for _, members in islice(self._objects(), 2)]
        if len(first) != 1 or self.malformed.count or {*map(loose_key, first[0])} & {*self.job.expected}:
            return ""
        lists = [
            key
            for key, rows in first[0].items()
            if isinstance(rows, list) and rows and isinstance(rows[0], dict)
        ]
        return lists[0] if len(lists) == 1 else ""

    def rare(self, ids: Collection[str] | None) -> Collection[str]:
        """The keys that neither most people have nor `_ENOUGH`. Without an id, each row is a person.

        With None, people can't be told apart, so most rows must have a key.
        """
        if ids is None:
            rows = Counter(key for _, members in self._objects() for key in (None, *map(_key, members)))
            return {name for name in self.names if rows[_key(name)] <= rows[None] / 2}
        unit = loose_key(next(iter(ids), ""))
        holders: dict[str, set[str]] = {_key(name): set() for name in self.names}
        people: set[str] = set()
        for line, members in self._objects():
            person = next(
                (str(id) for key, id in members.items() if loose_key(key) == unit), "" if ids else str(line)
            )
            if len(people) < 2 * _ENOUGH:
                people.add(person)
            for key in holders.keys() & map(_key, members):
                holders[key].add(person)
                if len(holders[key]) == _ENOUGH:
                    del holders[key]
            if not holders:
                break
        return {name for name in self.names if len(holders.get(_key(name), people)) <= len(people) / 2}

    def _objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        self.malformed.count = 0
        values = self._lines() if self.has_lines else self._stream()
        if self.wrapper:
            ((_, whole, text),) = values
            values = ((number, row, "\\u") for number, row in enumerate(whole[self.wrapper], 1))
        for line, members, text in values:
            if text.count("[") + text.count("{") > MAX_DEPTH and _depth(members) > MAX_DEPTH:
                raise self._too_deep(line)
            if not isinstance(members, dict):
                self._reject(line, "not an object")
            elif len(set(map(_key, members))) < len(members):
                self._reject(line, "two keys differ only by case")
            elif "\\u" in text and not _is_storable(members):
                self._reject(line, "a text holds NUL or half a character")
            else:
                yield line, members

    def _reject(self, line: int, problem: object) -> None:
        self.malformed.add(line, f"not valid JSON{' Lines' * self.has_lines}: {problem}", _HINT)

    def _too_deep(self, line: int) -> BadInput:
        return self.job.error(
            f"values are nested deeper than the limit of {MAX_DEPTH}", "Flatten them.", line
        )

    def _lines(self) -> Iterator[tuple[int, Any, str]]:
        size, done = self.path.stat().st_size, 0
        with open(self.path, encoding="utf-8-sig") as file:
            for line, text in enumerate(file, 1):
                done += len(text)
                if line % 50_000 == 0:
                    self.job.report("Parsing", done / size)
                try:
                    if not text.isspace():
                        yield line, _DECODER.decode(text), text
                except RecursionError:
                    raise self._too_deep(line) from None
                except ValueError as error:
                    self._reject(line, getattr(error, "msg", error))

    def _stream(self) -> Iterator[tuple[int, Any, str]]:
        """The values in an array, or that follow each other, however they are spread over lines."""
        text, at, number, depth = "", 0, 1, 0
        with open(self.path, encoding="utf-8-sig") as file:
            while True:
                if len(text) - at <= MAX_LINE and (more := file.read(2 * MAX_LINE)):
                    text, at = text[at:] + more, 0
                if between := _BETWEEN.match(text, at):
                    at, depth = between.end(), depth + between[0].count("[") - between[0].count("]")
                    continue
                if at == len(text) and not depth:
                    return
                try:
                    value, end = _DECODER.raw_decode(text, at)
                except RecursionError:
                    raise self._too_deep(number) from None
                except ValueError as error:
                    problem = f"not valid JSON, cut short, or over the limit of {mib(MAX_LINE)}"
                    raise self.job.error(
                        f"{problem}: {getattr(error, 'msg', error)}", _HINT, number
                    ) from None
                yield number, value, text[at:end]
                at, number = end, number + 1

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        positions = {_key(self.names[index]): index for index in wanted}
        for line, members in self._objects():
            cells = [""] * len(self.names)
            for name, value in members.items():
                if (index := positions.get(_key(name))) is not None:
                    cells[index] = _cell(value, wanted[index])
            if members:
                yield line, cells


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while nested := [each for each in level if isinstance(each, dict | list)]:
        level = [part for each in nested for part in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def _is_storable(members: dict[str, Any]) -> bool:
    """JSON's escapes can spell NUL and lone surrogates, which stored text can't hold."""
    text = json.dumps(members, ensure_ascii=False)
    return "\\u0000" not in text.replace("\\\\", "") and text == text.encode(errors="replace").decode()


def _cell(value: Any, target: SqlType | None) -> str:
    if isinstance(value, _Number):
        return number_text(value, target)
    if isinstance(value, str):
        return value
    return "" if value is None else _json(value)


def _json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(name)}:{_json(member)}" for name, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
