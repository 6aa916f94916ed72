"""Folders such as year=2024/month=01, whose names hold columns of the files in them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from chunks.reading.source import OpenFile, Row, Scan, Wanted, clean_name, column_key
from policy.types import quote_value


def partition_values(path: Path) -> dict[str, str]:
    """From the unbroken run of such folders around the file, outermost first."""
    values: list[tuple[str, str]] = []
    for folder in path.absolute().parents:
        if not (named := re.fullmatch(r"([^\W\d][\w%]*)=(.*)", folder.name)):
            break
        is_null = named[2] in ("__HIVE_DEFAULT_PARTITION__", "NULL")
        values.insert(0, (clean_name(unquote(named[1])), "" if is_null else unquote(named[2])))
    return dict(values)


class Partitioned(OpenFile):
    """A file with its folders' columns after its own. Where both have one, the file's counts."""

    def __init__(self, file: OpenFile, values: Mapping[str, str]) -> None:
        super().__init__(file.job)
        added = [name for name in values if column_key(name) not in map(column_key, file.names)]
        self.file, self.names = file, [*file.names, *added]
        self.values = {index: values[name] for index, name in enumerate(added, len(file.names))}
        self.native = file.native and [*file.native, *["VARCHAR"] * len(added)]
        self.instants, self.separator = file.instants, file.separator

    def direct_scan(self) -> Scan | None:
        scan = self.file.direct_scan()
        added = "".join(
            f", {quote_value(value or None)}::VARCHAR AS c{at}" for at, value in self.values.items()
        )
        return scan and replace(scan, sql=f"SELECT *{added} FROM ({scan.sql})")

    def check_cells(self, wanted: Collection[int], ids: Collection[int]) -> None:
        self.file.check_cells(set(wanted) - self.values.keys(), ids)

    def rare(self, ids: Collection[str] | None) -> Collection[str]:
        return self.file.rare(ids)

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        self.file.malformed = self.malformed
        for line, cells in self.file.rows({at: kind for at, kind in wanted.items() if at not in self.values}):
            yield line, [*cells, *self.values.values()]
