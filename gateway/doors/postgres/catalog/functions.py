"""Postgres's system functions and object-identifier types, for catalog queries."""

import re
from collections.abc import Mapping
from typing import Any

from sqlglot import exp

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.catalog.contents import NAMESPACES, OWNER, Viewer
from gateway.doors.postgres.catalog.relations import RELATIONS
from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.settings import SERVER_VERSION

_NO_TEXT = "CAST(NULL AS VARCHAR)"
_MAY_READ = "regexp_matches(lower(coalesce(_c::VARCHAR, _b::VARCHAR)), 'select|usage|connect')"
_SPELLINGS = " ".join(f"WHEN {type.oid} THEN '{type.spelling}'" for type in pg.TYPES.values())
_COMMENT = '(SELECT max(description) FROM "pg_catalog.pg_description" WHERE objoid = _a AND objsubid = {})'

# The dataset has no indexes, constraints, defaults, views or functions, so there are none to describe.
_BODIES = {
    **{f"pg_{kind}_is_visible": "TRUE" for kind in ("table", "type", "function", "collation", "opclass")},
    **{
        f"has_{kind}_privilege": _MAY_READ for kind in ("table", "schema", "database", "column", "any_column")
    },
    **{
        f"pg_get_{kind}": _NO_TEXT
        for kind in (
            *("expr", "indexdef", "constraintdef", "viewdef", "triggerdef", "ruledef", "partkeydef"),
            *("serial_sequence", "statisticsobjdef_columns", "function_result", "function_arguments"),
        )
    },
    # Sizes would tell of row counts, which are private.
    **{
        f"pg_{kind}_size": "CAST(NULL AS BIGINT)"
        for kind in ("table", "relation", "total_relation", "database")
    },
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
    "array_upper": "nullif(len(_a), 0)",
    "array_lower": "CASE WHEN len(_a) > 0 THEN 1 END",
    "quote_ident": """CASE WHEN regexp_full_match(_a, '[a-z_][a-z0-9_]*') THEN _a
        ELSE '"' || replace(_a, '"', '""') || '"' END""",
    "_pg_expandarray": "{'x': CAST(NULL AS BIGINT), 'n': CAST(NULL AS INTEGER)}",
    "format_type": f"""CASE _a::BIGINT {_SPELLINGS} END || CASE WHEN _a = {pg.NUMERIC.oid} AND _b >= 4
        THEN '(' || ((_b - 4) >> 16) || ',' || ((_b - 4) & 65535) || ')' ELSE '' END""",
}
TABLE_FUNCTIONS = {"pg_get_keywords": "SELECT keyword_name AS word FROM duckdb_keywords()"}
_MACRO_PREFIX = "hushql_"
_NAMES = {
    exp.CurrentVersion: "version",
    exp.CurrentTimestamp: "now",
    exp.CurrentUser: "current_user",
    exp.CurrentCatalog: "current_catalog",
}
_PLAIN_TYPES = {
    **dict.fromkeys(("oid", "xid"), "BIGINT"),
    **dict.fromkeys(("name", "char", "regproc", "regprocedure", "bpchar"), "TEXT"),
    "int2vector": "BIGINT[]",
    "oidvector": "BIGINT[]",
}


def call(name: str, *args: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(args))


def function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return _NAMES.get(type(node)) or node.sql_name().lower() if isinstance(node, exp.Func) else ""


def macros_for(sql: str) -> list[str]:
    used = set(re.findall(rf"{_MACRO_PREFIX}(\w+)\(", sql.lower()))
    return [
        f"CREATE TEMP MACRO {_MACRO_PREFIX}{name}(_a, _b, _c) AS {body}"
        for name, body in _BODIES.items()
        if name in used
    ]


def _format(template: str, args: list[exp.Expr]) -> exp.Expr:
    text: exp.Expr = exp.Literal.string("")
    for part in re.split("(%.)", template):
        piece: exp.Expr = exp.Literal.string(part.replace("%%", "%"))
        if part == "%I":
            piece = call(f"{_MACRO_PREFIX}quote_ident", args.pop(0), exp.null(), exp.null())
        elif part == "%s":
            piece = call("concat", args.pop(0))
        elif part.startswith("%") and part != "%%":
            raise PgError("0A000", "In a catalog query, format takes only %s and %I.")
        text = exp.DPipe(this=text, expression=piece)
    return exp.paren(text)


