"""What every file format turns into: a header, and SQL that yields the cells."""

import csv
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from chunks.reading.limits import ANY_FILE_UNPACKS_TO, MAX_FILE_COLUMNS, MAX_RATIO, MAX_ROW, mib
from chunks.store.duck import Connection
from policy.errors import BadInput
from policy.types import SqlType, quote_value

Progress = Callable[[str], None]
"""Told what is being done, as in "Reading sales.csv 40%"."""

Row = tuple[int, Sequence[str]]
"""A line number and the cells that start there."""

Wanted = Mapping[int, SqlType | None]
"""The columns to read, by position, with the type that each will have if that is settled."""


SHEET = 2**40
"""What each further sheet of a workbook adds to the numbers of its rows."""


class Rows(Protocol):
    """Typed rows that DuckDB can reach without a file. Messages call them by their `str`."""

    def table(self, db: Connection) -> str:
        """SQL for a relation that can be read more than once."""


def line_name(line: int, word: str = "line") -> str:
    sheet, row = divmod(line, SHEET)
    return f"sheet {sheet}, row {row}" if sheet else f"{word} {row}"


def loose_key(name: str) -> str:
    """The same for `Customer Id` and `customer_id`. It counts where no `column_key` matches."""
    return re.sub(r"[ _-]", "", column_key(name))


def column_key(name: str) -> str:
    """The form in which column names are compared: without case, or spaces around them."""
    return clean_name(name).lower()


def clean_name(name: str) -> str:
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name).replace("\ufeff", "")).strip()


@dataclass
class Job:
    """The reading of one file."""

    name: str
    scratch: Path
    expected: Collection[str] = ()
    """The `loose_key`s that help to find the header."""
    progress: Progress | None = None
    warnings: list[str] = field(default_factory=list)
    row_word: str = "line"
    size: int = 0
    """Bytes, as the file was given."""

    def place(self, line: int | None = None, column: str | None = None) -> str:
        parts = [self.name, line and line_name(line, self.row_word), column and f"column {column}"]
        return ", ".join(part for part in parts if part)

    def error(self, problem: str, hint: str, line: int | None = None, column: str | None = None) -> BadInput:
        return BadInput(f"{self.place(line, column)}: {problem}", hint)

    def damaged(self, error: BaseException) -> BadInput:
        reason = str(error).partition("\n")[0]
        return self.error(f"can't be read ({reason})", "If it is damaged, export it again.")

    def warn(self, problem: str, line: int | None = None, column: str | None = None) -> None:
        if (warning := f"{self.place(line, column)}: {problem}") not in self.warnings:
            self.warnings.append(warning)

    def check_unpacked(self, size: int, ratio: int = MAX_RATIO) -> None:
        """Refuses a file that has grown to `size` bytes, if that is out of all proportion."""
        if size > ANY_FILE_UNPACKS_TO and size > ratio * self.size:
            raise self.error(
                f"unpacks to more than the limit, which is {mib(ANY_FILE_UNPACKS_TO)} "
                f"or {ratio:,} times the file's size",
                "Save it as plain CSV, or split it into smaller files.",
            )

    def check_width(self, columns: int, line: int | None = None) -> None:
        if columns > MAX_FILE_COLUMNS:
            problem = f"has more columns than the limit of {MAX_FILE_COLUMNS:,}"
            raise self.error(problem, "Export only the columns that you need.", line)

    def report(self, step: str, share: float) -> None:
        if self.progress:
            self.progress(f"{step} {Path(self.name).name} {min(max(share, 0.0), 1.0):.0%}")


@dataclass
class Faults:
    """Rows that are wrong in one way: how many, and the first of them."""

    problem: str = ""
    hint: str = ""
    line: int = 0
    count: int = 0
    column: str | None = None

    def add(self, line: int, problem: str, hint: str) -> None:
        if not self.count:
            self.line, self.problem, self.hint = line, problem, hint
        self.count += 1


@dataclass(frozen=True)
class Scan:
    """`sql` yields c0, c1, ... for the wanted columns, `line`, and `blank` for a row that holds nothing."""

    sql: str
    first_line: int | None = None
    """Set if `line` is NULL, and rows are to be counted from this line."""
    lines: int | None = None
    """How many lines the rows take. If there are fewer rows, `row_lines` says where each starts."""
    row_lines: Callable[[], NDArray[np.int64]] | None = None


