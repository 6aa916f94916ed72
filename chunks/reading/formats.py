"""Opening a file. Its content tells the format, not its name."""

import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from chunks.reading.delimited import DelimitedSource
from chunks.reading.json_objects import JsonSource
from chunks.reading.packing import ZIP, head, members, on_disk, unpacked
from chunks.reading.partitions import Partitioned, partition_values
from chunks.reading.paths import unreadable
from chunks.reading.source import Job, OpenFile, Progress, Rows, loose_key
from chunks.reading.text import as_utf8
from chunks.reading.typed import ParquetSource, TypedSource
from chunks.reading.workbook import WorkbookSource
from chunks.store.duck import MORE_ROOM, Connection

_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_UNSUPPORTED = {
    b"SQLite format": "a SQLite database",
    b"%PDF-": "a PDF",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
}


@contextmanager
def open_source(
    db: Connection,
    path: Path | Rows,
    scratch: Path,
    expected: Collection[str] = (),
    progress: Progress | None = None,
) -> Iterator[OpenFile]:
    """Copies of the file exist only under `scratch`, and only until the block ends."""
    try:
        with tempfile.TemporaryDirectory(dir=scratch, prefix="read-") as folder:
            job = Job(str(path), Path(folder), set(map(loose_key, expected)), progress)
            try:
                if isinstance(path, Path):
                    source, values = _open(db, path, job), partition_values(path)
                    yield Partitioned(source, values) if values else source
                else:
                    yield TypedSource(job, db, path.table(db))
            except duckdb.InterruptException:
                raise
            except duckdb.OutOfMemoryException:
                raise job.error("ran out of memory or of room to spill", MORE_ROOM) from None
            except duckdb.Error as error:
                raise job.damaged(error) from None
    except OSError as error:
        raise unreadable(path, error) from None


def _open(db: Connection, given: Path, job: Job) -> OpenFile:
    job.size = on_disk(given).stat().st_size
    path = unpacked(given, job)
    start = head(path)
    if start.startswith(b"PAR1") and (b"\0" in start or given.suffix == ".parquet"):
        return ParquetSource(job, db, path)
    if members(path) is not None:
        raise job.error(
            "the file is a zip archive", "Name a file in it, as in export.zip/orders.csv, or unpack it."
        )
    if start.startswith((ZIP, _OLD_WORKBOOK)):
        return WorkbookSource(job, path)
    for magic, what in _UNSUPPORTED.items():
        if start.startswith(magic):
            raise job.error(f"the file is {what}", "Save it as CSV, Parquet, JSON or xlsx.")
    path = as_utf8(path, job)
    if (
        re.match(rb'(\xef\xbb\xbf)?\s*((\[\s*)?\{\s*["}]|\[\s*\]\s*$)', head(path))
        or ".jsonl" in given.suffixes
    ):
        return JsonSource(job, path)
    return DelimitedSource(job, path)
