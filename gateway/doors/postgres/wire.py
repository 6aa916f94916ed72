"""Frames of the PostgreSQL protocol, version 3.0."""

import asyncio
import struct
import threading
from collections.abc import Sequence
from typing import Any

from gateway.doors.postgres.errors import PgError, malformed
from gateway.doors.postgres.values import Field

MAX_MESSAGE_BYTES = 2**20
MAX_LOGIN_BYTES = 10_000
MESSAGE_SECONDS = 60.0
"""To send the rest of a message, or to make room for more of a reply."""
_FLUSH_BYTES = 2**16


class Payload:
    """The fields of one message, read from left to right."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise malformed("a field runs past its end")
        self._position += size
        return self._data[self._position - size : self._position]

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def numbers(self, size: int) -> list[int]:
        """A count, and then so many numbers of `size` bytes."""
        return [self.unsigned(size) for _ in range(self.unsigned(2))]

    def value(self) -> bytes | None:
        size = int.from_bytes(self.take(4), signed=True)
        return None if size == -1 else self.take(size)

    def text(self) -> str:
        end = self._data.find(0, self._position)
        return decode_text(self.take(end - self._position + 1 if end >= 0 else -1)[:-1])

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._position)

    def end(self) -> None:
        if self.rest():
            raise malformed("bytes follow its last field")


def decode_text(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise PgError("22021", "The text is not valid UTF-8.", "Set the client's encoding to UTF8.") from None


def string(text: str) -> bytes:
    return text.replace("\0", "\ufffd").encode(errors="replace") + b"\0"


def row_body(cells: Sequence[bytes | None]) -> bytes:
    sized = (b"\xff\xff\xff\xff" if cell is None else len(cell).to_bytes(4) + cell for cell in cells)
    return len(cells).to_bytes(2) + b"".join(sized)


class Reader(asyncio.StreamReader):
    """Tells that the client has gone even while messages of theirs lie unread."""

    def __init__(self) -> None:
        super().__init__()
        self.gone = threading.Event()

    def feed_eof(self) -> None:
        self.gone.set()
        super().feed_eof()

    def set_exception(self, exc: Any) -> None:
        self.gone.set()
        super().set_exception(exc)


class Channel:
    """One client's stream. What is sent waits in a buffer until it is flushed."""

    def __init__(self, reader: Reader, writer: asyncio.StreamWriter) -> None:
        self.gone = reader.gone
        self._reader = reader
        self._writer = writer
        self._pending = bytearray()

    async def read(self, size: int) -> bytes:
        return await self._reader.readexactly(size)

    async def receive(self, kinds: bytes, most: int = MAX_MESSAGE_BYTES) -> tuple[bytes, Payload]:
        kind = await self.read(1)
        if kind not in kinds:
            raise malformed(f"the type 0x{kind.hex()} is not expected here")
        async with asyncio.timeout(MESSAGE_SECONDS):
            length = int.from_bytes(await self.read(4))
            if not 4 <= length <= most:
                raise malformed(f"its length is {length:,} bytes, and must be from 4 to {most:,}")
            return kind, Payload(await self.read(length - 4))

    def send(self, kind: bytes, *parts: bytes) -> None:
        body = b"".join(parts)
        self._pending += kind + (len(body) + 4).to_bytes(4) + body

    def send_error(self, error: PgError) -> None:
        self._report(b"E", error.severity, C=error.state, M=error.message, H=error.hint, R=error.routine)

    def send_notice(self, message: str) -> None:
        self._report(b"N", "NOTICE", C="00000", M=message)

    def send_fields(self, fields: Sequence[Field] | None, binary: Sequence[bool]) -> None:
        if fields is None:
            return self.send(b"n")
        described = (
            string(field.name)
            + struct.pack("!IhIhih", 0, 0, field.type.oid, field.type.size, field.modifier, form)
            for field, form in zip(fields, binary, strict=True)
        )
        self.send(b"T", len(fields).to_bytes(2), *described)

    def send_row(self, cells: Sequence[bytes | None]) -> None:
        self.send(b"D", row_body(cells))

    async def flush(self) -> None:
        self._write()
        try:
            async with asyncio.timeout(MESSAGE_SECONDS):
                await self._writer.drain()
        except TimeoutError:
            raise ConnectionAbortedError from None

    async def flush_if_full(self) -> None:
        if len(self._pending) >= _FLUSH_BYTES:
            await self.flush()
            await asyncio.sleep(0)  # A fast reader of a long answer must not hold up the others.

    async def close(self) -> None:
        """The client gets a moment to take the last messages."""
        try:
            self._write()
            self._writer.close()
            await asyncio.wait_for(self._writer.wait_closed(), 1)
        except (OSError, asyncio.CancelledError):
            self._writer.transport.abort()

    def _write(self) -> None:
        if not self._writer.is_closing():
            self._writer.write(bytes(self._pending))
        self._pending.clear()

    def _report(self, kind: bytes, severity: str, **fields: str) -> None:
        fields = {"S": severity, "V": severity} | fields
        self.send(kind, *(string(key + text) for key, text in fields.items() if text), b"\0")
