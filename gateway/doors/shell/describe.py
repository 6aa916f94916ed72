"""\\d: the public schema, as text."""

import re
import textwrap

from gateway.doors.terminal.answers import Json
from gateway.text.tables import grid, visible
from policy.errors import BadInput, did_you_mean


def columns_by_table(schema: Json) -> dict[str, list[str]]:
    return {table["name"]: [column["name"] for column in table["columns"]] for table in schema["tables"]}


def describe_tables(schema: Json) -> str:
    rows = [[table["name"], _person(table), _time(table), _rows(table)] for table in schema["tables"]]
    return grid(["table", "person", "time", "rows"], rows)


def describe_table(schema: Json, name: str) -> str:
    wanted = name.strip('"').lower()
    table = next((table for table in schema["tables"] if table["name"].lower() == wanted), None)
    if table is None:
        raise BadInput(f"There is no table {name}.", did_you_mean(name, columns_by_table(schema)))
    columns = [[column["name"], column["type"], _domain(column)] for column in table["columns"]]
    facts = {"Person": _person(table), "Time": _time(table), "Rows": _rows(table)}
    lines = [grid(["column", "type", "public values"], columns), ""]
    lines += [f"{label}: {visible(fact)}" for label, fact in facts.items() if fact]
    for rollup in schema["rollups"]:
        if re.search(rf"\b{re.escape(wanted)}\b", rollup["sql"], re.IGNORECASE):
            sql = textwrap.fill(rollup["sql"], 100, initial_indent="  ", subsequent_indent="  ")
            published = rollup.get("published")  # An older server has none.
            free = f", published at epsilon {published['epsilon']:g}" if published else ""
            lines += [f"Rollup {rollup['name']}{free}:", sql]
    return "\n".join(lines)


def _person(table: Json) -> str:
    unit = table["unit"] or ("" if table["public"] else "each row")
    return unit if isinstance(unit, str) else f"{unit['via']} -> {unit['references']}"


def _time(table: Json) -> str:
    time = table["time"]
    if not time:
        return ""
    zone = f", in {time['zone']}" if time.get("zone", "UTC") != "UTC" else ""  # An older server has none.
    return f"{time['column']} by {time['chunk']}, {time['from']} to {time['to'] or 'today'}{zone}"


def _rows(table: Json) -> str:
    if table["public"]:
        return "public"
    return {"none": "open", "all": "sealed"}.get(table["sealed"], f"sealed before {table['watermark']}")


def _domain(column: Json) -> str:
    if "values" in column:
        return textwrap.shorten(", ".join(map(str, column["values"])), 80, placeholder=" ...")
    ends = (("from", column.get("min")), ("up to", column.get("max")))
    return " ".join(f"{word} {end}" for word, end in ends if end is not None)
