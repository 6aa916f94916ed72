"""Workbooks of every kind: the sheet that holds the table, or a sheet for each part of it."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from chunks.reading.header import SAMPLE_ROWS, Header, find_header
from chunks.reading.other_markup import in_ods, in_xls, in_xlsb
from chunks.reading.packing import ZIP, head
from chunks.reading.source import SHEET, Job, OpenFile, Row, Wanted, column_key, number_text
from chunks.reading.xlsx_markup import Markup, Remarks
from policy.errors import BadInput
from policy.types import SqlType

_SEPARATELY = "Save each sheet that you need as a file of its own."


@dataclass(frozen=True)
class _Sheet:
    number: int
    cells: CalamineSheet
    remarks: Remarks
    header: Header
    is_visible: bool

    @property
    def keys(self) -> set[str]:
        return set(map(column_key, self.header.names)) - {""}

    @property
    def rank(self) -> tuple[int, bool, bool]:
        return self.header.matches, len(self.keys) > 1, self.is_visible


class WorkbookSource(OpenFile):
    def __init__(self, job: Job, path: Path) -> None:
        super().__init__(job)
        job.row_word = "row"
        try:
            found = list(self._tables(path))
        except (BadInput, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # whatever zip and XML raise, and calamine's panics
            hint = "Save it again as xlsx or CSV, without a password."
            raise job.error(f"not a readable workbook ({error})", hint) from None
        self.sheets = self._choose(found)
        self.names = self.sheets[0].header.accept(job)

    def _tables(self, path: Path) -> Iterator[_Sheet]:
        with ExitStack() as stack:
            markup = archive = None
            if head(path).startswith(ZIP):
                archive = stack.enter_context(zipfile.ZipFile(path))
                self.job.check_unpacked(sum(part.file_size for part in archive.infolist()))
                markup = Markup(archive, self.job) if "xl/workbook.xml" in archive.namelist() else None
            book = stack.enter_context(CalamineWorkbook.from_filelike(stack.enter_context(open(path, "rb"))))
            others = [] if markup else _remarks(path, archive)
            for number, about in enumerate(book.sheets_metadata, 1):
                if about.typ != SheetTypeEnum.WorkSheet:
                    continue
                self.job.report("Parsing", (number - 1) / len(book.sheet_names))
                remarks = markup.remarks(about.name) if markup else others[number - 1]
                cells = book.get_sheet_by_name(about.name)
                first = list(islice(_rows(cells, remarks, {}), SAMPLE_ROWS))
                if header := find_header(first, self.job.expected):
                    yield _Sheet(number, cells, remarks, header, about.visible == SheetVisibleEnum.Visible)

    def _choose(self, found: list[_Sheet]) -> list[_Sheet]:
        if not found:
            raise self.job.error("the workbook is empty", "Even a table without rows needs its header.")
        top = max(sheet.rank for sheet in found)
        best = [sheet for sheet in found if sheet.rank == top]
        keys, names = best[0].keys, ", ".join(repr(sheet.cells.name) for sheet in best)
        if any(sheet.keys != keys for sheet in best):
            raise self.job.error(
                f"the table could be on any of the sheets {names}, whose headers differ", _SEPARATELY
            )
        for other in found:  # a month whose header has a slip must not be lost
            if other.rank < top and other.is_visible and len(other.keys & keys) >= max(len(keys) - 1, 3):
                problem = f"the sheet {other.cells.name!r} has nearly the header of {names}"
                raise self.job.error(problem, f"Make the headers agree. Or: {_SEPARATELY}")
        if len(found) > 1:
            self.job.warn(f"read {len(best)} of its {len(found)} sheets: {names}")
        return best

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        earlier: set[int] = set()
        for sheet in self.sheets:
            own = set()
            for line, cells in self.fitted(self._rows_of(sheet, wanted)):
                if len(self.sheets) > 1:
                    own.add(hash(tuple(cells)))
                yield line, cells
            if len(own & earlier) > min(len(own), len(earlier)) / 2:
                problem = (
                    f"the sheet {sheet.cells.name!r} repeats the rows of another, so they would count twice"
                )
                raise self.job.error(problem, _SEPARATELY)
            earlier |= own

    def _rows_of(self, sheet: _Sheet, wanted: Wanted) -> Iterator[Row]:
        """The rows below the header, with their cells in the order of the first sheet."""
        offset, keys = (
            SHEET * sheet.number * (len(self.sheets) > 1),
            list(map(column_key, sheet.header.names)),
        )
        order = (
            list(range(len(self.names)))
            if sheet is self.sheets[0]
            else [keys.index(key) if key else -1 for key in map(column_key, self.names)]
        )
        its_wanted = {order[at]: kind for at, kind in wanted.items()}
        # These show a value, but would be read as empty or as 0.
        for (top, left), (bottom, right) in sheet.cells.merged_cell_ranges or sheet.remarks.merged:
            if sheet.header.line <= top < bottom and any(left <= at <= right for at in its_wanted):
                hint = "Unmerge them and repeat the value in each row."
                raise self.job.error("cells are merged across rows", hint, offset + top + 1)
        for line, at in sorted(sheet.remarks.uncalculated):
            if line == sheet.header.line or (line > sheet.header.line and at in its_wanted):
                hint = "Open the workbook in a spreadsheet program, recalculate it and save it as xlsx."
                problem = f"the formula in {_letters(at)}{line} has no stored result"
                raise self.job.error(problem, hint, offset + line)
        width = max((at for at, key in enumerate(keys) if key), default=0) + 1
        for line, cells in _rows(sheet.cells, sheet.remarks, its_wanted):
            if line > sheet.header.line:
                beyond = (
                    [cell for cell in cells[width:] if cell.strip()] if sheet is not self.sheets[0] else []
                )
                yield offset + line, [*(cells[at] if at >= 0 else "" for at in order), *beyond]


def _remarks(path: Path, archive: zipfile.ZipFile | None) -> list[Remarks]:
    if archive is None:
        return in_xls(path)
    return in_xlsb(archive) if "xl/workbook.bin" in archive.namelist() else in_ods(archive)


def _letters(column: int) -> str:
    return _letters(column // 26 - 1) + chr(65 + column % 26) if column >= 0 else ""


def _rows(sheet: CalamineSheet, remarks: Remarks, wanted: Wanted) -> Iterator[Row]:
    left = sheet.start[1] if sheet.start else 0
    with_errors = {line for line, _ in remarks.errors}
    for line, values in enumerate(sheet.iter_rows(), 1):
        if values.count("") == len(values) and line not in with_errors:
            continue
        cells = [
            remarks.errors.get((line, at)) or _text(value, wanted.get(at), remarks.digits.get((line, at), 0))
            for at, value in enumerate(values, left)
        ]
        yield line, [""] * left + cells


def _text(value: object, target: SqlType | None, digits: int) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        # A spreadsheet keeps 15 digits and a float 16, so what they may have rounded must not pass for an id.
        if not abs(value) < (2**53 if value % 10 else 1e15):
            return f"{value:.17e}"
        return str(int(value)).zfill(digits) if value == int(value) else number_text(repr(value), target)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)
