"""Chains every function and cast over one person's edge values. The exit status is 1 on any fault.

Run it from the checkout: python -m benchmarks.fuzz_chains
"""

import argparse
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from policy.types import BOOLEAN
from tests.support.fuzz.chain_queries import OPEN, OPEN_AND_SEALED, Queries, queries
from tests.support.fuzz.chain_values import Values
from tests.support.fuzz.chains import STEPS, Chain
from tests.support.fuzz.edges import STORED, THROUGH_CASE

_ALSO_OPEN, _ALSO_SEALED = 16, 6
"""How many of a first step's chains also go where only open rows can, and at times into a new rollup."""


def from_step(step: str, values: Values, asking: Queries, rng: random.Random) -> Iterator[str]:
    """The faults of the chains that begin with this step: every second step, and a sample of third ones."""
    stored, cased = ([*filter(None, (Chain.of(s, step) for s in each))] for each in (STORED, THROUGH_CASE))
    by_second: dict[str, list[Chain]] = {}
    for first in [*stored, through_case := rng.choice(cased)]:
        yield from values.check(first, pairs := first.longer(), totals=first is through_case)
        for pair in pairs:
            by_second.setdefault(pair.steps[1], []).append(pair)
    # A query costs far more, so each pair of steps is asked from one start, some with a third step.
    pairs = [rng.choice(each) for each in by_second.values()]
    asked = [pair.extended(rng) if rng.random() < 1 / 3 else pair for pair in pairs]
    values.tally.update(f"chains asked, {len(chain.steps)} deep" for chain in asked)
    yield from ask(asked, OPEN_AND_SEALED, asking, rng)

    before = rng.choice([pair for pair in pairs if pair.expr.type != BOOLEAN])
    yield from values.check(before, before.longer())
    yield from ask(rng.sample(asked, _ALSO_OPEN), OPEN, asking, rng)
    if rng.random() < 1 / 6:
        yield from asking.check_seal(rng.sample(asked, _ALSO_SEALED), rng.getrandbits(32))


def ask(
    chains: list[Chain], positions: Mapping[str, tuple[object, str, int]], asking: Queries, rng: random.Random
) -> Iterator[str]:
    left = rng.sample(chains, len(chains))
    while left:
        position, (_, _, size) = rng.choice(list(positions.items()))
        yield from asking.check(position, left[:size], rng.getrandbits(32))
        del left[:size]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="picks starts, third steps and positions")
    parser.add_argument("--only", default="", metavar="TEXT", help="the chains that begin with this text")
    options = parser.parse_args()
    jobs = [job for job in (*STORED, *THROUGH_CASE, *STEPS) if options.only in job]
    faults, began, values = 0, time.monotonic(), Values()
    with tempfile.TemporaryDirectory() as folder, queries(Path(folder)) as asking:
        for done, job in enumerate(jobs, 1):
            if job in STEPS:
                found = list(from_step(job, values, asking, random.Random(f"{options.seed} {job}")))
            else:
                found = values.check(start := Chain.of(job), start.longer(), totals=True)
            faults += len(found)
            for fault in found:
                print(fault, flush=True)
            if done % 20 == 0:
                print(f"{done} of {len(jobs)} beginnings: {faults} faults", flush=True)
    for name, count in sorted((values.tally + asking.tally).items()):
        print(f"{count:>12,}  {name}")
    seconds = time.monotonic() - began
    print(f"{faults} faults in {seconds:.0f} s, with {time.process_time():.0f} s of processor time")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
