"""A few seconds of each fuzzer. benchmarks/fuzz.py runs them at length."""

import pytest

from policy.errors import TooLarge
from rewriter.binding.parse import parse
from tests.support import planted
from tests.support.fuzz import parsers
from tests.support.fuzz.grammar import Case, case_of
from tests.support.fuzz.rewriter import fuzzer

CHEAP = (parsers.sketch_bytes, parsers.shell_statements, parsers.postgres_values)


@pytest.fixture(scope="module")
def rewriter(tmp_path_factory):
    with fuzzer(tmp_path_factory.mktemp("fuzz")) as running:
        yield running


def test_any_sql_gets_an_answer_or_a_refusal(rewriter):
    faults = [rewriter.check(case_of(seed), execute=True) for seed in range(200)]
    assert not any(faults), "\n".join(filter(None, faults))
    assert min(rewriter.tally["executed"], rewriter.tally["refused"]) > 30


def test_the_fuzzer_sees_an_error_that_one_person_causes(rewriter):
    sql = "SELECT COUNT(*) FROM people WHERE CAST(CASE WHEN age < 0 THEN code END AS INTEGER) > 0"
    with planted.a_cast_that_raises():
        assert "one person turned" in rewriter.check(Case(sql, "duckdb", [], sealed=False), execute=True)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT MAX(v) FROM (SELECT ARG_MIN(qty, TRUE) AS v FROM orders GROUP BY pid)",
        "SELECT MAX(v) FROM (SELECT CORR(amount, PI()) + SUM(1e0) AS v FROM orders GROUP BY pid)",
        "SELECT MEDIAN((SELECT p.age)) FROM people p",
        "SELECT SUM(5e-324) FROM orders",
        "SELECT SUM((SELECT p.age FROM orders o WHERE o.pid = p.pid)) FROM people p",
    ],
)
def test_what_fuzzing_once_broke_is_answered(rewriter, sql):
    executed = rewriter.tally["executed"]
    assert not rewriter.check(Case(sql, "duckdb", [], sealed=False), execute=True)
    assert rewriter.tally["executed"] == executed + 1


@pytest.mark.parametrize(
    "sql", ["SELECT 1 FROM a" + " JOIN a" * 60, "SELECT " + "DATE(" * 29 + "x" + ")" * 29]
)
def test_sql_that_makes_the_parser_backtrack_ends(sql):
    with pytest.raises(TooLarge, match="too tangled"):
        parse(sql)


def test_exclude_of_a_number_is_refused(rewriter):
    assert not rewriter.check(Case("SELECT * EXCLUDE (2) FROM products", "duckdb", [], False), execute=True)


@pytest.mark.parametrize("target", parsers.TARGETS, ids=lambda target: target.__name__)
def test_damaged_input_is_taken_or_refused(target, tmp_path):
    tally, faults = parsers.fuzz_parser(target, tmp_path, range(1000 if target in CHEAP else 40))
    assert not faults
    assert tally["taken"]
