"""What the catalog tells, and what it can't be made to do."""

import pytest

from gateway.doors.postgres.catalog import sandbox
from gateway.doors.postgres.catalog.routing import Route, route
from gateway.doors.postgres.errors import PgError


@pytest.mark.parametrize("binary", [False, True])
def test_it_describes_the_public_schema(db, door, binary):
    def rows(sql, *params):
        return db.execute(sql, params or None, binary=binary).fetchall()

    sql = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s"
    sql += " ORDER BY ordinal_position"
    assert rows(sql, "visits") == [("pid", "bigint"), ("minutes", "bigint")]
    assert rows(sql, "' OR ''='") == []
    assert rows("SELECT reltuples, pg_table_size(oid) FROM pg_class WHERE oid = 'visits'::regclass") == [
        (-1, None)
    ]
    assert rows("SELECT array_agg(typname ORDER BY oid) FROM pg_type WHERE oid = ANY(%s)", [16, 20]) == [
        (["bool", "int8"],)
    ]
    assert rows("SELECT current_user, current_database(), current_schema()") == [
        (door.user, "shop", "public")
    ]
    assert db.execute("SELECT version()").description[0].name == "version"
    name = "format('%I.%I', table_schema, table_name)"
    sql = f"SELECT {name}, obj_description({name}::regclass), user, now() IS NULL"
    sql += " FROM information_schema.tables"
    assert ("public.offers", "Public: exact and free.", door.user, False) in rows(sql)
    assert door.charges == []


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM visits",
        "SELECT COUNT(*) FROM public.pg_class",
        "SELECT COUNT(*), version() FROM visits WHERE 'pg_class' <> '' -- information_schema.tables",
        "WITH pg_class AS (SELECT * FROM visits) SELECT COUNT(*) FROM pg_class",
        "WITH visits AS (SELECT * FROM visits) SELECT COUNT(*), version() FROM visits",
        "SELECT COUNT(*) FROM pg_type",
    ],
)
def test_queries_on_the_dataset_never_go_there(sql):
    assert route(sql, ("visits", "pg_type")) == Route.DATA


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM visits, pg_class",
        "SELECT (SELECT COUNT(*) FROM visits) FROM information_schema.tables",
        "SELECT COUNT(*) FROM pg_catalog.visits",
        "SELECT * FROM pg_class, query('SELECT 1')",
        "SELECT * FROM pg_class, LATERAL duckdb_settings()",
        "SELECT * FROM pg_class, duckdb_databases",
        "SELECT * FROM pg_class, read_text('{file}')",
        "SELECT * FROM pg_class, '{file}'",
        "SELECT * INTO kept FROM pg_class",
        "SELECT current_setting('home_directory')",
    ],
)
def test_it_refuses_anything_else(db, tmp_path, sql):
    (file := tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(Exception, match=r"supported|catalog|no setting") as caught:
        db.execute(sql.format(file=file))
    assert caught.value.sqlstate in ("0A000", "42P01", "42883", "42704")


def test_the_process_is_a_second_wall(tmp_path, monkeypatch):
    (file := tmp_path / "own.csv").write_text("a\n1\n")
    monkeypatch.setattr(sandbox, "TIMEOUT_SECONDS", 1.0)
    refused = {
        f"SELECT * FROM read_csv('{file}')": "disabled",
        "SET enable_external_access = true": "not one SELECT",
        "SELECT * FROM range(200000)": "too large",
        "SELECT length(repeat('x', 2000000000 + n)) FROM range(1) t(n)": "too large|time or memory",
        "SELECT sum(hash(n)) FROM range(1000000000000) t(n)": "time or memory",
    }
    with sandbox.Sandbox() as box:
        for sql, reason in refused.items():
            with pytest.raises(PgError, match=reason):
                box.ask((sql,), "ada")
        assert box.ask(("SELECT 1 AS one",), "ada") == ([["one", "INTEGER"]], [[1]])
