"""Knowing a file again under other `key=value` folders, or from before those were read."""

from collections.abc import Callable
from pathlib import Path

from chunks.ingest.inputs import Input
from chunks.reading.partitions import partition_values
from chunks.reading.source import loose_key
from chunks.sealing.workspace import Workspace


def known_digests(work: Workspace, table: str) -> Callable[[Input], str]:
    """Gives a file's digest, or that under which the table has its rows.

    Equal bytes hold other rows only if both files lie under folders that give the table a column.
    """
    stored, spec = work.contents.tables.get(table), work.policy.tables[table]
    seen = {file.digest for file in stored.seen} if stored else set()
    by_bytes = {digest.partition("/")[0]: digest for digest in sorted(seen)}
    columns = set(map(loose_key, [*stored.facts.columns, *spec.columns])) if stored else None

    def known(file: Input) -> str:
        of_bytes = file.digest.partition("/")[0]
        first = by_bytes.setdefault(of_bytes, file.digest)
        keys = set(map(loose_key, partition_values(Path(file.name)))) - set(map(loose_key, spec.ignore))
        is_told_apart = first != of_bytes and (keys if columns is None else keys & columns)
        return file.digest if is_told_apart or file.digest in seen else first

    return known
