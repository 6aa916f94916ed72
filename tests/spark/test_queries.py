"""Queries on open rows that Spark reads."""

import time
from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from chunks.bounding.slicing import whole_subjects
from chunks.spark import commands, queries
from chunks.spark.rows import SparkRows
from chunks.store.home import Home
from chunks.upkeep.erase import erase
from gateway.owner.weights import Counting, fit_weights
from mechanisms.bounds import ladder
from policy.errors import Refused, TooLarge
from policy.types import DOUBLE
from rewriter.plan import SUBJECT, Measure
from rewriter.planner import plan_query
from tests.support.datasets import SampleDataset, with_exact_cells
from tests.support.opt_in import PER_CELL, opt_in
from tests.support.spark import OPEN_SHOP, shop_sources

JOINED = "FROM visits JOIN shops ON shop = name"
BY_PAGE = "by_page: {sql: 'SELECT page, SUM(paid) FROM visits GROUP BY 1'}"
WITH_PAGES = OPEN_SHOP.replace("rollups:", f"rollups:\n  {BY_PAGE}")
MEASURES = "COUNT(*), SUM(seconds), COUNT(DISTINCT page), MEDIAN(seconds)"


@pytest.fixture(scope="module")
def engines(spark, tmp_path_factory):
    """One HOME, whose January is sealed exact, opened with DuckDB and with Spark."""
    folder = tmp_path_factory.mktemp("queries")
    home = Home.create(folder / "home", with_exact_cells(WITH_PAGES))
    commands.ingest(home, spark, shop_sources(folder))
    with SampleDataset(home) as ours, SampleDataset(home, spark=spark) as theirs:
        ours.seal(date(2024, 2, 1))
        assert ": erased " in erase(home, "0").events[0]
        yield ours, theirs


def before_noise(data, sql):
    with data.home.reading() as snapshot, data.engine.session(snapshot, 600) as session:
        (release,) = plan_query(sql, (), snapshot.facts).releases
        gathered = session.gather(release, release.domain and session.public_rows(release.domain.sql, 1000))
        found = []
        if release.keys and not release.domain:
            weights = gathered.key_weights(2**20, 2)
            chosen = weights > np.median(weights)
            found.append(sorted(weights))
            gathered.keep(chosen)
        found.append(gathered.keys.to_pylist())
        for measure in release.measures:
            found.append(gathered.rung_counts(measure, 2, False).tolist())
            assert len(found[-1]) == len(ladder(False))
            if measure.kind == "people":
                found.append(gathered.people_in_many(measure, 1).tolist())
            if measure.kind == "distinct":
                found.append(gathered.distinct(measure, 3).tolist())
            elif measure.kind == "histogram":
                found.append([(bins.tolist(), n.tolist()) for bins, n in gathered.histograms(measure, 3)])
            in_bands = gathered.sums(measure, 3, 2, bands=4, lift=1)
            assert in_bands[0][0].shape[0] == 4
            found.append([(totals.tolist(), unit) for totals, unit in in_bands])
        if release.moments:  # A square's centre names one measure twice.
            terms = [(each, np.arange(gathered.groups) - 1.5) for each in release.measures * 2]
            centred, measure = gathered.combining("centred", terms), Measure("centred", "sum", DOUBLE)
            ((totals, unit),) = centred.sums(measure, 1e5, 1, bands=4)
            assert totals.any()
            found += [totals.tolist(), unit, centred.rung_counts(measure, 1, False).tolist()]
        return found


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT region, {MEASURES} {JOINED} GROUP BY 1",
        "SELECT page, COUNT(*), COUNT(DISTINCT day) FROM visits WHERE day >= '2024-02-01' GROUP BY 1",
        "SELECT back, COUNT(*) FROM visits WHERE day >= '2024-02-01' GROUP BY 1, paid > 0, ROUND(paid, -1)",
        "SELECT page, COUNT(*), SUM(paid) FROM visits GROUP BY 1",  # with sealed keys too
        "SELECT shop, COUNT(DISTINCT customer) FROM visits WHERE day >= '2024-02-01' GROUP BY 1",
        "SELECT page, AVG(paid), VAR_POP(seconds) FROM visits WHERE day >= '2024-02-01' GROUP BY 1",
        "SELECT a.shop, SUM(b.paid) FROM visits a JOIN visits b USING (customer) "
        "WHERE a.day >= '2024-02-01' AND b.day >= '2024-03-01' GROUP BY 1",
        "SELECT SUM(n) FROM (SELECT MAX(paid) AS n FROM visits WHERE day >= '2024-02-01' GROUP BY customer)",
    ],
)
def test_clipped_totals_equal_duckdbs(engines, sql):
    ours, theirs = engines
    assert before_noise(theirs, sql) == before_noise(ours, sql)


def test_a_seal_at_rest_and_open_rows_beside_it(tmp_path, spark):
    home = Home.create(tmp_path / "home", WITH_PAGES.partition("models:")[0])
    commands.ingest(home, spark, sources := shop_sources(tmp_path))
    commands.seal(home, spark, before=date(2024, 2, 1))
    [stored] = home.contents().runs
    assert stored.run.rest.keys() == {"by_page", "by_region"} and not stored.run.exact
    with duckdb.connect() as db, SampleDataset(home, spark=spark) as data:
        for table, file in sources:
            db.read_csv(file).create(table)
        for sql, rel in {
            "SELECT page, COUNT(*), SUM(paid) FROM visits GROUP BY 1 ORDER BY 1": 0.001,
            f"SELECT COUNT(*), COUNT(DISTINCT page), MEDIAN(seconds) {JOINED} WHERE region = 'up'": 0.06,
        }.items():
            assert data.rows(sql) == [
                [each if isinstance(each, str) else pytest.approx(each, rel=rel, abs=1) for each in row]
                for row in db.sql(sql).fetchall()
            ]


