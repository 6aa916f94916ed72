"""The SQLAlchemy dialect behind `hushql://` and `hushql+https://` URLs, found through entry points."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import hushql
from hushql.extras import optional_imports
from hushql.plain_http import parse_flag

with optional_imports("The SQLAlchemy dialect", "sqlalchemy"):
    from sqlalchemy import exc, types
    from sqlalchemy.engine import URL, Connection, default, reflection
    from sqlalchemy.sql import compiler

_URL_OPTIONS: dict[str, Callable[[str], object]] = {
    "epsilon": Decimal,
    "max_cost": Decimal,
    "error": lambda text: float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1)),
    "timeout": float,
    "retries": int,
    "ca_file": str,
    "allow_http": parse_flag,
}
_QUERY_OPTIONS = (
    "epsilon",
    "delta",
    "max_cost",
    "error",
    "mechanism",
    "fresh",
    "dialect",
    "weights",
    "gamma",
    "approximate",
)
_TYPES: dict[str, Callable[..., types.TypeEngine[Any]]] = {
    "BOOLEAN": types.BOOLEAN,
    "BIGINT": types.BIGINT,
    "HUGEINT": types.BIGINT,
    "DECIMAL": types.DECIMAL,
    "DOUBLE": types.DOUBLE,
    "VARCHAR": types.VARCHAR,
    "DATE": types.DATE,
    "TIMESTAMP": types.TIMESTAMP,
}
_SCHEMA = "main"


class _Number(types.Numeric[Any]):
    """Decimals go out exact, and come back as JSON numbers."""

    def bind_processor(self, dialect: object) -> None:
        return None

    def result_processor(self, dialect: object, coltype: object) -> Callable[[Any], Any]:
        convert = Decimal if self.asdecimal else float
        return lambda value: None if value is None else convert(str(value))


class _Preparer(compiler.IdentifierPreparer):
    def schema_for_object(self, item: Any) -> Any:  # type: ignore[override]
        """Leaves the schema out of names: there is only one, and hushql takes no column prefixed by it."""
        return None if item.schema == _SCHEMA else item.schema

    def quote(self, ident: str, force: object = None) -> str:
        """Quotes every name, so no list of reserved words is needed. hushql ignores case either way."""
        return ident if getattr(ident, "quote", None) is False else self.quote_identifier(ident)


class _Compiler(compiler.SQLCompiler):
    def limit_clause(self, select: Any, **options: Any) -> str:
        """Writes LIMIT and OFFSET. SQLAlchemy's default would put LIMIT -1 before a lone OFFSET."""
        clauses = {"LIMIT": select._limit_clause, "OFFSET": select._offset_clause}
        return "".join(
            f" {word} {self.process(n, **options)}" for word, n in clauses.items() if n is not None
        )

    def visit_floordiv_binary(self, binary: Any, operator: Any, **options: Any) -> Any:
        """Whole numbers stay whole and exact. hushql's own // rounds toward zero, and Python's down."""
        if not all(isinstance(side.type, types.Integer) for side in (binary.left, binary.right)):
            return super().visit_floordiv_binary(binary, operator, **options)  # type: ignore[no-untyped-call]
        left, right = binary.left, binary.right
        multiple = left - (left % right + right) % right
        return f"(({self.process(multiple, **options)}) // ({self.process(right, **options)}))"


class _TypeCompiler(compiler.GenericTypeCompiler):
    def visit_float(self, type_: object, **_: Any) -> str:
        return "DOUBLE"


