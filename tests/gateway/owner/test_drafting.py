import csv
import random
import shlex
from datetime import date, timedelta

import pytest

from chunks.store.home import Home
from policy.model import Reference
from tests.support import made_up
from tests.support.cli import hushql


def write(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("exports"), random.Random(1)
    people = [
        (
            f"C{n:05}",
            f"Person{n}",
            f"p{n}@example.org",
            "rareplace" if n == 7 else rng.choice("NS"),
            10**8 + n * 977,
        )
        for n in range(600)
    ]
    write(folder / "customers.csv", ["customer_id", "Full Name", "reach", "order", "account"], people)
    for year in (2021, 2022):
        orders = [
            (year * 10**4 + n, people[n][0], date(year, 3, 17) + timedelta(n % 50), f"{10 + n % 77}.25")
            for n in range(600)
        ]
        write(folder / f"orders_{year}.csv", ["id", "customer_id", "day", "total"], orders)
    write(folder / "lines.csv", ["order_id", "kind"], [(20210000 + n, "ab"[n % 2]) for n in range(600)])
    write(folder / "notes.csv", ["text"], [("about someone",)])
    write(folder / "kinds.csv", ["kind", "label"], [("a", "x"), ("b", "y")])
    home = tmp_path_factory.mktemp("made") / "home"
    made = hushql("init", home, folder, "--unit", "CUSTOMER_ID", "--time", "day", "--public", "kinds")
    assert made.status == 0, made.err
    return home, made.err


def test_tables_references_and_identifying_columns(shop):
    home, said = shop
    tables = Home.open(home).policy.tables
    assert set(tables) == {"customers", "orders", "lines", "kinds"}
    assert tables["lines"].unit == Reference(via="order_id", references="orders.id")
    assert tables["customers"].ignore == ("Full Name", "reach", "account")
    assert str(tables["orders"].columns["total"].type) == "double"
    assert tables["kinds"].public and "notes is left out" in said
    assert [entry.name for entry in home.parent.iterdir()] == ["home"]


def test_nothing_seen_is_outside_comments_and_no_comment_identifies(shop):
    home, _ = shop
    text, policy = (home / "policy.yaml").read_text(), Home.open(home).policy
    assert 'seen: values: ["N", "S"] and rarer ones' in text
    assert not [
        word for word in ("C000", "Person", "example.org", "rareplace", "03-17", "86.25") if word in text
    ]
    assert "2021" not in repr(policy)
    assert policy.budget.share and "can then tell what was asked" in text
    columns = [column for table in policy.tables.values() for column in table.columns.values()]
    assert {(column.values, column.min, column.max) for column in columns} == {(None, None, None)}


def test_the_printed_commands_work_and_empty_years_stay_out(shop):
    home, said = shop
    ample = (home / "policy.yaml").read_text()
    ample = ample.replace("seal: {epsilon: 1}", "seal: {epsilon: 100000, rest_rho: 1.0e+15}")
    ample = ample.replace("{epsilon: 10,", "{epsilon: 1e12,").replace("max_epsilon: 10", "max_epsilon: 1e6")
    assert hushql("policy", "apply", home, "-", stdin=ample).status == 0
    ingest, query = (shlex.split(line)[1:] for line in said.splitlines() if line.startswith("  hushql"))
    done = hushql(*ingest)
    assert done.status == 0, done.err
    exactly = ("--epsilon", "100000", "--format", "json")
    assert hushql(*query, *exactly).json["rows"] == [[2021, 600], [2022, 600]]
    joined = "SELECT COUNT(*) FROM orders JOIN customers USING (customer_id) WHERE \"order\" IN ('N', 'S')"
    assert hushql("query", home, joined, *exactly).json["rows"] == [[1198]]
    (run,) = (stored.run for stored in Home.open(home).contents().runs if stored.run.table == "orders")
    assert len({bounds["n"] for name, bounds in run.bounds.items() if "people" not in name}) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--unit", "pif"], "Did you mean pid?"),
        ([], "--unit"),
        (["--unit", "pid", "--public", "x"], "none of"),
    ],
)
def test_a_refused_draft_leaves_nothing(tmp_path, arguments, cause):
    file = write(tmp_path / "people.csv", ["pid", "age"], [(1, 2)])
    result = hushql("init", tmp_path / "home", file, *arguments)
    assert result.status == 2 and cause in result.err
    assert list(tmp_path.iterdir()) == [file]


def test_three_commands_on_a_thousand_people(tmp_path):
    home, file = tmp_path / "home", tmp_path / "People_dup.csv"
    people = made_up.census(1000)
    people.loc[people.index.repeat(1 + people.index % 3)].to_csv(file, index_label="pid")
    assert hushql("init", home, file, "--unit", "pid").status == 0
    assert hushql("ingest", home, file).status == 0
    asked = hushql("query", home, "SELECT COUNT(*) FROM people_dup", "--epsilon", "10", "--format", "json")
    assert asked.json["rows"][0][0] == pytest.approx(1999, rel=0.15)
