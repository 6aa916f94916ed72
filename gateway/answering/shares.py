"""How a query's epsilon and delta are shared among its draws. It follows from public facts alone.

Privacy: `Allowance` holds the draws to the epsilon and delta that were charged. What needs an argument here
is the same charge as zCDP. Each share of pure DP counts epsilon ** 2 / 2, however it is divided later. All
Gaussian noise together counts the rho that its epsilon and delta convert to, which no outcome can change.
The delta of private keys is added beside that.

A share for quantiles counts epsilon ** 2 / 8. A bound takes a of it, at most 0.32, and the look at its bands
b, at most 0.35. Of the rest, r, a tenth is Laplace noise and the others are the exponential mechanism. And
a ** 2 / 2 + b ** 2 / 2 + (0.1 r) ** 2 / 2 + (0.9 r) ** 2 / 8 is convex, and under 1 / 8 at all four corners.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

from mechanisms.allowance import Allowance, float_at_most
from mechanisms.cost import NOTHING, Cost, analytic_rho_for, pure_cost
from mechanisms.noise import Gaussian, Laplace, Norm
from policy.errors import Refused
from rewriter.plan import Measure, Release, Statistic

KEY_SHARE = Fraction(3, 10)
FIXED_BOUND_SHARE = Fraction(1, 5)
"""Of a measure with Gaussian noise. With Laplace noise a bound takes what it needs: about as much."""
_LOOK_SHARE, _BLIND_LOOK_SHARE = Fraction(15, 100), Fraction(35, 100)
WEIGHTED_SHARE, _CROSS_CHECK_SHARE = Fraction(4, 5), Fraction(1, 25)
_EXACT = Context(prec=100, rounding=ROUND_UP)


@dataclass(frozen=True)
class Draw:
    """The plan for one measure's bound and noise."""

    measure: Measure
    epsilon: Fraction
    steps: int
    """`Release.stability`."""
    gaussian_epsilon: Fraction = Fraction(0)
    """The part of `epsilon` that is converted to zCDP, with that of the query's other draws."""
    rho: Fraction = Fraction(0)

    @property
    def norm(self) -> Norm:
        """The one to clip in. Distinct values and histograms are always clipped in L1."""
        return 2 if self.rho and self.measure.kind in ("count", "sum", "people") else 1

    def expected_noise(self, *, after_a_bound: bool) -> Laplace | Gaussian:
        if self.rho:
            return Gaussian(float(self.rho / self.steps**2))
        return Laplace(float(self.epsilon * (1 - FIXED_BOUND_SHARE * after_a_bound) / self.steps))


@dataclass(frozen=True)
class Funds:
    """A draw's allowances. With Laplace noise the two are one, so the noise gets what the bound leaves."""

    draw: Draw
    for_bound: Allowance
    _for_noise: Allowance

    @property
    def noise(self) -> Laplace | Gaussian:
        """What is left would buy this. Looking spends nothing."""
        return self._for_noise.noise

    def part(self, share: float) -> "Funds":
        """For an earlier draw of the same measure."""
        for_bound = self.for_bound.part(share)
        return Funds(self.draw, for_bound, self._for_noise.part(share) if self.draw.rho else for_bound)

    @contextmanager
    def for_bound_before_a_look(self) -> Iterator[Allowance]:
        yield (allowance := self.for_bound.part(0.5) if self.draw.rho else self.for_bound)
        if self.draw.rho:
            allowance.forfeit("a bound that needed less")

    def for_look(self, *, blind: bool) -> Allowance:
        """To see who is above the bound."""
        return self.for_bound.part(0.5 if self.draw.rho else _BLIND_LOOK_SHARE if blind else _LOOK_SHARE)

    def for_noise(self) -> Allowance:
        if self.draw.rho:
            self.for_bound.forfeit("a bound that needed less")
        return self._for_noise

    def for_quantiles(self, count: int) -> list[Allowance]:
        return self.for_noise().split([1] * count)

    def for_weighted(self, checks: int) -> list[Allowance]:
        """For a weighted total, for its sampling variance, and for each cross-check."""
        variance = 1 - WEIGHTED_SHARE - _CROSS_CHECK_SHARE * checks
        return self.for_noise().split([WEIGHTED_SHARE, variance, *[_CROSS_CHECK_SHARE] * checks])


