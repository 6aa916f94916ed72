"""Chains every function and cast over one person's edge values. The exit status is 1 on any fault.

Run it from the checkout: python -m benchmarks.fuzz_chains
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.support.fuzz.chained import JOBS, chain_fuzzer


def run(jobs: list[str], seed: int) -> tuple[int, Counter[str]]:
    faults, tally = 0, Counter[str]()
    with tempfile.TemporaryDirectory() as folder, chain_fuzzer(Path(folder)) as fuzzer:
        for done, job in enumerate(jobs, 1):
            found, counted = fuzzer.run(job, seed)
            faults, tally = faults + len(found), tally + counted
            for fault in found:
                print(fault, flush=True)
            if done % 20 == 0:
                print(f"{done} of this process's {len(jobs)} jobs: {faults} faults", flush=True)
    return faults, tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="picks the chains of three, and the positions")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the chains whose first step has this text"
    )
    parser.add_argument("--processes", type=int, default=os.cpu_count() or 1)
    options = parser.parse_args()
    jobs, began = [job for job in JOBS if options.only in job], time.monotonic()
    shares = [jobs[first :: options.processes] for first in range(options.processes)]
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(partial(run, seed=options.seed), shares))
    faults = sum(found for found, _ in results)
    for name, count in sorted(sum((tally for _, tally in results), Counter()).items()):
        print(f"{count:>12,}  {name}")
    used = os.times()
    processor = used.children_user + used.children_system
    print(f"{faults} faults in {time.monotonic() - began:.0f} s, with {processor:.0f} s of processor time")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
