"""Watches what a piece of work draws, and what it opens to do so."""

import random
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from chunks.bounding.grouping import find_keys
from chunks.sealing import rest_sketches
from gateway.ledger import Ledger
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.bounded import Bounded
from mechanisms.cost import NOTHING, Cost
from mechanisms.flipping import merge_chances

MEASUREMENTS = [
    name
    for name, value in vars(measurements).items()
    if getattr(value, "__module__", None) == measurements.__name__ and name[0] != "_"
    if name not in ("delay", "threshold")
    if callable(value) and not name[0].isupper()
]
CELLS, OTHER_SKETCHES, ALL_PEOPLE, UNIONS = _AT_REST = "at_rest", "_share_of", "_add_sketches", "unite"
"""The functions that may make an allowance which is not charged."""


@dataclass
class Watched:
    charged: Cost = NOTHING
    draws: dict = field(default_factory=dict)
    light: dict = field(default_factory=dict)
    """By the id of a list of `draws` that no budget pays for: the function that made its allowance."""
    opened: list = field(default_factory=list)
    """For each measurement in turn: its name, its `Bounded` and its result."""

    def at_rest(self, maker):
        """For each allowance that this function made against whoever holds HOME, what it drew."""
        return [some for key, some in self.draws.items() if some and self.light.get(key) == maker]

    def assert_composes_to(self, epsilon, delta, rho=None, rho_delta=None):
        """Every part of the charge was drawn or given up, and no more."""
        draws = [draw for key, some in self.draws.items() if key not in self.light for draw in some]
        assert Fraction(epsilon) * (1 - Fraction(1, 10**7)) <= sum(d.epsilon for d in draws) <= epsilon
        assert sum(d.delta for d in draws) <= delta
        assert any(draw.drawn for draw in draws) or not epsilon
        if rho is not None:
            assert sum(d.rho or d.epsilon**2 / (8 if d.is_selection else 2) for d in draws if d.drawn) <= rho
            assert sum(d.delta for d in draws if not d.rho) <= rho_delta

    def assert_composes_to_the_charge(self, more=Decimal(0)):
        cost = self.charged + Cost(more, Decimal(0), more**2 / 2)
        self.assert_composes_to(cost.epsilon, cost.delta, cost.rho, cost.rho_delta)


@contextmanager
def watching(replay=None):
    """With `replay`, each measurement gives what it gave there, so both runs make the same choices.

    What is stored at rest is no release, so there only the noise and the coins are the same.
    """
    watched, init, charge = Watched(), Allowance.__init__, Ledger.charge

    def made(self, *given):
        init(self, *given)
        watched.draws[id(self.draws)] = self.draws
        if (maker := sys._getframe(1).f_code.co_name) in _AT_REST:
            watched.light[id(self.draws)] = maker

    def charged(self, caller, cost, **fields):
        watched.charged += cost
        return charge(self, caller, cost, **fields)

    def recording(name, measure):
        def recorded(value, *given, **named):
            if name == "flip_bits":
                value = Bounded(list(value._exact), value.sensitivity, value.norm)
            light = name != "exceeds" and id(given[0].draws) in watched.light
            result = measure(value, *given, **named)
            result = (list(result[0]), result[1]) if name == "flip_bits" else result
            if replay:
                _, its_value, result = replay.opened[len(watched.opened)]
                if light:
                    result = _with_the_same_noise(name, result, its_value._exact, value._exact)
            watched.opened.append((name, value, result))
            return result

        return recorded

    with ExitStack() as stack:
        stack.enter_context(patch.object(Allowance, "__init__", made))
        stack.enter_context(patch.object(Ledger, "charge", charged))
        stack.enter_context(patch.object(rest_sketches, "merge_flipped", _merged_with_fixed_coins))
        # Two runs are compared by position, so their candidate keys must stand in one order.
        stack.enter_context(patch("chunks.querying.gathered.number_keys", find_keys))
        for name in MEASUREMENTS:
            stack.enter_context(
                patch.object(measurements, name, recording(name, getattr(measurements, name)))
            )
        yield watched


def _with_the_same_noise(name, result, its_exact, exact):
    if name == "flip_bits":
        return [a ^ b ^ c for a, b, c in zip(result[0], its_exact, exact, strict=True)], result[1]
    if name == "add_noise_in_units":
        return result - its_exact[0][0] + exact[0][0]
    return result - its_exact + exact


def _merged_with_fixed_coins(first, q1, second, q2):
    """`merge_flipped` with a coin for each position, so that one bit shifts no other's."""
    chances = np.array([0, *merge_chances(q1, q2)])[2 * first + second]
    return np.random.default_rng(0).random(len(first)) < chances


@contextmanager
def seeded():
    """Makes every draw the same from run to run, so that a test may rely on the bounds that are chosen."""
    rng, coins = np.random.default_rng(0), random.Random(0)
    source = SimpleNamespace(token_bytes=rng.bytes, randbelow=coins.randrange)

    def draw(norm, scale, count):
        return np.rint((rng.laplace if norm == 1 else rng.normal)(0, scale, count)).astype(np.int64)

    with ExitStack() as stack:
        stack.enter_context(patch("mechanisms.noise._draw", draw))
        for module in ("coins", "exponential", "flipping", "noise"):
            stack.enter_context(patch(f"mechanisms.{module}.secrets", source))
        yield


def movements(one, other, chunks=1):
    """For each measurement, how far its totals lie apart, as a share of their stated sensitivity.

    Sketches at rest state theirs for each of a run's `chunks`, and lie in the order of those.
    """
    found = []
    for (name, mine, _), (its_name, theirs, _) in zip(one.opened, other.opened, strict=True):
        assert (name, mine.sensitivity, mine.norm) == (its_name, theirs.sensitivity, theirs.norm)
        if name == "flip_bits":
            apart = [int((a != b).sum()) for a, b in zip(mine._exact, theirs._exact, strict=True)]
            apart = max(np.array_split(np.array(apart, object), chunks), key=sum)
        else:
            a, b = _numbers(name, mine._exact), _numbers(name, theirs._exact)
            apart = [abs(a[key] - b[key]) for key in {*a, *b}]
        moved = sum(each**mine.norm for each in apart)
        found.append((name, Fraction(moved) / Fraction(mine.sensitivity) ** mine.norm if moved else 0))
    return found


def furthest(one, other, chunks=1):
    """Checks that no totals lie further apart than stated. Returns how near any came, but for bounds."""
    moved = movements(one, other, chunks)
    assert all(share <= 1 for _, share in moved), [(name, float(share)) for name, share in moved]
    return max((share for name, share in moved if not name.startswith("choose")), default=0)


def _numbers(name, exact):
    numbers = Counter()
    if isinstance(exact, np.ndarray):
        exact = [(exact, 1)]
    for place, (first, second) in enumerate(exact):
        if name == "quantile":
            numbers.update(
                {(place, bin): weight for bin, weight in zip(first.tolist(), second.tolist(), strict=True)}
            )
        else:
            numbers.update({at: int(x) * second for at, x in enumerate(first.ravel().tolist()) if x})
    return numbers
