"""What an xlsx sheet says that calamine passes over, and the checks that must come before it is loaded."""

import re
import zipfile
from dataclasses import dataclass, field
from functools import lru_cache
from xml.parsers import expat

from chunks.reading.limits import MAX_SHEET_CELLS, MAX_SHEET_ROWS
from chunks.reading.source import Job

Place = tuple[int, int]
"""A row, from 1, and a column, from 0."""
_RESAVE = "Save it again in a spreadsheet program, or as CSV."


@dataclass
class Remarks:
    errors: dict[Place, str] = field(default_factory=dict)
    """Such as #DIV/0!, which would be read as empty."""
    uncalculated: set[Place] = field(default_factory=set)
    """The cells whose formula has no result."""
    merged: list[tuple[tuple[int, int], tuple[int, int]]] = field(default_factory=list)
    """As calamine gives them for xlsx and xls."""
    digits: dict[Place, int] = field(default_factory=dict)
    """From a format such as 00000, which is how a spreadsheet keeps leading zeros."""


class Markup:
    def __init__(self, archive: zipfile.ZipFile, job: Job) -> None:
        self.archive, self.job, self.unpacked = archive, job, 0
        book = self._elements("xl/workbook.xml")
        links = {
            its["Id"]: its["Target"] for _, its in self._elements("xl/_rels/workbook.xml.rels") if "Id" in its
        }
        self.parts = {
            its["name"]: re.sub(
                "^(/?xl/)?", "xl/", next(links[id] for key, id in its.items() if key.endswith(":id"))
            )
            for tag, its in book
            if tag == "sheet"
        }
        # XlsxWriter stores 0 for every formula, and asks for this.
        self.is_stale = any(its.get("fullCalcOnLoad") in ("1", "true") for _, its in book)
        styles = self._elements("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else []
        codes = {its["numFmtId"]: its["formatCode"] for tag, its in styles if tag == "numFmt"}
        of_cells = styles[next((at for at, (tag, _) in enumerate(styles) if tag == "cellXfs"), 0) :]
        formats = [codes.get(its.get("numFmtId", ""), "") for tag, its in of_cells if tag == "xf"]
        self.digits = {str(at): len(code) for at, code in enumerate(formats) if re.fullmatch("00+", code)}

    def _parse(self, part: str, parser: expat.XMLParserType) -> None:
        def refuse(*_: object) -> None:
            raise self.job.error("the workbook defines XML entities", _RESAVE)

        self.unpacked += self.archive.getinfo(part).file_size  # many sheets can name one part
        self.job.check_unpacked(self.unpacked)
        parser.EntityDeclHandler, parser.buffer_text = refuse, True
        with self.archive.open(part) as file:
            parser.ParseFile(file)

    def _elements(self, part: str) -> list[tuple[str, dict[str, str]]]:
        found, parser = [], expat.ParserCreate()
        parser.StartElementHandler = lambda tag, its: found.append((_local(tag), its))
        self._parse(part, parser)
        return found

    def remarks(self, sheet: str) -> Remarks:
        scan, parser = _Scan(self), expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = scan.start, scan.end
        parser.CharacterDataHandler = scan.text
        self._parse(self.parts[sheet], parser)
        if scan.height * scan.width > MAX_SHEET_CELLS:  # calamine holds every cell, empty or not
            raise self.job.error(
                f"the sheet {sheet!r} spans more cells than the limit of {MAX_SHEET_CELLS:,}",
                "Clear stray cells far from the table, or save it as CSV.",
            )
        return scan.found


class _Scan:
    def __init__(self, markup: Markup) -> None:
        self.markup, self.found = markup, Remarks()
        self.row = self.column = self.height = self.width = 0
        self.cell: dict[str, str] = {}
        self.tag, self.value, self.has_formula = "", "", False

    def start(self, tag: str, its: dict[str, str]) -> None:
        self.tag = tag = _local(tag)
        if tag == "c":
            self.cell, self.value, self.has_formula = its, "", False
            letters = its.get("r", "").rstrip("0123456789")
            self.column = _column(letters) if letters else self.column + 1
            if letters and int(its["r"][len(letters) :]) != self.row:
                raise self.markup.job.error("a cell is out of order", _RESAVE, self.row)
        elif tag in ("v", "is"):
            self.height, self.width = self.row, max(self.width, self.column + 1)
        elif tag == "f":
            self.has_formula = True
        elif tag == "row":
            last, self.row, self.column = self.row, int(its.get("r", self.row + 1)), -1
            if not last < self.row <= MAX_SHEET_ROWS:
                problem = (
                    f"is beyond the limit of {MAX_SHEET_ROWS:,} rows"
                    if self.row > last
                    else "is out of order"
                )
                raise self.markup.job.error(problem, _RESAVE, self.row)

    def text(self, text: str) -> None:
        if self.tag == "v":
            self.value += text.strip()

    def end(self, tag: str) -> None:
        if _local(tag) != "c":
            return
        place, kind = (self.row, self.column), self.cell.get("t")
        if self.has_formula and (
            (not self.value and kind != "str") or (self.value == "0" and self.markup.is_stale)
        ):
            self.found.uncalculated.add(place)
        elif kind == "e" and self.value != "#N/A":
            self.found.errors[place] = self.value
        elif digits := self.markup.digits.get(self.cell.get("s", "0")):
            self.found.digits[place] = digits


@lru_cache(4096)
def _local(tag: str) -> str:
    return tag.rpartition(":")[2]


@lru_cache(4096)
def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters.upper()))) - 1
