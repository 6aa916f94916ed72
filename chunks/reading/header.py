"""Finding the header among a table's first rows, below any title."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from chunks.reading.limits import MAX_FILE_COLUMNS
from chunks.reading.source import Job, Row, clean_name, loose_key

SAMPLE_ROWS = 200
_VALUE = re.compile(r"[-+]?\d[\d.,/: -]*")


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    matches: int
    """How many of the expected names it has."""
    regularity: float
    """The share of the rows below that are as wide."""
    rows_above: int

    @property
    def fit(self) -> tuple[int, bool, float]:
        return self.matches, len(self.names) > 1, self.regularity

    def accept(self, job: Job) -> list[str]:
        job.check_width(len(self.names), self.line)
        if not self.matches and all(_VALUE.fullmatch(name) for name in self.names if name):
            raise job.error("the file has no header", "Add a first row that names the columns.", self.line)
        if self.rows_above:
            job.warn(
                f"this is the header; {self.rows_above} row(s) above it were taken for a title", self.line
            )
        return self.names


def find_header(sample: Sequence[Row], expected: Collection[str]) -> Header | None:
    cut = ((line, cells[: MAX_FILE_COLUMNS + 1]) for line, cells in sample)  # enough for `accept` to refuse
    rows = [row for row in cut if _filled(row)]
    if not rows:
        return None
    matches = [len(set(map(loose_key, set(cells))).intersection(expected)) for _, cells in rows]
    if best := max(matches):
        at = max((at for at in range(len(rows)) if matches[at] == best), key=lambda at: _filled(rows[at]))
    else:
        at = _first_full_row(rows)
    line, cells = rows[at]
    used = _used(cells)
    fitting = [_used(below) <= len(cells) and len(below) >= used for _, below in rows[at + 1 :]]
    regularity = sum(fitting) / len(fitting) if fitting else float(at == 0)
    return Header(line, [clean_name(cell) for cell in cells], best, regularity, at)


def _filled(row: Row) -> int:
    return sum(1 for cell in row[1] if cell.strip())


def _used(cells: Sequence[str]) -> int:
    return max(index for index, cell in enumerate(cells) if cell.strip()) + 1


def _first_full_row(rows: Sequence[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    fullest = max(_filled(row) for row in rows if len(row[1]) == width)
    at = next(at for at, row in enumerate(rows) if _filled(row) >= fullest and _used(row[1]) <= width)
    if any(_VALUE.fullmatch(cell.strip()) for cell in rows[at][1]):
        # Data, it seems. The header is then higher up, with a column that has no name.
        for above in reversed(range(at)):
            wordy = not any(_VALUE.fullmatch(cell.strip()) for cell in rows[above][1])
            if wordy and _filled(rows[above]) > fullest / 2:
                return above
    return at
