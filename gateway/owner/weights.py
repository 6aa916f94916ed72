"""Counts those who opted in, as a charged query, and fits weights to the counts or checks old ones.

Privacy argument: the counts are an ordinary release over public cells, and nothing else reads private data.
"""

import itertools
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import ROUND_DOWN, Context, Decimal

import numpy as np
import pyarrow as pa

from chunks.querying.at_rest import RestRollupSource
from chunks.querying.soundness import verify
from chunks.store.catalog import Period
from chunks.store.home import Snapshot
from gateway.answering.preparation import PreparedRelease
from gateway.answering.purchase import Account
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.statistics import Total, stands_out
from gateway.answering.shares import allocate
from gateway.answering.sources.exact import ExactSource
from gateway.answering.sources.noisy.cells import NoisyRollupSource
from gateway.answering.sources.run import listed_source, total_of
from gateway.answering.sources.weighted_totals import with_population_cell
from gateway.answering.weights.population import Levels, describe_cell, grid_of, read_periods, read_population
from gateway.answering.weights.store import (
    Census,
    Fit,
    declared_name,
    fits_up_to,
    load_fit,
    save_drift,
    save_fit,
)
from gateway.dataset import Dataset
from learning.propensity import NoFit, Population, fit_propensity
from policy.calendar import chunk_of, next_chunk
from policy.errors import BadInput, HushqlError, Refused
from policy.model import Reference, Weights
from policy.types import quote_name
from rewriter.facts import Facts
from rewriter.plan import Domain, Release
from rewriter.planner import plan_query
from rewriter.weighting import Weighting

_SPENT = "The counts were released, so their epsilon stays spent."
_DEVIATIONS = 2.12
"""In the half-width that holds 95% of one Laplace draw."""
_MOST_OUTSIDE = 0.01
"""The share of people who may be in no cell."""


@dataclass(frozen=True)
class Counting:
    epsilon: Decimal | None = None
    first: date | None = None
    last: date | None = None


@dataclass(frozen=True)
class _Planned:
    """A count of those who opted in, with all that is public about it."""

    counting: Counting
    levels: Levels
    population: Population
    release: Release
    rows: str
    may_repeat: bool


def fit_weights(dataset: Dataset, written: str, counting: Counting) -> Fit:
    """The last of `fit_periods`."""
    return fit_periods(dataset, written, counting)[-1]


def fit_periods(dataset: Dataset, written: str, counting: Counting) -> list[Fit]:
    """A fit for each period of the population in this time, or just one. They share the epsilon equally."""
    with dataset.home.reading() as snapshot:
        policy = snapshot.facts.policy
        name = declared_name(policy, written)
        weights, fitted = policy.weights[name], list[Census]()
        with suppress(Refused):
            fitted = [fit.census for fit in fits_up_to(dataset.home, load_fit(dataset.home, policy, name))]
        planned = _plan(dataset, snapshot, name, weights, counting, fitted)
        counted, failure = [], None
        for each in planned:
            try:
                counted.append(
                    (each.levels, _take_census(dataset, snapshot, name, weights, each, checked=True))
                )
            except HushqlError as error:  # What is paid for by now must still be kept.
                failure = error
                break
    fits = []
    for levels, census in counted:
        try:
            fits.append(_fit(dataset, name, weights, levels, census))
        except Refused as error:
            failure = error
    if failure:
        raise failure
    return fits


def _fit(dataset: Dataset, name: str, weights: Weights, levels: Levels, census: Census) -> Fit:
    counts, variance = np.array(census.counts), np.array(census.variance)
    try:
        model = fit_propensity(grid_of(weights, levels), census.population, counts, variance, weights.cap)
    except NoFit as reason:
        raise Refused(
            f"The weights {name} can't be fitted{_during(census.first, census.last)}: {reason}.",
            "Check that the population takes in those who opted in, over the same period. Else use fewer "
            f"features, coarser levels or more epsilon. {_SPENT}",
        ) from None
    fit = Fit(
        name=name,
        declared=weights,
        levels=levels,
        census=census,
        chance=model.chance.tolist(),
        weights=model.weights.tolist(),
        wobble=model.wobble.tolist(),
        checks={method: each.tolist() for method, each in model.checks.items()},
    )
    return save_fit(dataset.home, fit)


