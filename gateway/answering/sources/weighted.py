"""Running a weighted release. After `WeightedTotals` has drawn, all of it is post-processing."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import find_keys, match_domain
from chunks.querying.engine import QuerySession
from gateway.answering.preparation import PreparedRelease, pools
from gateway.answering.results.measured import too_few_note
from gateway.answering.results.regrouping import Drawn, picking_factor, table_of
from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import STANDS_OUT, ReleasedColumn, Total, evidence_of, stands_out
from gateway.answering.results.tables import ENDS, empty_release, publish_rest
from gateway.answering.shares import ReleaseFunds, selects_keys
from gateway.answering.sources.exact import chosen_keys
from gateway.answering.sources.run import domain_of, listed_source
from gateway.answering.sources.weighted_totals import WeightedMeasure, WeightedTotals
from learning.propensity import Propensity
from learning.weighted import Noisy, Quantity, hidden_mean, hidden_total, weighted_mean, weighted_total
from mechanisms.arrays import Ints
from policy.types import DOUBLE
from rewriter.plan import UNBOUNDED, Measure, Release, Reweighted, Statistic, WeightedStatistic

OUTSIDE_CELLS = "Rows whose features are in no cell of the population were left out."
_MOST_ROWS = 1_000_000
_LIMITS = ("_least", "_most", "_whole")
"""Columns beside a statistic, from which its range under hidden bias follows for any gamma."""


class Fits(Protocol):
    """The fits that a release reads, as one model."""

    @property
    def model(self) -> Propensity: ...
    @property
    def mean_weight(self) -> float: ...
    def fit_variance(self, cells: Ints) -> float: ...


@dataclass(frozen=True)
class _Drawn:
    """All the noisy totals of a release. Each array has a row per measure and side, a column per group."""

    totals: Noisy
    squared: Noisy
    checks: dict[str, Noisy]
    lost: Floats
    reach: Floats
    starved: np.ndarray
    fit_variance: Floats


def run_weighted(
    session: QuerySession, prepared: PreparedRelease, funds: ReleaseFunds, fits: Fits
) -> tuple[pa.Table, list[str]]:
    """Draws a weighted release, and returns its table and notes."""
    release, weighted, model = prepared.release, prepared.release.weighted, fits.model
    assert weighted
    keys = _keys(session, prepared, funds)
    listed = keys.num_rows if release.keys else 1
    groups = listed + pools(release)
    if groups == 0:
        funds.forfeit_measures()
        publish_rest(session, release, {})
        return empty_release(release), []
    source = WeightedTotals(session, prepared, keys, groups, model)
    mean_weight = fits.mean_weight
    measures = [
        source.draw(measure, funds.measures.get(measure.name), mean_weight) for measure in release.measures
    ]
    fit_variance = _fit_variances(session, weighted, keys, groups, fits)
    drawn = _arranged(measures, weighted.sides, groups, model, fit_variance)

    evidence = evidence_of(drawn.totals.value, drawn.totals.variance, np.ones(1)).max(axis=0)
    real, notes = np.flatnonzero(evidence[:listed] > STANDS_OUT), []
    if any(stands_out(m.drawn.value[0, -1], m.drawn.variance[0, -1], np.ones(1)).any() for m in measures):
        notes.append(OUTSIDE_CELLS)

    estimates, totals, limits = {}, {}, dict[str, Floats]()
    widening = picking_factor(release, listed)
    for statistic, form in zip(release.statistics, weighted.statistics, strict=True):
        estimate, total, ends = _estimate(statistic, form, drawn, real, widening, notes)
        estimates[statistic.name], totals[statistic.name] = estimate, total
        limits |= {statistic.name + suffix: end for suffix, end in zip(_LIMITS, ends, strict=True)}
    sums = {name: totals[name] for name in release.regrouping.totals}
    table, shown, said = table_of(session, release, Drawn(keys, estimates, sums, evidence))
    order = np.zeros(len(table), np.int64)
    if release.keys:  # The table is sorted by now.
        [order] = match_domain(keys.filter(pa.array(shown)), [table.select(keys.column_names)], -1)
    for name, column in limits.items():
        table = table.append_column(name, pa.array(column[:listed][shown][order]))
    return table, said + notes


def under_hidden_bias(release: Release, table: pa.Table, gamma: float) -> pa.Table:
    """A table of `run_weighted`, with each interval widened to the range under hidden bias."""
    if not (release.weighted and len(table)):
        return table
    for statistic, form in zip(release.statistics, release.weighted.statistics, strict=True):
        names = [statistic.name + suffix for suffix in (*ENDS[1:], *_LIMITS)]
        low, high, least, most, whole = (table[name].to_numpy() for name in names)
        if form.func == "avg":
            ends = hidden_mean(low, high, least, most, whole > 0, gamma)
        else:  # The weights of a whole cell add up to its population, whoever opted in.
            below, above = hidden_total(low, high, least, gamma)
            ends = np.where(whole > 0, low, below), np.where(whole > 0, high, above)
        for name, end in zip(names[:2], ends, strict=True):
            column = pa.array(np.clip(end, -UNBOUNDED, UNBOUNDED), from_pandas=True)
            table = table.set_column(table.column_names.index(name), name, column)
    return table


def _keys(session: QuerySession, prepared: PreparedRelease, funds: ReleaseFunds) -> pa.Table:
    """The release's group keys. Private ones are selected by counts of people, not by their weights."""
    release, domain = prepared.release, domain_of(session, prepared)
    empty = empty_release(release).select(range(len(release.keys)))
    if not release.keys:
        return pa.table({})
    if domain is not None:
        return pa.table(domain.select(empty.column_names).columns, schema=empty.schema)
    keys = empty
    if selects_keys(release):
        gathered = session.gather(release, None)
        gathered.keep(chosen_keys(prepared, gathered, funds.keys))
        keys = gathered.keys
    source = listed_source(session, release)
    return source.keys_with(keys) if source else keys


