"""The kinds of statement that BI tools send as they connect, sync, pool and filter."""

from datetime import date

import pytest

from tests.support.postgres import SYNC, BareClient, bind, execute, frame, kinds, open_door, parse
from tests.support.resting import make_visits

psycopg = pytest.importorskip("psycopg", reason="needs the psycopg package")

OF_OFFERS = "FROM information_schema.columns c WHERE table_name = 'offers' AND ordinal_position = 2"
SENT = {
    "Metabase": {
        "SELECT tablename AS table, pg_catalog.has_any_column_privilege(user, '\"' || tablename || '\"',"
        " 'select') AS select, has_table_privilege(current_user, tablename, 'update') AS update"
        " FROM pg_catalog.pg_tables WHERE tablename = 'visits'": [("visits", True, False)],
        "SELECT format('\"%s\".\"%s\"', udt_schema, udt_name), col_description(CAST(CAST(format('%I.%I',"
        f" table_schema, table_name) AS regclass) AS oid), ordinal_position) {OF_OFFERS}"
        " AND c.table_schema !~ '^information_schema|pg_'": [('"pg_catalog"."date"', None)],
        "SELECT 1 FROM pg_constraint k JOIN pg_attribute a ON a.attnum = ANY(k.conkey)"
        " WHERE k.contype = 'f'::char": [],
        'SELECT TRUE AS "_" FROM "public"."visits" WHERE 1 <> 1 LIMIT 0': [],
        'SELECT COUNT(*) FROM "public"."offers" WHERE CAST(DATE_TRUNC(\'week\', "public"."offers"."day"'
        " + INTERVAL '1 day') + INTERVAL '-1 day' AS date) = '2024-01-28'": [(1,)],
    },
    "Npgsql": {
        "SELECT proname FROM pg_type t JOIN pg_proc p ON p.oid = typreceive WHERE typname = '_int4'": [
            ("array_recv",)
        ],
        "SELECT count(*) FROM pg_type t LEFT JOIN pg_proc p ON t.typreceive = p.oid WHERE p.oid IS NULL": [
            (0,)
        ],
        "SELECT CASE WHEN typtype = 'm' THEN (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)"
        " ELSE typelem END FROM pg_type t WHERE typname = '_date'": [(1082,)],
        'select "_"."name" from (select "name" from "public"."offers" "$Table") "_" where "_"."name" = \'a\''
        " limit 1000001": [("a",)],
    },
    "ADBC": {
        "SELECT typreceive::text FROM pg_type WHERE typname = 'date' AND typreceive != 0": [("date_recv",)],
        "SELECT typsend, typinput = 'boolin'::regproc, typoutput::oid::regproc FROM pg_type WHERE oid = 16": [
            ("boolsend", True, "boolout")
        ],
    },
    "Grafana": {
        "SELECT current_setting('server_version_num')::int / 100": [(1500,)],
        "SELECT quote_ident('day'), quote_ident('order'), quote_ident('A')": [("day", '"order"', '"A"')],
        "SELECT s[1] FROM string_to_array('a,b', ',') s": [("a",)],
        "SELECT trim(parts[n]) FROM generate_series(array_lower(string_to_array('a, b', ','), 1), 2) AS n,"
        " string_to_array('a, b', ',') parts ORDER BY 1": [("a",), ("b",)],
        'SELECT array_length(parse_ident(\'A."b.""C"\'), 1), (parse_ident(\'A."b.""C"\'))[2]': [(2, 'b."C')],
        'SELECT floor(extract(epoch from "at") / 3600) * 3600 FROM offers'
        " WHERE \"at\" BETWEEN '2024-01-31T08:00:00.123Z' AND '2024-02-01T00:00:00Z'": [(1706688000,)],
    },
    "DBeaver": {
        "SELECT nspname FROM pg_namespace WHERE nspname <> ALL('{pg_catalog,information_schema}')": [
            ("public",)
        ],
        "SELECT current_schema(), session_user = user": [("public", True)],
        "SELECT reltype FROM pg_catalog.pg_class WHERE 1 <> 1 LIMIT 1": [],
        "SELECT relkind, pg_catalog.pg_get_partkeydef(c.oid), pg_indexes_size(c.oid) FROM pg_class c"
        " WHERE relname = 'visits' AND relkind NOT IN ('i', 'I', 'c')": [("r", None, None)],
        "SELECT format_type(nullif(typbasetype, 0), typtypmod) FROM pg_type WHERE oid = 20": [(None,)],
    },
    "pgcli": {
        "SELECT proargtypes::regtype[] FROM pg_proc WHERE prorettype::regtype = 'trigger'::regtype": [],
        "SELECT '{20,25}'::oid[]::regtype[]::text[]": [(["bigint", "text"],)],
        "SELECT atttypid::regtype::text FROM pg_attribute WHERE attname = 'day'": [("date",)],
    },
}


