"""A table of the owner's database, streamed into DuckDB. No export is written."""

import hashlib
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import pyarrow as pa

from chunks.reading.source import column_key
from chunks.reading.typed import nearest_type
from chunks.sources.drivers import INSTANT, MONEY, NUMERIC, Database, file_of, open_database
from chunks.store.catalog import Period
from chunks.store.duck import Connection, one_row
from policy.addresses import Address
from policy.errors import BadInput, named
from policy.types import SqlType, quote_name


@dataclass(frozen=True)
class During:
    """The rows whose time falls in a period."""

    column: str
    period: Period
    zone: str
    is_iso: bool
    """Whether text that starts like 2024-07-15 means that day."""


@dataclass(frozen=True)
class ChildrenOf:
    """The rows that refer to the wanted rows of another table in the same database."""

    column: str
    parent: "DatabaseTable"
    key: str


@dataclass(eq=False)
class DatabaseTable:
    address: Address
    wanted: During | ChildrenOf | None = None
    """It saves fetching most other rows. The caller must still leave out those that do come."""
    declared: Mapping[str, SqlType] | None = None
    """The types that the policy and earlier batches give. None for a draft, where any may be text."""
    ignore: Collection[str] = ()
    """These never leave the database."""
    ids: Collection[str] = ()
    _fetched: dict[Connection, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.address)

    @property
    def lasting_url(self) -> str:
        """One that holds in any working folder."""
        on_disk = self.address.scheme != "postgresql"
        return str(replace(self.address, place=f"/{file_of(self.address)}") if on_disk else self.address)

    @property
    def quoted(self) -> str:
        """Spelled as the database stores it, with a schema before the dot."""
        return ".".join(map(quote_name, self.address.table.split(".")))

    @cached_property
    def columns(self) -> dict[str, str]:
        with open_database(self.address) as source:
            found = source.columns(self.quoted)
        ignored = set(map(column_key, self.ignore))
        if not (kept := {name: kind for name, kind in found.items() if column_key(name) not in ignored}):
            raise BadInput(f"{self} has no column to read.", "Take some out of `ignore`.")
        if len(set(map(str.lower, kept))) < len(kept):
            raise BadInput(
                f"{self} has two columns that differ only by case.", "Read a view that renames one."
            )
        return kept

    @property
    def sure_types(self) -> dict[str, SqlType]:
        """Those that a draft can take over. SQLite enforces none."""
        sized = {name: kind for name, kind in self.columns.items() if kind not in (NUMERIC, MONEY)}
        return {name: nearest_type(kind) for name, kind in sized.items() if self.address.scheme != "sqlite"}

    def table(self, db: Connection) -> str:
        """A relation in `db` with the typed rows. They are fetched once, in one statement."""
        if db not in self._fetched:
            cells, condition = f"fetched_{secrets.token_hex(8)}", self._condition()
            with open_database(self.address) as source:
                self._stream(source, condition, db, cells)
            typed = (f"{self._typed(db, cells, name)} AS {quote_name(name)}" for name in self.columns)
            db.execute(f"CREATE VIEW typed_{cells} AS SELECT {', '.join(typed)} FROM {cells}")
            self._fetched[db] = cells
        return f"typed_{self._fetched[db]}"

    def digest(self, db: Connection, period: Period | None) -> str:
        """The same for the same rows in any order. Two empty periods differ."""
        self.table(db)
        row = f"CAST([{', '.join(map(quote_name, self.columns))}] AS VARCHAR)"
        totals = one_row(db, f"SELECT count(*), sum(md5_number_lower({row})) FROM {self._fetched[db]}")
        return hashlib.sha256(repr((list(self.columns), str(period), totals)).encode()).hexdigest()

    def orphans(self) -> int:
        """How many rows have no parent in any period, if the database can tell."""
        if not (isinstance(self.wanted, ChildrenOf) and (link := self._link(self.wanted))):
            return 0
        own = f"(SELECT {link[0]} AS id FROM {self.quoted}) c"
        parents = f"(SELECT {link[1]} AS id FROM {self.wanted.parent.quoted}) p"
        with open_database(self.address) as source:
            [[(count,)]] = source.rows(
                f"SELECT count(*) FROM {own} LEFT JOIN {parents} ON c.id = p.id WHERE p.id IS NULL", 1
            )
        return int(count or 0)

    def _stream(self, source: Database, condition: str, db: Connection, into: str) -> None:
        names = list(map(quote_name, self.columns))
        db.execute(f"CREATE TABLE {into} ({', '.join(f'{name} VARCHAR' for name in names)})")
        kinds = zip(names, self.columns.values(), strict=True)
        plain = (f"CAST({name} AS NUMERIC)" if kind == MONEY else name for name, kind in kinds)
        sql = f"SELECT {', '.join(map(source.as_text.format, plain))} FROM {self.quoted} WHERE {condition}"
        for rows in source.rows(sql, len(names)):
            columns = [pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True)]
            db.from_arrow(pa.table(columns, names=list(self.columns))).insert_into(into)

    def _find(self, column: str) -> tuple[str, str]:
        """Its quoted name and its type. Both are empty if it is missing, which the reader will report."""
        found = (each for each in self.columns.items() if column_key(each[0]) == column_key(column))
        return next(((quote_name(name), kind) for name, kind in found), ("", ""))

    def _link(self, wanted: ChildrenOf) -> list[str]:
        """SQL for the column and for the parent's key. Empty if the database can't compare them."""
        (column, kind), (key, key_kind) = self._find(wanted.column), wanted.parent._find(wanted.key)
        if not key or kind != key_kind:
            return []
        # What is text here may be a uuid on one side and a varchar on the other.
        return [f"CAST({each} AS TEXT)" if kind == "VARCHAR" else each for each in (column, key)]

    def _condition(self) -> str:
        if self.wanted is None:
            return "1 = 1"
        if isinstance(self.wanted, ChildrenOf):
            if not (link := self._link(self.wanted)):
                return "1 = 1"
            parent = self.wanted.parent
            return f"{link[0]} IN (SELECT {link[1]} FROM {parent.quoted} WHERE {parent._condition()})"
        column, kind = self._find(self.wanted.column)
        first, after = self.wanted.period.first, self.wanted.period.last + timedelta(days=1)
        if kind in ("DATE", "TIMESTAMP", INSTANT):
            zone = self.wanted.zone if kind == INSTANT else None
            start, end = (_midnight(day, zone) for day in (first, after))
            return f"({column} >= '{start}' AND {column} < '{end}' OR {column} IS NULL)"
        if kind == "VARCHAR" and self.wanted.is_iso:
            # An offset can move a time into the next day or the one after.
            day, margin = f"substr(CAST({column} AS TEXT), 1, 10)", timedelta(days=2)
            near = f"{day} BETWEEN '{max(first, date.min + margin) - margin}' AND '{after + margin}'"
            return f"({near} OR {day} NOT LIKE '____-__-__' OR {column} IS NULL)"
        return "1 = 1"

    def _typed(self, db: Connection, cells: str, name: str) -> str:
        """A column that the policy doesn't declare keeps the database's type, whatever its cells hold."""
        column, kind = quote_name(name), self.columns[name]
        declared = {column_key(each): kind for each, kind in (self.declared or {}).items()}.get(
            column_key(name)
        )
        if kind == NUMERIC and column_key(name) in map(column_key, self.ids):
            return column  # A double would round it.
        if kind == NUMERIC and self.declared is None:  # A draft has yet to find the keys.
            is_long = f"SELECT bool_or(regexp_full_match({column}, '[0-9]{{16,}}')) FROM {cells}"
            kind = "VARCHAR" if one_row(db, is_long)[0] else kind
        if kind in (NUMERIC, MONEY) and declared and declared.is_exact:
            (scale,) = one_row(db, f"SELECT max(length(split_part({column}, '.', 2))) FROM {cells}")
            kind = f"DECIMAL(38,{min(scale or 0, 38)})"
        elif kind in (NUMERIC, MONEY):
            kind = "DOUBLE" if not declared or declared.is_number else "VARCHAR"
        if kind == "VARCHAR":
            return column
        value = f"TRY_CAST({column} AS {kind})"
        unfit = f"{value} IS NULL AND {column} <> 'NaN'"
        if kind.startswith(("BIGINT", "DECIMAL")):  # SQLite holds anything in any column, and a cast rounds.
            unfit += f" OR abs({value} - TRY_CAST({column} AS DOUBLE)) > 1e-14 * greatest(abs({value}), 1)"
        (odd,) = one_row(db, f"SELECT min({column}) FILTER ({unfit}) FROM {cells}")
        if odd is None:
            return value
        if declared or self.declared is None:
            return column  # The reader takes it for text, as from a file.
        raise BadInput(
            f"{self}, column {name}: {named(odd)!r} does not fit the column's type, {kind.lower()}.",
            "Declare the column in the policy, or list it under `ignore`.",
        )


def _midnight(day: date, zone: str | None) -> str:
    return str(
        datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC) if zone and day.year > 1 else day
    )
