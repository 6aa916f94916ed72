"""Accuracy and speed of the sketches.

    python benchmarks/sketch_targets.py [--trials 400] [--only accuracy|speed|hashes]

Every trial has a fresh key and fresh noise. Exits with 1 if an error is above 1.25 times its target, or
sketching takes more than half the time of DuckDB's exact count, or a NumPy hash is not twice as fast as its
library.
"""

import argparse
import sys
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import duckdb
import mmh3
import numpy as np
import pyarrow as pa
import xxhash

import sketches
from mechanisms.arrays import Bools
from mechanisms.flipping import random_label
from mechanisms.noise import Laplace
from policy.errors import Refused
from sketches.bitmap import Shape, bit_positions
from sketches.hashing import Hashes, hash_words
from sketches.ones import count_from_ones
from sketches.sketch import DEFAULT_SHAPE, Scheme, Sketch, flip_bitmap
from sketches.xxh64 import xxh64_words

COUNT = 100_000
ALLOWANCE = 1.25
SYMMETRIC = Scheme()
XOR = replace(SYMMETRIC, variant="xor")

# Relative RMS errors for (epsilon, parts). None: must be refused as mostly noise.
SPLITS = [(1, 1), (1, 4), (1, 12), (2, 1), (2, 4), (2, 12)]
UNION_TARGETS = {
    "exact OR, one flip": [0.027, 0.027, 0.028, 0.015, 0.015, 0.015],
    "joint": [0.028, 0.075, None, 0.015, 0.020, 0.039],
    "randomised merge": [0.027, 0.15, None, 0.015, 0.032, 0.14],
    "XOR": [0.041, 0.17, None, 0.025, 0.043, 0.15],
}
# For (epsilon, count). The empty set's error is absolute.
SINGLE_TARGETS = {
    (None, COUNT): 0.0095,
    (4, COUNT): 0.011,
    (0.5, COUNT): 0.055,
    (0.25, COUNT): 0.11,
    (0.1, COUNT): 0.29,
    (1, 10**6): 0.028,
    (1, 10**4): 0.028,
    (1, 1000): 0.12,
    (1, 0): 73,
}
# For (log2 of the buckets, Laplace scale, count): exact bitmaps with noise on their number of ones.
ONES_TARGETS = {
    (12, 1, 2000): 0.0065,
    (12, 18, 2000): 0.016,
    (12, 1, COUNT): 0.010,
    (12, 18, COUNT): 0.011,
    (14, 1, 2000): 0.0034,
    (14, 18, 2000): 0.014,
    (14, 1, COUNT): 0.0044,
    (14, 18, COUNT): 0.0044,
}

Outcome = tuple[float, float, float] | None  # estimate, low, high; None if refused
Case = tuple[str, int, float | None]  # label, true count, target


def bitmap(hashes: Hashes, shape: Shape = DEFAULT_SHAPE) -> Bools:
    bits = np.zeros(shape.bits, dtype=np.bool_)
    bits[bit_positions(hashes, shape)] = True
    return bits


def outcome(*parts: Sketch, merged: bool = False) -> Outcome:
    try:
        found = sketches.estimate(sketches.merge(*parts)) if merged else sketches.estimate(*parts)
    except Refused:
        return None
    return found.estimate, *found.interval


def trial() -> Iterator[tuple[Case, Outcome]]:
    hashes = hash_words(np.arange(10**6, dtype=np.uint64), random_label())
    for index, (epsilon, k) in enumerate(SPLITS):
        exact = [bitmap(part) for part in np.array_split(hashes[:COUNT], k)]
        flipped = [flip_bitmap(bits, SYMMETRIC, epsilon) for bits in exact]
        outcomes = (
            outcome(flip_bitmap(np.logical_or.reduce(exact), SYMMETRIC, epsilon)),
            outcome(*flipped),
            outcome(*flipped, merged=True),
            outcome(*(flip_bitmap(bits, XOR, epsilon) for bits in exact), merged=True),
        )
        for (method, targets), result in zip(UNION_TARGETS.items(), outcomes, strict=True):
            yield (f"{method}, epsilon {epsilon}, {k} parts", COUNT, targets[index]), result
    for (noise, count), target in SINGLE_TARGETS.items():
        bits = bitmap(hashes[:count])
        sketch = flip_bitmap(bits, SYMMETRIC, noise) if noise else Sketch.of_bits(SYMMETRIC, 0, bits, ())
        yield (f"one sketch, epsilon {noise}, {count:,} values", count, target), outcome(sketch)
    for (b, scale, count), target in ONES_TARGETS.items():
        shape, laplace = Shape(b, 24), Laplace(1.0)
        ones = laplace.add(np.array([bitmap(hashes[:count], shape).sum()]), scale).astype(np.float64)
        middle, low, high = (float(end[0]) for end in count_from_ones(ones, laplace.half_width(scale), shape))
        label = f"noisy ones, {shape.buckets} buckets, scale {scale}, {count:,} values"
        yield (label, count, target), (middle, low, high)
    for epsilon in (1, 2, 4):
        ours = flip_bitmap(bitmap(hashes[:COUNT]), SYMMETRIC, epsilon)
        for shared in (0, 10_000, 50_000):
            theirs = flip_bitmap(bitmap(hashes[COUNT - shared : 2 * COUNT - shared]), SYMMETRIC, epsilon)
            both = sketches.overlap(ours, theirs).both
            yield (
                (f"overlap, epsilon {epsilon}, {shared:,} shared", shared, np.inf),
                (both.estimate, *both.interval),
            )


