"""Which chains are tried. Each job is seeded by its own name, so it can be run alone."""

import random
from collections import Counter
from contextlib import contextmanager

from policy.types import BOOLEAN
from tests.support.fuzz.chain_queries import POSITIONS, queries
from tests.support.fuzz.chain_values import Values
from tests.support.fuzz.chains import Chain
from tests.support.fuzz.edges import STORED, THROUGH_CASE
from tests.support.fuzz.steps import STEPS

JOBS = [*STEPS, *STORED, *THROUGH_CASE]
_ASKED_TRIPLES = 12


class ChainFuzzer:
    def __init__(self, queries):
        self.values, self.queries = Values(), queries
        self._depths = Counter()

    def run(self, job, seed=0):
        """The faults of one of `JOBS`, and what has been counted since the last job."""
        rng = random.Random(f"{seed} {job}")
        faults = (
            self._from_step(job, rng) if job in STEPS else self._next_steps(Chain.of(job), totals=True)[1]
        )
        tallies = (self._depths, self.values.tally, self.queries.tally)
        counted = sum(tallies, Counter())
        for tally in tallies:
            tally.clear()
        return faults, counted

    def _next_steps(self, chain, *, totals=False):
        longer = chain.longer()
        self._depths[f"chains of {len(chain.steps) + 1}"] += len(longer)
        return longer, self.values.check(chain, longer, totals=totals)

    def _from_step(self, step, rng):
        """Every chain of two that begins with this step, and a sample of those of three."""
        stored, cased = (
            list(filter(None, (Chain.of(s, step) for s in starts))) for starts in (STORED, THROUGH_CASE)
        )
        faults, by_second = [], {}
        for first in [*stored, through_case := rng.choice(cased)]:
            pairs, found = self._next_steps(first, totals=first is through_case)
            faults += found
            for pair in pairs:
                by_second.setdefault(pair.steps[1], [[], []])[first is through_case].append(pair)
        # A query costs ten times as much, so each pair of steps is asked once, from a column or through CASE.
        asked = [rng.choice(rng.choice([kind for kind in kinds if kind])) for kinds in by_second.values()]
        triples, found = self._next_steps(rng.choice([pair for pair in asked if pair.expr.type != BOOLEAN]))
        return faults + found + self.ask(asked + rng.sample(triples, _ASKED_TRIPLES), rng)

    def ask(self, chains, rng):
        faults, left = [], rng.sample(chains, len(chains))
        while left:
            position = rng.choice(list(POSITIONS))
            size = POSITIONS[position][2]
            faults += self.queries.check(position, left[:size], rng.getrandbits(32))
            del left[:size]
        return faults


@contextmanager
def chain_fuzzer(folder):
    with queries(folder) as asking:
        yield ChainFuzzer(asking)
