"""PostgreSQL, SQLite and DuckDB as sources."""

import itertools
import sqlite3
import sys
from contextlib import closing

import duckdb
import pytest

from chunks.sources import drivers
from chunks.store.home import Home
from policy.addresses import parse_address
from tests.support.real_postgres import PASSWORD, USER, free_port, real_postgres
from tests.support.sourced import (
    BY_MONTH,
    ORDERS,
    ask,
    at_time,
    by_month,
    fails,
    new_home,
    policy,
    stored,
    succeeds,
)

KINDS = ["postgresql", "sqlite", "duckdb"]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server():
    with real_postgres() as running:
        yield running


class Shop:
    def __init__(self, kind, folder, server):
        self.kind, self.file, self.server = kind, folder / "shop.db", server
        self.schema = f"shop{next(_numbers)}"
        if kind == "postgresql":
            self.run(f"CREATE SCHEMA {self.schema}")
        self.run('CREATE TABLE orders (id integer, who text, "at" timestamptz, paid numeric(10,2))')
        self.add("orders", *ORDERS)

    def run(self, sql):
        if self.kind == "postgresql":
            with self.server.connect() as db:
                db.execute(f"SET search_path = {self.schema}; {sql}")
        else:
            with closing({"sqlite": sqlite3, "duckdb": duckdb}[self.kind].connect(self.file)) as db:
                db.execute(sql)
                db.commit()

    def add(self, table, *rows):
        self.run(f"INSERT INTO {table} VALUES {', '.join(map(str, rows)).replace('None', 'NULL')}")

    def url(self, table="orders", login=USER):
        if self.kind == "postgresql":
            return f"{self.server.url(login=login)}#{self.schema}.{table}"
        return f"{self.kind}:///{self.file}#{table}"


