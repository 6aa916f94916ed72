"""Compares generated expressions with a real PostgreSQL, and fails if any value differs.

python -m benchmarks.postgres_meaning [ROUNDS] [SEED]

A round fills in each form three times: with columns and literals, and with one and two levels of other forms.
"""

import random
import sys

from tests.support.postgres_meaning import FORMS, Comparison
from tests.support.real_postgres import real_postgres


def main(rounds: int = 20, seed: int = 0) -> int:
    rng = random.Random(seed)
    with real_postgres() as server, server.connect() as postgres:
        comparison = Comparison(postgres)
        faults = [fault for depth in range(3) for fault in comparison.faults(rng, FORMS * rounds, depth)]
    print(*faults, *(f"{count:>9,} {what}" for what, count in comparison.tally.items()), sep="\n")
    print(f"{len(faults):>9,} expressions differ")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
