import csv
import io
import shutil
import socket
import subprocess

import pytest

from gateway.cli.app import GROUPS, root_command
from tests.support.cli import COMMAND, COUNT, ROOT, environment, hushql, make_shop, serving, spent

BY_CHANNEL = "SELECT channel, COUNT(*) AS n FROM orders GROUP BY 1 ORDER BY 1"
SERVER_LIBRARIES = {"duckdb", "sqlglot", "numpy", "fastapi", "opendp", "pydantic"}


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def home(sealed, tmp_path):
    return shutil.copytree(sealed, tmp_path / "home")


def test_one_answer_in_three_formats_is_paid_for_once(home):
    answer = hushql("query", home, BY_CHANNEL, "--epsilon", "0.5", "--format", "json").json
    as_csv = hushql("query", home, BY_CHANNEL, "--epsilon", "0.5", "--format", "csv")
    as_table = hushql("query", home, "-", "--epsilon", "0.5", stdin=BY_CHANNEL)
    assert [key for key, _ in answer["rows"]] == ["app", "store", "web"]
    assert list(csv.reader(io.StringIO(as_csv.out))) == [["channel", "n"]] + [
        [key, str(count)] for key, count in answer["rows"]
    ]
    assert all(f"{count:,} ± " in as_table.out for _, count in answer["rows"])
    assert "stored answer" in as_table.err and "epsilon" not in as_table.out
    assert spent(home) == 0.5


def test_query_options_reach_the_answer(home):
    sql = "-- a comment first\nSELECT channel, COUNT(*) FROM orders WHERE channel IN (?, ?) GROUP BY 1"
    options = ["--param", "web", "--param", "app", "--dialect", "postgres", "--format", "json"]
    options += ["--mechanism", "gaussian", "--delta", "1e-7"]
    answer = hushql("query", home, sql, *options).json
    assert {key for key, _ in answer["rows"]} == {"web", "app"}
    assert (answer["mechanism"], answer["cost"]["delta"]) == ("gaussian", 1e-7)
    assert not hushql("query", home, sql, *options, "--fresh").json["cached"]
    assert spent(home) == 2


def test_a_dry_run_explains_for_free(home):
    result = hushql("query", home, BY_CHANNEL, "--dry-run")
    assert result.status == 0 and "sales" in result.out and "would cost epsilon 1" in result.err
    assert spent(home) == 0


def test_the_owner_sees_the_seals_and_the_total(home):
    hushql("query", home, COUNT, "--epsilon", "0.25")
    budget = hushql("budget", home, "--format", "json").json
    assert budget["remaining"]["epsilon"] == 49.75 and 0 < budget["seals"]["epsilon"] <= 1
    assert budget["total"]["epsilon"] == pytest.approx(budget["seals"]["epsilon"] + 0.25)
    assert "spent in total" in hushql("budget", home).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["query", "HOME", "SELECT * FROM orders"], "Hint:"),
        (["query", "HOME", COUNT, "--epsilon", "nan"], "above 0"),
        (["query", "HOME", COUNT, "--epsilon", "6"], "max_epsilon"),
        (["query", "HOME", COUNT, "--delta", "1"], "below 1"),
        (["query", "HOME", COUNT, "--format", "xml"], "xml"),
        (["query", "HOME", COUNT, "--epsilom", "1"], "--epsilon"),
        (["query", "HOME"], "SQL"),
        (["query", "HOME/missing", COUNT], "no hushql dataset"),
        (["query", "HOME", "-"], "not UTF-8"),
        (["init", "HOME/new", "--policy", "HOME/missing.yaml"], "missing.yaml"),
        (["init", "HOME/new", "--policy", f"{ROOT}/examples/report.sql"], "report.sql"),
        (["init", "HOME", "--policy", f"{ROOT}/examples/shop.yaml"], "already"),
        (["ingest", "HOME", "orders.csv"], "TABLE=FILE"),
        (["ingest", "HOME", "orders=x.csv", "--from", "2024-02-30"], "YYYY-MM-DD"),
        (["seal", "http://127.0.0.1"], "needs a folder"),
        (["serve", "HOME", "--port", "0", "--tls-key", "HOME/key.pem"], "certificate"),
        (["analyst", "revoke", "HOME", "nobody"], "nobody"),
        (["demo", "files", "HOME"], "not empty"),
        (["qeury\x1b[2J"], "No such command"),
    ],
)
def test_bad_input_exits_2_with_its_cause(sealed, arguments, cause):
    result = hushql(*(word.replace("HOME", str(sealed)) for word in arguments), stdin=b"\xff")
    assert (result.status, result.out) == (2, "")
    assert cause in result.err and "\x1b" not in result.err
    assert spent(sealed) == 0 and not (sealed / "new").exists()


