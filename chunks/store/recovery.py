"""Clears the data folders of files that the catalog doesn't name, and deletes only those known to be waste.

Waste is what the catalog's last change retired, and what a command listed as its own and never committed.
The rest goes to `quarantine/`, under the path that it had.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

from chunks.store.catalog import Contents
from chunks.store.digests import Digests, digest_of
from chunks.store.durable import move, sync
from chunks.store.retention import watermark_of
from policy.model import Policy

DATA_FOLDERS = ("public", "open", "sealed")
QUARANTINE = "quarantine"
_UNCOMMITTED = "locks/uncommitted"


def note_uncommitted(home: Path, name: str) -> None:
    """Call before the file gets this name. If a power cut loses the note, the file is merely quarantined."""
    with open(os.open(home / _UNCOMMITTED, os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o600), "wb") as notes:
        notes.write(f"{name}\n".encode())


def tidy(home: Path, contents: Contents, wait_for_readers: Callable[[], None]) -> None:
    """Call as the one writer, with a catalog that is intact and the latest."""
    notes, waste = home / _UNCOMMITTED, set(contents.retired)
    with suppress(FileNotFoundError):
        waste.update(notes.read_bytes().decode(errors="replace").split("\n"))
    if unnamed := strays(home, contents):
        wait_for_readers()  # A writer may have died while it waited for them.
    for name in unnamed:
        if name in waste:
            (home / name).unlink()
        else:
            set_aside(home, name)
    for folder in {(home / name).parent for name in unnamed}:
        sync(folder)
    notes.unlink(missing_ok=True)
    for file in files_in(home / QUARANTINE):  # An older catalog may have put them there.
        name = file.relative_to(home / QUARANTINE).as_posix()
        is_missing = name in contents.digests and not (home / name).exists()
        if is_missing and digest_of(file) == contents.digests[name]:
            move(file, home / name)


def strays(home: Path, contents: Contents) -> set[str]:
    found = set()
    for folder in (*DATA_FOLDERS, "weights"):
        for parent, _, names in os.walk(home / folder):
            within = Path(parent).relative_to(home).as_posix()
            found |= {f"{within}/{name}" for name in names}
    return found - contents.files()


def files_in(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def set_aside(home: Path, name: str) -> Path | None:
    """Moves a file to the quarantine, if it is there to move, and replaces nothing."""
    target = home / QUARANTINE / name
    if target.exists():
        target = target.with_stem(f"{target.stem}-{secrets.token_hex(4)}")
    if not os.path.lexists(home / name):
        return None
    move(home / name, target)
    return target


def replace_database(home: Path, name: str, new: Path) -> None:
    """The old file's log must not be applied to the new one."""
    for old in (f"{name}-wal", name):
        set_aside(home, old)
    (home / f"{name}-shm").unlink(missing_ok=True)
    move(new, home / name)


def put_back(home: Path, contents: Contents, digests: Digests) -> list[str]:
    """Returns to its place each file that lies under another name, and gives that name what was there."""
    if not (wanted := digests.damaged(contents.digests)):
        return []
    # Closing a SQLite file would drop this process's locks on it.
    names = (file.relative_to(home).as_posix() for file in files_in(home) if ".sqlite" not in file.name)
    others = [
        name for name in names if name in wanted or not (name in contents.digests or name.startswith("tmp/"))
    ]
    for name in wanted:
        found = next((other for other in others if digests.of(other) == contents.digests[name]), name)
        if found != name:
            displaced = set_aside(home, name)
            move(home / found, home / name)
            if displaced and not found.startswith(QUARANTINE):
                move(displaced, home / found)
    return [name for name in wanted if digests.of(name) == contents.digests[name]]


def expire(home: Path, contents: Contents, policy: Policy) -> None:
    """Deletes the quarantined rows of sealed time. The watermarks decide, so a wrong clock can't."""
    for table in policy.tables:
        for file in files_in(home / QUARANTINE / "open" / table):
            if _chunk_in(file) < watermark_of(policy, contents, table):
                file.unlink()
                sync(file.parent)


def _chunk_in(file: Path) -> date:
    """A file that doesn't tell counts as one of the day on which it was last written."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from rewriter.plan import CHUNK

    with suppress(pa.ArrowException, OSError, ValueError, KeyError, OverflowError, TypeError):
        return date.fromordinal(
            min(pq.ParquetFile(file).read([CHUNK])[CHUNK].unique().to_pylist()).toordinal()
        )
    return datetime.fromtimestamp(file.stat().st_mtime, UTC).date()
