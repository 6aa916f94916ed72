"""Work on one private row that hides behind a subquery, or behind SQL that repeats its argument."""

import pyarrow as pa
import pytest

from gateway.answering.time_price import checked_price
from policy.errors import Refused, TooLarge
from policy.types import INTEGER, TEXT
from rewriter.planner import plan_query
from rewriter.render import PRIVATE, PUBLIC
from rewriter.row_costs import _pattern_steps
from rewriter.tree import Call, Col
from tests.support.datasets import make_dataset

TABLES = """
tables:
  orders: {unit: pid, keep_rows: forever}
  visits: {unit: pid, keep_rows: forever}
  pub: {public: true}
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    tables = {"orders": pa.table({"pid": [5], "note": ["a"]}), "pub": pa.table({"k": range(200)})}
    tables["visits"] = pa.table({"pid": range(1, 10)})
    with make_dataset(tmp_path_factory.mktemp("work"), TABLES, **tables) as dataset:
        yield dataset


def price(data, sql):
    with data.home.reading() as snapshot:
        prepared = data.preparations.of(plan_query(sql, (), snapshot.facts), snapshot, 60)
    return checked_price((release.price for release in prepared), snapshot.facts.policy.limits).price


@pytest.mark.parametrize(
    "key",
    [
        "(SELECT o.pid + 0)",
        "o.pid + (SELECT min(k) FROM pub)",
        "(SELECT min(z.k) FROM pub z WHERE z.k = {}.k)",
    ],
)
def test_an_equality_with_a_subquery_is_no_key(data, key):
    def joined(key):
        conditions = " AND ".join(f"{name}.k = {key.format(name)}" for name in "abc")
        return f"SELECT COUNT(*) FROM orders o, pub a, pub b, pub c WHERE {conditions}"

    assert data.rows(joined("o.pid")) == [[1]]
    with pytest.raises(TooLarge, match="repeat one private row"):
        data.ask(joined(key))


def test_a_search_counts_as_often_as_the_sql_repeats_it(data):
    search = "LENGTH(REGEXP_EXTRACT(note, 'a{1,20}'))"
    data.ask(f"SELECT SUM(SIN({search})) FROM orders", dry_run=True)
    with pytest.raises(TooLarge, match="functions of text"):
        data.ask(f"SELECT SUM({'SIN(' * 7}{search}{')' * 7}) FROM orders", dry_run=True)


@pytest.mark.parametrize("op", ["abs", "costly"])
@pytest.mark.parametrize("choice", ["CASE WHEN {0} = -1 THEN 1 ELSE 0 END", "1 / nullif({0} * 0, 0)"])
def test_a_function_never_gets_one_value_for_a_whole_batch(data, op, choice):
    """It would then run once without the person whom the CASE singles out, and for every row with them."""
    spy = Call(TEXT, op, "vector_type({0})", (Call(INTEGER, "case", choice, (Col(INTEGER, "range"),)),))
    with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
        seen = session._fetch(
            f"SELECT {PUBLIC.expr(spy)} AS plain, {PRIVATE.expr(spy)} AS ours FROM range(9)"
        )
    assert seen.to_pylist()[0] == {"plain": "CONSTANT_VECTOR", "ours": "FLAT_VECTOR"}


def engine_rows(data, sql, change):
    """What the private database gives for the SQL of the query's rows, after a change to it."""
    with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
        changed = change(plan_query(sql, (), snapshot.facts).releases[0].rows_sql)
        return session._cursor(session._private, changed).execute(changed).fetchall()


@pytest.mark.parametrize("join", ["LEFT JOIN pub ON k = -pid", "CROSS JOIN pub"])
def test_nor_does_a_join_give_a_function_one_value(data, join):
    def spied(rows):
        return "SELECT DISTINCT m0 FROM ({})".format(rows.replace("abs(", "'FLAT_VECTOR' = vector_type("))

    for column in ("k", "pid"):
        assert engine_rows(data, f"SELECT SUM(ABS({column})) FROM visits {join}", spied) == [(1,)]


def test_many_functions_are_priced_for_each_batch_that_a_person_is_in(data):
    many = " + ".join(f"ABS(SIGN(pid + {n}))" for n in range(30))
    sql = f"SELECT SUM({many}) FROM orders"
    assert price(data, sql) > 100 * 100 * 300e-9 > 100 * price(data, "SELECT SUM(ABS(pid)) FROM orders")


@pytest.mark.parametrize(
    ("sql", "hashed"),
    [
        ("SELECT COUNT(*) FROM orders WHERE pid IN ({})", True),
        ("SELECT COUNT(*) FILTER (pid IN ({})) FROM orders", True),
        ("SELECT COUNT(*) FROM orders JOIN pub ON k = pid AND k + pid IN ({})", False),
        ("SELECT SUM(c) FROM (SELECT COUNT(*) FILTER (pid IN ({})) c FROM orders GROUP BY pid)", False),
    ],
)
def test_a_list_is_priced_by_its_length_where_the_engine_does_not_hash_it(data, sql, hashed):
    short, long = (sql.format(", ".join(map(str, range(size)))) for size in (100, 1000))
    [(_, steps)] = engine_rows(data, long, "EXPLAIN (FORMAT JSON) {}".format)
    assert ("MARK" in steps) == hashed
    assert price(data, long) - price(data, short) == pytest.approx(0 if hashed else 100 * 900 * 4e-9)


