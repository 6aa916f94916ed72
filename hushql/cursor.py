"""A PEP 249 cursor."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Protocol, Self

from hushql.answer import Answer
from hushql.errors import InterfaceError, ProgrammingError

Row = tuple[Any, ...]


class Queryable(Protocol):
    """What a cursor uses of its `Connection`."""

    closed: bool

    def query(self, sql: str, *args: Any, **options: Any) -> Answer: ...


class Cursor:
    def __init__(self, connection: Queryable) -> None:
        self.connection = connection
        self.arraysize = 1
        self._answers: deque[Answer] = deque()
        self._fetched = 0
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    @property
    def answer(self) -> Answer | None:
        """The whole current answer, with its cost and notes."""
        return self._answers[0] if self._answers else None

    @property
    def description(self) -> list[Row] | None:
        if self.answer is None:
            return None
        return [(c["name"], c["type"], None, None, None, None, None) for c in self.answer.columns]

    @property
    def rowcount(self) -> int:
        return -1 if self.answer is None else len(self.answer.rows)

    @property
    def intervals(self) -> list[list[Any]] | None:
        """[low, high] or None for each cell of the current answer, fetched or not."""
        return None if self.answer is None else self.answer.intervals

    def execute(self, operation: str, parameters: Iterable[object] | None = None, **options: Any) -> Self:
        """Runs one query. `options` are those of `Connection.query`, such as epsilon."""
        return self.executemany(operation, [parameters], **options)

    def executemany(
        self, operation: str, seq_of_parameters: Iterable[Iterable[object] | None], **options: Any
    ) -> Self:
        """Runs a query for each parameter list. `nextset` reaches each answer, even after an error."""
        self._check_open()
        self._answers.clear()
        self._fetched = 0
        for parameters in seq_of_parameters:
            self._answers.append(self.connection.query(operation, parameters, **options))
        return self

    def nextset(self) -> bool | None:
        """Move to the next answer of `executemany`. None if there is no other."""
        self._fetched = len(self._rows())
        if len(self._answers) == 1:
            return None
        self._answers.popleft()
        self._fetched = 0
        return True

    def fetchone(self) -> Row | None:
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        size = self.arraysize if size is None else size
        if size < 0:
            raise ProgrammingError(f"Can't fetch {size} rows.", "fetchall() gives all that are left.")
        rows = self._rows()[self._fetched : self._fetched + size]
        self._fetched += len(rows)
        return [tuple(row) for row in rows]

    def fetchall(self) -> list[Row]:
        return self.fetchmany(len(self._rows()))

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as PEP 249 allows."""

    def close(self) -> None:
        self._closed = True

    def _rows(self) -> list[list[Any]]:
        self._check_open()
        if self.answer is None:
            raise ProgrammingError("There is no answer to fetch from.", "Call execute() first.")
        return self.answer.rows

    def _check_open(self) -> None:
        if self._closed or self.connection.closed:
            raise InterfaceError("The cursor or its connection is closed.", "Open another.")
