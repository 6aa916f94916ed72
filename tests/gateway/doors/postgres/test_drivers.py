"""asyncpg, pg8000 and ADBC, unchanged."""

import asyncio
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support.serving import COUNT

NAMES = "SELECT name FROM offers WHERE {} ORDER BY 1"


def place(door):
    return {
        "host": "127.0.0.1",
        "port": door.port,
        "database": "shop",
        "user": door.user,
        "password": door.token,
    }


def with_asyncpg(door, work):
    asyncpg = pytest.importorskip("asyncpg", reason="needs the asyncpg package")

    async def in_pool():
        async with asyncpg.create_pool(**place(door), min_size=1, max_size=1) as pool:
            await work(pool)

    asyncio.run(in_pool())


def test_asyncpg_resets_a_pooled_connection_and_copies(door):
    async def work(pool):
        async with pool.acquire() as db:
            process = db.get_server_pid()
            await db.execute("SET hushql.epsilon = 0.25")
            await db.fetchval(COUNT)
        async with pool.acquire() as db:
            assert db.get_server_pid() == process
            assert await db.fetchval("SELECT current_setting($1)", "hushql.epsilon") == "1"
            assert await db.fetchval("SELECT current_setting($1)", "TimeZone") == "UTC"
            assert await db.fetchval("SELECT typname FROM pg_type WHERE oid = $1", 1082) == "date"
            lines = []

            async def keep(line):
                lines.append(bytes(line))

            sql = NAMES.format("price > $1")
            assert await db.copy_from_query(sql, 2, output=keep, format="csv", header=True) == "COPY 1"
            assert b"".join(lines) == b"name\nb'c\n"

    with_asyncpg(door, work)
    assert door.charges == [0.25]


PARAMETERS = [
    ("name = ANY($1)", [["a", "d", "x,y"]], ["a", "d"]),
    ("name <> ALL($1) AND day < $2", [["a"], date(2025, 1, 1)], ["b'c"]),
    ("length(name) = ANY($1)", [[3, 4]], ["b'c"]),
    ("length(name) = ANY($1::int[])", [[]], []),
    ("day = ANY($1) OR price = ANY($2)", [[date(2024, 1, 31)], [Decimal("2.50"), None]], ["a", "b'c"]),
    ("date_trunc($1, day) = $2::date", ["month", date(2024, 2, 1)], ["b'c"]),
    ("date_trunc($1, day) = '2024-01-01' AND name LIKE $2", ["year", "b%"], ["b'c"]),
    ("length(name) % $1 = $2 AND left(name, $3) <> $4", [3, 1, 1, "d"], ["a"]),
    ("to_char(day, $1) = $2", ["YYYY-MM", "2024-01"], ["a"]),
    ('"at" + $1::interval > $2::timestamp', [timedelta(days=1, hours=1), datetime(2024, 3, 1)], ["b'c"]),
]


def test_asyncpg_binds_lists_units_and_intervals(door):
    async def work(pool):
        for condition, params, names in PARAMETERS:
            assert [row[0] for row in await pool.fetch(NAMES.format(condition), *params)] == names, condition

    with_asyncpg(door, work)


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_binds_them_too(db, binary):
    import psycopg

    for condition, params, names in PARAMETERS:
        rows = psycopg.RawCursor(db).execute(NAMES.format(condition), params, binary=binary).fetchall()
        assert [name for (name,) in rows] == names, condition
    assert db.execute(NAMES.format("day - %s < '2024-01-31'"), [timedelta(hours=1)]).fetchall() == [("a",)]


@pytest.fixture
def pg8000_db(door):
    native = pytest.importorskip("pg8000.native", reason="needs the pg8000 package")
    with native.Connection(**place(door), ssl_context=False) as db:
        yield db


def test_pg8000_binds_them_too(pg8000_db):
    for condition, params, names in PARAMETERS:
        given = {f"p{number}": value for number, value in enumerate(params, 1)}
        assert pg8000_db.run(NAMES.format(condition.replace("$", ":p")), **given) == [[n] for n in names]


@pytest.mark.parametrize(
    ("sql", "state"),
    [
        (f"{COUNT} WHERE nothing = :x", "42703"),
        ("SELECT COUNT(*) FROM nowhere WHERE a = :x", "42P01"),
        ("SELECT pid FROM visits WHERE minutes = :x", "0A000"),
        ("SELECT SUM(name) FROM offers WHERE price = :x", "0A000"),
        ("SELECT nothing FROM pg_class WHERE oid = :x", "0A000"),
    ],
)
def test_an_error_does_not_reach_the_next_statement_of_pg8000(pg8000_db, door, sql, state):
    with pytest.raises(Exception, match=state):
        pg8000_db.run(sql, x=1)
    assert pg8000_db.run("SELECT current_setting(:name)", name="TimeZone") == [["UTC"]]
    assert door.charges == []


def test_adbc_lists_tables_and_reads_arrow(door):
    adbc = pytest.importorskip("adbc_driver_postgresql.dbapi", reason="needs adbc-driver-postgresql")
    uri = f"postgresql://{door.user}:{door.token}@127.0.0.1:{door.port}/shop?options=-c%20hushql.fresh%3Don"
    with adbc.connect(uri) as db, db.cursor() as cursor:
        types = [str(field.type) for field in db.adbc_get_table_schema("offers")]
        assert types[:3] == ["string", "date32[day]", "timestamp[us]"]
        (catalog,) = db.adbc_get_objects().read_all().to_pylist()
        (public,) = catalog["catalog_db_schemas"]
        columns = {table["table_name"]: len(table["table_columns"]) for table in public["db_schema_tables"]}
        assert columns == {"visits": 2, "offers": 4}
        assert cursor.execute("SELECT * FROM offers ORDER BY 1").fetchall() == [
            ("a", date(2024, 1, 31), datetime(2024, 1, 31, 8, 30), "1.10"),
            ("b'c", date(2024, 2, 29), datetime(2024, 2, 29, 12), "2.50"),
            ("d", None, None, None),
        ]
        assert cursor.execute("SELECT * FROM visits LIMIT 0").fetchall() == []
        assert cursor.execute(NAMES.format("day = $1"), (date(2024, 1, 31),)).fetchall() == [("a",)]
        assert str(cursor.execute(COUNT).fetch_arrow_table()["n"].type) == "int64"
        assert len(cursor.execute(f"{COUNT} WHERE minutes = ANY($1)", ([1, 2],)).fetchall()) == 1
    assert door.charges == [1, 1]
