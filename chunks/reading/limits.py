"""How large the owner's files may be. docs/owners/limits.md states each figure."""

MAX_LINE = 2**23
"""Bytes in a line of text, in an object of a JSON array, and in a Parquet cell."""
MAX_ROW = 2**21
"""Bytes in the cells that are read of one row, in any format but Parquet."""
MAX_FILE_COLUMNS = 2**14
MAX_COLUMNS = 2000
"""Columns that are read, and different keys in JSON."""
MAX_DEPTH = 100
MAX_SHEET_ROWS = 2**20
MAX_SHEET_CELLS = 2**26
MAX_FILES = 100_000

ANY_FILE_UNPACKS_TO = 2**28
MAX_RATIO = 200
"""Beyond `ANY_FILE_UNPACKS_TO` bytes, a file may grow to this many times its size."""
MAX_PARQUET_RATIO = 2000
"""Parquet stores a repeated text once, so its ordinary files grow much more."""


def mib(size: int) -> str:
    return f"{size // 2**20:,} MiB"
