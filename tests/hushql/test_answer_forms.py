import io
import sys
from datetime import date
from decimal import Decimal

import duckdb
import matplotlib
import pytest
from matplotlib.figure import Figure

import hushql

matplotlib.use("agg")


def answer_of(columns, rows, intervals=None, **more):
    """A column is "name TYPE", with a ~ in front if it is noisy."""
    spend = {"epsilon": 1, "delta": 0}
    parts = [column.rpartition(" ") for column in columns]
    return hushql.Answer(
        {
            "columns": [{"name": n.lstrip("~"), "type": t, "noisy": n[0] == "~"} for n, _, t in parts],
            "rows": rows,
            "intervals": intervals or [[None] * len(columns) for _ in rows],
            **{"cost": spend, "remaining": spend, "mechanism": "laplace", "cached": False, "notes": []},
            **more,
        }
    )


def counts(key, *rows):
    return answer_of([key, "~n BIGINT"], [[k, n] for k, n, _ in rows], [[None, ends] for *_, ends in rows])


EVERY_TYPE = ["b BOOLEAN", "i BIGINT", "h HUGEINT", "m DECIMAL(6,2)", "f DOUBLE", "d DATE", "t TIMESTAMP"]
ROW = [True, 2**53 + 1, 5, 1.1, 2, "2024-01-31", "2024-01-31T08:30:00"]


@pytest.mark.parametrize("rows", [[], [ROW], [ROW, [None] * 7]])
def test_types_follow_the_columns_and_not_the_cells(rows):
    answer = answer_of(EVERY_TYPE, rows)
    arrow = "bool; int64; decimal128(38, 0); decimal128(6, 2); double; date32[day]; timestamp[us]"
    assert "; ".join(map(str, answer.to_arrow().schema.types)) == arrow
    polars = "Boolean Int64 Decimal Decimal Float64 Date Datetime"
    assert " ".join(str(kind.base_type()) for kind in answer.to_polars().dtypes) == polars
    frame = answer.to_pandas()
    assert "".join(kind.kind for kind in frame.dtypes) == "biiffMM"
    if rows:
        assert answer.to_polars().row(0)[:6] == (True, 2**53 + 1, 5, Decimal("1.10"), 2.0, date(2024, 1, 31))
        assert frame["i"][0] == 2**53 + 1


def test_values_beyond_their_types_are_kept():
    answer = answer_of(["d DATE", "m DECIMAL(3,1)", "h HUGEINT"], [["10000-01-01", 1234.5, 2**100]])
    assert answer.to_arrow().to_pylist() == [{"d": "10000-01-01", "m": Decimal("1234.5"), "h": 2**100}]
    assert answer.to_pandas()["h"][0] == 2**100


def test_interval_columns_take_no_name_that_is_in_use():
    answer = answer_of(
        ["~n BIGINT", "n_low VARCHAR", "n BIGINT"], [[3, "x", 4]], [[[0, 2**63 - 1], None, None]]
    )
    expected = {"n": 3, "n_low_1": 0, "n_high": None, "n_low": "x", "n_1": 4}
    assert answer.to_polars(intervals=True).to_dicts() == [expected]
    assert list(answer.to_pandas(intervals=True)) == list(expected)


def test_duckdb_reads_an_answer():
    answer = counts("k VARCHAR", ("a", 3, [1, 5]))
    assert duckdb.from_arrow(answer).fetchall() == [("a", 3)]


def test_the_notebook_table_is_escaped_and_short():
    rows, intervals = [["<script>\u202e", 8931]] * 60, [[None, [8790, 9140]]] * 60
    html = answer_of(["<i> VARCHAR", "~n BIGINT"], rows, intervals, notes=["<img>"])._repr_html_()
    assert not any(raw in html for raw in ("<script", "<i>", "<img", "\u202e"))
    assert html.count("&lt;script&gt;") == html.count("± 209") == html.count("[8,790, 9,140]") == 50
    assert "The first 50 of 60 rows" in html and "Note: &lt;img&gt;" in html
    assert "<pre>a &lt; b</pre>" in answer_of(["~n BIGINT"], [], explain=["a < b"])._repr_html_()


def drawn(answer, **options):
    axes = answer.plot(ax=Figure().subplots(), **options)
    axes.figure.savefig(io.BytesIO(), format="svg")
    return axes


def test_error_bars_span_the_intervals():
    axes = drawn(counts("k VARCHAR", ("$\\oops$", 10, [8, 15]), (None, 3, [0, 2**63 - 1]), ("c", None, None)))
    spans = [list(segment[:, 1]) for segment in axes.collections[-1].get_segments()]
    assert spans == [[8, 15], [0, axes.get_ylim()[1]]] and axes.get_ylim()[1] < 20
    assert [tick.get_text() for tick in axes.get_xticklabels()][1:] == ["NULL", "c"]


def test_time_runs_along_the_axis_and_other_keys_make_series():
    rows = [[shop, f"2024-0{month}-01", month] for shop in ("_a", "b") for month in (2, 1)]
    axes = drawn(answer_of(["shop VARCHAR", "month DATE", "~n BIGINT"], rows))
    assert [list(line.get_ydata()) for line in axes.lines] == [[1, 2], [1, 2]]
    assert [text.get_text().strip() for text in axes.get_legend().get_texts()] == ["_a", "b"]
    assert len(drawn(answer_of(["~n BIGINT"], [[1], [2]])).get_xticks()) == 2


def test_what_cannot_be_plotted_says_why(monkeypatch):
    answer = counts("k VARCHAR", ("a", 3, [1, 5]))
    for options, message in [({"x": "z"}, "Its columns are k, n"), ({"y": "k"}, "no numbers")]:
        with pytest.raises(hushql.ProgrammingError, match=message):
            answer.plot(**options)
    with pytest.raises(hushql.ProgrammingError, match="no rows"):
        counts("k VARCHAR").plot()
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(hushql.InterfaceError, match="`plot` extra"):
        answer.plot()
