"""Which table a file belongs to, going by its name."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from chunks.reading import expand
from chunks.reading.partitions import partition_values
from policy.errors import BadInput

_ENDINGS = (
    r"(?i)(\.(csv|tsv|tab|psv|txt|dat|tbl|parquet|pq|json|jsonl|ndjson|"
    r"xls[xmb]?|ods|gz|zst|zstd|bz2|xz|zip|snappy))+$"
)
_MONTHS = "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
_PERIOD = rf"(?i)(?<![a-z])({_MONTHS}|nov(ember)?|dec(ember)?|q[1-4])(?![a-z])|\d+"


def as_name(text: str) -> str:
    """A name that the policy accepts for a table or a rollup."""
    name = re.sub(r"[\W_]+", "_", text.lower()).strip("_")
    return (name if name[:1].isalpha() else f"t_{name}")[:55].rstrip("_")


def table_name(path: Path) -> str:
    return as_name(re.sub(_ENDINGS, "", path.name))


def series_name(path: Path) -> str:
    """What sales_2024-01.csv and sales_2024-02.csv have in common; for part-0.parquet, its folder."""
    words = re.sub(_PERIOD, "", re.sub(_ENDINGS, "", path.name)).strip("_-. ")
    is_part = not words or re.match(r"(?i)(part|data)[-_.]\d|[0-9a-f]{8}[-_0-9a-f]{8}", path.name)
    folder = path.resolve().parents[len(partition_values(path))]
    return table_name(folder) if is_part else as_name(words)


def table_of(path: Path, tables: Collection[str]) -> str | None:
    known = {table.lower(): table for table in tables}
    return known.get(table_name(path)) or known.get(series_name(path))


def split_source(source: str) -> tuple[str | None, str]:
    """TABLE=FILE or a bare FILE. A path such as year=2024/a.csv is a FILE if it exists."""
    table, equals, pattern = source.partition("=")
    if not equals or re.search("[/:]", table) or os.path.exists(source):
        return None, source
    if not table or not pattern:
        raise BadInput(f"{source!r} is not TABLE=FILE.", "Name the policy's table first: orders=orders.csv.")
    return table, pattern


def match_sources(sources: Collection[str], tables: Collection[str]) -> list[tuple[str, str]]:
    """(table, file or pattern) for each argument. A bare file goes to the table named after it."""
    pairs = []
    for table, pattern in map(split_source, sources):
        if table:
            pairs.append((table, pattern))
            continue
        try:
            paths = expand(pattern)
        except BadInput as error:
            raise BadInput(error.message, f"{error.hint} Write it as FILE or TABLE=FILE.") from None
        for path in paths:
            if not (table := table_of(path, tables)):
                raise BadInput(
                    f"No table is named after {path}.",
                    f"Write TABLE=FILE, where TABLE is one of: {', '.join(tables)}.",
                )
            pairs.append((table, str(path)))
    return pairs
