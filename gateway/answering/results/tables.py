"""A release as an Arrow table. Its types follow from the plan, never from the rows it happens to have."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import arrow_type, by_value
from chunks.querying.engine import QuerySession
from gateway.answering.results.statistics import ReleasedColumn
from policy.lazy import once_for_each
from rewriter.plan import Release, rest_table

ENDS = ("", "_low", "_high")
"""The suffixes of a statistic's three columns: its value, and the ends of its interval."""


def empty_release(release: Release) -> pa.Table:
    return _schema(release).empty_table()


def release_table(
    release: Release, keys: pa.Table, estimates: Mapping[str, ReleasedColumn], shown: np.ndarray
) -> pa.Table:
    """The shown rows, sorted by key with NULLs last, because the engine's order depends on private rows."""
    schema = _schema(release)
    if not len(schema):
        return schema.empty_table()
    order = _order(keys) if release.keys else np.arange(len(shown))
    rows, columns = order[shown[order]], []
    if release.keys:
        are_first = np.array_equal(rows, np.arange(len(rows)))
        columns = (keys.slice(0, len(rows)) if are_first else keys.take(rows)).columns
    for estimate in (estimates[statistic.name] for statistic in release.statistics):
        for numbers in (estimate.value, estimate.low, estimate.high):
            columns.append(pa.array(numbers[rows], from_pandas=True))  # NaN is NULL.
    return pa.Table.from_arrays(columns, schema=schema)


def publish_rest(
    session: QuerySession, release: Release, rests: Mapping[str, tuple[float, float, float]]
) -> None:
    """Adds the table of what a release's groups leave out. A column missing from `rests` is 0."""
    columns = {
        name + end: pa.array([number], pa.float64(), from_pandas=True)
        for name in release.rest_columns
        for end, number in zip(ENDS, rests.get(name, (0, 0, 0)), strict=True)
    }
    if columns:
        session.add_table(rest_table(release.name), pa.table(columns))


_order = once_for_each(by_value)


@once_for_each
def _schema(release: Release) -> pa.Schema:
    keys = [(key.name, arrow_type(key.type)) for key in release.keys]
    texts = {statistic.name for statistic in release.statistics if statistic.kind == "sketch"}
    names = (statistic.name + end for statistic in release.statistics for end in ENDS)
    numbers = [(name, pa.string() if name in texts else pa.float64()) for name in names]
    return pa.schema(keys + numbers)
