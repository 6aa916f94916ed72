"""How cells are read, and when reading stops."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from policy.types import INTEGER


def column(*cells):
    return "k;v\n" + "".join(f"x;{cell}\n" for cell in cells)


def values(reader, kind, *cells):
    return [row[1] for row in reader.read(column(*cells), f"v: {kind}")]


@pytest.mark.parametrize("kind", ["double", '"decimal(12,2)"'])
@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-7.25", "12500", " "),
        ("1,234.50", "\u22127.25", "12,500", ""),
        ("1.234,5", "(7,25)", "12.500", ""),
        ("1\u00a0234,5", "7,25-", "12 500", ""),
        ("1.2345e3", " -7.2500 ", "+1.25E+04", "NULL"),
    ],
)
def test_numbers(reader, kind, cells):
    assert values(reader, kind, *cells) == [1234.5, -7.25, 12500, None]


def test_whole_numbers(reader):
    cells = ("12.0", "1e+05", "007", "1,234,567", "9223372036854775807", "9007199254740993.0")
    assert values(reader, "integer", *cells) == [12, 100000, 7, 1234567, 2**63 - 1, 2**53 + 1]
    assert reader.read('k,v\nx,"2,000"\n', "v: integer") == [("x", 2000)]


@pytest.mark.parametrize(
    ("kind", "good", "cells"),
    [
        (
            "integer",
            "1.0",
            ["1.5", "0x10", "1_0", "9223372036854775808", "5k", "5 kg", "123456789012345678.5"],
        ),
        (
            "double",
            "1.5",
            ["1,5", "1_0", "#DIV/0!", "1e999", "about 5.5", "1.2.3", "--1", "+-1", "0x10", "(-5)"],
        ),
        ('"decimal(4,2)"', "1.5", ["0.125", "100", "99.999", "0.000001"]),
        ("boolean", "true", ["maybe", "2"]),
        (
            "date",
            "2020-01-01",
            ["2021-02-29", "01-02-03", "1/2/97", "35431", "infinity", "epoch", "Jan 1, 97"],
        ),
        (
            "date",
            "2020-01-01",
            ["0000-01-01", "2020-01-01 junk", "2020-01-01 25:00", "19971301", "2020-1-1 x"],
        ),
        (
            "timestamp",
            "2020-01-01",
            ["2020-01-01 10:00 IST", "2020-01-01 10:00 No/Where", "2020-01-01 13:00 PM"],
        ),
    ],
)
def test_bad_cells_are_never_bent_to_fit(reader, kind, good, cells):
    message = reader.refusal(column(good, good, *cells), f"v: {kind}")
    assert f"line 4, column v: {cells[0]!r}" in message
    assert f"({len(cells)} such rows)" in message


def test_no_time_is_read_past_the_year_9999(reader):
    assert values(reader, "timestamp", "2020-12-31 24:00:00") == [datetime(2021, 1, 1)]
    assert "line 2" in reader.refusal(column("9999-12-31 24:00:00"), "v: timestamp")
    zoned = 'v: {type: timestamp, format: "%d/%m/%Y %H:%M%z"}'
    assert "line 2" in reader.refusal(column("31/12/9999 23:00-05"), zoned)


def test_float_noise_fits_a_decimal(reader):
    assert values(reader, '"decimal(4,2)"', "0.30000000000000004") == [Decimal("0.30")]


@pytest.mark.parametrize(
    ("kind", "cell", "spelling", "value"),
    [
        ("double", "12.500", "1.234,56", 12500),
        ("double", "12.500", "1,234.56", 12.5),
        ("integer", "12.500", "1.234,56", 12500),
        ("date", "03/04/1997", "%d/%m/%Y", date(1997, 4, 3)),
        ("date", "03/04/1997", "%m/%d/%Y", date(1997, 3, 4)),
    ],
)
def test_ambiguity_stops_until_a_format_is_declared(reader, kind, cell, spelling, value):
    message = reader.refusal(column("", cell), f"v: {kind}", skip_bad_rows=True)
    assert f"line 3, column v: {cell!r} is ambiguous" in message
    assert f'format: "{spelling}"' in message
    assert values(reader, f'{{type: {kind}, format: "{spelling}"}}', cell) == [value]


def test_the_last_row_can_settle_a_column(reader):
    assert values(reader, "double", *["12.500"] * 3000, "1,5")[::3000] == [12500, 1.5]
    assert values(reader, "date", *["03/04/1997"] * 3000, "04/13/1997")[0] == date(1997, 3, 4)
    assert "line 3002" in reader.refusal(column(*["1"] * 3000, "1.5"), "v: integer")


def test_mixed_styles_are_not_skipped_into_a_guess(reader):
    content = column("13/01/1997", "01/13/1997", "03/04/1997")
    assert "mixes both ways" in reader.refusal(content, "v: date", skip_bad_rows=True)


def test_dates(reader):
    cells = [
        "19970102",
        "1997-01-02",
        "02.01.1997",
        "Jan 2, 1997",
        "2 january 1997",
        "02-JAN-1997",
        "1997/1/2",
    ]
    cells += [" 1997-01-02 ", "1997-01-02 23:59:59", "1997-01-01T23:00:00-05:00", "19970102.0"]
    assert values(reader, "date", *cells) == [date(1997, 1, 2)] * len(cells)
    assert (
        values(reader, "{type: date, format: DD/MM/YY}", "02/01/97", "1997-01-02") == [date(1997, 1, 2)] * 2
    )


def test_timestamps_become_utc(reader):
    cells = [
        "2020-07-01 12:30",
        "2020-07-01T12:30:00Z",
        "2020-07-01 18:00:00+0530",
        "2020-07-01 08:30:00 -04",
    ]
    cells += ["Jul 1, 2020 12:30 PM", "01.07.2020 12:30:00,0 UTC", "2020-07-01 14:30:00 Europe/Berlin"]
    assert values(reader, "timestamp", *cells) == [datetime(2020, 7, 1, 12, 30)] * len(cells)
    zoned = '{type: timestamp, format: "%d/%m/%Y %H:%M%z"}'
    assert values(reader, zoned, "01/07/2020 14:30+02") == [datetime(2020, 7, 1, 12, 30)]


def test_booleans(reader):
    assert values(reader, "boolean", "TRUE", " no", "Y", "0") == [True, False, True, False]


def test_doubles_are_finite_and_have_one_zero(reader):
    assert list(map(repr, values(reader, "double", "NaN", "-inf", "-0.0"))) == ["None", "None", "0.0"]
    assert "line 2, column v: 'NaN' was read as NULL (2 such cells)" in reader.warnings


def test_values_outside_the_policy_are_kept_with_a_warning(reader):
    assert values(reader, "{type: integer, values: [1, null], min: 0, max: 5}", "1", "-1", "9") == [1, -1, 9]
    assert all(words in reader.warnings for words in ("declared values", "below min 0", "above max 5"))


def test_ids(reader):
    ids = reader.read("id\n17\n 17 \n17.0\n00017\n1.5\n12e34\na+b\n", "id: text")
    assert [row[0] for row in ids] == ["17", "17", "17", "00017", "1.5", "12e34", "a+b"]
    for kind in ("text", "integer"):
        assert "rounded as a number" in reader.refusal("id\n1.23457E+11\n", f"id: {kind}")
    assert "not an id like" in reader.refusal("id\n017\n", id_columns=["id"], known={"id": INTEGER})
