"""Cuts sorted rows into parts, without parting the rows that share a number."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from chunks.bounding.tally import run_begins
from mechanisms.arrays import Ints

_FEW_RUNS = 32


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
    """Divides rows in any order into 2 ** bits tables by the first bits of their subject, which is a hash."""
    shares: list[list[pa.RecordBatch]] = [[] for _ in range(1 << bits)]
    for batch in table.to_batches():
        share = (batch[subject].to_numpy().view(np.uint64) >> np.uint64(64 - bits)).astype(np.uint8)
        if np.count_nonzero(share[1:] != share[:-1]) > _FEW_RUNS:
            order = np.argsort(share, kind="stable")
            batch, share = batch.take(order), share[order]
        starts = np.flatnonzero(run_begins(share)).tolist()
        for start, end in pairwise([*starts, len(share)]):
            shares[share[start]].append(batch[start:end])
    return [pa.Table.from_batches(batches, table.schema) for batches in shares]


def spans(cells: Ints) -> Iterator[tuple[int, slice]]:
    """Each different number of a sorted array of cell numbers, with the slice that it fills."""
    starts = np.flatnonzero(np.diff(cells, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=False):
        yield int(cells[start]), slice(start, end)
