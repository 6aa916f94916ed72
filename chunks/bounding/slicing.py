"""Cuts sorted rows into parts, without parting the rows that share a number."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mechanisms.arrays import Ints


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


def share_of(table: pa.Table, subject: str, number: int, shares: int) -> pa.Table:
    """The rows, in any order, of the subjects in one of so many equal ranges. Subjects are hashes."""
    low, high = (-(2**63) + 2**64 * each // shares for each in (number, number + 1))
    parts = []
    for batch in table.to_batches():
        subjects = batch[subject].to_numpy()
        own = (subjects >= low) & (subjects <= high - 1)
        parts.append(batch if own.all() else batch.filter(own))
    return pa.Table.from_batches(list(filter(len, parts)), table.schema)


def spans(cells: Ints) -> Iterator[tuple[int, slice]]:
    """Each different number of a sorted array of cell numbers, with the slice that it fills."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=False):
        yield int(cells[start]), slice(start, end)
