"""One table's part of a batch, and the steps on its rows that each engine must supply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

import pyarrow as pa

from chunks.ingest.inputs import Input
from chunks.reading import Expected, Progress
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import Period
from chunks.store.report import counted
from policy.errors import BadInput
from policy.model import Policy, Reference
from policy.types import SqlType, quote_name
from rewriter.ranges import parent_keys

FILE = "_file"
"""The column with the position of a row's input in `Arrival.inputs`."""

AnInput = TypeVar("AnInput", bound=Input)
ColumnSql = Callable[[str], str]
"""Turns a column's name into SQL."""
Leave = Literal["with children", "with a warning", "in silence"]


class Check(NamedTuple):
    fails: str
    """The SQL condition that bad rows meet."""
    column: str
    """Empty for a fault of the whole row."""
    problem: str
    """The words of the message that follow "3 rows of orders"."""
    hint: str
    may_skip: bool = True
    leave: Leave | None = None
    """How to leave out rows that are not bad, such as an erased person's. They never stop a batch."""


def id_columns(policy: Policy, table: str) -> list[str]:
    """The column that leads to the person, and the keys that other tables refer to."""
    unit = policy.tables[table].unit
    own = unit.via if isinstance(unit, Reference) else unit
    return [*filter(None, [own]), *_referenced_keys(policy, table)]


def _referenced_keys(policy: Policy, table: str) -> list[str]:
    return sorted(key for parent, key in parent_keys(policy) if parent == table)


class Arrival(ABC, Generic[AnInput]):
    """With `support`, an earlier batch counted these inputs, and they only serve joins now.

    Their bad rows were left out and reported then, so they are left out again in silence.
    """

    columns: Mapping[str, SqlType]
    """Set by `read`."""
    count = 0
    """How many rows were read. Set by `make_view` at the latest."""
    left_out: dict[str, str]
    """By problem, names the rows that were left out with children. Set by `make_view` at the latest."""

    def __init__(
        self, work: Workspace, table: str, periods: Mapping[AnInput, Period | None], support: bool, skip: bool
    ) -> None:
        self.work, self.table, self.support = work, table, support
        self.inputs: Sequence[AnInput] = list(periods)
        self.periods = list(periods.values())
        self.skip_bad_rows, self.left_out = skip or support, {}
        self.spec = work.policy.tables[table]
        stored = work.contents.tables.get(table)
        self.units = dict(stored.units) if stored and stored.seen else {}
        """The currency or unit of each column so far. A later file may not bring another."""
        self.referenced_keys = _referenced_keys(work.policy, table)
        self.unit_column = self.spec.unit.via if isinstance(self.spec.unit, Reference) else self.spec.unit
        self.id_columns = id_columns(work.policy, table)
        self.required_columns = [*self.id_columns, *([self.spec.time.column] if self.spec.time else [])]

    @abstractmethod
    def read(self, known: Mapping[str, SqlType] | None, progress: Progress | None) -> None:
        """Read the inputs as typed rows. `known` has the columns of earlier batches."""

    @abstractmethod
    def column(self, name: str) -> str:
        """This engine's SQL for a column of the rows."""

    @abstractmethod
    def reject(self, check: Check) -> None:
        """Pass the rows that fail to `stop_or_leave_out`, at the latest in `make_view`."""

    @abstractmethod
    def erased_through(self, stones: pa.Table) -> str:
        """SQL for the last day that these tombstones cover of a row's id, or NULL."""

    @abstractmethod
    def stamp_from_id(self, unit: str | None, chunk: str) -> None:
        """Give each row the subject of its id, or else one of its own, and the chunk that this SQL gives."""

    @abstractmethod
    def stamp_from_parent(self, unit: Reference, key: ColumnSql) -> str:
        """Give each row its parent's subject and chunk. Returns the condition that it has no parent."""

    @abstractmethod
    def parent_meets(self, condition: str) -> str:
        """Turns a condition on the parent's chunk into one on the row."""

    @abstractmethod
    def make_view(self, name: str, condition: str) -> None:
        """Name the good, stamped rows that meet the condition."""

    @abstractmethod
    def check_unique(self, key: str, hint: str) -> None:
        """Stop at a key that several of the table's rows have, or leave those rows out."""

    @abstractmethod
    def check_one_owner(self, key: str, hint: str) -> None:
        """Stop at a key that several people or chunks have, or leave its new rows out."""

    def expected(self, known: Mapping[str, SqlType] | None) -> Expected:
        stored, spec = self.work.contents.tables.get(self.table), self.spec
        added = stored.added if stored else ()
        policy = self.work.policy
        id_column = policy.id_column(self.table)
        return Expected(
            spec.columns,
            known,
            self.id_columns,
            self.required_columns,
            spec.ignore,
            added,
            null_values=spec.null_values,
            zone=policy.zone_of(self.table),
            folded=[id_column] if id_column and policy.folds_ids else [],
            units=self.units,
            has_parent=isinstance(spec.unit, Reference),
        )

    def relation(self, purpose: str) -> str:
        return quote_name(f"{purpose}_{'support' if self.support else 'new'}_{self.table}")

    def id_text(self, column: str) -> str:
        return f"CAST({self.column(column)} AS STRING)"

    def stop_or_leave_out(self, check: Check, count: int, place: str, remark: str = "") -> None:
        """Raise an error about the bad rows, or with --skip-bad-rows report them as left out."""
        if check.leave:
            again = " from the files sent again" if self.support else ""
            told = f"{self.table}: left out {counted(count, 'row')} {check.problem}{again}."
            if check.leave == "with children":
                self.work.report.events.append(told)
            elif check.leave == "with a warning" and not self.support:
                self.work.report.warnings.append(f"{told} {check.hint}")
            return
        where = f"{place}, column {check.column}" if check.column else place
        what = f"{counted(count, 'row')} of {self.table} {check.problem}{remark}."
        if not (check.may_skip and self.skip_bad_rows):
            more = " Or pass --skip-bad-rows to leave such rows out." if check.may_skip else ""
            raise BadInput(f"{where}: {what}", check.hint + more)
        if not self.support:
            self.work.report.warnings.append(f"{where}: left out {what}")

    def report_read(self, count: int, origin: str) -> None:
        self.count += count
        self.work.report.events.append(f"{self.table}: read {counted(count, 'row')} from {origin}")