def check_drift(dataset: Dataset, fit: Fit, counting: Counting) -> None:
    """Pays for new counts, and stores them with today's population so that answers can warn of drift."""
    with dataset.home.reading() as snapshot:
        population = snapshot.facts.policy.weights[fit.name].population
        weights = replace(fit.declared, population=population)
        planned = _plan(dataset, snapshot, fit.name, weights, counting, None)[-1]
        if planned.levels != fit.levels:
            raise Refused(
                f"The population of {fit.name} has other levels than at the fit.", "Fit the weights again."
            )
        census = _take_census(dataset, snapshot, fit.name, weights, planned, checked=False)
    save_drift(dataset.home, fit, census)


def _during(first: date | None, last: date | None) -> str:
    return f" for {first} to {last}" if first and last else ""


def _plan(
    dataset: Dataset,
    snapshot: Snapshot,
    name: str,
    weights: Weights,
    counting: Counting,
    fitted: list[Census] | None,
) -> list[_Planned]:
    """Makes every free refusal. `fitted` is what the fits in use counted, or None for a check of drift."""
    facts, table = snapshot.facts, weights.table
    tables = [name for name in facts.policy.tables if name in (table, weights.population)]
    verify(dataset.home, snapshot, tables, ["keys/pick", "keys/sketch"])
    chunks, planned = _chunks(table, facts, counting), []
    with dataset.engine.session(snapshot, facts.policy.limits.seconds) as session:
        listed = read_periods(session, facts, weights)
        periods = _periods_to_fit(weights, listed, chunks, counting, fitted) if listed else []
        populations = []
        for each in periods:
            try:
                populations.append(read_population(session, facts, weights, listed[each]))
            except BadInput as error:
                raise BadInput(f"For {listed[each][0]}: {error.message}", error.hint) from None
        populations = populations or [read_population(session, facts, weights)]
    whole, _ = QueryRequest(sql="weights", epsilon=counting.epsilon).privacy_limits(facts.policy.query)
    epsilon = Context(prec=9, rounding=ROUND_DOWN).divide(whole, len(periods)) if len(periods) > 1 else whole
    for place, (levels, population) in enumerate(populations):
        own = Counting(epsilon, periods[place].first, periods[place].last) if periods else counting
        rows = f"FROM {quote_name(table)}{_period(table, facts, own)}"
        release, may_repeat = _plan_count(rows, Weighting(name, table, weights.features, levels), facts, own)
        if held := _chunks(table, facts, own):  # A fit covers no time that has yet to come.
            own = Counting(epsilon, own.first or held[0].first, min(own.last or date.max, held[-1].last))
            span = Period(held[0].first, held[-1].last)
            by_period = not periods and sum(each.period.within(span) for each in fitted or ()) > 1
            if len(held) > 1 and (may_repeat or by_period):
                cause = "it has fits for several periods" if by_period else "its people can't be counted once"
                raise Refused(
                    f"One population can't stand for {table} from {span}, as {cause} in that time.",
                    "Fit one period at a time with --period, or give the population a column `period`."
                    + " A rollup with COUNT(DISTINCT person) counts people once." * (not by_period),
                )
            if not (periods or counting.first or counting.last):
                _check_not_outdating(fitted or [], population, held, weights)
        planned.append(_Planned(own, levels, population, release, rows, may_repeat))
    return planned


