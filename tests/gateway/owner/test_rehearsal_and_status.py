import pytest

from chunks.store.duck import connect, one_row
from gateway.text import progress
from policy.errors import BadInput
from tests.support.cli import hushql
from tests.support.datasets import make_dataset
from tests.support.owner import POLICY, half_sealed, stored_files


def test_dry_runs_say_what_is_kept_and_lost_and_change_nothing(tmp_path):
    file = tmp_path / "visits_2.csv"
    file.write_text("pid,day,kind,cost,site\n1,2020-05-02,a,3,x\n")
    with half_sealed(tmp_path) as data:
        before = data.home.contents(), stored_files(data.path)
        sealing = hushql("seal", data.path, "--before", "2021-01-01", "--dry-run").out
        for line in ("kinds: COUNT(*), SUM(cost) by month, kind", "the columns pid, site", "SUM(cost): +/-"):
            assert line in sealing
        ingesting = hushql("ingest", data.path, file, "--dry-run").out
        assert "read 1 row" in ingesting and "No row would be erased" in ingesting
        assert (data.home.contents(), stored_files(data.path)) == before


def test_status_and_receipts(tmp_path):
    with half_sealed(tmp_path) as data:
        data.ask("SELECT COUNT(*) FROM visits", epsilon=2)
        hushql("policy", "apply", data.path, "-", stdin=POLICY.replace("forever", "36500d"))
        found = hushql("status", data.path, "--format", "json").json
        (table,), (receipt,) = found["tables"], found["receipts"]
        assert (table["sealed_chunks"], table["open_chunks"], table["next_seal"]) == (3, 9, "2120-04-07")
        assert table["row_bytes"] and table["sealed_bytes"]
        assert found["budget"]["total"]["epsilon"] == pytest.approx(100_002)
        assert receipt["chunks_erased"] == ["2020-01-01", "2020-02-01", "2020-03-01"]
        assert "2120-04-07" in hushql("status", data.path).out
        assert "3 chunks, 2020-01-01 to 2020-03-01  kinds" in hushql("status", data.path, "--receipts").out


def test_replace_a_public_table_from_a_bare_file(tmp_path):
    file = tmp_path / "Sites.csv"
    file.write_text("site\nnew\n")
    policy = "tables: {sites: {public: true}, people: {unit: pid}}"
    with make_dataset(tmp_path, policy, sites=[{"site": "old"}]) as data:
        assert hushql("ingest", data.path, file, "--replace").status == 0
        assert data.rows("SELECT * FROM sites") == [["new"]]
        assert "No table is named after" in hushql("ingest", data.path, file.rename(tmp_path / "x.csv")).err


def test_the_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHQL_MEMORY", "300 mb")
    with connect(tmp_path, 10**9) as db:
        assert one_row(db, "SELECT current_setting('memory_limit')") == ("286.1 MiB",)
    monkeypatch.setenv("HUSHQL_MEMORY", "lots")
    with pytest.raises(BadInput, match="HUSHQL_MEMORY"):
        connect(tmp_path)


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with progress.progress_line("Starting") as step:
        step("Reading [a].csv 40%")
    drawn = capsys.readouterr().err
    assert "Reading [a].csv" in drawn and "40%" in drawn and "━" in drawn
