"""COPY ... TO STDOUT, and the free queries by which tools learn columns."""

import pytest

from tests.support.postgres import SYNC, BareClient, bind, execute, kinds, parse, state
from tests.support.serving import COUNT

psycopg = pytest.importorskip("psycopg", reason="needs the psycopg package")

AWKWARD = "SELECT 'a,\"b\"' AS \"x y\", '' AS e, NULL::text AS n, 'tab\t\\ line\n' AS t, 1.50 AS d, TRUE AS b"


def copied(db, sql):
    with db.cursor().copy(sql) as copy:
        return b"".join(copy)


# Each is what PostgreSQL 15 writes.
FORMS = {
    "": b'a,"b"\t\t\\N\ttab\\t\\\\ line\\n\t1.50\tt\n',
    "(HEADER, DELIMITER ',', NULL 'none')": b'x y,e,n,t,d,b\na\\,"b",,none,tab\\t\\\\ line\\n,1.50,t\n',
    "WITH CSV HEADER": b'x y,e,n,t,d,b\n"a,""b""","",,"tab\t\\ line\n",1.50,t\n',
    "(FORMAT 'csv', HEADER false, FORCE_QUOTE (d, n), DELIMITER E'\\t', QUOTE '''', ESCAPE '\\')": (
        b"a,\"b\"\t''\t\t'tab\t\\\\ line\n'\t'1.50'\tt\n"
    ),
    "NULL AS 't' CSV FORCE QUOTE d -- done": b'"a,""b""",,t,"tab\t\\ line\n","1.50","t"\n',
}


@pytest.mark.parametrize("options", FORMS)
def test_text_and_csv(db, options):
    assert copied(db, f"COPY ({AWKWARD}) TO STDOUT {options}") == FORMS[options]


def test_a_public_table_by_name_in_binary(db):
    with db.cursor().copy("COPY public.offers (name, price) TO STDOUT (FORMAT binary)") as copy:
        copy.set_types(["text", "numeric"])
        assert sorted((name, str(price)) for name, price in copy.rows()) == [
            ("a", "1.10"),
            ("b'c", "2.50"),
            ("d", "None"),
        ]


def test_a_copy_is_one_charge_however_often_its_portal_is_executed(door):
    with BareClient(door) as client:
        client.log_in().send(parse("SET hushql.fresh = on"), bind(), execute(), SYNC)
        replies = client.send(parse(f"COPY ({COUNT}) TO STDOUT"), bind(), execute(), execute(), SYNC)
    assert kinds(replies) == "12HdcCHcCZ"
    assert door.charges == [1]


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("TO 'out.csv'", "0A000"),
        ("TO PROGRAM 'cat'", "0A000"),
        ("FROM STDIN", "0A000"),
        ("TO STDOUT (FORMAT json)", "22023"),
        ("TO STDOUT (FORMAT binary, HEADER)", "22023"),
        ("TO STDOUT (QUOTE 'x')", "22023"),
        ("TO STDOUT (DELIMITER 'n')", "22023"),
        ("TO STDOUT CSV DELIMITER ''", "22023"),
        ("TO STDOUT (ENCODING 'latin1')", "22023"),
        ("TO STDOUT (FREEZE)", "42601"),
        ("TO STDOUT CSV FORCE QUOTE m", "42703"),
    ],
)
def test_a_bad_copy_is_refused_before_the_charge(db, door, ending, code):
    with pytest.raises(psycopg.Error) as caught:
        copied(db, f"COPY ({COUNT}) {ending}")
    assert (caught.value.sqlstate, door.charges) == (code, [])


@pytest.mark.parametrize(
    ("sql", "params"),
    [
        ("SELECT * FROM visits WHERE 1 <> 1", None),
        ("SELECT * FROM visits WHERE NOT TRUE ORDER BY pid", None),
        ("SELECT pid, minutes + 1 AS minutes FROM visits WHERE minutes > 1 AND 'a' = 'b'", None),
        ("SELECT * FROM visits WHERE 1 = %s", [2]),
        ("SELECT * FROM visits LIMIT %s", [0]),
        ("SELECT * FROM visits FETCH FIRST 0 ROWS ONLY", None),
        ("WITH v AS (SELECT * FROM visits WHERE NULL) SELECT * FROM v", None),
        ("SELECT pid, SUM(minutes) AS minutes FROM visits WHERE 2 < 1 GROUP BY 1", None),
        ("SELECT * FROM visits LIMIT 1", None),
        ("SELECT * FROM (SELECT * FROM visits WHERE minutes > 2) t LIMIT 1", None),
    ],
)
def test_a_probe_gives_columns_and_no_row_for_free(db, door, sql, params):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    cursor = db.execute(sql, params)
    assert ([column.name for column in cursor.description], cursor.fetchall()) == (["pid", "minutes"], [])
    assert ["never returned" in notice for notice in notices] == [True] * sql.endswith("LIMIT 1")
    assert door.charges == []


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM visits LIMIT 2",
        "SELECT * FROM visits ORDER BY minutes LIMIT 1",
        "SELECT 1 FROM visits WHERE minutes > 2 LIMIT 1",
        "SELECT COUNT(*) FROM (SELECT * FROM visits LIMIT 1) t",
    ],
)
def test_where_no_row_would_be_a_wrong_answer_it_is_refused(db, sql):
    with pytest.raises(psycopg.NotSupportedError):
        db.execute(sql)


def test_limit_1_over_what_may_be_shown_has_its_row(db, door):
    assert len(db.execute("SELECT * FROM offers LIMIT 1").fetchall()) == 1
    assert len(db.execute(f"SELECT * FROM ({COUNT} WHERE minutes <> 99) t LIMIT 1").fetchall()) == 1
    assert door.charges == [1]


def test_an_unknown_name_is_an_error_at_parse(door):
    with BareClient(door) as client:
        replies = client.log_in().send(parse(f"{COUNT} WHERE nothing = $1"), SYNC)
    assert (kinds(replies), state(replies)) == ("EZ", "42703")
