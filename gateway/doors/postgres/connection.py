"""The messages of a logged-in client: simple queries, and Parse, Bind, Describe and Execute."""

import asyncio

from gateway.answering.quotes.request import check_length
from gateway.doors.postgres import parameters
from gateway.doors.postgres.errors import Fatal, PgError, as_pg_error, malformed
from gateway.doors.postgres.portals import Portal, Statement, binary_flags
from gateway.doors.postgres.queries import Options
from gateway.doors.postgres.session import PostgresSession
from gateway.doors.postgres.wire import Channel, Payload, string
from gateway.text.statements import split
from policy.errors import HushqlError


class Connection:
    def __init__(self, channel: Channel, session: PostgresSession) -> None:
        self._channel = channel
        self._session = session
        self._reported: dict[str, str] = {}
        self.idle = False
        """True while it waits for the client's next message, so that a shutdown may close it."""

    async def converse(self) -> None:
        handlers = {
            b"Q": self._simple_query,
            b"P": self._parse,
            b"B": self._bind,
            b"D": self._describe,
            b"E": self._execute,
            b"C": self._close,
            b"F": self._call_function,
        }
        kinds = b"".join(handlers) + b"SHX"
        failed = False
        await self._ready()
        while True:
            await self._channel.flush_if_full()
            await asyncio.sleep(0)  # A stream of cheap messages must not hold up other clients.
            self.idle = True
            try:
                kind, payload = await self._channel.receive(kinds)
            finally:
                self.idle = False
            if kind == b"X":
                return
            if kind == b"H":
                await self._channel.flush()
            # After an error, the rest of the batch is skipped, and so not charged.
            elif kind != b"S" and not failed:
                try:
                    self._session.worker.check_token()
                    await handlers[kind](payload)
                except (Fatal, ConnectionError):
                    raise
                except Exception as error:
                    self._channel.send_error(as_pg_error(error))
                    await self._channel.flush()
                    failed = kind not in b"QF"
            if kind == b"S" or (kind in b"QF" and not failed):
                failed = False
                await self._ready()

    async def _ready(self) -> None:
        if not self._session.in_transaction:
            self._session.end_transaction()
        for name, value in self._session.settings.reported.items():
            if self._reported.get(name) != value:
                self._reported[name] = value
                self._channel.send(b"S", string(name), string(value))
        self._channel.send(b"Z", b"T" if self._session.in_transaction else b"I")
        await self._channel.flush()

    async def _simple_query(self, payload: Payload) -> None:
        text = payload.text()
        payload.end()
        self._session.statements.pop("", None)
        self._session.portals.pop("", None)
        for sql in await self._statements_in(text) or [""]:
            statement = await self._session.prepare(sql)
            if statement.types:
                raise PgError(
                    "42P02", "The query has parameters, but no values.", "Use a prepared statement."
                )
            portal = await self._session.bind(statement, ())
            if portal.fields is not None:
                self._describe_portal(portal)
            await self._session.execute(portal)
            await self._channel.flush_if_full()
            await asyncio.sleep(0)

    async def _parse(self, payload: Payload) -> None:
        name, text, oids = payload.text(), payload.text(), payload.numbers(4)
        payload.end()
        if not name:
            self._session.statements.pop("", None)
        sql, *more = await self._statements_in(text) or [""]
        if more:
            raise PgError("42601", "A prepared statement holds one command.", "Send them one at a time.")
        statement = await self._session.prepare(sql, oids)
        await self._session.check(statement)
        self._session.statements.add(name, statement)
        self._channel.send(b"1")

    async def _bind(self, payload: Payload) -> None:
        name, statement_name, formats = payload.text(), payload.text(), payload.numbers(2)
        raw = [payload.value() for _ in range(payload.unsigned(2))]
        result_formats = payload.numbers(2)
        payload.end()
        if not name:
            self._session.portals.pop("", None)
        statement = self._session.statements[statement_name]
        try:
            portal = await self._bound(statement, raw, formats, result_formats)
        except HushqlError as error:
            if isinstance(error, Fatal) or not statement.undescribable:
                raise
            # pg8000 queues its Bind before it reads Describe's error, and sends it with its next statement.
            portal = Portal(statement, (), Options({}, {}), None, failure=error)
        self._session.portals.add(name, portal)
        self._channel.send(b"2")

    async def _bound(
        self, statement: Statement, raw: list[bytes | None], formats: list[int], result_formats: list[int]
    ) -> Portal:
        if len(raw) != len(statement.types):
            raise PgError(
                "08P01", f"The statement has {len(statement.types)} parameters, and Bind gives {len(raw)}."
            )
        declared = statement.query.declared if statement.query else ()
        binary, positions = binary_flags(formats, len(raw)), range(1, len(raw) + 1)
        params = list(map(parameters.decode, raw, statement.types, binary, declared, positions))
        portal = await self._session.bind(statement, params, result_formats)
        binary_flags(result_formats, len(portal.fields or ()))
        return portal

    async def _describe(self, payload: Payload) -> None:
        is_portal, name = _target(payload)
        if is_portal:
            return self._describe_portal(self._session.portals[name])
        statement = self._session.statements[name]
        statement.undescribable = True
        statement.promised = await self._session.describe(statement, None)
        statement.pinned, statement.undescribable = True, False
        types = statement.types
        self._channel.send(b"t", len(types).to_bytes(2), *(type.oid.to_bytes(4) for type in types))
        self._channel.send_fields(statement.promised, [False] * len(statement.promised or ()))

    def _describe_portal(self, portal: Portal) -> None:
        statement = portal.statement
        if portal.failure:
            raise portal.failure
        if portal.fields is not None:
            statement.promised = statement.fields_for(portal.fields) if statement.pinned else portal.fields
        self._channel.send_fields(statement.promised, portal.binary)

    async def _execute(self, payload: Payload) -> None:
        name, most = payload.text(), payload.unsigned(4)
        payload.end()
        portal = self._session.portals[name]
        try:
            if portal.failure:
                raise portal.failure
            await self._session.execute(portal, most)
        except Exception:
            self._session.portals.pop(name, None)
            raise

    async def _close(self, payload: Payload) -> None:
        is_portal, name = _target(payload)
        (self._session.portals if is_portal else self._session.statements).pop(name, None)
        self._channel.send(b"3")

    async def _call_function(self, payload: Payload) -> None:
        raise PgError("0A000", "Fast-path function calls are not supported.", "Send a SELECT.")

    async def _statements_in(self, text: str) -> list[str]:
        check_length(text)
        finished, rest = split(text) if len(text) < 2000 else await self._session.work(lambda: split(text))
        return [*finished, rest.strip()] if rest.strip() else finished


def _target(payload: Payload) -> tuple[bool, str]:
    """Whether the message is about a portal or a statement, and its name."""
    kind, name = payload.take(1), payload.text()
    payload.end()
    if kind not in b"PS":
        raise malformed("it names neither a statement nor a portal")
    return kind == b"P", name