@dataclass(frozen=True)
class ReleaseShares:
    keys: Fraction
    """The epsilon for selecting private keys, or 0."""
    draws: tuple[Draw, ...]
    steps: int = 1


@dataclass(frozen=True)
class ReleaseFunds:
    keys: Allowance
    measures: dict[str, Funds]

    def forfeit_measures(self) -> None:
        for funds in self.measures.values():
            funds.for_noise().forfeit("no groups")


@dataclass(frozen=True)
class Allocation:
    mechanism: str
    releases: tuple[ReleaseShares, ...]
    cost: Cost
    delta_each: Fraction = Fraction(0)
    """For each selection of keys, and for all Gaussian noise together."""

    def hand_out(self, allowance: Allowance) -> Iterator[ReleaseFunds]:
        converted = sum(draw.gaussian_epsilon for release in self.releases for draw in release.draws)
        gaussian = allowance
        if converted:
            gaussian = allowance.take(converted, self.delta_each).as_gaussian(for_sums=True)
        for release in self.releases:
            measures = {}
            for draw in release.draws:
                pure = allowance.take(draw.epsilon - draw.gaussian_epsilon).in_steps(draw.steps)
                noise = gaussian.take(draw.gaussian_epsilon).in_steps(draw.steps) if draw.rho else pure
                measures[draw.measure.name] = Funds(draw, pure, noise)
            keys = allowance.take(release.keys, self.delta_each * bool(release.keys))
            yield ReleaseFunds(keys.in_steps(release.steps), measures)


FREE = Allocation("none", (), NOTHING)


def selects_keys(release: Release) -> bool:
    """The keys of cells that were stored with noise are public already."""
    private = (
        release.rows_sql is not None or release.reads_exact_cells or not (release.noisy or release.at_rest)
    )
    return bool(release.keys) and release.domain is None and private


def may_choose_bound(release: Release, measure: Measure) -> bool:
    """Whether a part of its epsilon may go to a bound. A count of people in one group has the bound 1."""
    if measure.settled or (counts_subjects(measure) and not release.keys):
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


def allocate(
    releases: Sequence[Release], epsilon: Decimal, delta: Decimal, mechanism: str, kept: Decimal = Decimal(1)
) -> Allocation:
    """`kept` is the share that the delay leaves: of `epsilon`, or if nothing needs that, of the sketches'."""
    key = _Cacheable(tuple(release.text for release in releases), releases)
    return _allocate(key, epsilon, delta, mechanism, kept)


@lru_cache(maxsize=256)
def _allocate(key: _Cacheable, epsilon: Decimal, delta: Decimal, mechanism: str, kept: Decimal) -> Allocation:
    """Each flipped sketch is pure DP at its own epsilon, which is added to the cost of the rest."""
    sharing = [
        replace(release, measures=tuple(measure for measure in release.measures if not measure.flip))
        for release in filter(needs_epsilon, key.releases)
    ]
    shared = _allocate_shared(sharing, _EXACT.multiply(epsilon, kept), delta, mechanism)
    cost, shares, releases = shared.cost, iter(shared.releases), []
    for release in key.releases:
        own = next(shares) if needs_epsilon(release) else ReleaseShares(Fraction(0), ())
        for measure in release.measures:
            if measure.flip:
                asked = _EXACT.multiply(measure.flip.epsilon, 1 if sharing else kept)
                own = replace(own, draws=(*own.draws, Draw(measure, Fraction(asked), release.stability)))
                cost += pure_cost(asked)
        releases.append(own)
    unshared = "flip" if cost.epsilon else "laplace"
    mechanism = unshared if key.releases and not sharing else shared.mechanism
    return Allocation(mechanism, tuple(releases), cost, shared.delta_each)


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
    def converted(release: Release, measure: Measure, share: Fraction) -> Fraction:
        for_noise = share * (1 - FIXED_BOUND_SHARE * may_choose_bound(release, measure))
        return for_noise * (gaussian and _takes_gaussian(release, measure))

    planned = [
        ReleaseShares(
            keys,
            tuple(Draw(m, share, release.stability, converted(release, m, share)) for m, share in measures),
            release.stability,
        )
        for release, (keys, measures) in zip(releases, _shares(releases, Fraction(epsilon)), strict=True)
    ]
    draws, selections = [draw for each in planned for draw in each.draws], sum(map(selects_keys, releases))
    noise_epsilon = sum((draw.gaussian_epsilon for draw in draws), Fraction(0))
    delta_users = selections + bool(noise_epsilon)
    delta_each = Fraction(delta) / max(delta_users, 1)
    noise_rho = Fraction(analytic_rho_for(float_at_most(noise_epsilon), float_at_most(delta_each)))
    rho_per_epsilon = noise_rho / (noise_epsilon or 1)
    planned = [
        replace(each, draws=tuple(replace(d, rho=d.gaussian_epsilon * rho_per_epsilon) for d in each.draws))
        for each in planned
    ]
    rho = noise_rho + sum(each.keys**2 / 2 for each in planned)
    for release, each in zip(releases, planned, strict=True):
        for draw in each.draws:
            rho += (draw.epsilon - draw.gaussian_epsilon) ** 2 / (8 if _selects(release, draw.measure) else 2)
    cost = Cost(
        epsilon, delta if delta_users else Decimal(0), _round_up(rho), _round_up(delta_each * selections)
    )
    return Allocation("gaussian" if noise_epsilon else "laplace", tuple(planned), cost, delta_each)


