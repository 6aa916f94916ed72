"""A session's prepared statements and portals, and the limits on what they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.doors.postgres.commands import Command
from gateway.doors.postgres.errors import PgError, malformed
from gateway.doors.postgres.queries import Options, Query, Result
from gateway.doors.postgres.values import Field, PgType

MAX_STATEMENTS = 1000
MAX_PORTALS = 64
MAX_STATEMENT_CHARACTERS = 4_000_000
MAX_HELD_CELLS = 2_000_000


@dataclass
class Statement:
    command: Command | None
    query: Query | None
    """The statement itself, or the query of its DECLARE or COPY."""
    size: int
    promised: Sequence[Field] | None = None
    """The columns that the client was last told of, and by which it will read the rows."""
    pinned: bool = False
    """The client was told them before it bound any values, and so expects them to hold for all."""
    undescribable: bool = False
    """Describing it failed."""

    @property
    def types(self) -> tuple[PgType, ...]:
        return self.query.types if self.query else ()

    def fields_for(self, fields: Sequence[Field]) -> Sequence[Field]:
        """These columns, in the types that the client was promised. Refuses if they don't fit those."""
        promised = fields if self.promised is None else self.promised
        if len(promised) != len(fields) or not all(map(Field.can_carry, promised, fields)):
            # JDBC and asyncpg know this wording and routine, and prepare the statement again.
            hint = "Prepare the statement again, or CAST its parameters."
            raise PgError("0A000", "cached plan must not change result type", hint, "RevalidateCachedQuery")
        return [
            own if own.type == told.type else Field(own.name, told.type)
            for own, told in zip(fields, promised, strict=True)
        ]


@dataclass
class Portal:
    """A statement with its values. It runs at most once, however often it is executed."""

    statement: Statement
    params: Sequence[Any]
    options: Options
    fields: Sequence[Field] | None
    formats: Sequence[int] = ()
    held: bool = False
    """It outlives the transaction."""
    result: Result | None = None
    sent: int = 0
    failure: Exception | None = None
    """Of its Bind, when that is told only once the portal is used."""

    @property
    def binary(self) -> list[bool]:
        return binary_flags(self.formats, len(self.fields or ()))


def binary_flags(formats: Sequence[int], count: int) -> list[bool]:
    """No format means text, and a single one goes for all."""
    if any(form > 1 for form in formats):
        raise malformed("a format is neither text nor binary")
    if len(formats) <= 1:
        return [any(formats)] * count
    if len(formats) != count:
        raise PgError("08P01", f"Bind gives {len(formats)} formats for {count} values.")
    return [bool(form) for form in formats]


class Statements(dict[str, Statement]):
    def __missing__(self, name: str) -> Statement:
        raise PgError("26000", f'prepared statement "{name[:63]}" does not exist')

    def add(self, name: str, statement: Statement) -> None:
        if name in self:
            raise PgError("42P05", f'prepared statement "{name[:63]}" already exists')
        size = sum(len(key) + each.size for key, each in self.items())
        if name and (len(self) >= MAX_STATEMENTS or size > MAX_STATEMENT_CHARACTERS):
            raise PgError("54000", "The connection has too many prepared statements.", "DEALLOCATE some.")
        self[name] = statement


class Portals(dict[str, Portal]):
    def __missing__(self, name: str) -> Portal:
        raise PgError("34000", f'portal "{name[:63]}" does not exist', "A portal ends with its transaction.")

    def add(self, name: str, portal: Portal) -> None:
        if name in self:
            raise PgError("42P03", f'portal "{name[:63]}" already exists')
        if name and len(self) >= MAX_PORTALS:
            raise PgError("54000", "The connection has too many open cursors.", "Close some.")
        self[name] = portal

    def check_room(self) -> None:
        """Refuses if too many rows lie unread. Call it before a query runs, so that this costs nothing."""
        results = [portal.result for portal in self.values() if portal.result]
        if sum(len(result.rows) * len(result.fields) for result in results) > MAX_HELD_CELLS:
            raise PgError("54000", "The connection's cursors hold too many unread rows.", "Close some.")

    def end_transaction(self) -> None:
        for name in [name for name, portal in self.items() if not portal.held]:
            del self[name]