def _check_not_outdating(
    fitted: list[Census], population: Population, chunks: list[Period], weights: Weights
) -> None:
    """New time with a new population: unless the owner says so, it does not stand for the time before."""
    for earlier in fitted:
        pairs = itertools.zip_longest(
            (earlier.population.cells, *earlier.population.margins), (population.cells, *population.margins)
        )
        if not all(map(earlier.period.meets, chunks)) and not all(itertools.starmap(np.array_equal, pairs)):
            raise Refused(
                f"{weights.population} has changed since the fit{_during(earlier.first, earlier.last)}, "
                "and a fit without dates would weight that time by it too.",
                "Name the time that it stands for, with --period or with --from and --to.",
            )


def _chunks(table: str, facts: Facts, counting: Counting) -> list[Period]:
    """Those of the time to count that a batch covers. None for a table without a time of its own."""
    first, last, clock = counting.first, counting.last, facts.policy.tables[table].time
    if not (table in facts.tables and facts.tables[table].covered):
        raise Refused(f"Nothing has been ingested into {table} yet.", "Ingest it, or run its round, first.")
    if clock is None:
        if first or last:
            raise BadInput(f"{table} has no time column of its own.", "Leave out --from and --to.")
        return []
    if first and last and first > last:
        raise BadInput("--from is later than --to.", "Swap them.")
    covered = sorted(facts.tables[table].covered)
    chunks = (Period(each, next_chunk(each, clock.chunk) - timedelta(days=1)) for each in covered)
    if held := list(filter(Period(first or date.min, last or date.max).meets, chunks)):
        return held
    raise Refused(f"No batch of {table} has been ingested in this time.", "Choose time that a batch covers.")


def _periods_to_fit(
    weights: Weights,
    listed: Collection[Period],
    chunks: list[Period],
    counting: Counting,
    fitted: list[Census] | None,
) -> list[Period]:
    """Those in the time that was asked for. If none was, those that lack a fit, or for drift the last."""
    asked = counting.first or counting.last
    lacking = [chunk for chunk in chunks if not any(map(chunk.meets, listed))]
    if lacking and (asked or len(lacking) == len(chunks)):
        raise Refused(
            f"The population {weights.population} has no period that holds {lacking[0]}.",
            f"Add its rows: hushql ingest HOME {weights.population}=FILE",
        )
    periods = [period for period in listed if any(map(period.meets, chunks))]
    if fitted is None:
        return periods[-1:]
    new = [chunk for chunk in chunks if asked or not any(chunk.meets(each.period) for each in fitted)]
    if periods := [period for period in periods if any(map(period.meets, new))]:
        return periods
    more = f" It has none for {lacking[0]}." if lacking else ""
    raise Refused(
        f"Every period of {weights.population} that has data is fitted.{more}",
        "Ingest the next period and its population, or fit one again with --period.",
    )


def _take_census(
    dataset: Dataset, snapshot: Snapshot, name: str, weights: Weights, planned: _Planned, *, checked: bool
) -> Census:
    """Pays for the counts. If they are `checked`, they must agree with the population."""
    counting, levels, population, release = (
        planned.counting,
        planned.levels,
        planned.population,
        planned.release,
    )
    features = ", ".join(feature.sql for feature in weights.features)
    sql = f"-- weights {name}\nSELECT COUNT(*) {planned.rows} GROUP BY {features}"
    cells = list(itertools.product(*levels))
    total, epsilon = _count(dataset, snapshot, release, len(cells), sql, counting.epsilon)

    counts, variance = total.value, (total.noise / _DEVIATIONS) ** 2
    if stands_out(counts, variance, np.ones(1))[-1] and counts[-1] > _MOST_OUTSIDE * counts.sum() and checked:
        raise Refused(
            f"About {counts[-1]:,.0f} people in {weights.table} are in no cell of {weights.population}.",
            f"Add the missing cells, or map NULL and rare values to a level with an expression. {_SPENT}",
        )
    counts, variance = counts[:-1], variance[:-1]
    if population.cells is not None and checked:
        excess = counts - population.cells
        for cell in np.flatnonzero((excess > 0.5) & stands_out(excess, variance, np.ones(1))):
            raise Refused(
                f"About {counts[cell]:,.0f} people opted in where {describe_cell(weights, cells[cell])}, but "
                f"{weights.population} has only {population.cells[cell]:,.0f} there"
                f"{_during(counting.first, counting.last)}.",
                f"Both must count people, over the same period: see --from and --to. {_SPENT}",
            )
    return Census(
        taken=dataset.home.time.read().now,
        first=counting.first,
        last=counting.last,
        epsilon=float(epsilon),
        margins=[margin.tolist() for margin in population.margins],
        people=None if population.cells is None else population.cells.tolist(),
        counts=counts.tolist(),
        variance=variance.tolist(),
        may_repeat=planned.may_repeat,
    )


