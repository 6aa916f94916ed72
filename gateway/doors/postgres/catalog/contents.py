"""The rows of the catalog. They come from the session, and `Dataset.schema`, which is public."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gateway.doors.postgres import values as pg
from gateway.doors.postgres.catalog.relations import Row
from gateway.doors.postgres.settings import SPELLINGS
from gateway.doors.postgres.values import Field

NAMESPACES = {"pg_catalog": 11, "public": 2200, "information_schema": 13000}
OWNER, OWNER_OID = "hushql", 10
_FIRST_TABLE_OID = 16384
_PG_CLASS, _HEAP, _UTF8 = 1259, 2, 6
_INTERNAL_LANGUAGE, _FIRST_PROCEDURE_OID = 12, 5000
_TYPE_PROCEDURES = {"typinput": "in", "typoutput": "out", "typreceive": "recv", "typsend": "send"}

Entry = tuple[str, Row]


def _procedures(type: pg.PgType) -> dict[str, str]:
    """Drivers know a type by these names, some of which have an underscore."""
    stem = "array" if type.element else type.name
    apart = type.element or type.category in "DTU" or type == pg.NUMERIC
    return {column: stem + "_" * bool(apart) + job for column, job in _TYPE_PROCEDURES.items()}


_PROCEDURE_NAMES = sorted({name for type in pg.TYPES.values() for name in _procedures(type).values()})
PROCEDURES = {name: oid for oid, name in enumerate(_PROCEDURE_NAMES, _FIRST_PROCEDURE_OID)}


@dataclass(frozen=True)
class Viewer:
    user: str
    database: str
    settings: Mapping[str, str]
    schema: Mapping[str, Any]

    @property
    def table_oids(self) -> dict[str, int]:
        return {table["name"]: oid for oid, table in enumerate(self.schema["tables"], _FIRST_TABLE_OID)}


def entries(viewer: Viewer) -> Iterator[Entry]:
    """Each row, with the name of its relation."""
    yield from _server(viewer)
    yield from _types()
    for table, oid in zip(viewer.schema["tables"], viewer.table_oids.values(), strict=True):
        yield from _table(table, oid, viewer.database)


def _server(viewer: Viewer) -> Iterator[Entry]:
    for name, oid in NAMESPACES.items():
        yield "pg_catalog.pg_namespace", {"oid": oid, "nspname": name, "nspowner": OWNER_OID}
        yield (
            "information_schema.schemata",
            {"catalog_name": viewer.database, "schema_name": name, "schema_owner": OWNER},
        )
    for oid, name in enumerate(dict.fromkeys((OWNER, viewer.user)), OWNER_OID):
        login = {"rolcanlogin": name == viewer.user, "rolinherit": True, "rolconnlimit": -1}
        yield "pg_catalog.pg_roles", {"oid": oid, "rolname": name} | login
        yield "pg_catalog.pg_user", {"usesysid": oid, "usename": name}
    for name, value in viewer.settings.items():
        yield "pg_catalog.pg_settings", {"name": SPELLINGS.get(name, name), "setting": value}
    database = {"oid": 5, "datname": viewer.database, "datdba": OWNER_OID, "datallowconn": True}
    locale = {"encoding": _UTF8, "datcollate": "C", "datctype": "C", "datlocprovider": "c"}
    yield "pg_catalog.pg_database", database | locale | {"datconnlimit": -1, "dattablespace": 1663}
    yield "pg_catalog.pg_tablespace", {"oid": 1663, "spcname": "pg_default", "spcowner": OWNER_OID}
    yield "pg_catalog.pg_am", {"oid": _HEAP, "amname": "heap", "amtype": "t"}
    yield "pg_catalog.pg_timezone_names", {"name": "UTC", "abbrev": "UTC", "utc_offset": "00:00:00"}
    yield "information_schema.character_sets", {"character_set_name": "UTF8"}


def _types() -> Iterator[Entry]:
    for type in pg.TYPES.values():
        row = {
            "oid": type.oid,
            "typname": type.name,
            "typnamespace": NAMESPACES["pg_catalog"],
            "typowner": OWNER_OID,
            "typlen": type.size,
            "typtype": "b",
            "typcategory": type.category,
            "typisdefined": True,
            "typdelim": ",",
            "typelem": type.element.oid if type.element else 0,
            "typarray": type.array_oid,
            "typalign": "i",
            "typstorage": "x" if type.size < 0 else "p",
            "typtypmod": -1,
        }
        yield "pg_catalog.pg_type", row | _procedures(type)
    place = {"pronamespace": NAMESPACES["pg_catalog"], "proowner": OWNER_OID, "prolang": _INTERNAL_LANGUAGE}
    for name, oid in PROCEDURES.items():
        yield "pg_catalog.pg_proc", {"oid": oid, "proname": name, "prosrc": name, "prokind": "f"} | place
    yield "pg_catalog.pg_language", {"oid": _INTERNAL_LANGUAGE, "lanname": "internal", "lanowner": OWNER_OID}


def _table(table: Mapping[str, Any], oid: int, database: str) -> Iterator[Entry]:
    name = table["name"]
    row = {
        "oid": oid,
        "relname": name,
        "relnamespace": NAMESPACES["public"],
        "relowner": OWNER_OID,
        "relam": _HEAP,
        "relkind": "r",
        "relpersistence": "p",
        "relreplident": "d",
        "relispopulated": True,
        "relnatts": len(table["columns"]),
        "reltuples": -1,  # Postgres's "not known". Row counts are private.
    }
    yield "pg_catalog.pg_class", row
    yield "pg_catalog.pg_tables", {"schemaname": "public", "tablename": name, "tableowner": OWNER}
    place = {"table_catalog": database, "table_schema": "public", "table_name": name}
    yield "information_schema.tables", place | {"table_type": "BASE TABLE", "is_insertable_into": "NO"}
    grant = {"grantor": OWNER, "grantee": "PUBLIC", "privilege_type": "SELECT", "is_grantable": "NO"}
    yield "information_schema.table_privileges", place | grant
    yield _comment(
        oid, 0, "Public: exact and free." if table["public"] else "Private: aggregates only, with noise."
    )
    for number, column in enumerate(table["columns"], 1):
        field = Field.of(column["name"], column["type"])
        yield "pg_catalog.pg_attribute", _attribute(field, oid, number)
        yield "information_schema.columns", place | _standard_column(field, number, database)
        if column["name"] == table["unit"]:
            yield _comment(oid, number, "Identifies the person.")


def _comment(oid: int, column: int, text: str) -> Entry:
    row = {"objoid": oid, "classoid": _PG_CLASS, "objsubid": column, "description": text}
    return "pg_catalog.pg_description", row


def _attribute(field: Field, table_oid: int, number: int) -> Row:
    return {
        "attrelid": table_oid,
        "attname": field.name,
        "attnum": number,
        "atttypid": field.type.oid,
        "attlen": field.type.size,
        "atttypmod": field.modifier,
        "attstorage": "p",
        "attstattarget": -1,
        "attislocal": True,
    }


def _standard_column(field: Field, number: int, database: str) -> dict[str, Any]:
    in_bits = {pg.INT8: (64, 0), pg.FLOAT8: (53, None)}.get(field.type)
    precision, scale = in_bits or field.digits_and_scale or (None, None)
    return {
        "column_name": field.name,
        "ordinal_position": number,
        "is_nullable": "YES",
        "data_type": field.type.spelling,
        "numeric_precision": precision,
        "numeric_precision_radix": precision and (2 if in_bits else 10),
        "numeric_scale": scale,
        "datetime_precision": {pg.DATE: 0, pg.TIMESTAMP: 6}.get(field.type),
        "udt_catalog": database,
        "udt_schema": "pg_catalog",
        "udt_name": field.type.name,
        "is_identity": "NO",
        "is_generated": "NEVER",
        "is_updatable": "NO",
    }
