"""Postgres's system functions and object-identifier types, for catalog queries."""

import re
from collections.abc import Mapping
from typing import Any

from sqlglot import exp

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.catalog.contents import NAMESPACES, PROCEDURES, Viewer
from gateway.doors.postgres.catalog.macros import MACROS, call, macro
from gateway.doors.postgres.catalog.relations import PROCEDURE_COLUMNS, RELATIONS
from gateway.doors.postgres.errors import PgError
from gateway.doors.postgres.settings import SERVER_VERSION

Change = tuple[str, str | None, bool]
"""A setting's name, its new value, and whether that lasts only for the transaction."""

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
_NAMES = {
    exp.CurrentVersion: "version",
    exp.CurrentTimestamp: "now",
    exp.CurrentUser: "current_user",
    exp.CurrentCatalog: "current_catalog",
}
_PLAIN_TYPES = {
    "oid": "UINT",
    "oid_array": "UINT[]",
    "xid": "BIGINT",
    **dict.fromkeys(("name", "char", "regprocedure", "bpchar", "text"), "TEXT"),
    "int2vector": "BIGINT[]",
    "oidvector": "BIGINT[]",
}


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
        or (name in MACROS and name != "now")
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


def _format(template: str, args: list[exp.Expr]) -> exp.Expr:
    text: exp.Expr = exp.Literal.string("")
    for part in re.split("(%.)", template):
        piece: exp.Expr = exp.Literal.string(part.replace("%%", "%"))
        if part == "%I":
            piece = macro("quote_ident", args.pop(0))
        elif part == "%s":
            piece = call("concat", args.pop(0))
        elif part.startswith("%") and part != "%%":
            raise PgError("0A000", "In a catalog query, format takes only %s and %I.")
        text = exp.DPipe(this=text, expression=piece)
    return exp.paren(text)


def _lookup(key: exp.Expr, table: Mapping[Any, Any]) -> exp.Expr:
    """Not a CASE, which DuckDB would give a copy of the key for each entry."""
    keys, values = (exp.Array(expressions=[*map(exp.convert, part)]) for part in (table, table.values()))
    return call("map_extract_value", call("map", keys, values), key)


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
            user = exp.Literal.string(self._constants["current_user"])
            return exp.alias_(user, node.name, quoted=True) if isinstance(node.parent, exp.Select) else user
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
        if name in MACROS:
            return macro(name, *args)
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
        value: exp.Expr = node.this
        kind = _target(node)
        if kind in self._oids:
            return self._identifier(node, kind)
        if kind == "regtype_array":
            return macro(kind, value)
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
        return call(
            "coalesce",
            exp.TryCast(this=value.copy(), to=exp.DataType.build("BIGINT")),
            _lookup(name, self._oids[kind]),
        )

    def _oid(self, kind: str, written: str) -> int | None:
        if written.isdecimal():
            return int(written)
        name = re.sub(r"^(public|pg_catalog)\.", "", written.replace('"', "").lower())
        return {known.lower(): oid for known, oid in self._oids[kind].items()}.get(name)
