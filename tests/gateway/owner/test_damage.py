import fcntl
import gzip
import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from chunks.store import digests, durable, witness
from chunks.store.catalog import Catalog
from chunks.store.digests import digest_of
from chunks.store.home import Home
from gateway.ledger import Ledger
from policy.errors import Damaged
from tests.support.cli import hushql
from tests.support.damage import (
    CENSUS,
    ERASED,
    FILE_FAULTS,
    NOW,
    PEOPLE,
    SALES,
    Prepared,
    Trial,
    at,
    files_of,
    flip,
    must,
)
from tests.support.datasets import SampleDataset
from tests.support.store import decoded


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return Prepared(tmp_path_factory.mktemp("damage"))


@pytest.fixture
def home(prepared, tmp_path):
    with at(NOW):
        yield prepared.copy(tmp_path)


def open_file(home, month):
    files = Home.open(home).contents().tables["orders"].files
    return next(name for name, chunk in files.items() if chunk == date(2025, month, 1))


def refused(name, *arguments):
    result = hushql(*arguments)
    assert result.status == 2 and name in result.err, result.err


def edit(database, sql):
    with closing(sqlite3.connect(database)) as db:
        db.executescript(sql)


@pytest.mark.parametrize("seed", [1, 3])
def test_random_damage_gives_right_answers_or_named_refusals(prepared, tmp_path, seed):
    outcomes = Trial(prepared, tmp_path, seed, FILE_FAULTS).run()
    assert outcomes["answered"] and outcomes["refused"]


def test_an_analyst_is_told_the_same_whatever_the_filter_and_the_file(home):
    told = set()
    with SampleDataset.open(home, keep_hot=True) as data:
        data.ask(SALES, "ann")
        spent = data.spent()
        for name in (open_file(home, 3), open_file(home, 4), data.home.contents().runs[0].file):
            flip(home / name)
            for month in (1, 3, 4):
                with pytest.raises(Damaged) as refusal:
                    sql = f"SELECT COUNT(*) FROM orders WHERE month(day) = {month}"
                    data.ask(sql, "ann", dry_run=month == 4)
                told.add((refusal.value.http_status, refusal.value.message, refusal.value.hint))
            flip(home / name)
        assert data.spent() == spent
    ((status, message, _),) = told
    assert status == 503 and "damaged" in message and "/" not in message


def test_the_free_check_after_an_erasure_reads_as_much_whether_or_not_it_found_rows(home, monkeypatch):
    read, counts = [], []
    with SampleDataset.open(home) as data:
        data.ask(SALES, "ann", dry_run=True)
        monkeypatch.setattr(digests, "digest_of", lambda path: read.append(path) or digest_of(path))
        for person in ("nobody", ERASED):
            must("erase", home, person)
            read.clear()
            data.ask(SALES, "ann", dry_run=True)
            counts.append(len(read))
    assert counts == [2, 2]


@pytest.mark.parametrize("fault", ["deleted", "emptied", "rolled back", "edited"])
def test_a_running_server_stops_with_its_ledger_until_the_owner_acts(home, prepared, fault):
    file, older = home / "ledger.sqlite", prepared.earlier[-1] / "ledger.sqlite"
    with SampleDataset.open(home) as data:
        assert data.ledger.authenticate(prepared.token) == "ann"
        refused("sound", "repair", home, "--spent", 0)
        {
            "deleted": file.unlink,
            "emptied": lambda: file.write_bytes(b""),
            "rolled back": lambda: shutil.copyfile(older, file),
            "edited": lambda: edit(file, "UPDATE totals SET epsilon = '1'; PRAGMA wal_checkpoint"),
        }[fault]()
        with pytest.raises(Damaged, match=r"ledger\.sqlite"):
            data.ledger.authenticate(prepared.token)
        refused("ledger.sqlite", "analyst", "revoke", home, "ann")
        refused("--spent", "repair", home, "--trust-ledger")
        must("repair", home, "--spent", 123)
        assert data.spent()["epsilon"] == 123 and data.ledger.analysts() == []


def test_a_witness_that_a_crash_left_behind_is_no_damage_but_a_lost_one_stops_queries(home, prepared):
    shutil.copytree(prepared.earlier[1] / "witness", home / "witness", dirs_exist_ok=True)
    must("check", home)
    shutil.copyfile(prepared.foreign / witness.CHARGES, home / witness.CHARGES)
    refused(witness.CHARGES, "backup", home, home.parent / "backup.tar")
    (home / witness.CHARGES).unlink()
    refused(witness.CHARGES, "query", home, PEOPLE)
    must("repair", home, "--trust-ledger")
    assert must("budget", home, "--format", "json").json["spent"]["epsilon"] == prepared.spent


