"""Types and formats that a draft finds, and that no one person can tip."""

from dataclasses import replace
from datetime import date, datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from chunks.drafting.column_types import guess_types, typed_sql
from chunks.reading.units import PERCENT_DOUBT
from policy.types import INTEGER, TEXT

TIMES = [datetime(2024, 1, 4, 14, 51) + timedelta(days=2 * n) for n in range(40)]
BIRTHS = [datetime(1935 + n, 1 + n % 12, 1 + n % 28) for n in range(40)]


def each(spell, values=range(40)):
    return [spell.format(value) if isinstance(spell, str) else spell(value) for value in values]


def unix(moment):
    return int((moment - datetime(1970, 1, 1)).total_seconds())


def day_number(moment):
    return (moment - datetime(1899, 12, 30)).days


def guess(columns, *, people=range(40), time=None, native=None, separator=";"):
    """The guesses, and the first row as it is then read."""
    texts = {name: [None if cell is None else str(cell) for cell in cells] for name, cells in columns.items()}
    with duckdb.connect() as db:
        db.register("t", pa.table({"who": list(people), **texts}))
        guesses = guess_types(
            db,
            "t",
            list(columns),
            person="who",
            time=time,
            native=native or {},
            today=date(2026, 1, 1),
            separator=separator,
        )
        row = db.execute(f"{typed_sql('t', guesses, ['who'])} LIMIT 1").fetchone()
    return guesses, dict(zip(["who", *columns], row, strict=True))


ALONE = {
    "whole": (each("{}"), "double", None, 0),
    "cents": (each("{}.50"), "double", None, 0.5),
    "comma": (each("1.{:03},50"), "double", "1.234,56", 1000.5),
    "dollars": (each("$1,{:03}.50"), "double", "1,234.56 $", 1000.5),
    "euros": (each("{},50 €"), "double", "1.234,56 EUR", 0.5),
    "percent": (each("{}.5%"), "double", "1,234.56 %", 0.5),
    "term": (["1 month", *each("{} months", range(2, 41))], "double", None, 1),
    "area": (each("{}.5 m2"), "double", "1,234.56 m²", 0.5),
    "marked": (["N/A", "-"] * 15 + each("{}", range(10)), "double", None, None),
    "month": (each(lambda n: f"{n % 12 + 1:02}"), "integer", None, 1),
    "zip": (each("0{}1"), "text", None, "001"),
    "sku": (each("SKU {}"), "text", None, "SKU 0"),
    "seat": (each(lambda n: f"{n + 1}{'ABCDEF'[n % 6]}"), "text", None, "1A"),
    "diagnosis": (each(lambda n: f"V{n}" if n < 3 else f"4{n}"), "text", None, "V0"),
    "esrd": (["0"] * 37 + ["Y"] * 3, "text", None, "0"),
    "flag": (["True", "false"] * 20, "boolean", None, True),
    "answer": (["Yes", "No"] * 20, "text", None, "Yes"),
    "empty": ([None] * 40, "text", None, None),
    "zeros": (["0000-00-00", *each("{:%F}", TIMES[1:])], "date", None, None),
    "named": (each("{:%b %d, %Y}", TIMES), "date", None, date(2024, 1, 4)),
    "compact": (each("{:%Y%m%d}", TIMES), "date", None, date(2024, 1, 4)),
    "us": (each("{:%m/%d/%Y %I:%M %p}", TIMES), "timestamp", "%m/%d/%Y", TIMES[0]),
    "short": (each("{:%d/%m/%y %H:%M}", TIMES), "timestamp", "%d/%m/%y", TIMES[0]),
    "short_us": (each("{:%-m/%-d/%y}", TIMES), "date", "%m/%d/%y", date(2024, 1, 4)),
    "year_first": (each("{:%y-%m-%d}", TIMES), "date", "%y-%m-%d", date(2024, 1, 4)),
    "oracle": (each("{:%d-%b-%y}", TIMES), "date", "%d-%b-%y", date(2024, 1, 4)),
    "birth_date": (each("{:%d.%m.%y}", BIRTHS), "date", "%d.%m.%y from 1927", date(1935, 1, 1)),
    "unix": (each(unix, TIMES), "timestamp", "epoch", TIMES[0]),
    "millis": (each(lambda t: 1000 * unix(t), TIMES), "timestamp", "epoch_ms", TIMES[0]),
    "shipped": (each(day_number, TIMES), "date", "excel", date(2024, 1, 4)),
    "salary": (each(lambda n: 30000 + 700 * n), "double", None, 30000),
    "order_id": (each(unix, TIMES), "double", None, unix(TIMES[0])),
}