@pytest.mark.parametrize(
    ("pattern", "least"),
    [
        ("(" + "a?" * 100 + "){300}b", 60_000),
        ("(" + "a?" * 100 + ")(?i){300}b", 60_000),
        ("(" + "a?" * 100 + ")*(?-s)(?i){300}b", 60_000),
        ("(" + "a?" * 100 + r")\Q\E{300}b", 60_000),
        ("(" + "a?" * 100 + "[)]){300}b", 60_000),
        ("a{30}(?i){30}", 900),
        (r"\Q[\Ea{900}]", 900),
        ("[" + "".join(map(chr, range(200, 1000, 2))) + "]{300}", 30_000),
        ("[[:alpha:]" + "".join(map(chr, range(200, 1000, 2))) + "]{300}", 30_000),
        (r"\pL{300}", 6000),
    ],
    ids=range(10),
)
def test_no_spelling_hides_what_a_pattern_repeats(pattern, least):
    assert _pattern_steps(pattern) >= least


@pytest.mark.parametrize("pattern", [r"(?i)^[a-z]+-\d{4}$", "[0-9]{3}-[0-9]{4}", "[[:alpha:]]{3}"])
def test_an_ordinary_pattern_runs(data, pattern):
    assert data.rows(f"SELECT COUNT(*) FROM orders WHERE NOT REGEXP_MATCHES(note, '{pattern}')") == [[1]]


def test_a_replace_that_is_not_cut_passes_on_the_whole_length(data):
    text = f"CASE WHEN pid = 7 THEN '{'a' * 90_000}' END"
    search = f"SELECT COUNT(*) FROM orders WHERE STRPOS({{}}, '{'a' * 500}b') > 0"
    with pytest.raises(TooLarge, match="functions of text"):
        data.ask(search.format(f"REPLACE({text}, 'x', 'y')"))
    chain = "REPLACE(" * 12 + "note" + ", 'abc', 'xyz')" * 12
    assert price(data, search.format(chain)) < 0.02


@pytest.mark.parametrize(
    "rows",
    [
        "pub WHERE k > pid GROUP BY ROLLUP (k)",
        "pub GROUP BY ROLLUP (k)",
        "pub FULL JOIN (SELECT k j FROM pub WHERE k > pid) ON j = k",
    ],
)
def test_a_subquery_that_has_no_rule_is_refused(data, rows):
    with pytest.raises(Refused, match="ROLLUP, CUBE"):
        data.ask(f"SELECT COUNT(*) FROM orders WHERE pid IN (SELECT k FROM {rows})")


@pytest.mark.parametrize(
    ("rows", "unmatched"),
    [
        ("(FROM pub WHERE k < 9) LEFT JOIN (SELECT k j FROM pub WHERE k < pid) ON j = k", 4),
        ("(FROM pub WHERE k < pid) LEFT JOIN (SELECT k j FROM pub WHERE k < 2) ON j = k", 3),
        ("(FROM pub WHERE k < 9) LEFT JOIN (SELECT k j FROM pub WHERE k < 7) ON j = k + pid", 7),
    ],
)
def test_a_left_join_in_a_subquery_may_read_the_outer_row(data, rows, unmatched):
    sql = f"SELECT SUM((SELECT COUNT(*) FROM {rows} WHERE j IS NULL)) FROM orders"
    assert engine_rows(data, sql, "SELECT m0 FROM ({})".format) == [(unmatched,)]


def test_a_long_decimal_is_priced_where_it_becomes_a_double(data):
    """That is once for each row under any function. A sum leaves the engine as a decimal."""
    long = "CAST(pid AS DECIMAL(18, 2)) * CAST(pid AS DECIMAL(18, 2))"

    def added(key, value):
        return price(data, f"SELECT {key} SUM({value}) FROM orders GROUP BY ALL")

    slow = 1.7e-6
    assert added("", f"ABS(CAST({long} AS DOUBLE))") - added("", long) > 100 * slow
    by_note = added("note,", long) - added("", long)
    assert by_note - (added("note,", "pid") - added("", "pid")) == pytest.approx(0)


@pytest.mark.parametrize(("type", "nanoseconds"), [("BIGINT", 20), ("DOUBLE", 70), ("DECIMAL(27, 2)", 70)])
def test_adding_each_row_to_a_sum_is_priced(data, type, nanoseconds):
    rows = f"(SELECT CAST(pid AS {type}) AS x FROM orders GROUP BY pid, note)"
    summed, counted = (price(data, f"SELECT {each}(x) FROM {rows}") for each in ("SUM", "COUNT"))
    assert summed - counted > 100 * nanoseconds * 1e-9