def test_a_damaged_stored_answer_is_not_served(home):
    with closing(Ledger(home / "ledger.sqlite", Home.open(home).policy.budget)) as ledger:
        ledger.record(None, "key", {"rows": 40})
        edit(home / "ledger.sqlite", "UPDATE shelved SET body = replace(body, ':40', ':41')")
        assert ledger.stored(None, "key") is None
    refused("ledger.sqlite", "check", home)
    must("repair", home, "--mend")


def test_an_older_catalog_loses_nothing(home, prepared):
    before = {name: digest for name, digest in files_of(home).items() if name.startswith("sealed/")}
    shutil.copyfile(prepared.earlier[1] / "catalog.sqlite", home / "catalog.sqlite")
    refused("catalog.sqlite", "budget", home)
    assert before.items() <= files_of(home / "quarantine").items()
    must("repair", home, "--mend")
    assert before.items() <= files_of(home).items()


def test_erasure_and_retention_reach_the_quarantine(home):
    for month in (3, 4):
        shutil.copyfile(home / open_file(home, month), home / f"open/orders/{month}.parquet")
    must("erase", home, ERASED)
    assert "person-08" in decoded(home / "quarantine") and ERASED not in decoded(home)
    must("seal", home, "--before", "2025-04-01")
    assert list(files_of(home / "quarantine")) == ["open/orders/4.parquet"]


@pytest.mark.parametrize("then", [("repair", "--mend"), ("erase", "person-09")])
def test_a_file_that_missed_an_erasure_is_not_used_until_that_is_repeated(home, then):
    name = open_file(home, 3)
    sound = (home / name).read_bytes()
    (home / name).write_bytes(sound[:100])
    must("erase", home, ERASED)
    (home / name).write_bytes(sound)
    refused(name, "query", home, SALES)
    must(then[0], home, then[1])
    must("check", home)
    assert ERASED not in decoded(home) and "person-08" in decoded(home / "open" / "orders")


def test_a_lost_ledger_does_not_fail_an_erasure_but_one_that_may_hold_the_id_does(home):
    (home / "ledger.sqlite").write_bytes(ERASED.encode())
    refused("log may still hold the id", "erase", home, ERASED)
    (home / "ledger.sqlite").unlink()
    assert "ledger.sqlite is lost" in must("erase", home, ERASED).err


def test_a_catalog_that_can_be_read_but_not_written_is_named_and_mended(home):
    flip(home / "catalog.sqlite", 35)  # The first free page.
    refused("catalog.sqlite", "check", home)
    must("repair", home, "--mend")
    must("erase", home, ERASED)


def test_a_restore_keeps_what_a_home_with_a_damaged_key_and_catalog_spent(home, prepared, tmp_path):
    must("seal", home, "--before", "2025-04-01")
    budget = must("budget", home, "--format", "json").json
    files_of(home)  # Closes the databases.
    flip(home / "keys/person")
    (home / "catalog.sqlite").unlink()
    must("restore", prepared.backup, tmp_path / "new", "--ledger-from", home)
    assert must("budget", tmp_path / "new", "--format", "json").json == budget


def test_answers_say_that_discarded_time_is_missing(home):
    names = [open_file(home, 3), Home.open(home).contents().runs[0].file]
    refused("not a damaged file", "repair", home, "--discard", names[0])
    for name in names:
        flip(home / name)
    assert f"--discard {names[0]}" in must("repair", home).out
    must("repair", home, "--discard", names[0], "--discard", names[1])
    answer = must("query", home, SALES, "--format", "json").json
    assert [row[1] for row in answer["rows"]] == [0, 0, 0, 40, 0]
    assert any("is missing for 3 chunks, 2025-01-01 to 2025-03-01" in note for note in answer["notes"])


