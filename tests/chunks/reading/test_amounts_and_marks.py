"""Currencies, units, marks for a missing value, and times that are numbers."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.chunks.reading.test_spellings import column, values

MONEY = '"decimal(10,2)"'


@pytest.mark.parametrize(
    ("cells", "unit"),
    [
        (("$1,234.50", "-$7.25", "$-7.25", "($7.25)", "$ (7.25)", "$ -", "12"), "$"),
        (("EUR 1.234,50", "-7,25 €", "7,25- EUR", "€\u00a0-7,25", "(7,25 €)", "- €", "12,- €"), "EUR"),
        (("CHF 1'234.50", "CHF -7.25", "-CHF 7.25", "CHF 7.25-", "-7.25 CHF", "0", "12.\u2013"), "CHF"),
        (("1 234,50 kr", "-7,25 kr.", "kr -7,25", "kr. -7,25", "\u22127,25\u00a0kr", "0 kr", "12 kr"), "kr"),
        (
            ("$1,234.50 USD", "US$-7.25", "-7.25USD", "USD -7.25", "-7.25 usd", "$0 USD", "\uff11\uff12"),
            "USD",
        ),
        (("1234.5 kg", "-7.25kg", "-7.25 KG", "(7.25 kg)", "-7.25 kg.", "0", "12 kg"), "kg"),
        (("1.234,5%", "-7,25 %", "-7,25%", "(7,25%)", "(7,25)%", "0", "12%"), "%"),
    ],
)
def test_one_unit_beside_the_numbers(reader, cells, unit):
    assert values(reader, MONEY, *cells, "N/A", "-") == [1234.5, *[-7.25] * 4, 0, 12, None, None]
    assert reader.report.units == {"v": unit}


@pytest.mark.parametrize("other", ["€5", "5 CAD", "R$ 5"])
def test_two_currencies_stop_even_when_skipping(reader, other):
    said = reader.refusal(column(*["$1"] * 3000, other), "v: integer", skip_bad_rows=True)
    assert "line 3002, column v: the column mixes the currencies $ and" in said


@pytest.mark.parametrize(
    ("usual", "odd"),
    [("5%", "0.05"), ("5 kg", "5 lb"), ("5", "5 kg"), ("$5", "$5k"), ("$5", "5 CR"), ("5", "SKU 5")],
)
def test_a_number_in_another_unit_is_a_bad_cell(reader, usual, odd):
    assert f"line 4, column v: {odd!r}" in reader.refusal(column(usual, usual, odd), "v: double")


@pytest.mark.parametrize("cell", ["5k", "1.5M", "2 Mio.", "3 millions"])
def test_a_scale_is_no_unit(reader, cell):
    assert "line 2" in reader.refusal(column(cell), "v: double")


def test_the_currency_of_earlier_files_or_of_the_format_holds(reader):
    assert "currencies $ and EUR" in reader.refusal(column("€5"), "v: integer", units={"v": "$"})
    assert "currencies $ and EUR" in reader.refusal(column("€5"), 'v: {type: integer, format: "$1,234.56"}')
    assert values(reader, '{type: integer, format: "1.234,56 €"}', "EUR 1.500") == [1500]
    assert values(reader, '{type: integer, format: "1.234,56"}', "EUR 1.500") == [1500]


@pytest.mark.parametrize("scaled", ["50¢", "12 k€", "1.5 M€", "3 T€", "2 €m"])
def test_a_bare_number_is_not_in_cents_or_thousands(reader, scaled):
    assert "line 4, column v: '7'" in reader.refusal(column(scaled, scaled, "7"), "v: double")


def test_a_later_file_brings_no_new_unit(reader):
    reader.read(column("0.05"), "v: double")
    bare, formatted = reader.report.units, 'v: {type: double, format: "1,234.56"}'
    assert "Earlier files had no unit" in reader.refusal(column("5%"), "v: double", units=bare)
    assert "numbers are in kg" in reader.refusal(column("5 lb"), formatted, units={"v": "kg"})
    assert "currencies $ and EUR" in reader.refusal(column("€5"), formatted, units={"v": "$"})
    for cell, declared, units in (
        ("$5", "v: double", bare),
        ("5%", 'v: {type: double, format: "1,234.56 %"}', bare),
        ("5", formatted, {"v": "%"}),
    ):
        assert reader.read(column(cell), declared, units=units)[0][1] == 5


def test_a_percent_is_kept_with_a_warning_or_read_as_a_fraction(reader):
    assert values(reader, "double", "5%") == [5]
    assert "column v: has percents, and 5% is read as 5" in reader.report.warnings[0]
    assert "if they had 0.05 for 5%" in reader.refusal(column("5%"), "v: double", units={"v": ""})
    cells, meant = ("5%", "0,05", "(7,25 %)", "1.234%", "0%"), ("0.05", "0.05", "-0.0725", "12.34", "0")
    for kind, number in (("double", float), ('"decimal(9,4)"', Decimal)):
        fraction = f'{{type: {kind}, format: "1.234,56 fraction"}}'
        assert values(reader, fraction, *cells) == list(map(number, meant))
    assert "(2 such rows)" in reader.refusal(column("5 kg", "0,125%"), f"v: {fraction}")


def test_dust_is_dropped_and_small_numbers_are_not(reader):
    cells = ("1.38778e-16", "-2.8421709430404007E-14", "0.0999999999999943", "19.989999999999998")
    assert values(reader, MONEY, *cells) == [0, 0, Decimal("0.10"), Decimal("19.99")]
    assert reader.read(reader.parquet(v=[1.38778e-16]), "v: integer") == [(0,)]
    assert "(3 such rows)" in reader.refusal(column("1e-7", "0.1000001", "0.333333333333333"), f"v: {MONEY}")


def test_marks_are_null_outside_text(reader):
    marks = ["N/A", "n/a", "#N/A", "-", "\u2014", "NaN"]
    for kind in ("integer", "date", "boolean"):
        assert values(reader, kind, *marks) == [None] * len(marks)
    assert values(reader, "text", *marks) == marks
    assert values(reader, "timestamp", "0000-00-00", "0000-00-00 00:00:00", "00/00/0000") == [None] * 3


def test_marks_are_no_ids(reader):
    ids = ["NULL", "\\N", "#N/A", "#REF!", "NA", "nullah"]
    for file in ("id\n" + "\n".join(ids), reader.parquet(id=ids)):
        assert [row[0] for row in reader.read(file, "id: text")] == [None] * 4 + ids[4:]
    assert reader.read("id\nAnn@X.org\n Bo \n", "id: text", folded=["id"]) == [("ann@x.org",), ("bo",)]


def test_null_values_hold_in_every_column(reader):
    marks = ["?", "-999", "9999-12-31"]
    content = "id;a;n;d\n?;?;?; ? \nx;-999;-999,00;31.12.9999\ny;b;999;2020-01-01\n"
    rows = reader.read(content, f"id: text, n: {MONEY}, d: date", null_values=marks)
    assert rows == [(None,) * 4, ("x", None, None, None), ("y", "b", 999, date(2020, 1, 1))]
    assert reader.read(reader.parquet(n=[-999.0, 1.0]), null_values=marks) == [(None,), (1,)]


@pytest.mark.parametrize(
    ("spelling", "cell", "in_berlin"),
    [
        ("epoch", "1704379860", 15),
        ("epoch", " 1704379860.0", 15),
        ("epoch_ms", "1704379860000", 15),
        ("excel", "45295,61875", 14),
        ("excel", "45295.6187499999", 14),
        ("excel", "2024-01-04T14:51:00Z", 15),
        ('"%d/%m/%y"', "04/01/24 2:51 PM", 14),
        ('"%d/%m/%Y %H:%M%z"', "04/01/2024 09:51-05", 15),
    ],
)
def test_formats_of_times(reader, spelling, cell, in_berlin):
    declared = f"v: {{type: timestamp, format: {spelling}}}"
    assert reader.read(column(cell), declared)[0][1] == datetime(2024, 1, 4, 14, 51)
    assert reader.read(column(cell), declared, zone="Europe/Berlin")[0][1] == datetime(
        2024, 1, 4, in_berlin, 51
    )


def test_counted_times_in_typed_files_and_at_their_edges(reader):
    for file in (reader.parquet(v=[1704379860]), '{"v": 1704379860.5}', reader.xlsx([["v"], [1704379860]])):
        assert reader.read(file, "v: {type: date, format: epoch}") == [(date(2024, 1, 4),)]
    days = values(reader, "{type: date, format: excel}", "0", "1", "61")
    assert days == [None, date(1900, 1, 1), date(1900, 3, 1)]
    assert values(reader, "{type: date, format: epoch}", "0", "-1") == [None, date(1969, 12, 31)]
    said = reader.refusal(column("1704379860000", "1.70438E+09"), "v: {type: timestamp, format: epoch}")
    assert "(2 such rows)" in said
    assert "format: excel" in reader.refusal(column("45295"), "v: date")
    assert "format: epoch" in reader.refusal(column("1704379860"), "v: date")


def test_a_format_can_say_which_century(reader):
    read = values(reader, "{type: date, format: DD/MM/YY from 1930}", "01/02/30", "01/02/29", "01/02/99")
    assert [day.year for day in read] == [1930, 2029, 1999]


def test_only_instants_move_to_the_zone(reader):
    moment = datetime(2024, 1, 31, 23, 30)
    path = reader.parquet(a=[moment.replace(tzinfo=UTC)], b=[moment])
    assert reader.read(path, "a: date, b: date", zone="Europe/Berlin") == [(date(2024, 2, 1), moment.date())]


def test_a_slip_is_read_as_the_listed_value_if_only_one_fits(reader):
    cells = ("WEB", " web.", "\uff57\uff45\uff42", "Web Shop", "a", "A", "a.")
    read = values(reader, "{type: text, values: [web, a, A]}", *cells)
    assert read == ["web", "web", "web", "Web Shop", "a", "A", "a."]


def test_a_comma_in_dollars_is_never_a_decimal_mark(reader):
    assert values(reader, MONEY, "US $1,234", "USD 5") == [1234, 5]
    assert "ambiguous" in reader.refusal(column("€1,234"), f"v: {MONEY}")


def test_a_public_table_needs_no_declarations(reader):
    content = "price;size;n;seat;land\n$1,234.50;5%;N/A;1A;NA\n-;6%;2;2A;FR\n"
    assert reader.read(content, public=True) == [(1234.5, 5, None, "1A", "NA"), (None, 6, 2, "2A", "FR")]