class OpenFile:
    """An open file. Cells are text unless `native` gives their DuckDB type."""

    names: list[str]
    native: list[str] | None = None
    instants: Collection[int] = ()
    """The native columns whose times are in UTC."""
    separator = ""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.malformed = Faults()

    @cached_property
    def named_width(self) -> int:
        """The number of columns up to the last that has a name. Any further ones must stay empty."""
        return max((index for index, name in enumerate(self.names) if name), default=0) + 1

    def direct_scan(self) -> Scan | None:
        """DuckDB reading the file itself. If that fails, the caller goes on to `careful_scan`."""
        return None

    def check_cells(self, wanted: Collection[int], ids: Collection[int]) -> None:
        """Refuses cells that are too large or unsound, where that doesn't show as they are read."""

    def rare(self, ids: Collection[str] | None) -> Collection[str]:
        """The columns that exist only because of a few people, who are told apart by these columns."""
        return ()

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        """The non-blank rows, each as wide as the header. Others are counted in `malformed`."""
        raise NotImplementedError

    def careful_scan(self, wanted: Wanted) -> Scan:
        """Goes row by row through a regular copy of the wanted columns."""
        copy = self.job.scratch / "rows.csv"
        self.malformed = Faults()
        with open(copy, "w", encoding="utf-8", newline="") as file:
            write, copied = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow, 0
            for line, cells in self.rows(wanted):
                row = [cells[index] for index in wanted]
                size = write([line, *row])
                if size > MAX_ROW // 4:  # a character has at most 4 bytes
                    self._check_row(size + sum(len(cell.encode()) - len(cell) for cell in row), line)
                self.job.check_unpacked(copied := copied + size)
        columns = {"line": "BIGINT"} | {f"c{index}": "VARCHAR" for index in wanted}
        cells = read_csv_sql(copy, self.job, columns, r"delim=',', new_line='\n'")
        return Scan(f"SELECT *, false AS blank FROM {cells}")

    def _check_row(self, size: int, line: int) -> None:
        if size >= MAX_ROW:
            problem = f"the row's cells are over the limit of {mib(MAX_ROW)}"
            raise self.job.error(problem, "Shorten them, or list the long column under `ignore`.", line)

    def fitted(self, rows: Iterable[Row]) -> Iterator[Row]:
        width = len(self.names)
        named = self.named_width
        for line, cells in rows:
            if not any(map(str.strip, cells)):
                continue
            if len(cells) == width == named:
                yield line, cells
            elif len(cells) >= named and not any(map(str.strip, cells[named:])):
                yield line, [*cells[:named], *[""] * (width - named)]
            else:
                self.malformed.add(
                    line,
                    f"the header has {named} columns, but this row has {len(cells)}",
                    "Remove notes and footers, and quote cells that hold the separator.",
                )


def path_sql(path: Path, job: Job) -> str:
    """DuckDB takes every path for a glob, so one with unusual characters goes through a link."""
    text = str(path.absolute())
    if re.search(r"[*?\[\\\ud800-\udfff]", text) and job.scratch not in path.parents:
        link = job.scratch / "link"
        link.unlink(missing_ok=True)
        link.symlink_to(text)
        text = str(link.absolute())
    return quote_value(re.sub(r"[*?\[]", r"[\g<0>]", text))


def read_csv_sql(path: Path, job: Job, columns: Mapping[str, str], dialect: str) -> str:
    """The `read_csv` call, with every option spelled out, since DuckDB's sniffer misreads silently."""
    types = ", ".join(f"{name}: '{kind}'" for name, kind in columns.items())
    return (
        f"read_csv({path_sql(path, job)}, auto_detect=false, header=false, columns={{{types}}}, "
        f"{dialect}, quote='\"', escape='\"', strict_mode=true, compression='none', "
        f"hive_partitioning=false, max_line_size={MAX_ROW})"
    )


def number_text(spelling: str, target: SqlType | None) -> str:
    """A cell that its file marks as a number. An exponent tells the parser that its point is a point."""
    if target is not None and target.is_number and "." in spelling and "e" not in spelling.lower():
        return spelling + "e0"
    return spelling
