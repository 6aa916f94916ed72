"""An erasure lasts through later batches and restores, reaches the log, and tells analysts nothing."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import date

import pyarrow as pa
import pytest

from chunks.sealing.command import seal
from chunks.store.home import Home
from chunks.upkeep.erase import erase
from gateway.answering.quotes.request import QueryRequest
from gateway.doors.http.idempotency import reply_once
from gateway.ledger import Ledger, LedgerUnavailable
from gateway.ledger.blanking import Blanker, Vocabulary
from gateway.ledger.database import Database
from gateway.owner.backup import back_up, restore
from gateway.owner.erasure import erase_person
from policy.errors import BadInput, Refused
from tests.support.cli import hushql
from tests.support.datasets import SampleDataset, make_dataset
from tests.support.forking import Command, Trouble
from tests.support.store import ORDERS, Store, decoded

JAN, FEB, MAR, JUN = date(2024, 1, 1), date(2024, 2, 1), date(2024, 3, 1), date(2024, 6, 30)
ANN, BOB = "ann.lee@example.org", "bob.ray@example.org"
WORDS = Vocabulary(["pid"], ["pid", "age", "day", "note"], ["t"], ["Oslo"])
PEOPLE = "tables: {people: {unit: pid, keep_rows: forever, columns: {pid: text, age: integer}}}"


@pytest.fixture
def shop(tmp_path):
    """Ann is erased on 10 March."""
    store = Store(tmp_path, ORDERS, keep="forever")
    store.file = store.write("orders", [(1, ANN, "2024-01-05"), (2, BOB, "2024-01-06")])
    store.ingest(customers=[(ANN, "a"), (BOB, "b")], orders=store.file, items=[(1, 5), (2, 6)])
    store.set_day("2024-03-10")
    return store


def column(store, table, name):
    return sorted(row[name] for row in store.rows(table))


def held(home):
    """Every byte of every file, and every value of those that are compressed."""
    return decoded(home).lower()


def test_later_batches_leave_out_old_rows_and_take_new_ones(shop):
    erase(shop.home, ANN)
    orders = [(1, ANN, "2024-01-05"), (3, ANN.upper(), "2024-03-10"), (4, ANN, "2024-03-11")]
    report = shop.ingest(
        JAN, JUN, customers=[(ANN, "a"), ("cy", "a")], orders=orders, items=[(1, 7), (3, 8), (3, 8), (4, 9)]
    )
    assert [line for line in report.lines() if "left out" in line] == [
        "customers: left out 1 row of erased people.",
        "orders: left out 2 rows of erased people.",
        "items: left out 3 rows of erased people.",
    ]
    assert column(shop, "customers", "pid") == [BOB, "cy"] and column(shop, "orders", "oid") == [2, 4]
    assert column(shop, "items", "price") == [6, 9]
    with pytest.raises(BadInput, match="without a parent") as orphan:
        shop.ingest(JAN, JUN, items=[(1, 1)])
    assert "erased person" in orphan.value.hint


def test_children_go_with_an_open_parent_whose_file_is_sent_again(shop):
    erase(shop.home, ANN)
    report = shop.ingest(JAN, JUN, orders=shop.file, items=[(1, 7), (2, 8)])
    assert "items: left out 1 row of erased people." in report.lines()
    assert column(shop, "orders", "oid") == [2] and column(shop, "items", "price") == [6, 8]


def test_a_key_that_someone_else_has_too_stops_the_batch(shop):
    """Its children could be either's: to take them may bring Ann back, and to leave them out loses Bob's."""
    erase(shop.home, ANN)
    with pytest.raises(BadInput, match="1 row of items whose parent's key is both in rows of erased"):
        shop.ingest(JAN, JUN, orders=[(3, ANN, "2024-01-05"), (3, BOB, "2024-04-01")], items=[(3, 9)])


def test_a_child_that_holds_the_id_is_known_by_it(tmp_path):
    policy = """tables:
      people: {unit: pid, keep_rows: forever}
      notes: {unit: {via: author, references: people.pid}, keep_rows: forever}"""
    with make_dataset(tmp_path, policy, people=[{"pid": 17}, {"pid": 18}], notes=[{"author": 17}]) as data:
        data.ask("SELECT COUNT(*) FROM notes WHERE author = 17")
        erase_person(data.home, "17")
        assert [entry["sql"][-17:] for entry in data.ledger.export()] == ["author = [erased]"]
        report = data.ingest(notes=[{"author": 17}, {"author": 18}])
        assert "notes: left out 1 row of erased people." in report.events


def test_a_table_without_time_takes_only_those_who_returned(shop):
    assert hushql("erase", shop.home.path, ANN, "--returned").status == 2
    erase(shop.home, ANN)
    assert hushql("erase", shop.home.path, ANN, "--returned").status == 0
    shop.ingest(JAN, JUN, customers=[(ANN, "b")], orders=[(1, ANN, "2024-01-05")])
    assert column(shop, "customers", "pid") == [ANN, BOB] and column(shop, "orders", "oid") == [2]
    erase(shop.home, ANN)
    shop.ingest(customers=[(ANN, "a")])
    assert ANN not in held(shop.home.path)


@pytest.mark.parametrize("noise", ["rest", "query"])
def test_the_report_tells_exact_runs_from_those_with_noise(tmp_path, noise):
    policy = f"""tables: {{people: {{unit: pid}}}}
