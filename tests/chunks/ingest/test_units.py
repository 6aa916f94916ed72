"""Rows as people, missing ids, and ids in either case."""

from datetime import date

import pyarrow.parquet as pq
import pytest

from chunks.upkeep.erase import erase
from chunks.upkeep.policy_change import apply_policy
from policy.errors import BadInput, Refused
from policy.load import parse_policy
from tests.support.cli import hushql
from tests.support.datasets import AMPLE_BUDGET, make_dataset

IDS = ["ann", "ann", "bob", "", "NULL", "\\N"]
ORDERS = [{"id": n, "who": who, "day": "2024-01-05", "paid": 2**n} for n, who in enumerate(IDS)]
ITEMS = [{"order_id": n} for n in range(len(IDS)) for _ in range(2)]
TOTALS = "SELECT COUNT(*), SUM(paid) FROM orders"


def policy(rules="unit: who", keep="forever", more=""):
    return f"""{AMPLE_BUDGET}
tables:
  orders:
    {rules.replace("; ", chr(10) + "    ")}
    keep_rows: {keep}
    time: {{column: day, chunk: month, from: 2024-01-01, to: 2024-12-31}}
    columns: {{paid: integer}}
  {more}
rollups:
  sales: {{sql: "{TOTALS}"}}
"""


WITH_ITEMS = "items: {unit: {via: order_id, references: orders.id}, keep_rows: forever}"


def people(data, table="orders"):
    """The number of rows of each stored person."""
    files = data.home.files(data.home.contents().tables[table].files)
    return sorted(pq.read_table(files)["_person"].value_counts().field("counts").to_pylist())


def rounded(data, sql):
    return [round(value) for value in data.rows(sql)[0]]


@pytest.mark.parametrize("keep", ["forever", "0d"])
def test_each_row_is_a_person_even_if_rows_are_equal(tmp_path, keep):
    with make_dataset(tmp_path, policy("unit: {row: true}", keep), orders=[ORDERS[2]] * 30) as data:
        assert rounded(data, TOTALS) == [30, 120]
        if keep == "forever":
            with pytest.raises(Refused, match="could count twice"):
                data.ingest(orders=[ORDERS[2]] * 31, append=False)
            data.ingest(orders=[ORDERS[2]] * 31)
            assert people(data) == [1] * 61
            with pytest.raises(BadInput, match="No table has a column of ids"):
                erase(data.home, "bob")


def test_a_row_and_its_children_are_one_person(tmp_path):
    with make_dataset(tmp_path, policy("unit: {row: true}", more=WITH_ITEMS), orders=ORDERS) as data:
        data.ingest(items=ITEMS)
        assert people(data, "items") == [2] * 6
        assert rounded(data, "SELECT SUM(paid) FROM items JOIN orders ON order_id = id") == [126]
        with pytest.raises(Refused):
            data.rows("SELECT COUNT(*) FROM orders a JOIN orders b ON a.who = b.who")


@pytest.mark.thorough
def test_the_report_says_what_a_row_as_a_person_promises(tmp_path):
    for rules, said in (("unit: {row: true}", True), ("unit: who", False)):
        make_dataset(tmp_path / str(said), policy(rules), orders=ORDERS[:3]).close()
        text = " ".join(hushql("report", tmp_path / str(said) / "home").out.split())
        assert "Unit of privacy" in text or "UNIT OF PRIVACY" in text
        assert ("for someone with n such rows, every epsilon counts n times" in text) == said


def test_a_missing_id_stops_by_default(tmp_path):
    with pytest.raises(BadInput, match="3 rows of orders without an id") as error:
        make_dataset(tmp_path, policy(), orders=ORDERS)
    assert "missing_unit" in error.value.hint


def test_skipped_rows_take_their_children_along(tmp_path):
    with make_dataset(tmp_path, policy("unit: who; missing_unit: skip", more=WITH_ITEMS)) as data:
        told = data.ingest(orders=ORDERS, items=ITEMS).lines()
        assert "orders: left out 3 rows without an id." in told
        assert "items: left out 6 rows without an id." in told
        assert rounded(data, TOTALS) == [3, 7]