def test_ingest_erase_and_seal(tmp_path):
    home = make_shop(tmp_path, "shop-open.yaml")
    again = hushql("ingest", home, f"orders={tmp_path}/files/orders.csv")
    assert again.status == 0 and "skipped" in again.out.lower()

    late = tmp_path / "late=1.csv"
    late.write_text(
        "customer_id,ordered_on,channel,items,amount\nC00001,2024-03-02,web,1,5\nC00002,soon,web,1,5\n"
    )
    batch = ["ingest", home, f"orders={late}", "--from", "2024-03-01", "--to", "2024-03-31"]
    assert hushql(*batch).status == 2
    assert hushql(*batch, "--skip-bad-rows").status == 0

    def stored_ids():
        import pyarrow.parquet as pq

        return {
            id_ for file in home.rglob("*.parquet") for id_ in pq.read_table(file)["customer_id"].to_pylist()
        }

    assert "C00017" in stored_ids()
    assert hushql("erase", home, "C00017").status == 0
    assert "C00017" not in stored_ids()

    no_rollup_covers = f"{COUNT} WHERE items > 2"
    assert hushql("query", home, no_rollup_covers).status == 0
    assert hushql("seal", home, "--before", "2024-07-01").status == 0
    assert hushql("query", home, no_rollup_covers).status == 2
    assert hushql("query", home, COUNT).status == 0


def imported_by(*arguments, **variables):
    env = environment(PYTHONPROFILEIMPORTTIME="1", **variables)
    done = subprocess.run([*COMMAND, *arguments], env=env, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in modules
    return modules


def test_help_and_the_books_load_no_server_library(sealed):
    for command in (("query", "--help"), ("budget", sealed)):
        assert not imported_by(*command) & SERVER_LIBRARIES


def test_an_analyst_over_http(home, monkeypatch):
    (token,) = hushql("analyst", "add", home, "marketing", "--epsilon", "2").out.splitlines()
    with serving(home) as url:
        monkeypatch.delenv("HUSHQL_TOKEN", raising=False)
        assert "HUSHQL_TOKEN" in hushql("query", url, COUNT).err
        monkeypatch.setenv("HUSHQL_TOKEN", "wrong")
        assert hushql("shell", url, stdin=COUNT).status == 2

        assert not imported_by("query", url, COUNT, HUSHQL_TOKEN=token) & SERVER_LIBRARIES
        monkeypatch.setenv("HUSHQL_TOKEN", token)
        shell = hushql("shell", url, "--epsilon", "0.75", stdin=f"\\d orders\n{BY_CHANNEL};")
        assert shell.status == 0 and "amount" in shell.out and " ± " in shell.out
        budget = hushql("budget", url, "--format", "json").json
        assert budget["remaining"]["epsilon"] == 0.25 and "seals" not in budget
        assert hushql("query", url, COUNT, "--fresh").status == 3
        assert hushql("query", url, "SELECT * FROM orders").status == 2

        assert hushql("analyst", "revoke", home, "marketing").status == 0
        assert "revoked" in hushql("budget", url).err
    listing = hushql("analyst", "list", home).out
    assert listing.splitlines()[2].split()[:5] == ["marketing", "revoked", "2", "1.75", "0.25"]
    assert token not in listing + hushql("analyst", "list", home, "--format", "json").out


def test_a_server_that_is_down(monkeypatch):
    monkeypatch.setenv("HUSHQL_TOKEN", "any")
    monkeypatch.setattr("time.sleep", lambda _: None)
    with socket.socket() as ours_but_not_listening:
        ours_but_not_listening.bind(("127.0.0.1", 0))
        result = hushql("budget", f"http://127.0.0.1:{ours_but_not_listening.getsockname()[1]}")
    assert result.status == 2 and "hushql serve" in result.err


@pytest.mark.parametrize("command", ["budget", "status", "batches", "log", "analyst list"])
def test_looking_at_a_home_loads_no_engine(home, command):
    assert not imported_by(*command.split(), str(home)) & {"duckdb", "numpy", "pyarrow", "sqlglot"}


def test_each_command_is_listed_with_its_group():
    for group, names in GROUPS.items():
        assert list(root_command(group).commands) == names.split()
