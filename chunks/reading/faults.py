"""What is wrong with a loaded table, in words for the owner. No analyst ever sees these."""

import re
from decimal import Decimal

from chunks.reading.cells import Field, stands_for_null
from chunks.reading.source import SHEET, Faults, Job
from chunks.reading.styles import Survey
from chunks.reading.units import FRACTION, PERCENT_DOUBT
from chunks.store.duck import Connection, one_row
from chunks.store.report import counted
from policy.errors import BadInput
from policy.types import TEXT, Value, quote_value

_TOTAL = r"(?i)((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|合計|合计):?"


def shown(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


class Inspector:
    def __init__(self, db: Connection, table: str, fields: list[Field], job: Job) -> None:
        self.db, self.table, self.fields, self.job = db, table, fields, job
        self.places = {field.index: place for place, field in enumerate(fields, 1)}
        self.has_odd = self._find("_line_odd IS NOT NULL")[0] > 0

    def _find(self, condition: str, value: str = "NULL") -> tuple[int, int, Value]:
        """How many rows meet the condition, and the line and value of the first."""
        sql = f"SELECT count(*), min(_line), arg_min({value}, _line) FROM {self.table} WHERE {condition}"
        count, line, first = one_row(self.db, sql)
        return count, line, first

    def _odd(self, field: Field) -> str:
        return f"_line_odd[{self.places[field.index]}]"

    def _is_bad(self, field: Field) -> str:
        return f"NOT {stands_for_null(field, self._odd(field))}"

    def bad_cells(self) -> dict[Field, Faults]:
        return {
            field: Faults(*_explain(field, cell), line, count, field.name)
            for field, (count, line, cell) in self._odd_cells(only_bad=True).items()
        }

    def _odd_cells(self, *, only_bad: bool) -> dict[Field, tuple[int, int, str]]:
        """As `_find`, for the unread cells of each field that has some, in one scan."""
        if not self.has_odd:
            return {}
        places: dict[str, list[str]] = {}
        for place, field in enumerate(self.fields, 1):
            condition = f"NOT {stands_for_null(field, 'cell')}" if only_bad else "cell IS NOT NULL"
            places.setdefault(condition, []).append(str(place))
        wanted = " OR ".join(f"(place IN ({', '.join(its)}) AND {test})" for test, its in places.items())
        cells = (
            "SELECT _line, unnest(_line_odd) AS cell, generate_subscripts(_line_odd, 1) AS place "
            f"FROM {self.table} WHERE _line_odd IS NOT NULL"
        )
        found = self.db.execute(
            f"SELECT place, count(*), min(_line), arg_min(cell, _line) FROM ({cells}) "
            f"WHERE {wanted} GROUP BY place ORDER BY place"
        ).fetchall()
        return {self.fields[place - 1]: (count, line, cell) for place, count, line, cell in found}

    def ambiguity(self, field: Field, survey: Survey) -> BadInput:
        example = survey.example
        _, line, _ = self._find(f"{self._odd(field)} = {quote_value(example)}")
        if field.kind.is_time:
            mark = "-" if "-" in example[:3] else "/"
            clock = " %H:%M:%S"[: 3 * example.count(":") + 3] if ":" in example else ""
            day, month = (mark.join(codes) + clock for codes in (("%d", "%m", "%Y"), ("%m", "%d", "%Y")))
            choices = f'"{day}"}} if the day comes first, or format: "{month}" if the month does'
        else:
            choices = '"1,234.56"} for a decimal point, or format: "1.234,56" for a decimal comma'
        reason = "the column mixes both ways" if len(survey.styles) > 1 else "no other cell settles it"
        return self.job.error(
            f"{shown(survey.example)} is ambiguous, and {reason} ({counted(survey.ambiguous, 'such cell')})",
            f"Declare the format in the policy: {field.name}: {{type: {field.kind}, format: {choices}.",
            line,
            field.name,
        )

    def mixed_currencies(self, field: Field, currencies: list[str]) -> BadInput:
        _, line, _ = self._find(self._is_bad(field))
        return self.job.error(
            f"the column mixes the currencies {' and '.join(currencies[:5])}",
            "Convert the amounts to one currency, or export the currency as a column of its own. "
            'If the currency has changed for good, declare the new one, as in format: "1,234.56 EUR".',
            line,
            field.name,
        )

    def _at_edge(self, end: str) -> str:
        """The first ("min") or last ("max") row of the file, or of each sheet."""
        rows = f"FROM {self.table} WHERE NOT _line_blank"
        return f"_line IN (SELECT {end}(_line) {rows} GROUP BY _line // {SHEET})"

    def _is_total(self) -> str:
        """The last row, if its first word is Total or the like."""
        cells = (
            f.stored if f.kind == TEXT else self._odd(f) for f in sorted(self.fields, key=lambda f: f.index)
        )
        return f"{self._at_edge('max')} AND regexp_full_match(coalesce({', '.join(cells)}), '{_TOTAL}')"

    def delete_trimmings(self) -> None:
        """Leaves out the totals below a table and the units above it. Neither has a person's id."""
        ids = [field for field in self.fields if field.is_id]
        if not ids or any(field.native for field in self.fields):
            return
        no_id = " AND ".join(f"{field.stored} IS NULL" for field in ids)
        labelled = " OR ".join(
            f"regexp_full_match(coalesce({field.stored}::VARCHAR, {self._odd(field)}), '{_TOTAL}')"
            for field in ids
        )
        rows = {
            "the row of totals": f"(({labelled}) AND {self._at_edge('max')}) "
            f"OR ({no_id} AND {self._is_total()})"
        }
        if self.has_odd and (bad := [self._is_bad(field) for field in self.bad_cells() if not field.is_id]):
            cells = ", ".join(["_line_odd::VARCHAR", *(field.stored for field in self.fields)])
            rows["the row of units"] = (
                f"{self._at_edge('min')} AND {no_id} AND ({' OR '.join(bad)}) "
                f"AND NOT regexp_matches(concat_ws('', {cells}), '[0-9]')"
            )
        for what, condition in rows.items():
            for (line,) in self.db.execute(f"SELECT _line FROM {self.table} WHERE {condition}").fetchall():
                self.db.execute(f"DELETE FROM {self.table} WHERE _line = {line}")
                self.job.warn(f"left out {what}", line)

    def _stray_conditions(self) -> dict[str, str]:
        """Rows that may be no data, though every cell in them can be read."""
        texts = [field for field in self.fields if field.kind == TEXT]
        if any(field.native for field in self.fields) or not texts:
            return {}
        cells = f"[{', '.join(f'{field.stored}::VARCHAR' for field in self.fields)}]"
        has_gap = f"list_count({cells}) < {len(self.fields)}"
        conditions = {"this looks like a row of totals": f"{self._is_total()} AND {has_gap}"}
        if len(texts) == len(self.fields) > 1:
            header = quote_value("|".join(field.name for field in texts))
            conditions["the header appears again"] = (
                f"CASE WHEN lower({texts[0].stored}) = lower({quote_value(texts[0].name)}) "
                f"THEN lower(array_to_string({cells}, '|')) = lower({header}) END"
            )
        return conditions

    def stray_rows(self) -> list[Faults]:
        found = [(problem, *self._find(condition)) for problem, condition in self._stray_conditions().items()]
        return [Faults(problem, "Remove the row.", line, count) for problem, count, line, _ in found if count]

    def delete_bad_rows(self) -> int:
        conditions = [*map(self._is_bad, self.bad_cells()), *self._stray_conditions().values()]
        sql = (
            f"DELETE FROM {self.table} WHERE false{''.join(f' OR ({condition})' for condition in conditions)}"
        )
        return int(one_row(self.db, sql)[0])

    def warn(self) -> None:
        odd = self._odd_cells(only_bad=False)
        for field in self.fields:
            if field in odd:
                self._warn(field, odd[field], "was read as NULL")
            if field.unit == "%" and field.earlier_unit is None and not field.format:
                self.job.warn(PERCENT_DOUBT, column=field.name)
            if (column := field.declared) is None or column.type != field.kind:
                continue
            value = field.stored
            if listed := [quote_value(item) for item in column.values or () if item is not None]:
                outside = f"{value} NOT IN ({', '.join(listed)})"
                self._warn(
                    field, self._find(outside, value), "is not among the declared values, but was kept"
                )
            for limit, sign, word in ((column.min, "<", "below min"), (column.max, ">", "above max")):
                if limit is not None:
                    found = self._find(f"{value} {sign} {quote_value(limit)}", value)
                    end = f"{Decimal(repr(limit)).normalize():f}"
                    self._warn(field, found, f"is {word} {end}, and counts as {end} if private")

    def _warn(self, field: Field, found: tuple[int, int, Value], verdict: str) -> None:
        count, line, first = found
        if count:
            self.job.warn(f"{shown(first)} {verdict} ({counted(count, 'such cell')})", line, field.name)


def _explain(field: Field, cell: str) -> tuple[str, str]:
    if field.is_id and re.fullmatch(r"[\d.,]+([eE]\+\d+|\.0)", cell) and (field.kind == TEXT or "+" in cell):
        return f"{shown(cell)} is an id that was rounded as a number", "Export the ids again, as text."
    if field.is_id and not field.declared:
        return (
            f"{shown(cell)} is not an id like those of the table's first file, which are {field.kind}",
            f"Spell the ids alike in all files, or declare {field.name} as text.",
        )
    hint = "Correct the cell, list it under the table's `null_values`, or declare another type."
    if field.format and re.search(r"\d", cell):
        hint = f"The declared format is {field.format!r}."
    elif field.kind.is_time and re.fullmatch(r"\d{5}([.,]\d+)?(e0)?", cell):
        hint = "A number is ambiguous as a time. If it is a spreadsheet's day number, declare format: excel."
    elif field.kind.is_time and re.fullmatch(r"\d{9,16}(\.\d+)?(e0)?", cell):
        hint = "A number is ambiguous as a time. If it is a Unix time, declare format: epoch, or epoch_ms."
    elif field.kind.is_time:
        hint = 'Correct the cell, or declare the column\'s format, such as format: "%d/%m/%y".'
    elif field.kind.is_exact and re.fullmatch(r"-?[\d.,]+(e0)?", cell):
        hint = (
            "Nothing is rounded: declare a type with enough digits and decimals, such as decimal(18,2), or "
            "the column's format. `hushql policy apply` widens what is stored."
        )
    if field.unit and re.search(r"\d", cell):
        hint = (
            f"The column's numbers are in {field.unit}, and can't mix with another currency or unit. {hint}"
        )
    elif field.earlier_unit == "" and re.fullmatch(r"[-\d., ]*\d\D+", cell):
        unit = re.sub(r"[-\d., ]", "", cell)
        other = f', or "1,234.56 {FRACTION}" if they had 0.05 for 5%' * (unit == "%")
        declare = f'format: "1,234.56 {unit}"{other}'
        hint = f"Earlier files had no unit. If they meant this one, say so: {declare}. {hint}"
    return f"{shown(cell.removesuffix('e0'))} is not a valid {field.kind}", hint
