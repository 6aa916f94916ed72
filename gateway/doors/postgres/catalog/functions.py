"""Postgres's system functions and object-identifier types, for catalog queries."""

import re
from collections.abc import Mapping
from typing import Any

from sqlglot import exp

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.catalog.contents import NAMESPACES, OWNER, PROCEDURES, Viewer
from gateway.doors.postgres.catalog.relations import PROCEDURE_COLUMNS, RELATIONS
from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.settings import SERVER_VERSION

Change = tuple[str, str | None, bool]
"""A setting's name, its new value, and whether that lasts only for the transaction."""

_NO_TEXT = "CAST(NULL AS VARCHAR)"
_MAY_READ = (
    "regexp_matches(lower(coalesce(_d::VARCHAR, _c::VARCHAR, _b::VARCHAR)), 'select|usage|connect|execute')"
)
_SPELLINGS = " ".join(f"WHEN {type.oid} THEN '{type.spelling}'" for type in pg.TYPES.values())
_COMMENT = '(SELECT max(description) FROM "pg_catalog.pg_description" WHERE objoid = _a AND objsubid = {})'

# The dataset has no indexes, constraints, defaults, views or functions, so there are none to describe.
_BODIES = {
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
    "quote_ident": """CASE WHEN regexp_full_match(_a, '[a-z_][a-z0-9_]*') THEN _a
        ELSE '"' || replace(_a, '"', '""') || '"' END""",
    "quote_literal": "chr(39) || replace(_a::VARCHAR, chr(39), repeat(chr(39), 2)) || chr(39)",
    "_pg_expandarray": "{'x': CAST(NULL AS BIGINT), 'n': CAST(NULL AS INTEGER)}",
    "format_type": f"""CASE _a::BIGINT {_SPELLINGS} END || CASE WHEN _a = {pg.NUMERIC.oid} AND _b >= 4
        THEN '(' || ((_b - 4) >> 16) || ',' || ((_b - 4) & 65535) || ')' ELSE '' END""",
}
TABLE_FUNCTIONS = {
    "pg_get_keywords": "SELECT keyword_name AS word FROM duckdb_keywords()",
}
ONE_ROW_FUNCTIONS = (
    "string_to_array",
    "parse_ident",
    "current_schemas",
    "current_schema",
    "current_database",
    "current_setting",
    "version",
)
"""Scalar functions that clients put in FROM."""
_OF_THE_SESSION = re.compile(
    r"version|current_(user|role|database|catalog|schemas?|setting)|session_user|set_config|to_reg\w+|pg_\w+"
)
_PSEUDO_TYPES = {"-": 0, "record": 2249, "void": 2278, "trigger": 2279, "event_trigger": 3838}
_MACRO_PREFIX = "hushql_"
_NAMES = {
    exp.CurrentVersion: "version",
    exp.CurrentTimestamp: "now",
    exp.CurrentUser: "current_user",
    exp.CurrentCatalog: "current_catalog",
}
_PLAIN_TYPES = {
    "oid": "UINT",
    "xid": "BIGINT",
    **dict.fromkeys(("name", "char", "regprocedure", "bpchar"), "TEXT"),
    "int2vector": "BIGINT[]",
    "oidvector": "BIGINT[]",
}


def call(name: str, *args: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=list(args))


def function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return _NAMES.get(type(node)) or node.sql_name().lower() if isinstance(node, exp.Func) else ""


def is_about_the_server(node: exp.Expr) -> bool:
    if isinstance(node, exp.Cast):
        return _target(node).startswith(("reg", "oid", "name", "xid"))
    name = function_name(node)
    in_from = name in ONE_ROW_FUNCTIONS and isinstance(node.parent, exp.Table)
    return (
        bool(_OF_THE_SESSION.fullmatch(name))
        or (name in _BODIES and name != "now")
        or in_from
        or _is_user(node)
    )


