from decimal import Decimal

import pytest
import yaml

from benchmarks.side_by_side.workload import TPCH
from gateway.ledger import ledger as ledger_module
from gateway.owner import advise
from mechanisms.cost import pure_cost
from policy.errors import Refused
from tests.support import made_up
from tests.support.cli import hushql
from tests.support.datasets import make_dataset
from tests.support.owner import half_sealed
from tests.support.tpch import tpch_files

POLICY = """
tables:
  people: {unit: pid, keep_rows: forever, columns: {kind: text}}
  visits: {unit: pid, keep_rows: forever, columns: {kind: text, site: text, shop: text, cost: integer}}
"""


def advised(home, *arguments, stdin=""):
    result = hushql("advise", home, *arguments, stdin=stdin)
    assert result.status == 0, result.err
    return [rollup["sql"] for rollup in yaml.safe_load(result.out)["rollups"].values()], result.err


def test_merges_while_cells_stay_coarse_and_names_what_no_rollup_answers(tmp_path):
    workload = """
        SELECT COUNT(*) FROM visits; SELECT kind, SUM(cost) FROM visits GROUP BY 1;
        SELECT COUNT(*) FROM visits WHERE site = 'a;b'; SELECT shop, COUNT(*) FROM visits GROUP BY 1;
        SELECT v.kind, COUNT(*) FROM visits v JOIN people USING (pid) GROUP BY 1;
        SELECT AVG(n) FROM (SELECT COUNT(*) AS n FROM visits GROUP BY pid);
        SELECT COUNT(*) FROM visits a JOIN visits b ON a.pid = b.pid AND a.cost < b.cost -- no end
    """
    with make_dataset(tmp_path, POLICY) as data:
        rollups, said = advised(data.path, "-", stdin=workload)
    assert len(rollups) == 4 and sum("SELECT visits.kind, COUNT" in sql for sql in rollups) == 1
    assert said.count("no rollup can answer") == 1 and "a.cost < b.cost" in said


def test_reads_the_log_which_is_bounded(tmp_path, monkeypatch):
    with half_sealed(tmp_path) as data:
        data.ask("SELECT SUM(cost) FROM visits")
        with pytest.raises(Refused):
            data.ask("SELECT COUNT(*) FROM visits WHERE site = ?", params=["x"])
        ((both,), _), ((missing,), _) = advised(data.path), advised(data.path, "--missing")
        assert "site" in both and "SUM(cost)" in both
        assert missing == "SELECT site, COUNT(*) FROM visits GROUP BY ALL"
        monkeypatch.setattr(ledger_module, "QUERY_LOG_BYTES", 3000)
        for n in range(50):
            data.ledger.log_query("noisy", {"sql": f"SELECT {n}"})
        kept = data.ledger.recent_queries(100)
        assert len(kept) < 15 and any("params" in fields for fields in kept)


def test_newer_queries_hide_no_request_and_no_other_caller(tmp_path, monkeypatch):
    monkeypatch.setattr(advise, "LOGGED_QUERIES", 3)
    with half_sealed(tmp_path) as data:
        ledger = data.ledger
        for name, count in (("quiet", 1), ("busy", 5)):
            ledger.add_analyst(name, 1)
            for n in range(count):
                ledger.charge(name, pure_cost(Decimal("0.1")), sql=f"SELECT 'charged {name} {n}'")
                ledger.log_query(name, {"sql": f"SELECT 'logged {name} {n}'"})
                ledger.leave_request(name, {"sql": f"SELECT 'wanted {name} {n}'"})
        assert sorted(query.sql.split("'")[1] for query in advise.logged(data.home)) == [
            *(f"{kind} {who}" for kind in ("charged", "logged") for who in ("busy 3", "busy 4", "quiet 0")),
            *(f"wanted busy {n}" for n in range(5)),
            "wanted quiet 0",
        ]


def test_advised_rollups_answer_the_tpch_workload_after_a_full_seal(tmp_path):
    home, files = tmp_path / "home", tpch_files(0.002)["orders"].parent
    policy = "budget: {epsilon: 100, delta: 0.001}\n" + made_up.TPCH_POLICY.partition("rollups:")[0]
    queries = [sql for _, sql in TPCH.values()]
    assert hushql("init", home, "--policy", "-", stdin=policy).status == 0
    assert hushql("ingest", home, files).status == 0
    rollups = hushql("advise", home, "-", stdin=";".join(queries)).out
    assert len(yaml.safe_load(rollups)["rollups"]) == 5
    assert hushql("policy", "apply", home, "-", stdin=policy + rollups).status == 0
    assert hushql("seal", home, "--before", "1999-01-01").status == 0
    assert not list(home.glob("open/orders/*")) and not list(home.glob("open/lineitem/*"))
    assert [hushql("query", home, sql).status for sql in queries] == [0] * 8


def test_a_dry_run_is_logged_only_if_no_rollup_covers_it(tmp_path):
    uncovered = "SELECT site, COUNT(*) FROM visits GROUP BY 1"
    with half_sealed(tmp_path) as data:
        for typed in ("SELECT si FROM visits", "SELECT site FROM visits", uncovered):
            with pytest.raises(Refused):
                data.ask(typed, dry_run=True)
        data.ask("SELECT COUNT(*) FROM visits WHERE kind = ?", params=["a"], dry_run=True)
        assert data.ledger.recent_queries(100) == [{"sql": uncovered}]