class HushqlDialect(default.DefaultDialect):
    """Connecting and reflecting read only the public schema, so only a statement is ever charged."""

    name = "hushql"
    driver = "http"
    default_paramstyle = "qmark"
    preparer = _Preparer
    statement_compiler = _Compiler
    type_compiler_cls = _TypeCompiler
    colspecs = {types.Numeric: _Number, types.Float: types.Float}  # noqa: RUF012
    supports_statement_cache = True
    supports_native_boolean = True
    supports_native_decimal = True
    supports_alter = False
    div_is_floordiv = False

    @classmethod
    def import_dbapi(cls) -> Any:
        return hushql

    def create_connect_args(self, url: URL) -> tuple[list[str], dict[str, Any]]:
        """Turns a URL into `connect`'s arguments. The token is the password, which stays out of logs."""
        if not url.host:
            raise exc.ArgumentError("The URL has no host. One looks like hushql://:TOKEN@127.0.0.1:8000.")
        options: dict[str, Any] = {"token": url.password or None}
        for name, text in url.query.items():
            if name not in _URL_OPTIONS:
                raise exc.ArgumentError(f"A hushql URL takes {', '.join(_URL_OPTIONS)}, but not {name!r}.")
            try:
                options[name] = _URL_OPTIONS[name](str(text))
            except (ValueError, ArithmeticError):
                kind = "true or false" if name == "allow_http" else "a number"
                raise exc.ArgumentError(f"The URL's {name} must be {kind}, not {text!r}.") from None
        address = URL.create(self.driver, host=url.host, port=url.port)
        return [f"{address}/{url.database or ''}".rstrip("/")], options

    def do_execute(self, cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
        given = context.execution_options if context else {}
        options = {name: given[f"hushql_{name}"] for name in _QUERY_OPTIONS if f"hushql_{name}" in given}
        info = context.root_connection.info if context else {}
        info.pop("hushql_answer", None)
        # Rows alone lose the intervals and the notes, so the whole answer stays within reach.
        info["hushql_answer"] = cursor.execute(statement, parameters or None, **options).answer

    def do_execute_no_params(self, cursor: Any, statement: str, context: Any = None) -> None:
        self.do_execute(cursor, statement, None, context)

    def do_ping(self, dbapi_connection: Any) -> bool:
        dbapi_connection.budget()
        return True

    def get_isolation_level_values(self, dbapi_connection: Any) -> Any:
        """Nothing is written and each statement stands alone, so any level that a tool asks for is taken."""
        return ["AUTOCOMMIT", "READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        return "AUTOCOMMIT"

    def set_isolation_level(self, dbapi_connection: Any, level: Any) -> None:
        pass

    def _get_default_schema_name(self, connection: Connection) -> str:
        return _SCHEMA

    def get_schema_names(self, connection: Connection, **_: Any) -> list[str]:
        return [_SCHEMA]

    def get_table_names(self, connection: Connection, schema: str | None = None, **kw: Any) -> list[str]:
        return [table["name"] for table in self._tables(connection, schema, **kw).values()]

    def has_table(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> bool:
        return table_name.lower() in self._tables(connection, schema, **kw)

    def get_columns(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> list[Any]:
        return [
            {"name": column["name"], "type": _type_of(column["type"]), "nullable": True, "default": None}
            for column in self._table(connection, table_name, schema, kw)["columns"]
        ]

    def get_foreign_keys(
        self, connection: Connection, table_name: str, schema: str | None = None, **kw: Any
    ) -> list[Any]:
        """Reports one foreign key for a table that reaches its person through a parent table."""
        unit = self._table(connection, table_name, schema, kw)["unit"]
        if not isinstance(unit, dict):
            return []
        table, _, column = unit["references"].rpartition(".")
        referred = {"referred_schema": schema, "referred_table": table, "referred_columns": [column]}
        return [{"name": None, "constrained_columns": [unit["via"]], **referred}]

    def get_pk_constraint(self, *_: Any, **__: Any) -> Any:
        return {"name": None, "constrained_columns": []}

    def _nothing(self, *_: Any, **__: Any) -> list[Any]:
        return []

    get_view_names = get_indexes = get_unique_constraints = get_check_constraints = _nothing

    def _table(self, connection: Connection, name: str, schema: str | None, kw: dict[str, Any]) -> Any:
        table = self._tables(connection, schema, **kw).get(name.lower())
        if table is None:
            raise exc.NoSuchTableError(name)
        return table

    def _tables(self, connection: Connection, schema: str | None, **kw: Any) -> dict[str, Any]:
        if schema not in (None, _SCHEMA):
            return {}
        served = self._served_schema(connection, info_cache=kw.get("info_cache"))
        return {table["name"].lower(): table for table in served["tables"]}

    @reflection.cache
    def _served_schema(self, connection: Connection, **_: Any) -> Any:
        client: Any = connection.connection.dbapi_connection
        try:
            return client.schema()
        except hushql.Error as error:
            raise exc.DBAPIError.instance(None, None, error, hushql.Error) from error


class HushqlHttpsDialect(HushqlDialect):
    driver = "https"
    supports_statement_cache = True


def _type_of(sql_type: str) -> types.TypeEngine[Any]:
    name, _, sizes = sql_type.rstrip(")").partition("(")
    return _TYPES.get(name, types.NullType)(*(int(size) for size in sizes.split(",") if size))