def test_guests_are_people_of_their_own_and_their_id_stays_null(tmp_path):
    rules = policy("unit: who; missing_unit: own_person", more=WITH_ITEMS)
    with make_dataset(tmp_path, rules, orders=ORDERS, items=ITEMS) as data:
        assert people(data) == [1, 1, 1, 1, 2]
        assert people(data, "items") == [2, 2, 2, 2, 4]
        assert rounded(data, "SELECT COUNT(*), COUNT(who), COUNT(DISTINCT who) FROM orders") == [6, 3, 2]
        assert rounded(data, f"{TOTALS} WHERE who IS NULL") == [3, 56]
        assert rounded(data, "SELECT COUNT(*) FROM orders a JOIN orders b USING (who)") == [5]
        each = "SELECT COUNT(*) FROM (SELECT who FROM orders {} GROUP BY who)"
        assert rounded(data, each.format("WHERE who IS NOT NULL")) == [2]
        with pytest.raises(Refused, match="may be NULL"):
            data.rows(each.format(""))
        with pytest.raises(Refused, match="stays own_person"):
            apply_policy(data.home, policy(more=WITH_ITEMS))


@pytest.mark.thorough
def test_guests_stay_uncounted_once_a_child_refers_to_the_id(tmp_path):
    rules = "unit: who; missing_unit: own_person"
    with make_dataset(tmp_path, policy(rules), orders=ORDERS[1:]) as data:
        child = "notes: {unit: {via: who, references: orders.who}, keep_rows: forever}"
        apply_policy(data.home, policy(rules, more=child))
        assert rounded(data, "SELECT COUNT(who), COUNT(DISTINCT who) FROM orders") == [2, 2]


@pytest.mark.thorough
def test_guests_may_start_in_a_later_month(tmp_path):
    def counting(rules):
        return policy(rules, "0d").replace("COUNT(*),", "COUNT(*), COUNT(DISTINCT who),")

    with make_dataset(tmp_path, counting("unit: who")) as data:
        data.ingest(date(2024, 1, 1), date(2024, 1, 31), orders=ORDERS[:3])
        apply_policy(data.home, counting("unit: who; missing_unit: own_person"))
        later = [row | {"day": "2024-02-05"} for row in ORDERS]
        data.ingest(date(2024, 2, 1), date(2024, 2, 29), orders=later)
        assert rounded(data, TOTALS) == [9, 70]
        assert rounded(data, "SELECT COUNT(DISTINCT who) FROM orders WHERE month(day) = 1") == [2]
        assert rounded(data, "SELECT COUNT(DISTINCT who) FROM orders WHERE month(day) = 2") == [2]
        assert rounded(data, "SELECT COUNT(DISTINCT who) FROM orders") == [2]


def test_folded_ids_are_one_person_in_every_table(tmp_path):
    more = "lists: {unit: who, keep_rows: forever}"
    spellings = ["Ann@x.org", "ANN@X.ORG", "Émile", "éMILE"]
    orders = [row | {"who": who} for row, who in zip(ORDERS, spellings, strict=False)]
    rules = policy("unit: who; unit_case: fold", more=more)
    with make_dataset(tmp_path, rules, orders=orders, lists=[{"who": "ÉMILE"}]) as data:
        assert people(data) == [2, 2]
        assert rounded(data, f"{TOTALS} JOIN lists USING (who)") == [2, 12]
        erase(data.home, "ÉmiLe")
        assert people(data) == [2]
        with pytest.raises(Refused, match="`unit_case` is fixed"):
            apply_policy(data.home, policy(more=more))
        with pytest.raises(Refused, match="`unit` is fixed"):
            apply_policy(data.home, policy("unit: {row: true}", more=more))


@pytest.mark.thorough
def test_marks_for_missing_and_a_currency_hold_from_batch_to_batch(tmp_path):
    first = [ORDERS[0] | {"paid": "$5"}, ORDERS[1] | {"paid": "-999"}, ORDERS[2] | {"who": "guest"}]
    rules = policy("unit: who; missing_unit: skip; null_values: [guest, -999]")
    with make_dataset(tmp_path, rules, orders=first) as data:
        assert rounded(data, TOTALS) == [2, 5]
        with pytest.raises(BadInput, match="mixes the currencies"):
            data.ingest(orders=[ORDERS[0] | {"paid": "€5"}])


@pytest.mark.parametrize(
    ("rules", "more", "problem"),
    [
        ("unit: {row: false}", "", "can only be true"),
        ("unit: {row: true, via: a}", "", "via"),
        ("unit: who; missing_unit: drop", "", "drop"),
        ("unit: {row: true}; unit_case: fold", "", "no column of this table"),
        ("unit: who", WITH_ITEMS[:-1] + ", missing_unit: own_person}", "would have no chunk"),
        ("unit: who", "towns: {public: true, missing_unit: skip}", "a public table has no"),
    ],
)
def test_rules_that_cannot_hold(rules, more, problem):
    with pytest.raises(BadInput, match=problem):
        parse_policy(policy(rules, more=more))
