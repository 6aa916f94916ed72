"""What a draft keeps, and that one row can't tip it."""

import random
import re
from datetime import date, timedelta

import pandas as pd
import pytest
import yaml

from chunks.drafting import draft_policy
from chunks.drafting.rollups import Dimension, pairs_of

TODAY = date(2025, 1, 1)
CODES = [f"{letter}{n}" for letter in "AJK" for n in range(10, 400)]


def stays(people=1000):
    rng = random.Random(3)
    return pd.DataFrame(
        {
            "patient": n // 2,
            "admitted": date(2023, 1, 1) + timedelta(rng.randrange(31)),
            "birth_date": date(1930, 1, 1) + timedelta(rng.randrange(25_000)),
            "sex_cd": rng.choice([1, 2]),
            "ward": rng.choice("abc"),
            "remark": "",
            "days": rng.randrange(30),
            "amount": rng.randrange(5, 90),
            "reimb_ip": rng.choice([0, 0, 0, rng.randrange(9000)]),
            "attending_npi": 6_476_809_087 + rng.randrange(40),
            "diagnosis_1": CODES[min(int(rng.paretovariate(0.5)), 1100)],
            "diagnosis_2": rng.choice(CODES),
        }
        for n in range(2 * people)
    ).astype(str)


def drafted(folder, rows, name="stays_2023_01.csv"):
    rows.to_csv(folder / name, index=False)
    times = ["admitted"] * ("admitted" in rows)
    return draft_policy([str(folder / name)], units=["patient"], times=times, scratch=folder, today=TODAY)


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return drafted(tmp_path_factory.mktemp("stays"), stays())


def test_it_keeps_what_matters_and_no_physician(draft):
    policy = yaml.safe_load(draft.text)
    table, rollups = policy["tables"]["stays"], " ".join(each["sql"] for each in policy["rollups"].values())
    assert table["ignore"] == ["attending_npi", "diagnosis_2"]
    types = [table["columns"][name] for name in ("sex_cd", "days", "amount", "reimb_ip")]
    assert types == [{"type": "text", "values": ["1", "2"]}, "integer", "double", "double"]
    wanted = ["SUM(amount)", "SUM(reimb_ip)", "SUM(days)", "BAND(amount)", "BAND(birth_date, 'year')"]
    assert [each for each in (*wanted, "diagnosis_1", "SELECT admitted,") if each not in rollups] == []
    assert "SUM(sex_cd)" not in rollups
    assert policy["budget"]["epsilon"] <= 10 and policy["budget"]["accounting"] == "zcdp"


def test_it_keeps_a_tip_and_a_column_that_has_not_varied_yet(tmp_path):
    rows = stays(300).assign(year="2023", driver_tip=[f"{n % 70}.50" for n in range(600)])
    rows["sales_agent"] = [str(n % 30) for n in range(600)]
    rows["admitted"] = [str(date(2023, 1, 1) + timedelta(n % 360)) for n in range(600)]
    policy = yaml.safe_load(drafted(tmp_path, rows).text)
    assert "sales_agent" in policy["tables"]["stays"]["ignore"]
    assert "stays_by_year" in policy["rollups"]
    assert "SUM(driver_tip)" in policy["rollups"]["stays_totals"]["sql"]


def test_it_sums_years_about_a_centre(tmp_path):
    found = drafted(tmp_path, stays(300).assign(born=[str(1940 + n // 2 % 60) for n in range(600)]))
    assert "SUM(born - 2000)" in found.text and "SUM(born)" not in found.text
    assert re.search(r"means of [\w, ]*born", " ".join(found.summary))


def test_it_says_what_will_survive(draft):
    kept, lost = re.split("Won't survive", " ".join(draft.summary))
    assert all(word in kept for word in ("Will survive", "amount", "cohorts", "weekday", "--approximate"))
    assert "attending_npi" in lost and "total over several months" in lost


@pytest.mark.parametrize(
    "odd",
    [
        {"amount": "10.50", "days": "2.5", "admitted": "1950-06-01", "remark": "17"},
        {
            "admitted": "2031-01-01",
            "ward": "bob@example.org",
            "sex_cd": "U",
            "reimb_ip": "-9999999",
            "patient": "3",
        },
    ],
)
def test_one_row_changes_nothing_that_analysts_see(tmp_path, draft, odd):
    rows = stays()
    rows = pd.concat([rows, rows.tail(1).assign(**{"patient": "new", **odd})])
    assert yaml.safe_load(drafted(tmp_path, rows).text) == yaml.safe_load(draft.text)


def test_what_it_writes_grows_with_the_columns_and_no_faster(tmp_path):
    def size(columns):
        rng = random.Random(1)
        cells = {f"c{n}": [rng.randrange(3 if n % 2 else 500) for _ in range(300)] for n in range(columns)}
        return len(drafted(tmp_path, pd.DataFrame({"patient": range(300), **cells}), "wide.csv").text)

    assert size(60) < 3 * size(20)


def test_pairs_have_enough_people_and_bands_come_last():
    x, a, b, wide = Dimension("BAND(x)", "x", 10, True), *map(Dimension, "abw", "abw", (2, 3, 25))
    assert list(pairs_of([x, a, b, wide], 50)) == [(a, b), (a, wide), (x, a), (x, b)]
