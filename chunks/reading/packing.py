"""Compressed files, and zip archives. A file in an archive has a path such as export.zip/orders.csv."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from chunks.reading.source import Job
from policy.errors import BadInput

BLOCK = 2**20
ZIP = b"PK\x03\x04"
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY": "bz2", b"\xfd7zXZ": "xz"}
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}


def head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(4096)


def on_disk(path: Path) -> Path:
    """The file itself, or the archive that holds it."""
    return next((each for each in (path, *path.parents) if each.is_file()), path)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, KeyError) as error:
        raise BadInput(
            f"{path} is a zip archive or workbook that can't be read ({error})",
            "Copy it again, or unpack it if it has a password.",
        ) from None


def _inner_path(name: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", name) if part not in ("", ".", ".."))


def members(path: Path) -> list[str] | None:
    """The names of the files in an archive; None if it is any other file."""
    if not head(path).startswith(ZIP):
        return None
    with _archive(path) as archive:
        files = [each for each in archive.infolist() if not each.is_dir()]
    names = sorted(_inner_path(each.filename) for each in files)
    if _WORKBOOK_PARTS.intersection(names):
        return None
    job = Job(str(path), path.parent, size=path.stat().st_size)
    job.check_unpacked(sum(each.file_size for each in files))  # zipfile holds them to these
    if len(set(names)) < len(names):
        raise job.error("the archive has two files of one name", "Unpack it.")
    return names


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    if (holder := on_disk(path)) == path:
        with open(path, "rb") as file:
            yield file
    else:
        with _archive(holder) as archive:
            names = {_inner_path(name): name for name in archive.namelist()}
            with archive.open(names[path.relative_to(holder).as_posix()]) as member:
                yield member


def unpacked(path: Path, job: Job) -> Path:
    """The path of a plain file with this content."""
    if on_disk(path) != path:
        with open_bytes(path) as member:
            path = _copy(member, job.scratch / "member", job)
    start = head(path)
    start = b"BZh9" + start[4:] if start.startswith(b"BZh") else start  # its level
    if not (codec := next((name for magic, name in _CODECS.items() if start.startswith(magic)), None)):
        return path
    with (
        open(path, "rb") as file,
        lzma.open(file) if codec == "xz" else pa.input_stream(file, codec) as packed,
    ):
        return _copy(packed, job.scratch / "unpacked", job)


def _copy(packed: IO[bytes] | lzma.LZMAFile, copy: Path, job: Job) -> Path:
    job.report("Unpacking", 0)
    with open(copy, "wb") as out:
        while True:
            try:
                block = packed.read(BLOCK)
            except (OSError, EOFError, lzma.LZMAError) as error:
                raise job.error(f"the file is damaged or cut short ({error})", "Copy it again.") from None
            if not block:
                return copy
            job.check_unpacked(out.tell() + len(block))
            out.write(block)
