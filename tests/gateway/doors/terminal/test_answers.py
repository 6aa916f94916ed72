import csv
import io
import json

import pytest

from gateway.doors.terminal.answers import Format, print_answer, table
from gateway.doors.terminal.arguments import parse_param


def answer_of(rows, type_="BIGINT", **more):
    """Rows of (key, noisy value, interval)."""
    return {
        "columns": [
            {"name": "k", "type": "VARCHAR", "noisy": False},
            {"name": "n", "type": type_, "noisy": True},
        ],
        "rows": [[key, value] for key, value, _ in rows],
        "intervals": [[None, interval] for *_, interval in rows],
        "cost": {"epsilon": 1, "delta": 0},
        "remaining": {"epsilon": 41, "delta": 0.0001},
        "mechanism": "laplace",
        "cached": False,
        "notes": [],
        **more,
    }


@pytest.mark.parametrize(
    ("type_", "value", "interval", "short", "with_ends"),
    [
        ("BIGINT", 8931, [8790, 9140], "8,931 ± 209", "8,931 [8,790, 9,140]"),
        ("DOUBLE", 35.123456, [34.871, 35.3], "35.12 ± 0.26", "35.12 [34.87, 35.30]"),
        (
            "DOUBLE",
            1234567.891,
            [1230000.5, 1240000.5],
            "1,234,568 ± 5,433",
            "1,234,568 [1,230,000, 1,240,001]",
        ),
        (
            "DOUBLE",
            0.00001234,
            [0.00001, 0.000014],
            "0.0000123 ± 0.0000024",
            "0.0000123 [0.0000100, 0.0000140]",
        ),
        ("DOUBLE", -0.001, [-20, 20], "0 ± 21", "0 [-20, 20]"),
        ("DOUBLE", 2.5, [2.5, 2.5], "2.5 ± 0.0", "2.5 [2.5, 2.5]"),
        ("DOUBLE", 1 / 3, None, "0.333333", "0.333333"),
        ("DOUBLE", None, None, "NULL", "NULL"),
        ("DOUBLE", 2.5, [-1e30, 1e30], "2.5 [unbounded, unbounded]", "2.5 [unbounded, unbounded]"),
        ("BIGINT", 3, [0, 2**63 - 1], "3 [0, unbounded]", "3 [0, unbounded]"),
    ],
)
def test_a_noisy_number_is_shown_with_its_interval(type_, value, interval, short, with_ends):
    answer = answer_of([("", value, interval)], type_)
    assert table(answer).splitlines()[2].strip() == short
    assert table(answer, ends=True).splitlines()[2].strip() == with_ends


def test_columns_line_up_around_wide_characters_and_keys_keep_their_digits():
    assert table(answer_of([("東京", 5, [4, 6]), (2024, 1200, [1100, 1300])])).splitlines() == [
        "k               n",
        "----  -----------",
        "東京      5 ± 1",
        "2024  1,200 ± 100",
    ]


def test_an_empty_answer_has_its_header():
    assert table(answer_of([])) == "k  n\n-  -"


@pytest.mark.parametrize("output", Format)
def test_data_cannot_steer_the_terminal(output, capsys):
    hostile = "[bold]x[/bold]\x1b]0;title\x07\x9b2J\r\u202e"
    answer = answer_of([(hostile, 1, [0, 2])], notes=[hostile])
    answer["columns"][0]["name"] = hostile
    print_answer(answer, output)
    out, err = capsys.readouterr()
    assert not set("\x1b\x07\x9b\r\u202e") & set(out + err)
    assert "[bold]x[/bold]" in out
    if output is Format.json:
        assert json.loads(out) == answer


def test_csv_defuses_formulas_and_leaves_numbers(capsys):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "  =1", "\uff1d1"]
    harmless = ["-5", "a=b", 'two\nlines, "quoted"']
    answer = answer_of([(key, -1.5e-7, None) for key in formulas + harmless], "DOUBLE")
    answer["columns"][0]["name"] = "=k"
    print_answer(answer, Format.csv)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    assert header == ["'=k", "n"]
    defused = ["'" + key.replace("\t=", "\t'=") for key in formulas]  # A tab can start a cell too.
    assert [key for key, _ in rows] == defused + harmless
    assert {float(number) for _, number in rows} == {-1.5e-7}


def test_csv_has_intervals_only_on_request_and_the_rest_goes_to_stderr(capsys):
    answer = answer_of(
        [("a", 5, [4, 7]), (None, 1, [0, 2**63 - 1]), (True, None, None)], notes=["Mind this."]
    )
    print_answer(answer, Format.csv)
    out, err = capsys.readouterr()
    assert out == "k,n\na,5\n,1\ntrue,\n"
    assert "Mind this." in err and "epsilon 1," in err and "epsilon 41," in err
    print_answer(answer, Format.csv, intervals=True)
    assert capsys.readouterr().out == "k,n,n_low,n_high\na,5,4,7\n,1,0,\ntrue,,,\n"


@pytest.mark.parametrize(
    ("typed", "value"),
    [("17", 17), ("-1.5", -1.5), ("true", True), ("null", None), ('"17"', "17")]
    + [(text, text) for text in ("0017", "web", "2024-01-31", "NaN", "1e999", "[1]", "")],
)
def test_parameters(typed, value):
    parsed = parse_param(typed)
    assert parsed == value and type(parsed) is type(value)