@pytest.fixture(scope="module")
def one_file():
    return guess({name: case[0] for name, case in ALONE.items()})


@pytest.mark.parametrize("name", ALONE)
def test_kinds(one_file, name):
    _, kind, spelling, first = ALONE[name]
    guesses, row = one_file
    assert (str(guesses[name].type), guesses[name].format, guesses[name].doubt, row[name]) == (
        kind,
        spelling,
        PERCENT_DOUBT * (name == "percent"),
        first,
    )


@pytest.mark.parametrize(
    "odd", ["10.50", "0.123456789", "$5", "007", "V45", "unknown", "2024-01-01 10:00", "9" * 20]
)
def test_one_person_with_many_rows_tips_nothing(odd):
    columns = {"amount": each("{}"), "day": each("{:%F}", TIMES), "flag": ["true"] * 40, "word": ["a"] * 40}
    before, _ = guess(columns)
    after, _ = guess(
        {name: cells + [odd] * 500 for name, cells in columns.items()}, people=[*range(40), *[99] * 500]
    )
    for name in columns:
        assert replace(after[name], doubt="") == before[name]


@pytest.mark.parametrize(
    ("cell", "other", "value"),
    [
        ("1.125", "60.00", 1.125),
        ("1.125", "60,00", 1125),
        ("03/04/1997", "31/01/1997", date(1997, 4, 3)),
        ("03/04/97", "01/31/1997", date(1997, 3, 4)),
    ],
)
def test_the_rest_of_the_file_settles_a_column(cell, other, value):
    guesses, row = guess({"x": [cell] * 40, "y": [other] * 40})
    assert (row["x"], guesses["x"].doubt, bool(guesses["x"].format)) == (value, "", True)
    guesses, _ = guess({"x": [cell] * 40})
    assert guesses["x"].format is None and "ambiguous" in guesses["x"].doubt


def test_columns_that_disagree_settle_nothing():
    guesses, _ = guess({"x": ["1.125"] * 40, "y": ["1,5"] * 40, "z": ["1.5"] * 40})
    assert "ambiguous" in guesses["x"].doubt


def test_commas_in_a_file_of_commas_are_thousands():
    assert guess({"x": ["1,125", "7"] * 20}, separator=",")[1]["x"] == 1125


def test_doubts():
    guesses, _ = guess(
        {
            "a": ["$5", "€5"] * 20,
            "b": each(lambda n: f"{n} {'kg' if n % 2 else 'lb'}"),
            "c": [*range(38), "tbd", "tbd"],
        }
    )
    assert {str(its.type) for its in guesses.values()} == {"double"}
    assert "mixes $ and EUR" in guesses["a"].doubt and "mixes kg and lb" in guesses["b"].doubt
    assert "`values`" in guess({"x": ["WEB", *["web"] * 39]})[0]["x"].doubt
    assert "null_values" in guesses["c"].doubt


def test_typed_files_keep_their_types_unless_they_hide_times_or_money():
    columns = {"t": each(unix, TIMES), "n": range(40), "code": range(40), "price": each("${}")}
    guesses, row = guess(columns, time="t", native={"t": INTEGER, "n": INTEGER, "code": TEXT, "price": TEXT})
    assert [str(its.type) for its in guesses.values()] == ["timestamp", "integer", "text", "double"]
    assert row["t"] == TIMES[0] and guesses["price"].is_money


def test_a_common_word_among_amounts_is_a_mark_unless_a_text_column_has_it():
    amounts = [*range(30), *["unknown"] * 10]
    found = guess({"x": amounts})[0]["x"]
    assert (str(found.type), found.null_values, found.doubt) == ("double", ("unknown",), "")
    found = guess({"x": amounts, "sex": ["unknown", "f"] * 20})[0]["x"]
    assert (str(found.type), found.null_values, bool(found.doubt)) == ("double", (), True)


def test_what_could_be_misread_is_not_guessed():
    found, _ = guess(
        {
            "price": [*range(30), *["free"] * 10],
            "paid_on": each(
                lambda t: t.strftime("%y-%m-01"),
                [t + timedelta(days=n) for n in (-90, 0) for t in TIMES[::2]],
            ),
            "ship_date": each(lambda t: unix(t) // 86400, TIMES),
            "birth_date": each(day_number, BIRTHS),
            "revenue": each("${}.5k"),
        }
    )
    assert not found["price"].null_values and "null_values" in found["price"].doubt
    assert "ambiguous" in found["paid_on"].doubt
    assert (found["ship_date"].format, found["birth_date"].format) == (None, "excel")
    assert "plain numbers" in found["revenue"].doubt
