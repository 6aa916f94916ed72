"""Postgres's system functions that need only their arguments, as macros for DuckDB."""

import re

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.catalog.contents import OWNER

_NO_TEXT = "CAST(NULL AS VARCHAR)"
_MAY_READ = (
    "regexp_matches(lower(coalesce(_d::VARCHAR, _c::VARCHAR, _b::VARCHAR)), 'select|usage|connect|execute')"
)
_SPELLINGS = " ".join(f"WHEN {type.oid} THEN '{type.spelling}'" for type in pg.TYPES.values())
_RESERVED = ", ".join(f"'{word}'" for word in sorted({"user", *DuckDB.Generator.RESERVED_KEYWORDS}))
"""DuckDB took its reserved words from Postgres."""
_COMMENT = '(SELECT max(description) FROM "pg_catalog.pg_description" WHERE objoid = _a AND objsubid = {})'

# The dataset has no indexes, constraints, defaults, views or functions, so there are none to describe.
MACROS = {
    **{f"pg_{kind}_is_visible": "TRUE" for kind in ("table", "type", "function", "collation", "opclass")},
    **{
        f"has_{kind}_privilege": _MAY_READ
        for kind in ("table", "schema", "database", "column", "any_column", "function", "type", "sequence")
    },
    **{
        f"pg_get_{kind}": _NO_TEXT
        for kind in (
            *("expr", "indexdef", "constraintdef", "viewdef", "triggerdef", "ruledef", "partkeydef"),
            *("serial_sequence", "statisticsobjdef_columns", "function_result", "function_arguments"),
            *("function_identity_arguments", "functiondef", "partition_constraintdef", "statisticsobjdef"),
        )
    },
    # Sizes would tell of row counts, which are private.
    **{
        f"pg_{kind}_size": "CAST(NULL AS BIGINT)"
        for kind in ("table", "relation", "total_relation", "database", "indexes", "tablespace")
    },
    "pg_stat_get_numscans": "CAST(NULL AS BIGINT)",
    "pg_size_pretty": _NO_TEXT,
    "shobj_description": _NO_TEXT,
    "obj_description": _COMMENT.format(0),
    "col_description": _COMMENT.format("_b"),
    "pg_get_userbyid": f"'{OWNER}'",
    "pg_encoding_to_char": "'UTF8'",
    "pg_client_encoding": "'UTF8'",
    "getdatabaseencoding": "'UTF8'",
    "pg_is_in_recovery": "FALSE",
    "pg_relation_is_publishable": "FALSE",
    "now": "CAST(now() AS TIMESTAMP)",
    "pg_backend_pid": "0",
    "pg_my_temp_schema": "0",
    "pg_has_role": "FALSE",
    "pg_is_other_temp_schema": "FALSE",
    "pg_advisory_unlock_all": "''",  # Pools call it as they take a connection back. None holds a lock.
    "pg_tablespace_location": "''",
    "parse_ident": r"""[CASE WHEN part[1] = '"' THEN replace(part[2:-2], '""', '"') ELSE lower(part) END
        FOR part IN regexp_extract_all(_a, '"(?:[^"]|"")+"|[^."\s]+')]""",
    "regtype_array": f"[CASE item {_SPELLINGS} END FOR item IN _a::BIGINT[]]",
    "array_upper": "nullif(len(_a), 0)",
    "array_lower": "CASE WHEN len(_a) > 0 THEN 1 END",
    "quote_ident": f"""CASE WHEN regexp_full_match(_a, '[a-z_][a-z0-9_]*') AND _a NOT IN ({_RESERVED}) THEN _a
        ELSE '"' || replace(_a, '"', '""') || '"' END""",
    "quote_literal": "chr(39) || replace(_a::VARCHAR, chr(39), repeat(chr(39), 2)) || chr(39)",
    "_pg_expandarray": "{'x': CAST(NULL AS BIGINT), 'n': CAST(NULL AS INTEGER)}",
    "format_type": f"""CASE _a::BIGINT {_SPELLINGS} END || CASE WHEN _a = {pg.NUMERIC.oid} AND _b >= 4
        THEN '(' || ((_b - 4) >> 16) || ',' || ((_b - 4) & 65535) || ')' ELSE '' END""",
}
_MACRO_PREFIX = "hushql_"


def call(name: str, *args: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(args))


def macros_for(sql: str) -> list[str]:
    used = set(re.findall(rf"{_MACRO_PREFIX}(\w+)\(", sql.lower()))
    return [
        f"CREATE TEMP MACRO {_MACRO_PREFIX}{name}(_a, _b, _c, _d) AS {body}"
        for name, body in MACROS.items()
        if name in used
    ]


def macro(name: str, *args: exp.Expr) -> exp.Expr:
    return call(_MACRO_PREFIX + name, *[*args, *(exp.null() for _ in range(4))][:4])
