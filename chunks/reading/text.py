"""From a file's bytes to UTF-8 text. The file itself is used when it is that already."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import chardet

from chunks.reading.limits import MAX_LINE, mib
from chunks.reading.packing import BLOCK
from chunks.reading.source import Job

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""No other code page: given the choice, a detector takes the £ or € of a Western file for its letters."""
_ACCENTED = re.compile(r"[A-Za-z]{0,12}[^\0-\x7f]{1,12}[A-Za-z]{0,12}")


def as_utf8(path: Path, job: Job) -> Path:
    sample = next((block for block in _blocks(path, job) if not block.isascii() or 0 in block), b"")
    found = chardet.detect(sample, max_bytes=BLOCK, include_encodings=_ENCODINGS, compat_names=False)
    encoding, line = found["encoding"] or "utf-8", 1
    if encoding == "cp1252":
        words = _ACCENTED.findall(sample.decode(encoding, "replace"))
        examples = " and ".join(map(repr, dict.fromkeys(words[:1] + words[-1:])))
        job.warn(
            f"not UTF-8, so read as Windows-1252, which gives {examples}. If that is garbled, the file is in "
            "another code page or in several: save it as UTF-8, and `hushql undo` a batch that took it in"
        )
    is_utf8, copy = encoding in _ENCODINGS[:3], job.scratch / "utf8"
    try:
        with open(copy, "w", encoding="utf-8", newline="") as out:
            for text in codecs.iterdecode(
                _blocks(path, job) if sample else (), "utf-8" if is_utf8 else encoding
            ):
                if "\0" in text:
                    raise job.error(
                        "holds a NUL byte, so it is damaged or not text",
                        "hushql reads CSV and other delimited text, Parquet, JSON and workbooks.",
                        line + text.count("\n", 0, text.index("\0")),
                    )
                out.write("" if is_utf8 else text)
                line += text.count("\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise job.error(f"is not text, or not all in {encoding}", "Save the file as UTF-8.", line) from None
    return path if is_utf8 else copy


def count_lines(path: Path, job: Job) -> int:
    """Up to the last that is not empty. Refuses a line that is too long, which must span blocks."""
    feeds = returns = length = trailing = 0
    for block in _blocks(path, job):
        ends = [at for at in (block.find(b"\n"), block.find(b"\r")) if at >= 0]
        length += min(ends, default=len(block))
        if length > MAX_LINE:
            raise job.error(
                f"the line is longer than the limit of {mib(MAX_LINE)}",
                "Shorten its cells, and give each row or JSON object a line of its own.",
                (feeds or returns) + 1,
            )
        if ends:
            length = len(block) - 1 - max(block.rfind(b"\n"), block.rfind(b"\r"))
            feeds += block.count(b"\n")
            returns += 0 if feeds else block.count(b"\r")
        content = len(block.rstrip(b"\r\n"))
        trailing = block.count(b"\n", content) + (0 if content else trailing)
    return feeds - trailing + 1


def _blocks(path: Path, job: Job) -> Iterator[bytes]:
    size = path.stat().st_size
    with open(path, "rb") as file:
        while block := file.read(BLOCK):
            job.report("Checking", file.tell() / size)
            yield block
