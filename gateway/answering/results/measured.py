"""A release's noisy values, wherever they come from, and the table that the rest of its query reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from chunks.querying.engine import QuerySession
from gateway.answering.results.regrouping import UNDECLARED_KEYS, Drawn, picking_factor, table_of
from gateway.answering.results.statistics import DrawnQuantile, ReleasedColumn, Total, estimate
from gateway.answering.results.tables import empty_release, publish_rest
from rewriter.plan import Moment, Release, Statistic

POOLED_ROWS = (
    "The seal pooled the rows of rare or undeclared values, and some of those may belong in this answer. "
    "The intervals allow for them."
)
_EXACT = 0.05
"""A count with less noise than this rounds to its exact value."""


@dataclass(frozen=True)
class Measured:
    """Released values alone. Each array has an entry for each key, and perhaps a last for all other rows."""

    keys: pa.Table
    groups: int
    totals: Mapping[str, Total] = field(default_factory=dict)
    """By measure. The next two go by statistic."""
    quantiles: Mapping[str, DrawnQuantile] = field(default_factory=dict)
    sketches: Mapping[str, ReleasedColumn] = field(default_factory=dict)
    withheld_people: float = math.inf
    misses_rows: bool = False
    """These two are as in `Drawn`."""
    leaves_rows_out: bool = False
    """A seal pooled rows for an undeclared key, and they stand out."""


def show_release(session: QuerySession, release: Release, measured: Measured) -> list[str]:
    """Makes the release's table visible in the session. Returns notes."""
    keys, groups, quantiles = measured.keys, measured.groups, measured.quantiles
    if groups == 0:
        session.add_table(release.name, empty_release(release))
        publish_rest(session, release, {})
        return []
    listed = keys.num_rows if release.keys else 1
    factor = picking_factor(release, listed)
    totals = {name: total.widened(factor) for name, total in measured.totals.items()}
    estimates = {**measured.sketches, **{name: each.estimate(factor) for name, each in quantiles.items()}}
    signs_of_rows = [t.evidence for t in totals.values()] + [q.evidence for q in quantiles.values()]
    drawn = Drawn(
        keys,
        {
            s.name: estimates.get(s.name) or from_totals(s, totals, release.moments)
            for s in release.statistics
        },
        {s.name: totals[s.measures[0]] for s in release.statistics if s.name in release.regrouping.totals},
        np.max([np.zeros(groups), *signs_of_rows], axis=0),
        measured.withheld_people,
        measured.misses_rows,
    )
    table, shown, notes = table_of(session, release, drawn)
    session.add_table(release.name, table)

    notes += [UNDECLARED_KEYS] * measured.leaves_rows_out
    notes += [POOLED_ROWS] * any(total.lacks_rows for total in totals.values())
    thin = [t.measure.label for t in totals.values() if t.starved or t.overflows]
    thin += [q.statistic.label for q in quantiles.values() if q.too_few[:listed][shown].any()]
    return notes + ([too_few_note(thin)] if thin else [])


def from_totals(
    statistic: Statistic, totals: Mapping[str, Total], moments: Mapping[str, Moment]
) -> ReleasedColumn:
    centred = all(
        name in moments and (each := totals[name].centred) and each.fits(moments[name], totals)
        for name in statistic.measures[1:]
    )
    found = estimate(statistic.kind, [totals[name] for name in statistic.measures], centred=centred)
    found = ReleasedColumn(*(each + statistic.centre for each in (found.value, found.low, found.high)))
    if count := totals.get(statistic.witness or ""):
        found = found.null_where((np.abs(count.value) < 0.5) & (count.noise < _EXACT))
    if statistic.null_without is None:
        return found
    return found.null_where(totals[statistic.null_without].value < 0.5)


def too_few_note(labels: list[str]) -> str:
    named = ", ".join(dict.fromkeys(filter(None, labels))) or "some values"
    return (
        f"Too few people stand behind {named} at this epsilon, so it is NULL or its interval is open. "
        "Ask about more people, or spend more epsilon."
    )