@pytest.mark.parametrize("tool", SENT)
def test_what_a_tool_sends_is_answered_for_free(db, door, tool):
    for sql, rows in SENT[tool].items():
        assert db.execute(sql).fetchall() == rows, sql
    assert door.charges == []


def test_the_reset_of_npgsql_gets_just_the_replies_that_it_counts(door):
    reset = "SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *;"
    reset += " SELECT pg_advisory_unlock_all(); DISCARD SEQUENCES; DISCARD TEMP"
    with BareClient(door) as client:
        replies = client.log_in().send(frame(b"Q", reset))
    assert kinds(replies) == "CCCCTDCCCZ" and len(replies) == 10


def test_a_session_cannot_become_someone_else(db):
    for sql in ("SET SESSION AUTHORIZATION hushql", "SET ROLE hushql"):
        with pytest.raises(psycopg.Error):
            db.execute(sql)


def test_set_config_sets_only_when_it_is_executed(db, door):
    with BareClient(door) as client:
        bound = parse("SELECT set_config('application_name', 'x', false)"), bind()
        assert kinds(client.log_in().send(*bound, SYNC)) == "12Z"
        assert kinds(client.send(*bound, execute(), SYNC)) == "12DCSZ"  # S reports the new name.
    assert db.execute("SELECT set_config(%s, %s, %s)", ["application_name", "x", False]).fetchone() == ("x",)
    with pytest.raises(psycopg.NotSupportedError):
        db.execute("SELECT set_config('application_name', 'y', false) WHERE FALSE")
    assert db.execute("SHOW application_name").fetchone() == ("x",)


@pytest.mark.parametrize("source", ["", "FROM pg_class"])
def test_what_the_planner_refuses_does_not_get_another_meaning_in_the_catalog(db, source):
    with pytest.raises(psycopg.Error):
        db.execute(f"SELECT to_char(DATE '1997-03-09', 'RM') {source}")


def test_a_breakdown_is_modelled_once_the_session_asks_for_it(tmp_path):
    rows = [{"pid": n, "day": date(2024, 1, 5), "a": n % 2 == 0, "b": n % 3 == 0} for n in range(600)]
    rollups = {key: f"sql: 'SELECT {key}, COUNT(*) FROM visits GROUP BY ALL'" for key in "ab"}
    sql = "SELECT COUNT(*) FROM visits WHERE a AND b"
    with make_visits(tmp_path, rows, rollups) as data:
        data.seal(date(2024, 3, 1))
        with open_door(data) as door, door.for_new_analyst(10**6).connect() as db:
            with pytest.raises(psycopg.NotSupportedError, match="no rollup covers") as refusal:
                db.execute(sql)
            assert "`approximate`" in refusal.value.diag.message_hint
            db.execute("SET hushql.approximate = on")
            assert db.execute(sql).fetchone()[0] == pytest.approx(100, abs=5)