@pytest.mark.parametrize("lost", ["union", "run"])
def test_a_yearly_union_never_stands_for_other_people_after_a_discard(home, tmp_path, lost):
    (file := tmp_path / "may.csv").write_text(
        "pid,day,amount\n" + "".join(f"n{n},2025-05-02,1\n" for n in range(300))
    )
    must("seal", home, "--before", "2025-04-01")
    contents = Home.open(home).contents()
    name = contents.unions["sales"] if lost == "union" else contents.runs[0].file
    (home / name).unlink()
    must("repair", home, "--discard", name)
    must("ingest", home, f"orders={file}", "--from", "2025-05-01", "--to", "2025-05-31")
    must("seal", home, "--before", "2025-06-01")
    # Two pairs of run and chunk, as many as a union that began with April and May has.
    sql = "SELECT COUNT(DISTINCT pid) FROM orders WHERE month(day) IN (3, 4)"
    assert must("query", home, sql, "--format", "json").json["rows"] == [[pytest.approx(40, abs=25)]]


def test_a_backup_is_private_and_its_manifest_has_a_limit(prepared, tmp_path):
    with tarfile.open(prepared.backup) as archive:
        assert {member.mode for member in archive} == {0o600, 0o700}
    vast = tarfile.TarInfo("hushql-backup.json")
    vast.size = 2**30
    (tmp_path / "vast.tar.gz").write_bytes(gzip.compress(vast.tobuf()))
    refused("16 MiB", "restore", tmp_path / "vast.tar.gz", tmp_path / "new", "--ledger-lost")


def test_a_released_home_is_read_as_it_is_and_gains_digests_once_it_can_be_written(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[2] / "released" / "0.1.0.tar.xz") as archive:
        archive.extractall(
            tmp_path, [each for each in archive if each.name.startswith("exact")], filter="tar"
        )
    home = tmp_path / "exact"
    before, access = files_of(home), os.access
    with monkeypatch.context() as patched:  # Modes don't bind root.
        patched.setattr(
            os, "access", lambda path, mode: access(path, mode) and not Path(path).is_relative_to(home)
        )
        assert must("status", home, "--format", "json").json["budget"]["queries"]["epsilon"]
        must("backup", home, tmp_path / "backup.tar")
        refused("readonly", "analyst", "add", home, "bob", "--epsilon", 1)
        refused("read-only", "query", home, "SELECT 1")
    assert files_of(home) == before
    must("restore", tmp_path / "backup.tar", tmp_path / "new", "--ledger-lost")
    must("budget", home)
    flip(home / (name := Catalog(home / "catalog.sqlite").load().runs[0].file))
    refused(name, "check", home)


def put_released_catalog(home, source):
    """Gives `home` the catalog of `source`, without what an earlier hushql did not write."""
    document = json.loads((source / witness.CATALOG_COPY).read_text())
    added = ("weights", "digests", "retired", "owed", "history", "digest")
    released = json.dumps({key: value for key, value in document.items() if key not in added})
    with closing(durable.Database(home / "catalog.sqlite")) as catalog:
        catalog.write("UPDATE catalog SET version = ?, contents = ?", document["version"], released)


def test_a_released_home_that_paid_for_a_fit_must_have_its_ledger(home):
    put_released_catalog(home, home)
    shutil.rmtree(home / "witness")
    (home / "ledger.sqlite").unlink()
    refused("ledger.sqlite", "query", home, PEOPLE)


def test_a_released_home_that_was_first_opened_with_an_older_catalog_takes_the_right_one(home, prepared):
    shutil.rmtree(home / "witness")
    put_released_catalog(home, prepared.earlier[1])
    refused("open/orders/", "check", home)
    put_released_catalog(home, prepared.home)
    assert "quarantine" not in must("check", home).out
    for source in (prepared.earlier[1], prepared.home, prepared.foreign):
        put_released_catalog(home, source)
        refused("catalog.sqlite", "check", home)


def test_a_public_table_can_be_loaded_again_from_the_same_file(home, prepared):
    flip(next(home.glob("public/census/*")))
    must("ingest", home, prepared.folder / "census.csv", "--replace")
    assert must("query", home, CENSUS, "--format", "json").json["rows"] == [[400]]


def test_a_write_keeps_other_checkpoints_out_until_it_has_committed(home):
    with (
        closing(durable.Database(home / "catalog.sqlite")) as one,
        closing(durable.Database(one.path)) as other,
    ):
        other.busy_seconds = 0
        with one.writing():
            assert other.value("SELECT count(*) FROM catalog") == 1
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                other.rows("PRAGMA wal_checkpoint(PASSIVE)")
        other.rows("PRAGMA wal_checkpoint(PASSIVE)")
        assert other.value("SELECT * FROM pragma_fullfsync") == 1


def test_a_write_reaches_the_drive_where_fsync_stops_at_its_cache(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    durable.replace_file(tmp_path / "file", b"x")
    assert asked == [51, 51]  # The file, and its folder.
