"""Queries on open rows that Spark reads."""

from datetime import date

import pyarrow as pa
import pytest

from chunks.erase import erase
from chunks.home import Home
from chunks.spark import commands
from chunks.spark.gathered import whole_owners
from mechanisms.bounds import ladder
from policy.errors import Refused
from rewriter.plan import OWNER
from rewriter.planner import plan_query
from tests.support.datasets import SampleDataset
from tests.support.spark import OPEN_SHOP, shop_sources

JOINED = "FROM visits JOIN shops ON shop = name"
MEASURES = "COUNT(*), SUM(seconds), COUNT(DISTINCT page), MEDIAN(seconds)"


@pytest.fixture(scope="module")
def engines(spark, tmp_path_factory):
    """One HOME, whose January is sealed, opened with DuckDB and with Spark."""
    folder = tmp_path_factory.mktemp("queries")
    home = Home.create(folder / "home", OPEN_SHOP)
    commands.ingest(home, spark, shop_sources(folder))
    with SampleDataset(home) as ours, SampleDataset(home, spark=spark) as theirs:
        ours.seal(date(2024, 2, 1))
        assert erase(home, "0").rows_erased
        yield ours, theirs


def before_noise(data, sql):
    with data.home.reading() as snapshot, data.engine.session(snapshot, 600) as session:
        (release,) = plan_query(sql, (), snapshot.facts).releases
        gathered = session.gather(release, release.domain and session.public_rows(release.domain.sql, 1000))
        found = [gathered.keys.to_pylist()]
        if release.keys and not release.domain:
            found.append(gathered.key_weights(2**20, 2).tolist())
            gathered.keep([group % 3 > 0 for group in range(gathered.groups)])
        for measure in release.measures:
            found.append(gathered.rung_counts(measure, 2, False).tolist())
            assert len(found[-1]) == len(ladder(False))
            if measure.kind == "distinct":
                found.append(gathered.distinct(measure, 3).tolist())
            elif measure.kind == "histogram":
                found.append([(bins.tolist(), n.tolist()) for bins, n in gathered.histograms(measure, 3)])
            else:
                found.append([(totals.tolist(), unit) for totals, unit in gathered.sums(measure, 3.5, 2)])
        return found


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT region, {MEASURES} {JOINED} GROUP BY 1",
        "SELECT page, COUNT(*), COUNT(DISTINCT day) FROM visits WHERE day >= '2024-02-01' GROUP BY 1",
        "SELECT shop, COUNT(DISTINCT customer) FROM visits WHERE day >= '2024-02-01' GROUP BY 1",
        "SELECT SUM(n) FROM (SELECT MAX(paid) AS n FROM visits WHERE day >= '2024-02-01' GROUP BY customer)",
    ],
)
def test_clipped_totals_equal_duckdbs(engines, sql):
    ours, theirs = engines
    assert before_noise(theirs, sql) == before_noise(ours, sql)


def test_an_answer_that_reads_an_earlier_release(engines):
    recent = "FROM visits WHERE day >= '2024-02-01'"
    sql = f"SELECT COUNT(*) {recent} AND paid > (SELECT AVG(paid) {recent})"
    ours, theirs = (data.rows(sql, fresh=True)[0][0] for data in engines)
    assert theirs == pytest.approx(ours, rel=0.05)


def test_what_spark_cannot_run_is_refused_before_the_charge(engines):
    theirs = engines[1]
    spent = theirs.spent()
    with pytest.raises(Refused, match="UPPER is not supported on Spark"):
        theirs.ask("SELECT COUNT(*) FROM visits WHERE day >= '2024-02-01' AND upper(page) = 'A'")
    with pytest.raises(Refused, match=r"outer join .* not supported on Spark"):
        theirs.ask("SELECT COUNT(name) FROM visits LEFT JOIN shops ON shop < name WHERE day >= '2024-02-01'")
    assert theirs.spent() == spent


def test_no_owner_is_split_between_slices():
    batches = [pa.record_batch({OWNER: owners}) for owners in ([-5, 1], [1, 1], [2], [2, 3, 4], [4])]
    slices = [table[OWNER].to_pylist() for table in whole_owners(batches)]
    assert slices == [[-5], [1, 1, 1, 2, 2, 3], [4, 4]]
