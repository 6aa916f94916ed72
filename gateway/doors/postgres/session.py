"""What statements do, whichever of the two query protocols brought them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gateway.doors.postgres.commands import EMPTY, Command, parse_command
from gateway.doors.postgres.copying import Layout
from gateway.doors.postgres.portals import Portal, Portals, Statement, Statements
from gateway.doors.postgres.queries import Options, Queries, Result
from gateway.doors.postgres.settings import SPELLINGS, Settings
from gateway.doors.postgres.values import TEXT, Field, encode
from gateway.doors.postgres.wire import Channel, string
from gateway.doors.postgres.workers import Worker

T = TypeVar("T")


class PostgresSession:
    """Transactions only scope portals and SET LOCAL. Nothing is written, so an error aborts none."""

    def __init__(self, channel: Channel, queries: Queries, settings: Settings, worker: Worker) -> None:
        self.settings = settings
        self.worker = worker
        self.statements = Statements()
        self.portals = Portals()
        self.in_transaction = False
        self._channel = channel
        self._queries = queries

    async def prepare(self, sql: str, oids: Sequence[int] = ()) -> Statement:
        command = parse_command(sql) if sql else EMPTY
        if command and command.action not in ("declare", "copy"):
            return Statement(command, None, len(sql))
        text, options = command.text if command else sql, self._options()
        query = await self.work(lambda: self._queries.prepare(text, oids, options))
        return Statement(command, query, len(sql) + len(query.types))

    async def check(self, statement: Statement) -> None:
        if query := statement.query:
            options = self._options()
            await self.work(lambda: self._queries.check(query, options))

    async def describe(self, statement: Statement, params: Sequence[Any] | None) -> Sequence[Field] | None:
        """The columns, or None for a statement that returns no rows."""
        command, query, options = statement.command, statement.query, self._options()
        if query and not command:
            return await self.work(lambda: self._queries.describe(query, params, options))
        if command and command.action == "show":
            return self._show(command.name).fields
        if command and command.action == "fetch":
            return self.portals[command.name].fields
        return None

    async def bind(self, statement: Statement, params: Sequence[Any], formats: Sequence[int] = ()) -> Portal:
        params = list(params)  # Its own list, by which `Queries` knows this portal.
        return Portal(statement, params, self._options(), await self.describe(statement, params), formats)

    async def execute(self, portal: Portal, most: int = 0) -> None:
        """Send up to `most` rows, or all for 0. Only a portal's first execution runs anything."""
        command = portal.statement.command
        if command is EMPTY:
            return self._channel.send(b"I")
        await self._fill(portal)
        if command and command.layout:
            return await self._copy(portal, command.layout)
        rows = self._take(portal, most or None)
        if rows:
            assert portal.result
            fields, binary = portal.result.fields, portal.binary
            for row in rows:
                self._channel.send_row(list(map(encode, row, fields, binary)))
                await self._channel.flush_if_full()
        if portal.result and portal.result.rows:
            return self._channel.send(b"s")
        tag = command.tag if command else "SELECT"
        count = portal.sent if tag == "MOVE" else len(rows)
        self._channel.send(b"C", string(f"{tag} {count}" if tag in ("SELECT", "FETCH", "MOVE") else tag))

    def end_transaction(self) -> None:
        self.in_transaction = False
        self.portals.end_transaction()
        self.settings.end_transaction()

    async def work(self, work: Callable[[], T]) -> T:
        return await self.worker.do(work, self.settings.timeout)

    async def _copy(self, portal: Portal, layout: Layout) -> None:
        assert portal.result
        fields, rows, binary = portal.result.fields, self._take(portal, None), layout.format == "binary"
        self._channel.send(b"H", binary.to_bytes(), len(fields).to_bytes(2), binary.to_bytes(2) * len(fields))
        for line in layout.lines(fields, rows):
            self._channel.send(b"d", line)
            await self._channel.flush_if_full()
        self._channel.send(b"c")
        self._channel.send(b"C", string(f"COPY {len(rows)}"))

    async def _fill(self, portal: Portal) -> None:
        if portal.result is not None:
            return
        statement = portal.statement
        statement.fields_for(portal.fields or ())  # Refuse now, and not after the charge.
        self.portals.check_room()
        if statement.command:
            result = await self._obey(statement.command, portal) or Result((), ())
        else:
            result = await self._run(portal)
        portal.result = replace(result, fields=statement.fields_for(result.fields))
        self._notify(*result.notices, *(self.settings.set(*change) for change in result.settings))

    async def _run(self, portal: Portal) -> Result:
        query = portal.statement.query
        assert query
        return await self.work(lambda: self._queries.run(query, portal.params, portal.options))

    def _take(self, portal: Portal, most: int | None) -> Sequence[Sequence[Any]]:
        assert portal.result
        start = portal.sent
        rows = portal.result.rows[start : None if most is None else start + most]
        portal.sent += len(rows)
        if portal.sent >= len(portal.result.rows):
            portal.result = replace(portal.result, rows=())
        return rows

    async def _obey(self, command: Command, portal: Portal) -> Result | None:
        if command.name.startswith("hushql.") or command.name == "all":
            await self.work(self.settings.refresh)
        match command.action:
            case "begin":
                self.in_transaction = True
            case "end":
                self.end_transaction()
                self.in_transaction = command.flag
            case "set":
                if command.flag and not self.in_transaction:
                    self._notify(
                        "Outside a transaction, SET LOCAL lasts only for the statements sent with it."
                    )
                self._notify(self.settings.set(command.name, command.value, local=command.flag))
            case "show":
                return self._show(command.name)
            case "reset_all":
                self.settings.reset_all()
            case "discard":
                self.settings.reset_all()
                self.statements.clear()
                self.portals.clear()
            case "deallocate" | "close":
                named = self.portals if command.action == "close" else self.statements
                if command.name:
                    named.pop(command.name, None)
                else:
                    named.clear()
            case "declare":
                cursor = await self.bind(Statement(None, portal.statement.query, 0), portal.params)
                cursor.statement.promised, cursor.held = cursor.fields, command.flag
                self.portals.add(command.name, cursor)
            case "copy":
                assert command.layout
                inner = await self.bind(Statement(None, portal.statement.query, 0), portal.params)
                command.layout.check(inner.fields or ())
                return await self._run(inner)
            case "fetch" | "move":
                cursor = self.portals[command.name]
                del self.portals[command.name]
                await self._fill(cursor)
                self.portals[command.name] = cursor  # One whose run failed is gone, and can't run again.
                rows = self._take(cursor, None if command.text.lower() == "all" else int(command.text or 1))
                if command.action == "fetch":
                    return Result(cursor.fields or (), rows)
                portal.sent = len(rows)
        return None

    def _show(self, name: str) -> Result:
        if name == "all":
            return Result([Field("name", TEXT), Field("setting", TEXT)], sorted(self.settings.all().items()))
        return Result([Field(SPELLINGS.get(name, name), TEXT)], [[self.settings.show(name)]])

    def _notify(self, *notices: str | None) -> None:
        for notice in notices:
            if notice and self.settings.wants_notices:
                self._channel.send_notice(notice)

    def _options(self) -> Options:
        return Options(self.settings.query_options, self.settings.all())
