"""Cuts sorted rows into parts, without parting the rows that share a number."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chunks.bounding.tally import run_begins

_LONG_RUN = 2048


def whole_subjects(
    batches: Iterable[pa.RecordBatch], subject: str, least_rows: int = 1
) -> Iterator[pa.Table]:
    """Recuts batches that are sorted by the column `subject`, so that no subject is in two slices."""
    waiting: list[pa.RecordBatch] = []
    rows, last = 0, np.iinfo(np.int64).min
    for batch in filter(len, batches):
        subjects = batch[subject].to_numpy()
        # A subject in two slices would get the bound twice.
        if subjects[0] < last or (subjects[1:] < subjects[:-1]).any():
            raise ValueError("The rows are not sorted by subject.")
        last = subjects[-1]
        cut = int(np.searchsorted(subjects, subjects[-1]))
        if cut and rows + cut >= least_rows:
            yield pa.Table.from_batches([*waiting, batch[:cut]])
            waiting, rows, batch = [], 0, batch[cut:]
        waiting.append(batch)
        rows += len(batch)
    if waiting:
        yield pa.Table.from_batches(waiting)


def shared_out(table: pa.Table, subject: str, bits: int) -> list[pa.Table]:
    """Divides rows in any order into 2 ** bits tables by the first bits of their subject, which is a hash.

    Long runs of one share need no copy. That is decided for each run, so no row can slow its whole batch.
    """
    shares: list[list[pa.RecordBatch]] = [[] for _ in range(1 << bits)]
    for batch in table.to_batches():
        share = (batch[subject].to_numpy().view(np.uint64) >> np.uint64(64 - bits)).astype(np.uint8)
        edges, left = np.append(np.flatnonzero(run_begins(share)), len(share)), np.ones(len(share), np.bool_)
        for run in np.flatnonzero(np.diff(edges) >= _LONG_RUN).tolist():
            start, end = edges[run : run + 2].tolist()
            shares[share[start]].append(batch[start:end])
            left[start:end] = False
        rest = np.flatnonzero(left)
        rest = rest[np.argsort(share[rest], kind="stable")]
        batch = batch.take(rest)
        for number, span in spans(share[rest]):
            shares[number].append(batch[span])
    # An empty slice keeps the dictionaries of coded keys, so a share does the same work without rows.
    return [pa.Table.from_batches(batches) if batches else table.slice(0, 0) for batches in shares]


def spans(cells: NDArray[Any]) -> Iterator[tuple[int, slice]]:
    """Each different number of a sorted array of cell numbers, with the slice that it fills."""
    starts = np.flatnonzero(run_begins(cells)).tolist()
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=False):
        yield int(cells[start]), slice(start, end)
