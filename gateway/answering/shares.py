"""Sharing a query's epsilon and delta among its mechanisms, from public facts alone.

Privacy argument. A query runs one key selection per release with private keys, and one draw per measure.

- With Laplace noise, a draw is epsilon-DP however it divides its share between bound and noise, because pure
  DP composes under a budget that is divided adaptively. Quantile draws are always of this kind.
- With Gaussian noise, each bound has a fixed share. The noise of all draws composes in zCDP, under the one
  rho that their remaining epsilon and their delta allow. No share depends on an outcome, so that rho is known
  before the charge.
- Epsilons and deltas of these parts add up to the cost. As zCDP, an (epsilon, delta) part counts
  epsilon ** 2 / 2, and delta.
- Where a neighbour can replace a contribution, that is two steps of adding or removing. By group privacy each
  part then runs at epsilon / 2, rho / 4 and delta / (1 + e ** (epsilon / 2)).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

import numpy as np

from mechanisms.cost import Cost, rho_for
from mechanisms.noise import Gaussian, Laplace
from policy.errors import Refused
from rewriter.plan import Measure, Release, Statistic

KEY_SHARE = Fraction(3, 10)
FIXED_BOUND_SHARE = Fraction(1, 5)
_EXACT = Context(prec=100, rounding=ROUND_UP)


@dataclass(frozen=True)
class KeySelection:
    share: Fraction
    """Its part of the query's epsilon. The other fields are what it runs at."""
    epsilon: float
    log_delta: float


@dataclass(frozen=True)
class Draw:
    """One measure's bound and noise."""

    measure: Measure
    share: Fraction
    """Its part of the query's epsilon. The other fields are what it runs at."""
    epsilon: float
    """For bound and noise together, or with `gaussian` for the bound alone."""
    gaussian: Gaussian | None = None

    def epsilon_after(self, spent_on_bound: float) -> float:
        return _round_down(Fraction(self.epsilon) - Fraction(spent_on_bound))

    def noise(self, spent_on_bound: float) -> Laplace | Gaussian:
        return self.gaussian or Laplace(self.epsilon_after(spent_on_bound))


@dataclass(frozen=True)
class ReleaseBudget:
    keys: KeySelection | None
    draws: tuple[Draw, ...]


@dataclass(frozen=True)
class Allocation:
    mechanism: str
    releases: tuple[ReleaseBudget, ...]
    cost: Cost


FREE = Allocation("none", (), Cost(Decimal(0), Decimal(0)))


def selects_keys(release: Release) -> bool:
    return bool(release.keys) and release.domain is None and not release.is_free


def may_choose_bound(release: Release, measure: Measure) -> bool:
    """Whether a part of its epsilon may go to a bound. A count of people in one group has the bound 1."""
    if counts_subjects(measure) and not release.keys:
        return False
    looks = release.sealed is not None and release.sealed.measures[measure.name].sizes
    return bool(looks) or (release.rows_sql is not None and measure.bound is None)


def counts_subjects(measure: Measure) -> bool:
    """A subject adds at most 1 to each group."""
    return measure.kind == "people" or (measure.kind == "distinct" and measure.once_per_group)


def quantiles_of(release: Release, measure: Measure) -> list[Statistic]:
    return [statistic for statistic in release.statistics if statistic.measures == (measure.name,)]


def needs_epsilon(release: Release) -> bool:
    """Whether it takes a share of the query's epsilon. A flipped sketch brings its own."""
    only_sketches = bool(release.measures) and all(measure.flip for measure in release.measures)
    return selects_keys(release) or not (release.is_free or only_sketches)


@dataclass(frozen=True)
class _Cacheable:
    """Releases hold mappings, so their text stands for them as a key."""

    text: tuple[str, ...]
    releases: Sequence[Release] = field(compare=False)


def allocate(releases: Sequence[Release], epsilon: Decimal, delta: Decimal, mechanism: str) -> Allocation:
    key = _Cacheable(tuple(release.text for release in releases), releases)
    return _cached_allocation(key, epsilon, delta, mechanism)


@lru_cache(maxsize=256)
def _cached_allocation(key: _Cacheable, epsilon: Decimal, delta: Decimal, mechanism: str) -> Allocation:
    return _allocate(key.releases, epsilon, delta, mechanism)


def _allocate(releases: Sequence[Release], epsilon: Decimal, delta: Decimal, mechanism: str) -> Allocation:
    """Each flipped sketch is pure DP at its own epsilon, which is added to the cost of the rest."""
    sharing = [
        replace(release, measures=tuple(measure for measure in release.measures if not measure.flip))
        for release in filter(needs_epsilon, releases)
    ]
    shared = _allocate_shared(sharing, epsilon, delta, mechanism)
    cost, shares, budgets = shared.cost, iter(shared.releases), []
    for release in releases:
        budget = next(shares) if needs_epsilon(release) else ReleaseBudget(None, ())
        for measure in release.measures:
            if measure.flip:
                own = Fraction(measure.flip.epsilon)
                draw = Draw(measure, own, _round_down(own / release.stability))
                budget = replace(budget, draws=(*budget.draws, draw))
                cost = replace(
                    cost,
                    epsilon=_EXACT.add(cost.epsilon, measure.flip.epsilon),
                    rho=_round_up(Fraction(cost.rho) + own**2 / 2),
                )
        budgets.append(budget)
    unshared = "flip" if cost.epsilon else "laplace"
    return Allocation(unshared if releases and not sharing else shared.mechanism, tuple(budgets), cost)


