"""What a sheet of an xls, xlsb or ods workbook says that calamine passes over."""

import struct
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from chunks.reading.xlsx_markup import Remarks

_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}
"""All but #N/A, which is NULL."""
_FORMULA, _END, _SHEET, _FLAG_OR_ERROR = 0x06, 0x0A, 0x85, 0x205
_RECALCULATE = 2
_B_ROW, _B_SHEET, _B_MERGED = 0, 156, 176
_B_CELLS, _B_NEXT_CELLS = (*range(1, 12), 62), range(12, 19)
"""The second kind states no column, and follows the cell before it."""
_B_ERROR_AT = {3: 8, 11: 8, 14: 4}
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def in_xls(path: Path) -> list[Remarks]:
    import olefile

    with olefile.OleFileIO(str(path)) as file:
        data = file.openstream("Workbook" if file.exists("Workbook") else "Book").read()
    starts = (int.from_bytes(body[:4], "little") for kind, body in _xls_records(data, 0) if kind == _SHEET)
    return [_xls_sheet(data, start) for start in starts]


def _xls_sheet(data: bytes, start: int) -> Remarks:
    """A writer that doesn't calculate stores "" or 0, as a formula may truly give. So whole columns tell."""
    found, calculated = Remarks(), set()
    for kind, body in _xls_records(data, start):
        if kind not in (_FORMULA, _FLAG_OR_ERROR):
            continue
        (row, column), value = struct.unpack_from("<HH", body), body[6:14]
        tag = value[0] if value[6:] == b"\xff\xff" else None
        error = value[2] if tag == 2 else value[0] if value[1:] == b"\1" else None
        if error in _ERRORS:
            found.errors[row + 1, column] = _ERRORS[error]
        if kind == _FORMULA and (tag == 3 or (not any(value) and body[14] & _RECALCULATE)):
            found.uncalculated.add((row + 1, column))
        elif kind == _FORMULA:
            calculated.add(column)
    found.uncalculated = {place for place in found.uncalculated if place[1] not in calculated}
    return found


def _xls_records(data: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    while at + 4 <= len(data):
        kind, size = struct.unpack_from("<HH", data, at)
        if kind == _END:
            return
        yield kind, data[at + 4 : (at := at + 4 + size)]


def in_xlsb(archive: ZipFile) -> list[Remarks]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
    parts = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/") for link in links}
    sheets = (body for kind, body in _xlsb_records(archive.read("xl/workbook.bin")) if kind == _B_SHEET)
    ids = (body[12 : 12 + 2 * body[8]].decode("utf-16-le") for body in sheets)
    return [_xlsb_sheet(archive.read(parts[id])) for id in ids]


def _xlsb_sheet(data: bytes) -> Remarks:
    found, line, column = Remarks(), 0, -1
    for kind, body in _xlsb_records(data):
        column = int.from_bytes(body[:4], "little") if kind in _B_CELLS else column + (kind in _B_NEXT_CELLS)
        if kind == _B_ROW:
            line, column = int.from_bytes(body[:4], "little") + 1, -1
        elif kind in _B_ERROR_AT and (error := _ERRORS.get(body[_B_ERROR_AT[kind]])):
            found.errors[line, column] = error
        elif kind == _B_MERGED:
            top, bottom, left, right = struct.unpack("<4I", body)
            found.merged.append(((top, left), (bottom, right)))
    return found


def _xlsb_records(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        kind, at = _seven_bits(data, at)
        size, at = _seven_bits(data, at)
        yield kind, data[at : (at := at + size)]


def _seven_bits(data: bytes, at: int) -> tuple[int, int]:
    more, end = _seven_bits(data, at + 1) if data[at] > 127 else (0, at + 1)
    return data[at] % 128 + 128 * more, end


def in_ods(archive: ZipFile) -> list[Remarks]:
    found, row = [Remarks()], 0
    with archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == _TABLE + "table":
                found, row = [*found, Remarks()], 0
            elif element.tag == _TABLE + "table-row":
                _ods_row(element, row, found[-1])
                row += int(element.get(_TABLE + "number-rows-repeated", 1))
                element.clear()
    return found


def _ods_row(cells: ElementTree.Element, row: int, found: Remarks) -> None:
    column = 0
    for cell in cells:
        its, text = {key.rpartition("}")[2]: value for key, value in cell.items()}, "".join(cell.itertext())
        down, across = (int(its.get(f"number-{each}-spanned", 1)) - 1 for each in ("rows", "columns"))
        if down:
            found.merged.append(((row, column), (row + down, column + across)))
        if its.get("value-type") == "error" and text.strip() != "#N/A":
            found.errors[row + 1, column] = text.strip()
        elif "formula" in its and not len(cell) and not any(key.endswith("value") for key in its):
            found.uncalculated.add((row + 1, column))
        column += int(its.get("number-columns-repeated", 1))
