"""Text tables: cells between separators, or in columns aligned with spaces."""

import csv
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from chunks.reading.header import SAMPLE_ROWS, Header, find_header
from chunks.reading.limits import MAX_COLUMNS, MAX_ROW, mib
from chunks.reading.packing import BLOCK
from chunks.reading.source import Job, OpenFile, Row, Scan, Wanted, read_csv_sql
from chunks.reading.text import count_lines
from policy.types import quote_value

_SEPARATORS = (",", "\t", ";", "|", "\x1f", "\x01")
_RARE_SEPARATORS = (":", "~", "^")  # common inside cells, so only the header's names can vouch for them
_ALIGNED = {" ": re.compile(r'"(?:[^"]++|"")*+"(?!\S)|\S+'), "  ": re.compile(r"\S+(?: \S+)*+")}


class DelimitedSource(OpenFile):
    def __init__(self, job: Job, path: Path) -> None:
        super().__init__(job)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
        self.path, self.line_count = path, count_lines(path, job)
        self.sample = self._first_lines()
        self.separator, header = self._dialect()
        self.names = header.accept(job)
        self.header_line = header.line

    def _lines(self) -> Iterator[str]:
        size, done = self.path.stat().st_size, 0
        with open(self.path, encoding="utf-8-sig", newline="") as file:
            while lines := file.readlines(BLOCK):
                self.job.report("Parsing", done / size)
                done += BLOCK
                yield from lines

    def _first_lines(self) -> list[str]:
        lines, size = [], 0
        for line in islice(self._lines(), SAMPLE_ROWS):
            lines.append(line)
            if (size := size + len(line)) > MAX_ROW:  # each is split in a dozen ways
                break
        return lines

    def _dialect(self) -> tuple[str, Header]:
        stated = re.fullmatch(r'"?sep=(.)"?[\r\n]*', self.sample[0]) if self.sample else None
        found = []
        for separator in [stated[1]] if stated else [*_SEPARATORS, *_RARE_SEPARATORS, *_ALIGNED]:
            rows: list[Row] = []
            with suppress(csv.Error):
                rows.extend(_split(self.sample, separator, strict=False))
            header = find_header(rows[1:] if stated else rows, self.job.expected)
            if header and (stated or _is_plausible(separator, header)):
                found.append((separator, header))
        if not found and any(len(line) > MAX_ROW for line in self.sample):
            raise self.job.error(f"a cell is over the limit of {mib(MAX_ROW)}", "Shorten it.")
        if not found:
            raise self.job.error("the file is empty", "Even a table without rows needs its header.")
        return max(found, key=lambda choice: choice[1].fit)

    def direct_scan(self) -> Scan | None:
        open_quotes = any(line.count('"') % 2 for line in self.sample[: self.header_line])
        spaced_quotes = re.search(rf'(^|{re.escape(self.separator)}) +"', "".join(self.sample), re.M)
        if self.separator in _ALIGNED or spaced_quotes or open_quotes or len(self.names) > MAX_COLUMNS:
            return None
        columns = {f"c{index}": "VARCHAR" for index in range(len(self.names))}
        dialect = f"delim={quote_value(self.separator)}, skip={self.header_line}"
        cells = read_csv_sql(self.path, self.job, columns, dialect)
        cases = f"WHEN c0 >= '!' THEN false ELSE {_all_blank(list(columns))}"
        if unnamed := list(columns)[self.named_width :]:
            cases = f"WHEN NOT {_all_blank(unnamed)} THEN error('a row is too wide') {cases}"
        return Scan(
            f"SELECT *, NULL::BIGINT AS line, CASE {cases} END AS blank FROM {cells}",
            first_line=self.header_line + 1,
            lines=self.line_count - self.header_line,
            row_lines=self._row_lines,
        )

    def _row_lines(self) -> NDArray[np.int64]:
        """The lines that are not empty and don't go on with a quoted cell."""
        found, line, quotes = [np.empty(0, np.int64)], self.header_line + 1, 0
        with open(self.path, "rb") as file:
            for _ in range(self.header_line):
                file.readline()
            while block := file.read(BLOCK) + file.readline():
                data = np.frombuffer(block, np.uint8)
                starts = np.concatenate([[0], np.flatnonzero(data[:-1] == ord("\n")) + 1])
                marks = np.flatnonzero(data == ord('"'))
                opening = marks[quotes % 2 :: 2]
                before = data[opening[opening > 0] - 1]
                if not np.isin(before, list(f'\n"{self.separator}'.encode())).all():
                    return found[0]  # an inch mark, say: counting quotes won't tell where cells end
                outside = (quotes + np.searchsorted(marks, starts)) % 2 == 0
                found.append(line + np.flatnonzero(outside & ~np.isin(data[starts], list(b"\r\n"))))
                line, quotes = line + len(starts), quotes + len(marks)
        return np.concatenate(found)

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        lines: Iterator[str] = islice(self._lines(), self.header_line - 1, None)
        if any(
            text.startswith("```") for text in self.sample[: self.header_line - 1]
        ):  # copied from Markdown
            lines = ("" if text.strip() == "```" else text for text in lines)
        if self.separator in _ALIGNED:
            rows = self._aligned(lines)
        else:
            rows = _split(lines, self.separator, strict=True, first=self.header_line)
        try:
            yield from self.fitted(islice(rows, 1, None))
        except _BadQuotes as error:
            raise self.job.error(
                f"a quote is not closed where its cell ends, or a cell is over the limit of {mib(MAX_ROW)}",
                'Close the quote, and write a quote inside a quoted cell as "".',
                error.line,
            ) from None

    def _aligned(self, lines: Iterable[str]) -> Iterator[Row]:
        """A row with empty cells is read by position, if the full rows stand under their headings."""
        pattern = _ALIGNED[self.separator]
        headings = [word.span() for word in pattern.finditer(self.sample[self.header_line - 1])]
        starts, ends = [start for start, _ in headings], [end for _, end in headings]

        def columns_under(text: str) -> list[int]:
            return [
                index
                for word in pattern.finditer(text)
                for index in range(bisect_right(ends, word.start()), bisect_left(starts, word.end()))
            ]

        full = [
            text for text in self.sample[self.header_line :] if len(pattern.findall(text)) == len(headings)
        ]
        by_position = bool(full) and all(columns_under(text) == list(range(len(headings))) for text in full)
        for line, text in enumerate(lines, self.header_line):
            cells = _words(text, self.separator)
            if line == self.header_line + 1 and re.fullmatch(r"[-= ]++\s*", text):
                continue  # a rule under the header
            if by_position and 1 < len(cells) < len(headings):
                columns = columns_under(text)
                if len(columns) == len(set(columns)) == len(cells):
                    placed = dict(zip(columns, cells, strict=True))
                    cells = [placed.get(index, "") for index in range(len(headings))]
            yield line, cells


class _BadQuotes(csv.Error):
    def __init__(self, line: int) -> None:
        self.line = line


def _all_blank(cells: list[str]) -> str:
    return rf"regexp_full_match(concat({', '.join(cells)}), '\s*')"


def _is_plausible(separator: str, header: Header) -> bool:
    if separator in _RARE_SEPARATORS:
        return header.matches > 0 and header.regularity > 0.9
    if separator in _ALIGNED:  # a single column of names has spaces too
        return header.matches > 1 or header.regularity > (0.9 if separator == " " else 0.5)
    return header.matches > 0 or len(header.names) == 1 or header.regularity > 0.5 or not header.rows_above


def _words(text: str, separator: str) -> list[str]:
    if separator == " " and '"' not in text:
        return text.split()
    words = _ALIGNED[separator].findall(text)
    return [word[1:-1].replace('""', '"') if re.fullmatch('".*"', word) else word for word in words]


def _split(lines: Iterable[str], separator: str, *, strict: bool, first: int = 1) -> Iterator[Row]:
    if separator in _ALIGNED:
        yield from ((line, _words(text, separator)) for line, text in enumerate(lines, first))
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error:
        raise _BadQuotes(line) from None
