"""A year of overlaps with a partner, after our rows are gone.

    python -m benchmarks.partner_year

Each month, 100,000 customers are sealed, and their sketch is shared. The partner has 2 million, and 10,000
are in both. Both flip at epsilon 2, in the size that `hushql sketch size` advises.
Exits with 1 if the RMS error at that size is over 1.5 times 1,800, or a sketch was paid for twice.
"""

import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

import sketches
from chunks.upkeep.sketch_export import shared_sketch
from policy.calendar import chunks_between, next_chunk
from sketches.sizing import best_size, overlap_sizes
from tests.support.datasets import make_dataset

OURS, THEIRS, SHARED, EPSILON = 100_000, 2_000_000, 10_000, 2
POLICY = """
budget: {{epsilon: 1}}
tables:
  customers: {{unit: id, time: {{column: day, chunk: month, from: 2024-01-01, to: 2024-12-31}}}}
sketches:
  advised: {{table: customers, column: id, epsilon: 2, key: shared.key, buckets: {advised}}}
  default: {{table: customers, column: id, epsilon: 2, key: shared.key, buckets: 4096}}
"""


def main() -> int:
    options, dice = overlap_sizes(OURS, THEIRS, SHARED, EPSILON, EPSILON), np.random.default_rng()
    sizes, key = {"default": options[0], "advised": best_size(options)}, sketches.new_key()
    found = {name: [] for name in sizes}
    policy = POLICY.format(advised=sizes["advised"].buckets)
    with tempfile.TemporaryDirectory() as folder, make_dataset(Path(folder), policy) as data:
        (data.path / "shared.key").write_bytes(key)
        for first in chunks_between(date(2024, 1, 1), date(2024, 12, 31), "month"):
            ids = dice.integers(10**14) + np.arange(OURS + THEIRS - SHARED)
            last = next_chunk(first, "month") - timedelta(days=1)
            data.ingest(first, last, customers=pa.table({"id": ids[:OURS], "day": [first] * OURS}))
            for name, size in sizes.items():
                theirs = sketches.build(ids[-THEIRS:], epsilon=EPSILON, key=key, buckets=size.buckets)
                found[name].append(
                    sketches.overlap(shared_sketch(data.home, name, first, last).sketch, theirs).both
                )
        spent = sum(epsilon for _, epsilon, _ in data.home.seal_costs())
    errors = {}
    for name, size in sizes.items():
        errors[name] = np.sqrt(np.mean([(each.estimate - SHARED) ** 2 for each in found[name]]))
        held = sum(each.interval[0] <= SHARED <= each.interval[1] for each in found[name])
        print(
            f"{name}, {size.buckets:,} buckets: RMS error {errors[name]:,.0f} "
            f"(predicted {size.standard_error:,.0f}); {held} of 12 intervals hold"
        )
    print(f"Epsilon spent on 12 seals of the two sketches: {spent}")
    return int(errors["advised"] > 1.5 * 1800 or spent != 12 * 2 * EPSILON)


if __name__ == "__main__":
    sys.exit(main())