def accuracy(trials: int) -> bool:
    results: dict[Case, list[Outcome]] = defaultdict(list)
    for _ in range(trials):
        for case, result in trial():
            results[case].append(result)
    print(f"{'':54}{'RMS error':>10}{'target':>9}{'ratio':>7}{'covered':>9}")
    return all([report(case, outcomes) for case, outcomes in results.items()])  # noqa: C419 (print them all)


def report(case: Case, outcomes: list[Outcome]) -> bool:
    label, count, target = case
    answered = np.array([result for result in outcomes if result])
    if target is None or len(answered) < len(outcomes):
        met = target is None and not len(answered)
        print(f"{label:54}  refused {len(outcomes) - len(answered)} times{'' if met else '  MISSED'}")
        return met
    absolute = count == 0 or target == np.inf
    error = float(np.sqrt(np.mean((answered[:, 0] - count) ** 2))) / (1 if absolute else count)
    covered = np.mean((answered[:, 1] <= count) & (count <= answered[:, 2]))
    style, met = ",.0f" if absolute else ".2%", error <= ALLOWANCE * target
    against = f"{target:>9{style}}{error / target:>7.2f}" if target < np.inf else " " * 16
    print(f"{label:54}{error:>10{style}}{against}{covered:>9.0%}{'' if met else '  MISSED'}")
    return met


def speed() -> bool:
    table = pa.table({"id": np.random.default_rng(0).permutation(10_000_000)})
    db = duckdb.connect()
    db.from_arrow(table).create("ids")
    build = partial(sketches.build, table["id"].chunk(0), epsilon=2)
    jobs: dict[str, Callable[[], object]] = {
        "DuckDB COUNT(DISTINCT)": lambda: db.execute("SELECT COUNT(DISTINCT id) FROM ids").fetchall(),
        "sketch, murmur3": partial(build, key=sketches.new_key()),
        "sketch, xxh64": partial(build, hash="xxh64"),
    }
    best = dict.fromkeys(jobs, np.inf)
    for _ in range(5):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    exact, *sketched = best.values()
    for name, seconds in best.items():
        print(f"10 million integers, {name:24}{seconds:7.3f} s{seconds / exact:7.2f}")
    return max(sketched) <= exact / 2


def hashes() -> bool:
    """Times the NumPy hashes against the libraries, which take one value a call."""
    words, key = np.random.default_rng(0).integers(2**64, size=10**6, dtype=np.uint64), bytes(range(16))

    def by_mmh3() -> Hashes:
        keyed = np.column_stack([np.tile(np.frombuffer(key, "<u8"), (len(words), 1)), words])
        digests = map(mmh3.mmh3_x64_128_digest, keyed.view("V24").ravel().tolist())
        return np.frombuffer(b"".join(digests), "<u8")[::2]

    def by_xxhash() -> Hashes:
        return np.fromiter(map(xxhash.xxh64_intdigest, words.view("V8").tolist()), np.uint64, len(words))

    pairs = {
        "murmur3": (partial(hash_words, words, key), by_mmh3),
        "xxh64": (partial(xxh64_words, words), by_xxhash),
    }
    met = True
    for name, jobs in pairs.items():
        ours, theirs = (min(timeit.repeat(job, number=1, repeat=5)) for job in jobs)
        print(f"A million integers, {name:8} NumPy {ours:.4f} s, library {theirs:.4f} s{theirs / ours:6.1f}")
        met &= np.array_equal(*(job() for job in jobs)) and ours <= theirs / 2
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--only", choices=["accuracy", "speed", "hashes"])
    options = parser.parse_args()
    checks = {"accuracy": partial(accuracy, options.trials), "speed": speed, "hashes": hashes}
    results = [check() for name, check in checks.items() if options.only in (None, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