@pytest.fixture
def shop(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    kind = getattr(request, "param", "postgresql")
    return Shop(kind, tmp_path, request.getfixturevalue("server") if kind == "postgresql" else None)


every_kind = pytest.mark.parametrize("shop", KINDS, indirect=True)


@pytest.mark.parametrize(
    "shop", [pytest.param(KINDS[0], marks=pytest.mark.thorough), *KINDS[1:]], indirect=True
)
def test_a_period_takes_its_own_rows_once(shop, tmp_path):
    home = new_home(tmp_path, policy())
    shop.add("orders", (7, None, "2024-03-15T12:00:00Z", "64"), (8, "eve", None, "128"))
    told = succeeds("ingest", home, f"orders={shop.url()}", "--period", "2024-02")
    assert "read 2 rows" in told and "left out 1 row without a time" in told
    assert by_month(home) == {2: 12.25}
    assert "ingested before" in succeeds("ingest", home, shop.url(), "--period", "2024-02")
    shop.add("orders", (9, "eve", "2024-02-02T12:00:00Z", "256"))
    assert "could count twice" in fails("ingest", home, shop.url(), "--period", "2024-02")
    assert "could count twice" in fails("ingest", home, shop.url())
    succeeds("ingest", home, shop.url(), "--period", "2024-02", "--replace")
    assert by_month(home) == {2: 268.25}


@pytest.mark.thorough
@every_kind
def test_a_draft_from_a_database_syncs(shop, tmp_path):
    home = tmp_path / "home"
    told = succeeds("init", home, shop.url(login=f"{USER}:{PASSWORD}"), "--unit", "who", "--time", "at")
    assert f"'orders={shop.url()}'" in told
    orders = Home.open(home).policy.tables["orders"]
    assert orders.source == shop.url()
    assert orders.columns["at"].type.kind == "timestamp" and orders.columns["paid"].type.is_number
    assert "read 6 rows" in succeeds("sync", home)
    assert not any(PASSWORD.encode() in content for content in stored(home).values())


@pytest.mark.thorough
@every_kind
@pytest.mark.parametrize("keep", ["0d", "forever"])
def test_sync_takes_finished_periods_with_children_and_lists(shop, tmp_path, keep):
    shop.run("CREATE TABLE items (order_id integer, pieces integer)")
    shop.add("items", *((order[0], pieces) for order in ORDERS for pieces in (order[0], 10)))
    shop.run("CREATE TABLE people (who text, age integer)")
    shop.add("people", ("ann", 30))
    more = f"""items:
    {{unit: {{via: order_id, references: orders.id}}, keep_rows: {keep}, source: '{shop.url("items")}'}}
  people: {{unit: who, keep_rows: forever, source: '{shop.url("people")}'}}"""
    joined = "SUM(pieces) FROM items JOIN orders ON order_id = id"
    with at_time("2024-02-29T22:59Z"):
        home = new_home(
            tmp_path, f"{policy(shop.url(), keep, more, end='')}  pieces: {{sql: SELECT {joined}}}"
        )
        assert "Taking 2024-01-01 to 2024-01-31." in succeeds("sync", home)
        before = stored(home)
        assert "Every finished period is in." in succeeds("sync", home)
        assert stored(home) == before
    shop.add("people", ("bob", 40))
    with at_time("2024-03-31T22:00Z"):
        succeeds("sync", home, "--dry-run")
        assert "Taking 2024-02-01 to 2024-03-31." in succeeds("sync", home)
        assert by_month(home) == {month: BY_MONTH[month] for month in (1, 2, 3)}
        assert by_month(home, joined) == {1: 23, 2: 27, 3: 15}
        assert round(ask(home, "SELECT SUM(age) FROM people")[0][0]) == 70
        succeeds("undo", home, 1)
        assert "Taking 2024-01-01 to 2024-01-31." in succeeds("sync", home)
        assert by_month(home, joined) == {1: 23, 2: 27, 3: 15}


@pytest.mark.thorough
@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_todays_rows_wait_for_tomorrow(shop, tmp_path):
    with at_time("2024-02-29T13:00Z"):
        home = new_home(tmp_path, policy(shop.url(), end=""))
        assert "after 2024-02-28 stay in the database" in succeeds("ingest", home, shop.url())
    shop.add("orders", (7, "eve", "2024-02-29T18:00:00Z", "64"))
    with at_time("2024-03-01T01:00Z"):
        assert "Taking 2024-02-29 to 2024-02-29." in succeeds("sync", home)
        assert by_month(home) == {1: 3, 2: 76.25}
    shop.run("DELETE FROM orders")
    for day in ("2024-04-01", "2024-05-01"):  # Each empty month counts as taken.
        with at_time(f"{day}T01:00Z"):
            assert "read 0 rows" in succeeds("sync", home)
            assert "Every finished period is in." in succeeds("sync", home)


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_children_are_not_taken_for_none_when_their_parents_are_missing(shop, tmp_path):
    shop.run("CREATE TABLE items (order_id text, pieces integer)")
    shop.add("items", ("1", 1), ("3", 2))
    items = "items: {unit: {via: order_id, references: orders.id}, keep_rows: forever}"
    home = new_home(tmp_path, policy(keep="forever", more=items))
    succeeds("ingest", home, shop.url(), "--period", "2024-01")
    assert "orders lacks 2024-02-01" in fails("ingest", home, shop.url("items"), "--period", "2024-02")
    succeeds("ingest", home, shop.url("items"), "--period", "2024-01")
    assert round(ask(home, "SELECT SUM(pieces) FROM items")[0][0]) == 1


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_what_sqlite_holds_against_its_types_is_not_rounded_or_retyped(shop, tmp_path):
    home = new_home(tmp_path, policy())
    shop.add("orders", (7.5, "eve", "2024-01-09 10:00:00", "N/A"), (8, "eve", "2024-02-09 10:00:00", 1.005))
    assert "column id: '7.5' does not fit" in fails("ingest", home, shop.url(), "--period", "2024-01")
    assert "1.005" in fails("ingest", home, shop.url(), "--period", "2024-02")
    shop.run("UPDATE orders SET id = 7 WHERE id = 7.5")
    succeeds("ingest", home, shop.url(), "--period", "2024-01")
    assert by_month(home) == {1: 3}


@pytest.mark.thorough
def test_the_types_of_postgres_and_no_export(shop, tmp_path, monkeypatch):
    shop.run("""CREATE TYPE tier AS ENUM ('gold');
        CREATE TABLE "Odd ones" (who uuid, "Tier" tier, big numeric, cash money, share real, ok boolean,
            day date, seen timestamp(0), doc jsonb, tags text[], code char(5), secret text);
        INSERT INTO "Odd ones" VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'gold', 12345678901234567.125,
            1234.5, 0.1, true, '2024-03-04', '2024-03-04 05:06:07', '{"a": 1}', '{x,y}', 'ab', 'hidden');
        ALTER ROLE CURRENT_USER SET DateStyle = 'SQL, DMY'""")
    odd = "odd: {unit: who, keep_rows: forever, ignore: [secret], columns: {big: 'decimal(30,3)'}}"
    home, seen, rows = new_home(tmp_path, policy(more=odd)), [], drivers.Database.rows

    def watched(self, sql, width):
        yield from rows(self, sql, width)
        seen.extend([sql, *(path for path in (home / "tmp").rglob("*") if path.is_file())])

    monkeypatch.setattr(drivers.Database, "rows", watched)
    succeeds("ingest", home, f"odd={shop.url('Odd ones')}")
    assert len(seen) == 1 and "secret" not in seen[0]
    (file,) = (home / "open" / "odd").iterdir()
    (texts,) = duckdb.sql(f"SELECT CAST(COLUMNS('^[^_]') AS VARCHAR) FROM '{file}'").fetchall()
    assert "|".join(texts) == (
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|gold|12345678901234567.125|1234.5|0.1|true|2024-03-04|"
        '2024-03-04 05:06:07|{"a": 1}|{x,y}|ab'
    )


@pytest.mark.thorough
def test_a_dropped_connection_changes_nothing(shop, tmp_path, monkeypatch):
    home, rows = new_home(tmp_path, policy(shop.url())), drivers.Database.rows
    before = stored(home)

    ours = "pg_stat_activity WHERE application_name = 'hushql'"

    def dropped(self, sql, width):
        for some in rows(self, sql, width):
            yield some
            shop.run(f"SELECT pg_terminate_backend(pid, 5000) FROM {ours}")

    with monkeypatch.context() as patch:
        patch.setattr(drivers, "_FETCHED_CELLS", 8)
        patch.setattr(drivers.Database, "rows", dropped)
        assert "Nothing was changed" in fails("sync", home)
    assert stored(home) == before
    succeeds("sync", home)
    assert by_month(home) == BY_MONTH


@pytest.mark.thorough
def test_no_password_reaches_a_message_or_home(shop, tmp_path, monkeypatch):
    monkeypatch.delenv("PGPASSWORD")
    home, wrong = new_home(tmp_path, policy()), "Wr0ng#%zz@x"
    host = f"127.0.0.1:{shop.server.port}"
    for url, cause in (
        (shop.url(login=f"{USER}:{wrong}"), "password authentication failed"),
        (f"postgresql://{USER}:Wr0ng@127.0.0.1:{free_port()}/postgres#orders", "refused"),
        (f"postgresql://{USER}@{host}/postgres?password=Wr0ng&nonsense=1#orders", "nonsense"),
        (f"postgresql://{USER}:{wrong}@{host}/postgres", "names no table"),
        (shop.url(login=f"{USER}:a/Wr0ng"), "its host is unclear"),
        (f"mysql://{USER}:Wr0ng@{host}/shop#orders", "does not read mysql://"),
        (f"jdbc:postgresql://{host}/shop?password=Wr0ng#orders", "does not read jdbc:postgresql://"),
        (f" postgresql://{USER}:Wr0ng@{host}/postgres", "names no table"),
        (shop.url("absent", f"{USER}:{PASSWORD}"), "does not exist"),
    ):
        told = fails("ingest", home, f"orders={url}")
        assert cause in told and "Wr0ng" not in told and PASSWORD not in told
    (tmp_path / "other.yaml").write_text(policy(shop.url(login=f"{USER}:{PASSWORD}")))
    told = fails("init", tmp_path / "other", "--policy", tmp_path / "other.yaml")
    assert "holds a password" in told and PASSWORD not in told
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"*:*:*:{USER}:{PASSWORD}\n")
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))
    told = succeeds("ingest", home, shop.url(), "--period", "2024-01")
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "none"))
    told += succeeds("ingest", home, shop.url(login=f"{USER}:{PASSWORD}"), "--period", "2024-02")
    assert not any(PASSWORD.encode() in content for content in [told.encode(), *stored(home).values()])