def _period(table: str, facts: Facts, counting: Counting) -> str:
    first, last, clock = counting.first, counting.last, facts.policy.tables[table].time
    if not (clock and (first or last)):
        return ""
    tests = [f">= DATE '{first}'"] if first else []
    tests += [f"< DATE '{last + timedelta(days=1)}'"] if last and last < date.max else []
    return " WHERE " + (" AND ".join(f"{quote_name(clock.column)} {test}" for test in tests) or "TRUE")


def _plan_count(rows: str, weighting: Weighting, facts: Facts, counting: Counting) -> tuple[Release, bool]:
    """Plans a count of people, by clipping each to 1 row. The flag says that one may yet count twice."""

    def planned(count: str) -> Release:
        release = plan_query(f"SELECT {count} {rows}", (), facts, weighting=weighting).releases[0]
        return replace(release, measures=tuple(replace(measure, bound=1) for measure in release.measures))

    release, policy = planned("COUNT(*)"), facts.policy
    assert release.weighted
    times = (release.rows_sql is not None) + release.weighted.noisy_rows
    times += float(release.sealed.measures["m0"].bound) if release.sealed else 0
    if policy.protect != "person" and (clock := policy.time_of(weighting.table)):
        first, last = chunk_of(counting.first or clock.first, clock.chunk), counting.last or date.max
        times *= sum(first <= chunk <= last for chunk in facts.tables[weighting.table].covered)
    if times <= 1:
        return release, False
    unit = policy.tables[weighting.table].unit
    if unit and not isinstance(unit, Reference) and not release.noisy:
        with suppress(Refused):
            return planned(f"COUNT(DISTINCT {quote_name(unit)})"), False
    return release, True


def _count(
    dataset: Dataset, snapshot: Snapshot, release: Release, cells: int, sql: str, wanted: Decimal | None
) -> tuple[Total, Decimal]:
    """Pays for each cell's noisy count, which may be negative. The last count is of those in no cell."""
    policy = snapshot.facts.policy
    epsilon, _ = QueryRequest(sql=sql, epsilon=wanted).privacy_limits(policy.query)
    release = replace(
        with_population_cell(release), domain=Domain(f"FROM range({cells})", complete=False), weighted=None
    )
    domain = pa.table({"k0": np.arange(cells)})
    allocation = allocate([release], epsilon, Decimal(0), "laplace")
    account = Account(dataset.ledger_under(policy.budget), None)
    [funds] = allocation.hand_out(account.charge(allocation.cost, sql)[0])
    with dataset.engine.session(snapshot, policy.limits.seconds) as session:
        gathered, own = session.gather(release, domain), funds.measures.get(release.measures[0].name)
        if source := listed_source(session, release):
            source.place(domain, cells + 1)
        noisy = source if isinstance(source, NoisyRollupSource) else None
        rest = source if isinstance(source, RestRollupSource) else None
        exact = ExactSource(PreparedRelease(release, domain), gathered, cells + 1, own, rest) if own else None
        return total_of(release.measures[0], noisy, exact), allocation.cost.epsilon
