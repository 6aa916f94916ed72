"""Print an answer as a table, as CSV or as JSON."""

import csv
import json
import math
import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from gateway.terminal.numbers import Interval, amount, noisy_column, read_interval
from gateway.terminal.text import grid, show, tell, visible

Json = Mapping[str, Any]

# Spreadsheets skip leading blanks, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def print_answer(answer: Json, output: Format, intervals: bool = False) -> None:
    if output is Format.json:
        print_json(answer)
        return
    explain = answer.get("explain")
    if output is Format.csv:
        _print_csv(answer, intervals)
    elif explain is None:
        show(table(answer, intervals))
    if explain is not None:
        (tell if output is Format.csv else show)("\n".join(explain))
    for note in answer["notes"]:
        tell(f"Note: {visible(note)}")
    tell(cost_line(answer))


def print_json(value: object) -> None:
    print(json.dumps(value, default=float), flush=True)


def table(answer: Json, ends: bool = False) -> str:
    columns, right = [], set()
    for index, column in enumerate(answer["columns"]):
        values = [row[index] for row in answer["rows"]]
        numeric = all(value is None or type(value) in (int, float) for value in values)
        if numeric:
            right.add(index)
        if numeric and column["noisy"]:
            columns.append(noisy_column(values, _intervals(answer, index), ends))
        else:
            columns.append([_spell(value, null="NULL") for value in values])
    return grid([column["name"] for column in answer["columns"]], list(zip(*columns, strict=True)), right)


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


def spend(cost: Json) -> str:
    return f"epsilon {amount(cost['epsilon'])}, delta {amount(cost['delta'])}"


def _intervals(answer: Json, index: int) -> list[Interval | None]:
    return [read_interval(row[index], answer["columns"][index]["type"]) for row in answer["intervals"]]


def _spell(value: object, null: str) -> str:
    if value is None:
        return null
    return str(value).lower() if isinstance(value, bool) else str(value)


def _print_csv(answer: Json, intervals: bool) -> None:
    columns: list[list[object]] = []
    for index, column in enumerate(answer["columns"]):
        columns.append([column["name"], *(row[index] for row in answer["rows"])])
        if intervals and column["noisy"]:
            pairs = [pair or (math.inf, math.inf) for pair in _intervals(answer, index)]
            for side, suffix in enumerate(("_low", "_high")):
                ends = [pair[side] if math.isfinite(pair[side]) else None for pair in pairs]
                columns.append([column["name"] + suffix, *ends])
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(csv_cell, row) for row in zip(*columns, strict=True))
    sys.stdout.flush()


def csv_cell(value: object) -> str:
    text = _spell(value, null="")
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return visible(text, keep="\t\n")