rollups: {{all: {{sql: SELECT COUNT(*) FROM people, noise: {noise}}}}}"""
    with make_dataset(tmp_path, policy, people=[{"pid": ANN}]) as data:
        text = "\n".join(erase_person(data.home, ANN))
    assert ("under their noise: all." in text) == (noise == "rest")
    assert ("rows away: all. `hushql blur`" in text) == (noise == "query")


def test_rows_that_were_dated_ahead_stay_erased(shop):
    shop.ingest(JAN, JUN, orders=[(3, ANN, "2024-05-01")])
    erase(shop.home, ANN)
    shop.ingest(JAN, JUN, orders=[(4, ANN, "2024-05-01"), (5, ANN, "2024-05-02")])
    assert column(shop, "orders", "oid") == [2, 5]


def test_a_file_sent_again_for_a_join_brings_nothing_back(shop):
    seal(shop.home, before=FEB)
    erase(shop.home, ANN)
    report = shop.ingest(JAN, date(2024, 1, 31), orders=shop.file, items=[(1, 100), (2, 100)])
    assert "items: left out 1 row of erased people." in report.lines()
    assert shop.sealed_count("revenue") == 3


@pytest.mark.parametrize(
    ("stored", "given", "again", "other"),
    [
        ("007", "007.0", "007", "070"),
        (7, "7.0", 7.0, 70),
        ("7", "7.0", "+7", "17"),
        ("Ann@x.org", " Ann@x.org", "ANN@x.org", "anna@x.org"),
        ("0a" * 16, "0a" * 16, "0A0A0A0A-" + "0A" * 12, "0b" * 16),
        ("Zoé", "Zoe\u0301 ", "Zoe\u0301", "zoé"),
    ],
)
def test_all_spellings_of_an_id_are_one_person(tmp_path, stored, given, again, other):
    policy = "tables: {people: {unit: pid, keep_rows: forever}}"
    with make_dataset(tmp_path, policy, people=pa.table({"pid": [stored]})) as data:
        assert erase(data.home, given).events == ["people: erased 1 row from 1 chunk."]
        report = data.ingest(people=pa.table({"pid": [again, other]}))
        assert "people: left out 1 row of erased people." in report.events


@pytest.mark.parametrize("left", ["everything", "the ledger"])
def test_a_restore_repeats_later_erasures(tmp_path, left):
    people = [{"pid": ANN, "age": 30}, {"pid": BOB, "age": 40}]
    with make_dataset(tmp_path, PEOPLE, people=people) as data:
        data.ask(f"SELECT COUNT(*) FROM people WHERE pid = '{ANN}'")
        back_up(data.home, tmp_path / "b.tar")
        erase_person(data.home, ANN)
    old = data.path
    if left == "the ledger":
        (old := tmp_path / "left").mkdir()
        shutil.copy(data.home.ledger_path, old)
    assert "Repeated 1 erasure made since the backup." in restore(tmp_path / "b.tar", tmp_path / "new", old)
    with SampleDataset.open(tmp_path / "new") as restored:
        restored.ingest(people=[{"pid": ANN, "age": 31}])
    assert ANN not in held(restored.path) and BOB in held(restored.path)
    lines = restore(tmp_path / "b.tar", tmp_path / "lost", None)
    assert any("erased since then are back" in line for line in lines) and ANN in held(tmp_path / "lost")


def test_a_restore_erases_before_it_seals_and_spares_rows_that_came_after(tmp_path):
    store = Store(tmp_path, keep="30d")
    erase(store.home, BOB)
    store.ingest(purchases=[(ANN, "2024-01-05", 1), (BOB, "2024-01-05", 1)])
    back_up(store.home, tmp_path / "b.tar")
    erase(store.home, ANN)
    Home.open(store.home.path).time.trust()
    restore(tmp_path / "b.tar", tmp_path / "new", store.home.path)
    with SampleDataset.open(tmp_path / "new") as restored:
        store.home = restored.home
        assert store.sealed_count("sales") == 1


def asked_about_both(folder):
    """An analyst has named Ann, who has a row, and Bob, who has none, in every place that keeps text."""
    data = make_dataset(folder, PEOPLE, people=[{"pid": ANN, "age": 30}])
    data.ledger.add_analyst("eve", 10**7)
    for who in (ANN, BOB):
        request = QueryRequest(sql=f"SELECT COUNT(*) AS \"{who}\" FROM people WHERE pid = '{who}'", delta=0)
        reply_once(data.ledger, "eve", who, request, lambda sql=request.sql: data.ask(sql, "eve", delta=0))
        data.ask("SELECT COUNT(*) FROM people WHERE pid = ?", "eve", params=[who], delta=0, fresh=True)
        with pytest.raises(Refused):
            data.ask(f"SELECT * FROM people -- {who.upper()} {'long ' * 3000} {who}", "eve")
    return data


def seen_by_the_analyst(data):
    seen = [[entry | {"time": None} for entry in data.ledger.history("eve")]]
    for who in (ANN, BOB):
        request = QueryRequest(sql=f"SELECT COUNT(*) AS \"{who}\" FROM people WHERE pid = '{who}'", delta=0)
        replay = reply_once(data.ledger, "eve", who, request, dict)
        assert json.loads(replay.body)["error"]["code"] == "reply_lost"
        seen.append(data.ask(request.sql, "eve", dry_run=True, delta=0))
    return seen


def test_the_id_leaves_every_file_and_analysts_cannot_tell_whose_it_was(tmp_path):
    seen = []
    for gone, other in ((ANN, BOB), (BOB, ANN)):
        with asked_about_both(tmp_path / gone[:3]) as data:
            with closing(
                sqlite3.connect(data.home.ledger_path)
            ) as db:  # As an earlier hushql left free pages.
                db.executescript(
                    f"PRAGMA secure_delete = OFF; CREATE TABLE t AS SELECT '{gone * 9000}'; DROP TABLE t"
                )
            assert "Blanked the id in 1 line of the log." in erase_person(data.home, gone)
            files = [file for file in data.path.rglob("*.*") if not file.name.endswith("-shm")]
            assert data.path / "ledger.sqlite-wal" in files  # As with a server that is running.
            assert not [file for file in files if gone.encode() in file.read_bytes().lower()]
            log = [entry["sql"] for entry in data.ledger.export()]
            assert "SELECT COUNT(*) AS \"[erased]\" FROM people WHERE pid = '[erased]'" in log
            assert other in str(log) and str(data.ledger.recent_queries(9)).count(other) == 4
            seen.append(seen_by_the_analyst(data))
            erase_person(data.home, "someone else")
            assert seen_by_the_analyst(data) == seen[-1]
            data.ask("SELECT COUNT(*) FROM people WHERE age = 5", "eve", delta=0)
            assert data.ledger.history("eve")[0]["sql"].endswith("age = 5")
    assert seen[0] == seen[1] and seen[0][0][0]["sql"] == "SELECT COUNT(*) FROM people WHERE pid = ?"


@pytest.mark.parametrize(
    ("person", "sql"),
    [
        (
            "17",
            "SELECT age + 17, 1.17 FROM t WHERE pid IN (<17>, 170, '<017>', <17.0>) AND age > 17 LIMIT 17",
        ),
        (
            "17",
            "WHERE day = '2024-01-17' OR age BETWEEN 9 AND 17 OR t17.pid <> <17> OR age = 1 -- about <17>",
        ),
        ("1", "SELECT age, COUNT(DISTINCT pid) FROM t WHERE CAST(pid AS INT) = <1> GROUP BY 1 ORDER BY 1"),
        ("00017", "WHERE note = 'C<00017>' AND age = 17 AND pid = <17>"),
        ("1234567", "WHERE note = 'no.<1234567>x' OR age = 12345678 OR pid LIKE '<12345%>' OR pid LIKE '1%'"),
        ("C17", "WHERE pid IN ('<c17>', 'C170', 'ABC17', 'id_<C17>')"),
        (
            ANN,
            r"WHERE note = 'mailto:<ANN.LEE@example.org>x' OR regexp_matches(pid, '<ann\.lee@example\.org>')",
        ),
        (
            ANN,
            "WHERE pid LIKE '<ann.lee@%>' OR pid LIKE '<%n_lee@ex%>' OR pid LIKE '%' OR pid LIKE 'bob.ray@%'",
        ),
        ("o'brien", "WHERE pid = '<o''brien>'"),
        ("0a" * 16, f"WHERE pid = '<0A0A0A0A-{'0A' * 12}>'"),
    ],
)
def test_what_is_blanked(person, sql):
    """Each <part> is to go."""
    parts = sql.replace("<>", "!=").replace("age > 17", "age = 17").replace(">", "<").split("<")
    expected = "".join("[erased]" if place % 2 else part for place, part in enumerate(parts))
    assert Blanker(person, WORDS).blank("".join(parts)) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT SUM(age) FROM t WHERE day = '2024-01-17' AND note IN ('Oslo', '<Ann>') GROUP BY 1 LIMIT 9",
        "WHERE pid = <17> OR age = 17 OR age = <00017> OR <17> IN (pid, age) OR <p> = <17>",
        'SELECT age AS "<555> <0117>", <123>-<45>-<6789> FROM t -- age <17>',
        "SELECT age /* <ann>'<s> age: <17> */ FROM t",
        "SELECT age, '<2024-01-17 ann>', $$<555> <0117>$$",
    ],
)
def test_an_outline_keeps_what_can_be_nobodys_id(sql):
    """Each <part> is to go."""
    assert WORDS.outline(re.sub("[<>]", "", sql)) == re.sub("<.*?>", "?", sql)


def test_an_erasure_that_is_killed_is_finished_by_running_it_again(tmp_path):
    asked_about_both(tmp_path).close()
    home = tmp_path / "trial"

    def trial(step):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(tmp_path / "home", home)
        return Command("erase", home, ANN, trouble=Trouble(kill_at_step=step)).finish()

    steps, states = trial(0).steps, set()
    for step in (steps // 4, steps // 2, *range(steps - 33, steps, 8)):
        assert trial(step).status < 0
        with SampleDataset.open(home) as data:
            contents = data.home.contents()
            assert bool(contents.erasures) != bool(contents.tables["people"].files)
            states.add((bool(contents.erasures), ANN in str(list(data.ledger.export()))))
            erase_person(data.home, ANN)
        assert ANN not in held(home)
    assert states == {(False, True), (True, True), (True, False)}


def test_it_says_so_if_a_reader_keeps_the_old_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(Database, "busy_seconds", 0)
    with asked_about_both(tmp_path) as data, closing(sqlite3.connect(data.home.ledger_path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM entries")
        with pytest.raises(Refused, match="rows are erased, but the log may still hold the id"):
            erase_person(data.home, ANN)


def test_a_ledger_of_format_2_is_migrated_whole_or_not_at_all(tmp_path):
    data = asked_about_both(tmp_path)
    history, budget = data.ledger.history("eve"), data.home.policy.budget
    data.close()
    with closing(sqlite3.connect(data.home.ledger_path)) as db:
        db.executescript(
            "DROP TABLE erasures; DROP TABLE defaults; DROP TABLE savings; PRAGMA user_version = 2"
        )
        with pytest.raises(LedgerUnavailable, match="outlines already exists"):
            Ledger(data.home.ledger_path, budget)
        assert not db.execute("SELECT * FROM sqlite_master WHERE name = 'erasures'").fetchall()
        db.executescript("DROP TABLE outlines; UPDATE sums SET sum = 0 WHERE name = 'defaults'")
    with Ledger(data.home.ledger_path, budget) as ledger:
        assert ledger.history("eve") == history and ledger.erasures() == []
