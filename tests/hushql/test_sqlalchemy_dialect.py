import uuid
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy as sa

import hushql
from gateway.doors.http.app import create_app
from tests.support.datasets import HUGE, make_dataset
from tests.support.serving import COUNT, make_visits, serving_app

pytestmark = pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with make_visits(tmp_path_factory.mktemp("dialect")) as data, serving_app(create_app(data)) as url:
        yield data, url.removeprefix("http://")


@pytest.fixture
def engine(gateway):
    data, address = gateway
    name = uuid.uuid4().hex
    token = data.ledger.add_analyst(name, 5)
    engine = sa.create_engine(f"hushql://{name}:{token}@{address}?epsilon=0.5", pool_pre_ping=True)
    assert token not in repr(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def charges(gateway, engine):
    return lambda: [entry["cost"]["epsilon"] for entry in gateway[0].ledger.history(engine.url.username)]


def test_pandas_pays_once_for_each_read(engine, charges):
    fresh = engine.execution_options(
        hushql_fresh=True
    )  # So that a second run could not hide as a stored one.
    frame = pd.read_sql(COUNT, fresh)
    assert frame["n"].dtype == "int64" and abs(frame["n"][0] - 500) < 499
    assert charges() == [0.5]
    with fresh.connect().execution_options(hushql_epsilon=2) as connection:
        [chunk] = pd.read_sql(f"{COUNT} WHERE minutes > ?", connection, params=(2,), chunksize=10)
        answer = connection.info["hushql_answer"]
    assert answer.rows == [[chunk["n"][0]]] and answer.intervals[0][0]
    assert charges() == [2, 0.5]


def test_reflection_and_public_tables_are_free(engine, charges):
    inspector = sa.inspect(engine)
    assert inspector.get_table_names() == ["visits", "offers"]
    assert inspector.has_table("VISITS") and not inspector.has_table("visits", "other")
    types = [str(column["type"]) for column in inspector.get_columns("offers")]
    assert types == ["VARCHAR", "DATE", "TIMESTAMP", "DECIMAL(6, 2)"]
    with pytest.raises(sa.exc.NoSuchTableError):
        inspector.get_columns("nothing")
    frame = pd.read_sql("offers", engine).sort_values("name")
    assert list(frame["price"][:2]) == [1.1, 2.5] and frame["day"].dtype.kind == "M"
    assert charges() == []


@pytest.mark.parametrize("schema", [None, "main"])
def test_expressions_compile_to_sql_that_hushql_takes(engine, charges, schema):
    metadata = sa.MetaData(schema=schema)
    metadata.reflect(engine)
    offers, visits = (sa.Table(name, metadata) for name in ("offers", "visits"))
    names = sa.select(offers.c.name).order_by(offers.c.name)
    with engine.connect() as connection:
        row = connection.execute(sa.select(offers).where(offers.c.price == Decimal("1.10"))).one()
        assert row == ("a", date(2024, 1, 31), datetime(2024, 1, 31, 8, 30), Decimal("1.10"))
        for query, expected in [
            (names.offset(2), ["d"]),
            (names.limit(1).offset(1), ["b'c"]),
            (names.where(offers.c.name.in_(["b'c", "?"])), ["b'c"]),
            (names.where(offers.c.name.in_([])), []),
            (names.where(offers.c.name.startswith("b")), ["b'c"]),
            (names.where(offers.c.name.ilike("A%")), ["a"]),
            (names.where(offers.c.day > date(2024, 2, 1)), ["b'c"]),
            (sa.select(sa.cast(sa.literal(7), sa.Float) / 2), [3.5]),
            (sa.select(sa.literal(7) // 2), [3]),
            (sa.select(sa.literal(7) / 2), [3.5]),
        ]:
            assert connection.scalars(query).all() == expected, str(query)
        long = (visits.c.minutes > 3).label("long")
        assert {False, True} <= set(connection.scalars(sa.select(long, sa.func.count()).group_by(long)))
    assert charges() == [0.5]


def test_errors_keep_their_type(engine, charges):
    with engine.connect() as connection:
        with pytest.raises(sa.exc.ProgrammingError) as refused:
            connection.exec_driver_sql("SELECT * FROM visits")
        with pytest.raises(sa.exc.OperationalError) as exhausted:
            connection.execution_options(hushql_epsilon=6).exec_driver_sql(COUNT)
    with pytest.raises(sa.exc.OperationalError) as unknown:
        sa.inspect(sa.create_engine(engine.url.set(password="wrong"))).get_table_names()
    causes = [type(caught.value.orig) for caught in (refused, exhausted, unknown)]
    assert causes == [hushql.Refused, hushql.BudgetExhausted, hushql.Unauthorized]
    assert charges() == []


def test_urls():
    engine = sa.create_engine("hushql+https://:secret@[::1]:8443/prefix?timeout=5")
    expected = (["https://[::1]:8443/prefix"], {"token": "secret", "timeout": 5})
    assert engine.dialect.create_connect_args(engine.url) == expected
    for url in ("hushql://", "hushql://127.0.0.1?epsilom=1", "hushql://127.0.0.1?epsilon=much"):
        with pytest.raises(sa.exc.ArgumentError):
            sa.create_engine(url)


def test_a_reference_is_reflected_so_that_joins_need_no_condition(tmp_path):
    policy = """
    tables:
      orders: {unit: pid, keep_rows: forever, columns: {pid: integer, id: integer}}
      items: {unit: {via: order_id, references: orders.id}, keep_rows: forever, columns: {order_id: integer}}
    """
    rows = {"orders": [{"pid": n, "id": n} for n in range(50)], "items": [{"order_id": n} for n in range(40)]}
    with make_dataset(tmp_path, policy, **rows) as data, serving_app(create_app(data)) as url:
        engine = sa.create_engine(url.replace("http://", f"hushql://:{data.ledger.add_analyst('a', HUGE)}@"))
        items = sa.Table("items", sa.MetaData(), autoload_with=engine)
        joined = sa.select(sa.func.count().label("n")).select_from(
            items.join(items.metadata.tables["orders"])
        )
        assert pd.read_sql(joined, engine)["n"].tolist() == [40]
        engine.dispose()


def test_autocommit_is_taken(engine):
    other = sa.create_engine(engine.url, isolation_level="AUTOCOMMIT")
    with other.connect() as connection, engine.connect() as usual:
        assert connection.scalar(sa.select(1)) == 1
        assert usual.execution_options(isolation_level="AUTOCOMMIT").scalar(sa.select(1)) == 1
    other.dispose()


def test_floor_division_is_whole_exact_and_as_in_python(engine):
    pairs = [(7, 2), (-7, 2), (7, -2), (-7, -2), (-8, 2), (2**62 + 1, 3), (7.5, 2)]
    with engine.connect() as connection:
        row = connection.execute(sa.select(*(sa.literal(a) // b for a, b in pairs))).one()
        assert list(row) == [a // b for a, b in pairs] and {type(value) for value in row[:-1]} == {int}
        half = (sa.column("minutes", sa.Integer) // 2).label("half")
        query = sa.select(half, sa.func.count()).select_from(sa.table("visits")).group_by(half).order_by(half)
        halves = connection.execution_options(hushql_epsilon=5).execute(query).scalars().all()
    assert repr(halves) == "[0, 1, 2, 3]"
