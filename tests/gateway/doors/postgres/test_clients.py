"""Stock clients, unchanged."""

import os
import shutil
import subprocess
from datetime import date
from pathlib import Path

import pytest

from tests.support.serving import COUNT

JDBC_JAR = Path("/usr/share/java/postgresql.jar")
ODBC_DRIVER = next(Path("/usr/lib").glob("*/odbc/psqlodbcw.so"), None)

needs_psql = pytest.mark.skipif(not shutil.which("psql"), reason="needs psql (postgresql-client)")


def run(door, *command, stdin=""):
    environment = {"PATH": os.environ["PATH"], "PGPASSWORD": door.token, "LC_ALL": "C.UTF-8"}
    environment["HOME"] = str(door.data.path.parent)  # isql crashes without one.
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, timeout=120)


def psql(door, script):
    return run(door, "psql", "-XAt", f"postgresql://{door.user}@127.0.0.1:{door.port}/shop", stdin=script)


@needs_psql
def test_psql_queries(door):
    sql = "SELECT interval_low(COUNT(*)) < interval_high(COUNT(*)) FROM visits;"
    done = psql(
        door,
        f"SET hushql.epsilon = 0.25;\n{sql}\n{sql}\n\\set FETCH_COUNT 2\nSELECT price FROM offers;",
    )
    assert done.stdout.splitlines() == ["SET", "t", "t", "1.10", "2.50", ""]
    assert "Cost: epsilon 0.25, delta 0. Remaining: epsilon 19.75" in done.stderr
    assert "Stored answer, free." in done.stderr
    assert door.charges == [0.25]


@needs_psql
def test_psql_describes(door):
    shown = {
        r"\dt": "public|offers|table|hushql\npublic|visits|table|hushql\n",
        r"\d": "public|visits|table|hushql\n",
        r"\d offers": "name|text|||\nday|date|||\nat|timestamp without time zone|||\nprice|numeric(6,2)|||\n",
        r"\d+ public.vis*": "Identifies the person.",
        r"\dt+": "Public: exact and free.",
        r"\dn": "public|hushql",
        r"\l": "shop|hushql|UTF8",
        r"\du": door.user,
        COUNT + r" \gdesc": "n|bigint",
        r"\dv \di \df \dx \dp": "",
    }
    for command, expected in shown.items():
        done = psql(door, command)
        assert "ERROR" not in done.stderr, command
        assert expected in done.stdout, command
    assert door.charges == []


@pytest.mark.skipif(
    not (shutil.which("javac") and JDBC_JAR.exists()), reason="needs a JDK and libpostgresql-jdbc-java"
)
def test_jdbc(door):
    options = ("-XX:TieredStopAtLevel=1", "-Duser.timezone=Asia/Kolkata", "-cp", JDBC_JAR)
    url = f"jdbc:postgresql://127.0.0.1:{door.port}/shop"
    done = run(door, "java", *options, Path(__file__).with_name("JdbcCheck.java"), url, door.user)
    assert done.returncode == 0, done.stderr
    seen = dict(line.split("=", 1) for line in done.stdout.splitlines())
    assert seen.pop("warning").startswith("Cost: epsilon 0.5")
    assert seen == {
        "valid": "true public 2",
        "tables": "[offers, visits]",
        "columns": "[name text, day date, at timestamp, price numeric]",
        "price": "[6 2]",
        "schemas": "[information_schema, pg_catalog, public]",
        "catalogs": "[shop]",
        "types": "true",
        "name length": "63",
        "keywords": "true",
        "described": "int8 int8",
        **{f"count {least}": "1" for least in range(7)},
        **{f"offer {use}": "[b'c 2024-02-29 2024-02-29 12:00:00.0 2.50]" for use in range(7)},
        "scale": "2 2 numeric",
        "paged": "[false, true]",
        "error": "42P01",
    }
    assert door.charges == [0.5] * 7 + [2]


@pytest.mark.skipif(not (shutil.which("isql") and ODBC_DRIVER), reason="needs unixodbc and odbc-postgresql")
def test_odbc(door):
    source = f"Driver={ODBC_DRIVER};Server=127.0.0.1;Port={door.port};Database=shop"
    source += f";UID={door.user};PWD={door.token}"
    script = f"help\nhelp offers\nSET hushql.fresh = on\n{COUNT}\nSELECT * FROM offers ORDER BY 1\n"
    done = run(door, "isql", "-b", "-v", "-d|", "-k", source, stdin=script)
    assert "ERROR" not in done.stdout + done.stderr
    assert "public|visits|TABLE" in done.stdout
    assert "offers|price|2|numeric|6" in done.stdout
    assert "b'c|2024-02-29|2024-02-29 12:00:00|2.50" in done.stdout
    assert door.charges == [1]


def test_pandas_and_sqlalchemy(door):
    pandas = pytest.importorskip("pandas", reason="needs the pandas package")
    sqlalchemy = pytest.importorskip("sqlalchemy", reason="needs the sqlalchemy package")
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: door.connect(autocommit=False, options="-c hushql.fresh=on")
    )
    frame = pandas.read_sql(f"{COUNT} WHERE minutes >= %(least)s", engine, params={"least": 0})
    assert frame.n.dtype == "int64" and frame.shape == (1, 1)
    offers = pandas.read_sql_table("offers", engine).set_index("name")
    assert offers.price["a"] == 1.1 and offers.day["b'c"].date() == date(2024, 2, 29)
    inspector = sqlalchemy.inspect(engine)
    assert sorted(inspector.get_table_names()) == ["offers", "visits"]
    assert [str(column["type"]) for column in inspector.get_columns("visits")] == ["BIGINT", "BIGINT"]
    engine.dispose()
    assert door.charges == [1]
