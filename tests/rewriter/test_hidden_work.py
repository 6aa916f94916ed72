"""Work on one private row that hides behind a subquery, or behind SQL that repeats its argument."""

import pyarrow as pa
import pytest

from policy.errors import TooLarge
from policy.types import INTEGER, TEXT
from rewriter.render import PRIVATE, PUBLIC
from rewriter.tree import Call, Col
from tests.support.datasets import make_dataset

TABLES = """
tables:
  orders: {unit: pid, keep_rows: forever}
  pub: {public: true}
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    tables = {"orders": pa.table({"pid": [5], "note": ["a"]}), "pub": pa.table({"k": range(200)})}
    with make_dataset(tmp_path_factory.mktemp("work"), TABLES, **tables) as dataset:
        yield dataset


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


def test_a_costly_function_never_gets_one_value_for_a_whole_batch(data):
    """It would then run once without the person whom the CASE singles out, and for every row with them."""
    case = Call(TEXT, "case", "CASE WHEN {0} = -1 THEN 'a' ELSE 'b' END", (Col(INTEGER, "range"),))
    spy = Call(TEXT, "costly", "vector_type({0})", (case,))
    with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
        seen = session._fetch(
            f"SELECT {PUBLIC.expr(spy)} AS plain, {PRIVATE.expr(spy)} AS ours FROM range(9)"
        )
    assert seen.to_pylist()[0] == {"plain": "CONSTANT_VECTOR", "ours": "FLAT_VECTOR"}
