import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from chunks.store.durable import Database, create_database, write_file


class Logged(Database):
    pragmas = ("journal_mode = WAL",)


@pytest.fixture
def database(tmp_path):
    create_database(path := tmp_path / "it's a?b#c%20.sqlite")
    made = Logged(path)
    assert made.migrate([["CREATE TABLE t (n)"], ["INSERT INTO t VALUES (0)"]]) == 2
    return made


def test_statements_inside_a_write_are_undone_with_it_and_unseen_by_readers(database):
    with pytest.raises(KeyError), database.writing():
        database.rows("UPDATE t SET n = 1")
        assert database.value("SELECT n FROM t") == 1
        with database.reading() as db:
            assert db.execute("SELECT n FROM t").fetchall() == [(0,)]
        raise KeyError
    assert database.value("SELECT n FROM t") == 0


def test_threads_lose_no_update(database):
    def add(_):
        with database.writing(durable=False):
            database.rows("UPDATE t SET n = ?", database.value("SELECT n FROM t") + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(200)))
    assert database.value("SELECT n FROM t") == 200


def test_only_the_write_that_asks_for_it_skips_the_wait_for_the_disk(database):
    normal, full = 1, 2
    with database.writing(durable=False):
        assert database.value("PRAGMA synchronous") == normal
    assert database.value("PRAGMA synchronous") == full
    with database.writing():
        assert database.value("PRAGMA synchronous") == full


def test_a_closed_or_deleted_file_does_not_come_back(database):
    database.close()
    with pytest.raises(sqlite3.Error, match="closed"):
        database.rows("SELECT n FROM t")
    database.path.unlink()
    with pytest.raises(sqlite3.Error, match="unable to open"):
        Logged(database.path).migrate()
    assert list(database.path.parent.iterdir()) == []


def test_a_written_file_is_private_and_is_replaced_only_if_allowed(tmp_path):
    write_file(path := tmp_path / "key", b"longer")
    write_file(path, b"new")
    with pytest.raises(FileExistsError):
        write_file(path, b"other", exist_ok=False)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