def _selects(release: Release, measure: Measure) -> bool:
    """Whether it is drawn by the exponential mechanism, and not from noisy bins."""
    return measure.kind == "histogram" and not (release.at_rest or release.noisy)


def _takes_gaussian(release: Release, measure: Measure) -> bool:
    """Flipped sketches are pure DP, and so are quantiles, unless they are read from bins at rest."""
    if measure.kind == "histogram":
        return bool(release.at_rest)
    return not (measure.kind == "distinct" and release.noisy)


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
    if measure.kind == "histogram":
        return measure.share * len(quantiles_of(release, measure))
    return measure.share * _weight_in_a_moment(release, measure.name)


def _weight_in_a_moment(release: Release, name: str) -> Fraction:
    """About a centre, most of a variance's error is that of its squares, and of a mean's that of its sum."""
    moments = release.moments
    counts = {moment.count for moment in moments.values()}
    if products := [each for each, moment in moments.items() if moment.factors]:
        # The less the plain sum gets, the more people it takes to find a centre.
        return Fraction(6 if name in products else 3 if name in counts else 4, 4)
    if any(each.kind == "total" and each.measures[0] in (*counts, *moments) for each in release.statistics):
        return Fraction(1)
    return 1 + Fraction((name in moments) - (name in counts), 5)


def _error(releases: Sequence[Release], allocation: Allocation) -> float:
    """The summed noise, each in units of its measure's L1 sensitivity."""
    return sum(
        draw.expected_noise(after_a_bound=may_choose_bound(release, draw.measure)).std(
            _l2_share(release, draw.measure) if draw.rho else 1
        )
        for release, shares in zip(releases, allocation.releases, strict=True)
        for draw in shares.draws
        if _takes_gaussian(release, draw.measure)
    )


def _l2_share(release: Release, measure: Measure) -> float:
    """About how far the L2 sensitivity lies below the L1 one. It steers a choice, and scales no noise.

    The bound on open rows is not public yet. It is taken to be the sealed L2 bound, in both norms.
    """
    if release.presence:  # Someone in every period moves these totals, and each union beyond their number.
        events = [event for each in release.presence.totals.values() for event in each]
        unions = len({term for event in events for term in event if term > 0})
        return 1 / math.sqrt(2 * max(sum(bool(event.get(0)) for event in events), unions - len(events), 1))
    sealed = release.sealed.measures[measure.name] if release.sealed else None
    if not (sealed and sealed.periods):
        return 1
    if counts_subjects(measure):
        return 1 / math.sqrt(max(min(sealed.periods.count, float(sealed.bound)), 1))
    in_rows = 0 if release.rows_sql is None else measure.bound or float(sealed.periods.l2)
    return (in_rows + float(sealed.periods.l2)) / (in_rows + float(sealed.bound))


def _round_up(exact: Fraction) -> Decimal:
    return Context(prec=15, rounding=ROUND_UP).divide(exact.numerator, exact.denominator)
