"""Print an answer as a table, as CSV or as JSON."""

import csv
import json
import math
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import Any

from gateway.text.numbers import noisy_column, spend
from gateway.text.tables import cell_len, grid, pad, show, tell, visible
from hushql.rounding import Interval, read_interval

Json = Mapping[str, Any]

# Spreadsheets skip leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
_FORMULA_AFTER_SEPARATOR = re.compile(r'([;\t\n])(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def print_answer(answer: Json, output: Format, intervals: bool = False, expanded: str = "off") -> None:
    """`expanded` is on, off or auto: a line for each cell always, never, or if the terminal is too narrow."""
    if output is Format.json:
        print_json(answer)
        return
    explain = answer.get("explain")
    if output is Format.csv:
        print_csv(zip(*_csv_columns(answer, intervals), strict=True))
    elif explain is None:
        text = table(answer, intervals)
        room = shutil.get_terminal_size().columns
        too_wide = sys.stdout.isatty() and any(cell_len(line) > room for line in text.split("\n"))
        expand = expanded == "on" or (expanded == "auto" and too_wide)
        show(_records(answer, intervals) if expand and answer["rows"] else text)
    if explain is not None:
        (tell if output is Format.csv else show)("\n".join(explain))
    print_notes(answer["notes"])
    tell(cost_line(answer))


def print_json(value: object) -> None:
    print(json.dumps(value, default=float), flush=True)


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    sys.stdout.flush()


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        tell(f"Note: {visible(note)}")


def table(answer: Json, ends: bool = False) -> str:
    return grid([column["name"] for column in answer["columns"]], *_cells(answer, ends))


def _records(answer: Json, ends: bool) -> str:
    names = [visible(column["name"]) for column in answer["columns"]]
    width, lines = max(map(cell_len, names)), []
    for number, row in enumerate(_cells(answer, ends)[0], 1):
        lines.append(f"-- row {number}")
        lines += [f"{pad(n, width)}  {visible(cell)}".rstrip() for n, cell in zip(names, row, strict=True)]
    return "\n".join(lines)


def _cells(answer: Json, ends: bool) -> tuple[list[tuple[str, ...]], set[int]]:
    """The rows as text, and which columns hold numbers."""
    columns, right = [], set()
    for index, column in enumerate(answer["columns"]):
        values = [row[index] for row in answer["rows"]]
        numeric = all(value is None or type(value) in (int, float) for value in values)
        if numeric:
            right.add(index)
        if numeric and column["noisy"]:
            columns.append(noisy_column(values, _intervals(answer["intervals"], index, column), ends))
        else:
            columns.append([_spell(value, null="NULL") for value in values])
    return list(zip(*columns, strict=True)), right


def cost_line(answer: Json) -> str:
    cost, left = spend(answer["cost"]), f"Remaining: {spend(answer['remaining'])}."
    if answer.get("explain") is not None:
        return f"Dry run, nothing spent. It would cost {cost}. {left}"
    count = len(answer["rows"])
    rows = f"{count:,} row{'' if count == 1 else 's'}."
    if answer["cached"]:
        return f"{rows} A stored answer, free. {left}"
    if not answer["cost"]["epsilon"]:
        return f"{rows} Free. {left}"
    return f"{rows} Cost: {cost} ({answer['mechanism']} noise, 95% intervals). {left}"


def _intervals(rows: list[list[Any]], index: int, column: Json) -> list[Interval | None]:
    return [read_interval(row[index], column["type"]) for row in rows]


def _spell(value: object, null: str) -> str:
    if value is None:
        return null
    return str(value).lower() if isinstance(value, bool) else str(value)


def _csv_columns(answer: Json, intervals: bool) -> Iterator[list[object]]:
    """Each column's name and cells. With `intervals`, their ends follow each noisy column."""
    spans = {"": answer["intervals"]} if intervals else {}
    if intervals and "weights" in answer:
        spans["_hidden"] = answer["weights"]["ranges"]
    for index, column in enumerate(answer["columns"]):
        yield [column["name"], *(row[index] for row in answer["rows"])]
        for kind, rows in spans.items() if column["noisy"] else ():
            pairs = _intervals(rows, index, column)
            for side, suffix in enumerate(("_low", "_high")):
                ends = [pair[side] if pair and math.isfinite(pair[side]) else None for pair in pairs]
                yield [column["name"] + kind + suffix, *ends]


def csv_cell(value: object) -> str:
    text = _spell(value, null="")
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return _FORMULA_AFTER_SEPARATOR.sub(r"\1'", visible(text, keep="\t\n"))
