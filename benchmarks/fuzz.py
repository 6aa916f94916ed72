"""Fuzzes the rewriter with hostile SQL, and then every other parser. The exit status is 1 on any fault.

Run it from the checkout: python -m benchmarks.fuzz
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.fuzz.grammar import case_of
from tests.support.fuzz.parsers import TARGETS, fuzz_parser
from tests.support.fuzz.rewriter import fuzzer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=50_000, help="each is planned, and bound if it plans")
    parser.add_argument(
        "--execute", type=int, default=1, metavar="N", help="run every Nth, on both neighbours"
    )
    parser.add_argument("--inputs", type=int, default=2000, help="for each other parser")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    faults = 0
    if options.queries:
        with tempfile.TemporaryDirectory() as folder, fuzzer(Path(folder)) as running:
            for done, seed in enumerate(range(options.first, options.first + options.queries), 1):
                if fault := running.check(case_of(seed), execute=seed % options.execute == 0):
                    faults += 1
                    print(f"seed {seed}: {fault}", flush=True)
                if done % 1000 == 0 or done == options.queries:
                    print(f"{done:,} queries: {dict(running.tally)}, {faults} faults", flush=True)
    for target in TARGETS if options.inputs else ():
        with tempfile.TemporaryDirectory() as folder:
            tally, found = fuzz_parser(
                target, Path(folder), range(options.first, options.first + options.inputs)
            )
        faults += len(found)
        print(f"{target.__name__}: {dict(tally)}, {len(found)} faults", *found, sep="\n  ", flush=True)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