def _allocate_shared(
    releases: Sequence[Release], epsilon: Decimal, delta: Decimal, mechanism: str
) -> Allocation:
    if not releases:
        return FREE
    if delta == 0 and any(map(selects_keys, releases)):
        raise Refused(
            "The group keys of this query are private, and selecting them needs a delta above 0.",
            "Ask with a delta such as 1e-6, or make the keys public: list them with IN (...), "
            "or have the owner declare the column's values.",
        )
    if mechanism == "gaussian":
        if delta == 0:
            raise Refused("Gaussian noise needs a delta above 0.", "Pass a delta, or use Laplace noise.")
        return _share_out(releases, epsilon, delta, gaussian=True)
    laplace = _share_out(releases, epsilon, delta, gaussian=False)
    if mechanism == "laplace" or delta == 0:
        return laplace
    gaussian = _share_out(releases, epsilon, delta, gaussian=True)
    return gaussian if _error(releases, gaussian) < _error(releases, laplace) else laplace


def _share_out(releases: Sequence[Release], epsilon: Decimal, delta: Decimal, gaussian: bool) -> Allocation:
    shares = _shares(releases, Fraction(epsilon))
    noise_shares = {
        (index, measure.name): share * (1 - FIXED_BOUND_SHARE * may_choose_bound(release, measure))
        for index, (release, (_, draws)) in enumerate(zip(releases, shares, strict=True))
        for measure, share in draws
        if gaussian and _takes_gaussian(release, measure)
    }
    delta_users = sum(map(selects_keys, releases)) + bool(noise_shares)
    delta_each = Fraction(delta) / max(delta_users, 1)
    noise_epsilon = sum(noise_shares.values(), Fraction(0))
    noise_rho = Fraction(rho_for(_round_down(noise_epsilon), _round_down(delta_each)) if noise_shares else 0)

    budgets = []
    total_rho = noise_rho
    for index, (release, (key_share, draw_shares)) in enumerate(zip(releases, shares, strict=True)):
        steps = release.stability
        draws = []
        for measure, share in draw_shares:
            noise_share = noise_shares.get((index, measure.name), Fraction(0))
            pure = share - noise_share
            total_rho += pure**2 / 2
            rho = _round_down(noise_rho * noise_share / noise_epsilon / steps**2) if noise_share else 0
            draws.append(
                Draw(measure, share, _round_down(pure / steps), Gaussian(rho) if noise_share else None)
            )
        total_rho += key_share**2 / 2
        keys = _key_selection(key_share, delta_each, steps) if selects_keys(release) else None
        budgets.append(ReleaseBudget(keys, tuple(draws)))

    key_delta = delta_each * sum(map(selects_keys, releases))
    cost = Cost(epsilon, delta if delta_users else Decimal(0), _round_up(total_rho), _round_up(key_delta))
    return Allocation("gaussian" if noise_shares else "laplace", tuple(budgets), cost)


def _takes_gaussian(release: Release, measure: Measure) -> bool:
    """Quantiles and flipped sketches are pure DP."""
    return measure.kind != "histogram" and not (measure.kind == "distinct" and release.noisy)


def _shares(
    releases: Sequence[Release], epsilon: Fraction
) -> list[tuple[Fraction, list[tuple[Measure, Fraction]]]]:
    """For each release, the epsilon of its key selection and of each measure. They add up to `epsilon`."""
    weights = [[(m, _draw_count(release, m)) for m in release.measures] for release in releases]
    sizes = [sum((count for _, count in draws), Fraction(0)) for draws in weights]
    release_weights = [size + selects_keys(r) or Fraction(1) for r, size in zip(releases, sizes, strict=True)]
    shares = []
    for release, draws, size, weight in zip(releases, weights, sizes, release_weights, strict=True):
        whole = epsilon * weight / sum(release_weights)
        keys = whole * max(KEY_SHARE, 1 - size) * selects_keys(release)
        shares.append((keys, [(m, (whole - keys) * count / size) for m, count in draws if count]))
    return shares


def _draw_count(release: Release, measure: Measure) -> Fraction:
    """A histogram is never released itself: each of its quantiles is a draw, and they share its bound."""
    return measure.share * (len(quantiles_of(release, measure)) if measure.kind == "histogram" else 1)


def _key_selection(share: Fraction, delta: Fraction, steps: int) -> KeySelection:
    epsilon = _round_down(share / steps)
    group_factor = float(np.logaddexp.reduce(epsilon * np.arange(steps)))
    log_delta = (math.log(delta) - group_factor) * (1 + 1e-12) - 1e-12
    return KeySelection(share, epsilon, log_delta)


def _error(releases: Sequence[Release], allocation: Allocation) -> float:
    """The summed noise per unit of sensitivity. How far L2 bounds lie below L1 bounds is not public."""
    unit = 2**30  # Large, so that integer noise behaves as it does on the fine grid of real totals.
    return sum(
        draw.noise(draw.epsilon * FIXED_BOUND_SHARE * may_choose_bound(release, draw.measure)).std(unit)
        for release, budget in zip(releases, allocation.releases, strict=True)
        for draw in budget.draws
        if draw.measure.kind != "histogram"
    )


def _round_down(exact: Fraction) -> float:
    nearest = float(exact)
    return nearest if nearest <= exact else math.nextafter(nearest, 0)


def _round_up(exact: Fraction) -> Decimal:
    return Context(prec=15, rounding=ROUND_UP).divide(exact.numerator, exact.denominator)
