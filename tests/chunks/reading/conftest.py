import duckdb
import pytest

from tests.support.files import Reader


@pytest.fixture(scope="session")
def reading_db():
    with duckdb.connect() as db:
        db.execute("SET TimeZone = 'America/New_York'")  # nothing may depend on it
        yield db


@pytest.fixture
def reader(tmp_path, reading_db):
    return Reader(tmp_path, reading_db)
