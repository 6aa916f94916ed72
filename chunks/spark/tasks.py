"""What executors compute in Python for a seal. Each is a pure function, so a retried task changes nothing."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from mechanisms.bounds import rung_counts
from sketches.bitmap import STORED, bit_positions, pack_bits
from sketches.hashing import hash_values

Batches = Iterable[pa.RecordBatch]


def count_rungs(whole: Mapping[str, bool], norms: Batches) -> Iterator[pa.RecordBatch]:
    """Rows of (name, rung, people) for each column of norms."""
    for batch in norms:
        for name, is_whole in whole.items():
            counts = rung_counts(batch[name].to_numpy(zero_copy_only=False), is_whole)
            rungs = np.flatnonzero(counts)
            yield pa.record_batch(
                {"name": pa.repeat(name, len(rungs)), "rung": rungs, "people": counts[rungs]}
            )


def place_bits(key: bytes, values: Batches) -> Iterator[pa.RecordBatch]:
    """(cell, value) becomes (cell, position)."""
    for batch in values:
        positions = bit_positions(hash_values(batch["value"], key), STORED)
        yield pa.record_batch({"cell": batch["cell"].cast(pa.int64()), "position": positions})


def pack_bitmaps(cells: Batches) -> Iterator[pa.RecordBatch]:
    """(cell, positions) becomes (cell, bitmap)."""
    for batch in cells:
        packed = [pack_bits(np.sort(positions.values.to_numpy())) for positions in batch["positions"]]
        yield pa.record_batch({"cell": batch["cell"], "bitmap": pa.array(packed, pa.binary())})