def _lookup(key: exp.Expr, table: Mapping[Any, Any]) -> exp.Expr:
    return exp.Case(
        this=key, ifs=[exp.If(this=exp.convert(k), true=exp.convert(v)) for k, v in table.items()]
    )


class Functions:
    def __init__(self, viewer: Viewer) -> None:
        self._settings = viewer.settings
        self._constants = {
            "version": f"PostgreSQL {SERVER_VERSION} (hushql)",
            **dict.fromkeys(("current_user", "session_user", "current_role"), viewer.user),
            **dict.fromkeys(("current_database", "current_catalog"), viewer.database),
            "current_schema": "public",
        }
        system = {
            name.partition(".")[2]: relation.oid for name, relation in RELATIONS.items() if "pg_" in name
        }
        self._oids = {
            "regclass": system | viewer.table_oids,
            "regnamespace": NAMESPACES,
            "regtype": {name: type.oid for type in pg.TYPES.values() for name in (type.spelling, type.name)},
        }

    def rewrite(self, node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, exp.Cast):
            return self._cast(node)
        name = function_name(node)
        args = list(node.iter_expressions()) if name else []
        if name in self._constants:
            return exp.Literal.string(self._constants[name])
        if isinstance(node, exp.Column) and node.sql() == "user":
            return exp.Literal.string(self._constants["current_user"])
        if name == "format" and args[0].is_string:
            return _format(args[0].name, args[1:])
        if name == "current_schemas":
            implicit = ["pg_catalog"] if args[0] == exp.true() else []
            return exp.Array(expressions=[exp.Literal.string(each) for each in [*implicit, "public"]])
        if name == "current_setting":
            if args[0].name.lower() not in self._settings and args[1:] != [exp.true()]:
                raise PgError("42704", f"There is no setting {args[0].name[:63]}.", "SHOW ALL lists them.")
            return exp.cast(exp.convert(self._settings.get(args[0].name.lower())), "TEXT")
        if name == "set_config":
            raise PgError("0A000", "set_config is not supported.", "Use SET.")
        if name.startswith("to_") and name[3:] in self._oids:
            return exp.cast(exp.convert(self._oid(name[3:], args[0].name)), "BIGINT")
        if name in _BODIES:
            return call(_MACRO_PREFIX + name, *[*args, exp.null(), exp.null(), exp.null()][:3])
        return call("json_object", *args) if name == "json_build_object" else None

    def _cast(self, node: exp.Cast) -> exp.Expr | None:
        value, kind = node.this, node.to.sql("postgres").lower().replace('"', "").removeprefix("pg_catalog.")
        if kind in self._oids:
            return self._identifier(node, kind)
        if kind == "regproc" and value.is_string:
            return exp.Literal.string(value.name.removeprefix("pg_catalog."))
        if plain := _PLAIN_TYPES.get(kind.removesuffix("[]")):
            node.set("to", exp.DataType.build(plain + ("[]" if kind.endswith("[]") else "")))
        if value.is_string and node.to.is_type(exp.DType.ARRAY):
            value.replace(exp.Literal.string(f"[{value.name.strip('{}')}]"))
        return None

    def _identifier(self, node: exp.Cast, kind: str) -> exp.Expr:
        """Rewrites a cast to regclass or the like: as a name where it is printed, and else as a number."""
        value: exp.Expr = node.this
        while isinstance(value, exp.Cast) and value.this.is_string:
            value = value.this
        if value.is_string:
            if (oid := self._oid(kind, value.name)) is None:
                raise PgError(
                    "42P01" if kind == "regclass" else "42704", f"{value.name[:63]} does not exist."
                )
            value = exp.Literal.number(oid)
        elif value.find(exp.DPipe) or function_name(value) == f"{_MACRO_PREFIX}quote_ident":
            unquoted = call("regexp_replace", value, *map(exp.Literal.string, (r'"|^"?public"?\.', "", "g")))
            value = _lookup(unquoted, self._oids[kind])
        parent = node.parent
        printed = parent.to.is_type(*exp.DataType.TEXT_TYPES) if isinstance(parent, exp.Cast) else False
        if not (printed or isinstance(parent, exp.Alias)):
            return value
        return _lookup(value, {oid: name for name, oid in reversed(self._oids[kind].items())})

    def _oid(self, kind: str, written: str) -> int | None:
        if written.isdecimal():
            return int(written)
        name = re.sub(r"^(public|pg_catalog)\.", "", written.replace('"', "").lower())
        return {known.lower(): oid for known, oid in self._oids[kind].items()}.get(name)
