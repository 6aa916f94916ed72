"""Which files an argument names."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from chunks.reading.limits import MAX_FILES
from chunks.reading.packing import BLOCK, members, on_disk, open_bytes
from chunks.reading.partitions import partition_values
from policy.errors import BadInput

_NOT_DATA = (".", "_", "~$")  # hidden files, Spark's _SUCCESS, a spreadsheet's lock file
_NOTES = re.compile(r"(?i)readme(\..*)?|license(\.txt)?|thumbs\.db|desktop\.ini|.*\.md")


def expand(pattern: str) -> list[Path]:
    """The files of a path, a glob, a folder or an archive, in order. A path that exists is no glob."""
    name = os.path.expanduser(pattern)
    matches = (
        [name]
        if os.path.exists(name) or on_disk(Path(name)).is_file()
        else sorted(glob.glob(name, recursive=True))
    )
    found = (file for match in matches for file in _files(Path(match)))
    files = list(islice(found, MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise BadInput(f"{pattern!r} names more files than the limit of {MAX_FILES:,}", "Name fewer at once.")
    if not files:
        problem = "holds no data file" if matches else "matches no file"
        raise BadInput(f"{pattern!r} {problem}", "Give a file, a folder or a glob such as 'exports/*.csv'.")
    return list(dict.fromkeys(files))


def _files(path: Path) -> Iterator[Path]:
    holder = on_disk(path)
    if not holder.is_file() and not path.is_dir():
        raise BadInput(f"{path} is not a regular file", "Save it as a file: it is read more than once.")
    try:
        entries = sorted(path.iterdir()) if path.is_dir() else []
        names = members(holder) if holder.is_file() else []
    except OSError as error:
        raise unreadable(path, error) from None
    if names is None and holder == path:
        yield path
    for member in (holder / name for name in names or ()):
        if member.is_relative_to(path) and all(map(_is_data, member.relative_to(path).parts)):
            yield member
    for entry in entries:
        if _is_data(entry.name):
            yield from _files(entry)


def _is_data(name: str) -> bool:
    return not name.startswith(_NOT_DATA) and not _NOTES.fullmatch(name)


def digest(path: Path) -> str:
    """Of the bytes. For a partitioned file, a slash and that of its folders' values follow."""
    found, values = hashlib.sha256(), partition_values(path)
    try:
        with open_bytes(path) as file:
            while block := file.read(BLOCK):
                found.update(block)
    except OSError as error:
        raise unreadable(path, error) from None
    of_bytes = found.hexdigest()
    found.update(repr(values).encode())
    return f"{of_bytes}/{found.hexdigest()}" if values else of_bytes


def unreadable(path: object, error: OSError) -> BadInput:
    return BadInput(
        f"{path} can't be read: {error.strerror or error}",
        "Check its path and permissions, and the free space on the disk.",
    )