def _fit_variances(
    session: QuerySession,
    weighted: Reweighted,
    keys: pa.Table,
    groups: int,
    fits: Fits,
) -> Floats:
    selected = session.public_rows(weighted.cells_sql, _MOST_ROWS)
    cells = selected["cell"].to_numpy()
    variances = np.full(groups, fits.fit_variance(cells))
    if weighted.by_cell and len(keys):
        deciding = keys.select(weighted.by_cell)
        _, (of_group, of_cell) = find_keys([deciding, selected.drop_columns("cell").cast(deciding.schema)])
        alike, which = np.unique(of_group, return_inverse=True)
        each = [fits.fit_variance(cells[of_cell == number]) for number in alike]
        variances[: len(keys)] = np.array(each)[which]
    return variances


def _arranged(
    measures: list[WeightedMeasure], sides: int, groups: int, model: Propensity, fit_variance: Floats
) -> _Drawn:
    def rows(by_measure: list[Floats]) -> Floats:
        return np.concatenate([places[:-1].reshape(sides, groups) for places in by_measure])

    totals, squared, *checks = (
        Noisy(rows([m.drawn.value[n] for m in measures]), rows([m.drawn.variance[n] for m in measures]))
        for n in range(2 + len(model.checks))
    )
    return _Drawn(
        totals,
        squared,
        dict(zip(model.checks, checks, strict=True)),
        rows([measure.lost for measure in measures]),
        np.repeat([measure.reach for measure in measures], sides),
        np.repeat([measure.starved for measure in measures], sides),
        fit_variance,
    )


def _quantity(form: WeightedStatistic, drawn: _Drawn) -> Quantity:
    """A statistic as the estimators take it. The bound on a person's sum replaces a missing limit."""
    top, bottom = np.array(form.top), np.array(form.bottom)
    reach = min(float((np.abs(top) * np.minimum(drawn.reach, UNBOUNDED)).max()), UNBOUNDED)
    low = min(-reach, form.high or 0) if form.low is None else form.low
    high = max(reach, low) if form.high is None else form.high
    rows = max(float(drawn.reach[bottom > 0].max()), 1)
    return Quantity(top[:, None], bottom[:, None], low, high, rows, reach)


def _estimate(
    statistic: Statistic,
    form: WeightedStatistic,
    drawn: _Drawn,
    shown: np.ndarray,
    widening: float,
    notes: list[str],
) -> tuple[ReleasedColumn, Total, tuple[Floats, ...]]:
    of, is_mean = _quantity(form, drawn), form.func == "avg"
    estimator = weighted_mean if is_mean else weighted_total
    found = estimator(of, drawn.totals, drawn.squared, drawn.fit_variance)
    value, ones = found.value, np.ones(len(found.value))
    slope = (of.top - value * of.bottom) / found.size if is_mean else of.top * ones
    # Clipping only lowers a count, or a sum of values that are never negative.
    signed = (of.bottom == 0) & (of.low < 0)
    below, above = (
        found.half_width * widening
        + (np.where(signed, np.abs(slope), np.maximum(side * slope, 0)) * drawn.lost).sum(axis=0)
        for side in (-1, 1)
    )
    measure = Measure(statistic.name, "count" if form.func == "count" else "sum", DOUBLE, form.low, form.high)
    starved = bool(drawn.starved[((of.top != 0) | (of.bottom != 0))[:, 0]].any())
    total = Total.clipped(measure, value, found.half_width, 0 * ones, 0 * ones, starved=starved)
    if starved:
        below, above = below + math.inf, above + math.inf
        notes.append(too_few_note([statistic.label]))
    for method, check in drawn.checks.items():
        difference, variance = check.combined(slope)
        if (np.abs(difference) > np.where(difference < 0, below, above) + 4 * np.sqrt(variance))[shown].any():
            notes.append(
                f"Warning: with {method} in place of the model, {statistic.label} lies outside its interval. "
                "The model may lack an interaction."
            )
    if form.low is None or form.high is None:
        notes.append(
            f"The values of {statistic.label} have no declared min and max, which widens its weighted "
            "interval and range."
        )
    if is_mean and np.isnan(value[shown]).any():
        notes.append(f"{statistic.label} is NULL where too few people opted in to tell it from noise.")

    least = -math.inf if form.low is None or (form.low < 0 and not is_mean) else form.low * is_mean
    most = form.high if is_mean and form.high is not None else math.inf
    value = np.clip(value, least, most)
    low, high = np.maximum(value - below, least), np.minimum(value + above, most)
    estimate = ReleasedColumn(np.rint(value) if form.func == "count" else value, low, high).finite()
    estimate = estimate.null_where(ones * total.unknown > 0)
    if statistic.null_without and not is_mean:
        estimate = estimate.null_where(drawn.totals.combined(of.bottom)[0] < 0.5)
    floor = of.low * ones if is_mean else min(of.low, 0) * found.size
    return estimate, total, (floor, of.high * ones, ones * (form.whole_cells and of.rows <= 1))
