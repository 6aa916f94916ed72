"""A release as an Arrow table. Its types follow from the plan, never from the rows it happens to have."""

from collections.abc import Sequence

import pyarrow as pa

from chunks.grouping import arrow_type
from gateway.release.statistics import Estimate
from rewriter.plan import Release


def empty_release(release: Release) -> pa.Table:
    return _schema(release).empty_table()


def release_table(
    release: Release, keys: pa.Table, estimates: Sequence[Estimate], shown: pa.Array
) -> pa.Table:
    """The shown rows, sorted by key with NULLs last, because the engine's order depends on private rows."""
    schema = _schema(release)
    columns = [column.filter(shown) for column in keys.columns]
    for estimate in estimates:
        for numbers in (estimate.value, estimate.low, estimate.high):
            columns.append(pa.array(numbers[: len(shown)], from_pandas=True).filter(shown))  # NaN is NULL.
    if not columns:
        return schema.empty_table()
    table = pa.table(columns, names=schema.names).cast(schema)
    return table.sort_by([(key.name, "ascending") for key in release.keys]) if release.keys else table


def _schema(release: Release) -> pa.Schema:
    keys = [(key.name, arrow_type(key.type)) for key in release.keys]
    numbers = [
        (s.name + end, pa.string() if s.kind == "sketch" and not end else pa.float64())
        for s in release.statistics
        for end in ("", "_low", "_high")
    ]
    return pa.schema(keys + numbers)