@pytest.mark.parametrize("listed", ["(1), (2)", "(1), (NULL)"])
def test_in_a_subquery_is_null_where_duckdbs_is(engines, listed):
    found = f"NULLIF(DAY(day) % 3, 0) IN (SELECT n FROM (VALUES {listed}) v(n))"
    sql = f"SELECT {found}, COUNT(*) FROM visits WHERE day >= '2024-02-01' GROUP BY 1 ORDER BY 1"
    ours, theirs = (dict(data.rows(sql, fresh=True)) for data in engines)
    assert ours[None] > 10 and theirs == pytest.approx(ours, abs=3)


def test_an_answer_that_reads_an_earlier_release(engines):
    recent = "FROM visits WHERE day >= '2024-02-01'"
    sql = f"SELECT COUNT(*) {recent} AND paid > (SELECT AVG(paid) {recent})"
    ours, theirs = (data.rows(sql, fresh=True)[0][0] for data in engines)
    assert theirs == pytest.approx(ours, rel=0.05)


def test_a_total_over_groups_counts_the_withheld_ones(engines):
    recent = "FROM visits WHERE day >= '2024-02-01'"
    groups = f"SELECT CASE WHEN seconds > 330 THEN seconds END, COUNT(*) AS n {recent} GROUP BY 1"
    total = f"SELECT SUM(n) FROM ({groups})"
    ours, theirs = engines
    ((rows,),), ((_, shown),) = ours.rows(f"SELECT COUNT(*) {recent}"), ours.rows(groups)
    assert shown < rows - 2
    assert theirs.rows(total, fresh=True) == [[rows]]
    # Here Spark itself reads what was released about the withheld groups.
    assert theirs.rows(f"SELECT COUNT(*) {recent} AND DAY(day) // 99 + {shown} < ({total})") == [[rows]]


def test_what_spark_cannot_run_is_refused_before_the_charge(engines):
    theirs = engines[1]
    spent = theirs.spent()
    with pytest.raises(Refused, match="UPPER is not supported on Spark"):
        theirs.ask("SELECT COUNT(*) FROM visits WHERE day >= '2024-02-01' AND upper(page) = 'A'")
    with pytest.raises(Refused, match=r"outer join .* not supported on Spark"):
        theirs.ask("SELECT COUNT(name) FROM visits LEFT JOIN shops ON shop < name WHERE day >= '2024-02-01'")
    assert theirs.spent() == spent


def test_keys_that_are_not_selected_never_reach_the_driver(engines, monkeypatch):
    fetched, collect = [], queries._SparkSession._collect
    monkeypatch.setattr(
        queries._SparkSession, "_collect", lambda *given: fetched.append(collect(*given)) or fetched[-1]
    )
    key = "CASE WHEN back THEN 'many' ELSE 'only ' || CAST(day AS TEXT) || page END"
    sql = f"SELECT {key}, COUNT(*) FROM visits WHERE day >= '2024-02-01' GROUP BY 1"
    assert [row[0] for row in engines[1].rows(sql, epsilon=20, delta=1e-30)] == ["many"]
    assert max(map(len, fetched)) > 100
    assert not any("only" in str(table.to_pylist()) for table in fetched)


def test_a_query_that_runs_out_of_time_is_stopped_in_spark(engines, monkeypatch):
    def stalled(batches):
        time.sleep(120)
        yield from batches

    def stalling(rows, sql):
        frame = by_subject(rows, sql)
        return frame.mapInArrow(stalled, frame.schema).repartition(SUBJECT)

    theirs, by_subject = engines[1], SparkRows.by_subject
    sql = "SELECT COUNT(*) FROM visits WHERE day >= '2024-02-01'"
    with monkeypatch.context() as patch, theirs.home.reading() as snapshot:
        patch.setattr(SparkRows, "by_subject", stalling)
        (release,) = plan_query(sql, (), snapshot.facts).releases
        with theirs.engine.session(snapshot, 1) as session, pytest.raises(TooLarge, match="limits on time"):
            session._deadline = time.monotonic() + 3
            session.gather(release, None).sums(release.measures[0], 1, 1)
    assert theirs.rows(sql)[0][0] > 1000


def test_weights(tmp_path, spark):
    with opt_in(tmp_path, fit=False) as ours, SampleDataset(ours.home, spark=spark) as theirs:
        fit_weights(theirs, "everyone", Counting())
        rows = theirs.rows("SELECT town, COUNT(*) FROM users GROUP BY 1 ORDER BY 1", weights="everyone")
    everyone = 4 * PER_CELL
    assert dict(rows) == pytest.approx({"north": everyone * 0.75, "south": everyone * 0.25}, rel=0.01)


@pytest.mark.parametrize(
    ("least", "expected"),
    [(1, [[-5], [1, 1, 1, 2, 2, 3], [4, 4]]), (2, [[-5, 1, 1, 1, 2, 2, 3], [4, 4]])],
)
def test_no_subject_is_split_between_slices(least, expected):
    batches = [pa.record_batch({SUBJECT: subjects}) for subjects in ([-5, 1], [1, 1], [2], [2, 3, 4], [4])]
    slices = [table[SUBJECT].to_pylist() for table in whole_subjects(batches, SUBJECT, least)]
    assert slices == expected