def _is_user(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and node.sql().lower() in ("user", "current_role")


def _is_null(node: exp.Expr) -> bool:
    return isinstance(node.this if isinstance(node, exp.Cast) else node, exp.Null)


def _target(cast: exp.Cast) -> str:
    return cast.to.sql("postgres").lower().replace('"', "").removeprefix("pg_catalog.")


def _is_procedure(node: exp.Expr) -> bool:
    """A regproc is held as its name, and stands for its OID beside a number."""
    return bool(node.meta.get("regproc")) or (isinstance(node, exp.Column) and node.name in PROCEDURE_COLUMNS)


def _procedure_oid(node: exp.Expr) -> exp.Expr:
    return _lookup(node, {"-": 0} | PROCEDURES) if _is_procedure(node) else node


def macros_for(sql: str) -> list[str]:
    used = set(re.findall(rf"{_MACRO_PREFIX}(\w+)\(", sql.lower()))
    return [
        f"CREATE TEMP MACRO {_MACRO_PREFIX}{name}(_a, _b, _c, _d) AS {body}"
        for name, body in _BODIES.items()
        if name in used
    ]


def _macro(name: str, *args: exp.Expr) -> exp.Expr:
    return call(_MACRO_PREFIX + name, *[*args, *(exp.null() for _ in range(4))][:4])


def _format(template: str, args: list[exp.Expr]) -> exp.Expr:
    text: exp.Expr = exp.Literal.string("")
    for part in re.split("(%.)", template):
        piece: exp.Expr = exp.Literal.string(part.replace("%%", "%"))
        if part == "%I":
            piece = _macro("quote_ident", args.pop(0))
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
        self.changes: list[Change] = []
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
            "regtype": {name: type.oid for type in pg.TYPES.values() for name in (type.spelling, type.name)}
            | _PSEUDO_TYPES,
        }

    def rewrite(self, node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, exp.Cast):
            return self._cast(node)
        if isinstance(node, exp.EQ | exp.NEQ | exp.GT | exp.LT):
            if any(not (_is_procedure(side) or side.is_string) for side in (node.left, node.right)):
                node.set("this", _procedure_oid(node.left))
                node.set("expression", _procedure_oid(node.right))
            return None
        name = function_name(node)
        args = list(node.iter_expressions()) if name else []
        if name in self._constants:
            return exp.Literal.string(self._constants[name])
        if _is_user(node):
            return exp.Literal.string(self._constants["current_user"])
        if name == "format" and args[0].is_string:
            return _format(args[0].name, args[1:])
        if name == "current_schemas":
            implicit = ["pg_catalog"] if args[0] == exp.true() else []
            return exp.Array(expressions=[exp.Literal.string(each) for each in [*implicit, "public"]])
        if name == "current_setting":
            if args[0].is_string and args[0].name.lower() not in self._settings and args[1:] != [exp.true()]:
                raise PgError("42704", f"There is no setting {args[0].name[:63]}.", "SHOW ALL lists them.")
            return _lookup(call("lower", args[0]), self._settings)
        if name == "set_config":
            return self._set_config(node, *args)
        if name.startswith("to_") and name[3:] in self._oids:
            return exp.cast(self._find(name[3:], args[0]), "UINT")
        if name in _BODIES:
            return _macro(name, *args)
        return call("json_object", *args) if name == "json_build_object" else None

    def _set_config(self, node: exp.Expr, name: exp.Expr, value: exp.Expr, local: exp.Expr) -> exp.Expr:
        """Only where it runs exactly once. What decides spending is left to SET, where a reader sees it."""
        select = node.parent.parent if node.parent else None
        once = select is node.root() and {clause for clause, given in select.args.items() if given} == {
            "expressions"
        }
        plain = all(arg.is_string or _is_null(arg) for arg in (name, value))
        if not (
            once and plain and (isinstance(local, exp.Boolean) or _is_null(local))
        ) or name.name.lower().startswith("hushql"):
            raise PgError("0A000", "set_config is not supported here.", "Use SET.")
        if name.is_string:
            self.changes.append(
                (name.name.lower(), value.name if value.is_string else None, local == exp.true())
            )
        return exp.cast(value, "TEXT")

    def _cast(self, node: exp.Cast) -> exp.Expr | None:
        value, kind = node.this, _target(node)
        if kind in self._oids:
            return self._identifier(node, kind)
        if kind == "regtype_array":
            return _macro(kind, value)
        if kind == "regproc":
            if value.is_string:
                value = exp.Literal.string(value.name.removeprefix("pg_catalog."))
            elif not _is_procedure(value):
                value = _lookup(value, {0: "-"} | {oid: name for name, oid in PROCEDURES.items()})
            value.meta["regproc"] = True
            return value
        if kind == "oid" or node.to.is_type(*exp.DataType.INTEGER_TYPES):
            node.set("this", _procedure_oid(value))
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
        else:
            value = exp.cast(self._find(kind, value), "UINT")
        parent = node.parent
        printed = parent.to.is_type(*exp.DataType.TEXT_TYPES) if isinstance(parent, exp.Cast) else False
        if not (printed or isinstance(parent, exp.Alias)):
            return value
        return _lookup(value, {oid: name for name, oid in reversed(self._oids[kind].items())})

    def _find(self, kind: str, value: exp.Expr) -> exp.Expr:
        """The OID that a value holds or names, or NULL."""
        if value.is_string:
            return exp.convert(self._oid(kind, value.name))
        unquoted = map(exp.Literal.string, (r'"|^"?public"?\.', "", "g"))
        name = call("regexp_replace", exp.cast(value, "TEXT"), *unquoted)
        return call("coalesce", call("try", exp.cast(value, "BIGINT")), _lookup(name, self._oids[kind]))

    def _oid(self, kind: str, written: str) -> int | None:
        if written.isdecimal():
            return int(written)
        name = re.sub(r"^(public|pg_catalog)\.", "", written.replace('"', "").lower())
        return {known.lower(): oid for known, oid in self._oids[kind].items()}.get(name)