@pytest.mark.parametrize(
    ("url", "shown", "secrets"),
    [
        ("postgres://u:p%40@h:1/d#t", "postgresql://u@h:1/d#t", {"password": "p@"}),
        ("postgresql+psycopg://u:12@3@h/d#s.t", "postgresql://u@h/d#s.t", {"password": "12@3"}),
        (
            "postgresql://h:1/d?user=a%40b&password=c&d#t",
            "postgresql://h:1/d?user=a%40b#t",
            {"password": "c&d"},
        ),
        ("postgresql://h/d?sslpassword=x&sslkey=k#t", "postgresql://h/d?sslkey=k#t", {"sslpassword": "x"}),
    ],
)
def test_secrets_are_split_off(url, shown, secrets):
    address = parse_address(url)
    assert (str(address), dict(address.secrets)) == (shown, secrets)


def test_a_missing_file_or_driver_is_named(tmp_path, monkeypatch):
    home = new_home(tmp_path, policy())
    assert "four slashes" in fails("ingest", home, f"sqlite:///{tmp_path}/absent.db#orders")
    assert not (tmp_path / "absent.db").exists()
    assert "has a `source`" in fails("sync", home)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "`postgres` extra" in fails("ingest", home, f"postgresql://127.0.0.1:{free_port()}/shop#orders")


@pytest.mark.thorough
@pytest.mark.parametrize("shop", ["duckdb"], indirect=True)
def test_an_empty_century_gets_no_bound_for_a_century(shop, tmp_path):
    shop.run("INSERT INTO orders SELECT n, 'p' || n, '2024-01-15', 10 FROM range(10, 500) t(n)")
    home = new_home(tmp_path, policy(shop.url(), end=", to: 2024-01-31").replace("2024-01-01", "1900-01-01"))
    succeeds("ingest", home, shop.url(), "--period", "2024-01")
    assert "Taking 1900-01-01 to 2023-12-31." in succeeds("sync", home)
    month, century = (each.run.bounds["sales"] for each in Home.open(home).contents().runs)
    assert month and all(century[name].run <= 2 * month[name].run for name in month)
