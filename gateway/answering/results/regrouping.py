"""Which of a release's groups are shown, and what is said of the rest. All of it reads noisy values alone.

`rewriter/regrouping.py` says why SQL that follows a release needs this.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import find_keys
from chunks.bounding.tally import is_known
from chunks.querying.engine import QuerySession
from gateway.answering.results.span import Floats
from gateway.answering.results.statistics import STANDS_OUT, ReleasedColumn, Total, evidence_of
from gateway.answering.results.tables import publish_rest, release_table
from mechanisms.arrays import Bools
from policy.lazy import once_for_each
from rewriter.plan import FEW_SHOWN, MANY_WITHHELD, ROWS_LEFT_OUT, Release, rest_columns

UNDECLARED_KEYS = "Rows whose key is not among the declared values are in none of the groups."
LEFT_OUT = "Groups that can't be told from empty ones were left out before ranking or aggregating the groups."
NULL_FOR_THE_REST = (
    "Some rows are in none of the groups. A total over all groups counts them, and another aggregate of the "
    "groups is NULL if they could change it much."
)

_REST_STANDS_OUT = 7.0
_FALSE_GROUPS = 0.01
"""Where many small groups are real, the share of those shown that may be empty."""
_MOST_GROUPS_LEFT_OUT, _MOST_ROWS_LEFT_OUT = 0.05, 0.1
_DEVIATIONS = 2.1
_EXACT = 0.05
"""A count with less noise than this rounds to its exact value."""


@dataclass(frozen=True)
class Drawn:
    """A release's noisy values. Each array has an entry per key, and perhaps a last for all other rows."""

    keys: pa.Table
    estimates: Mapping[str, ReleasedColumn]
    """The values and intervals, by the name of their statistic."""
    totals: Mapping[str, Total]
    """For the statistics that are counts or sums, their values before any was raised to zero."""
    evidence: Floats
    withheld_people: float = math.inf
    """About the most people that a private key can have and still be withheld."""
    misses_rows: bool = False
    """Many rows are in none of its groups, and not in the extra entry for all other rows either."""


def picking_factor(release: Release, groups: int) -> float:
    """How much to widen intervals if later SQL picks a group, so that they hold for all groups at once."""
    return math.log(20 * max(groups, 1), 20) if release.regrouping.of(groups).picked else 1


def surely_zero(count: Total) -> Bools:
    """A count without any noise was never drawn."""
    return np.asarray((np.abs(count.value) < 0.5) & (count.noise > 0) & (count.noise < _EXACT))


def table_of(session: QuerySession, release: Release, drawn: Drawn) -> tuple[pa.Table, Bools, list[str]]:
    """Returns a release's table, which keys it shows, and its notes.

    If later SQL needs the totals of the groups that are not shown, it adds their table to the session.
    """
    listed = drawn.keys.num_rows if release.keys else 1
    estimates, notes = _doubted(session, release, drawn)
    estimates |= _without_rows(session, release, drawn, estimates)
    doubted, sure = bool(notes), drawn.evidence > STANDS_OUT
    if release.domain is not None and sure[listed:].any():
        notes.append(UNDECLARED_KEYS)
    use, named = release.regrouping, _without_null(drawn.keys) if release.keys else np.ones(1, bool)
    shown = counted = np.ones(listed, bool)
    lists_keys = release.domain is not None or bool(release.keys and release.at_rest)
    singly = use.of(int((named | sure[:listed]).sum())).singly
    if lists_keys and not (singly or use.summed):
        only_keys = len(release.statistics) == bool(use.totals)  # The last of those is an added count.
        hide_empty = only_keys or any(each and each.hide_empty for each in (release.domain, release.at_rest))
        shown = counted = sure[:listed] | (named & (not hide_empty))
        if use.singly and use.totals and not use.keeps_empty:  # Under a LIMIT that cuts nothing.
            shown = counted = shown & (sure | ~surely_zero(drawn.totals[use.totals[-1]]))[:listed]
    elif lists_keys:
        faint = np.flatnonzero(~sure[:listed])
        many_real = _evidence_together(drawn, faint) > STANDS_OUT
        shown = counted = sure[:listed] | (many_real & _likely_real(drawn.evidence[:listed]))
        if use.keeps_empty or (many_real and not singly):
            estimates = _with_faint_groups(release, drawn, estimates, np.flatnonzero(~shown), many_real)
            counted = shown | many_real
            shown = counted | named
        notes += [LEFT_OUT] * bool((named & ~shown).any())
    if use.rest:
        rests = _rest(release, replace(drawn, misses_rows=drawn.misses_rows or doubted), shown, counted)
        publish_rest(session, release, rests)
        notes += [NULL_FOR_THE_REST] * bool(rests[ROWS_LEFT_OUT][0] != 0)
    return release_table(release, drawn.keys, estimates, shown), shown, notes


@once_for_each
def _without_null(keys: pa.Table) -> Bools:
    valid = [is_known(column) for column in keys.columns]
    return np.broadcast_to(np.all(valid, axis=0), len(keys))  # Read-only, as queries share it.


def _doubted(
    session: QuerySession, release: Release, drawn: Drawn
) -> tuple[dict[str, ReleasedColumn], list[str]]:
    estimates, notes = dict(drawn.estimates), []
    kinds = {measure.name: measure.kind for measure in release.measures}
    for doubt in release.doubts:
        [(void,)] = session.public_values(doubt.sql, 1)
        if void is not None:
            notes.append(doubt.note)
            for statistic in (each for each in release.statistics if each.kind != "sketch"):
                value, low = estimates[statistic.name].value, estimates[statistic.name].low
                counts = statistic.kind == "total" and kinds.get(statistic.measures[0]) != "sum"
                opened = ReleasedColumn(value, low if counts else low - math.inf, value + math.inf).finite()
                estimates[statistic.name] = opened.null_where(np.full(len(value), void))
    return estimates, notes


def _without_rows(
    session: QuerySession, release: Release, drawn: Drawn, estimates: Mapping[str, ReleasedColumn]
) -> dict[str, ReleasedColumn]:
    """In time that no batch covers, a mean would be noise over noise. It is NULL."""
    sql, listed = release.domain and release.domain.covered_sql, len(drawn.keys)
    if not sql or len(held := session.public_rows(f"FROM ({sql}) LIMIT {listed + 1}", listed + 1)) > listed:
        return {}
    _, (own, covered) = find_keys([drawn.keys, held.cast(drawn.keys.schema)])
    empty = np.pad(~np.isin(own, covered), (0, len(drawn.evidence) - listed))
    means = (each.name for each in release.statistics if each.kind not in ("total", "sketch"))
    return {name: estimates[name].null_where(empty) for name in means}


def _together(total: Total, groups: np.ndarray) -> tuple[float, float]:
    """The sum over some groups, and the half-width of its noise."""
    return float(total.value[groups].sum()), math.sqrt(np.square(total.noise[groups]).sum())


def _evidence_together(drawn: Drawn, groups: np.ndarray) -> float:
    sums = np.array([_together(total, groups) for total in drawn.totals.values()]).reshape(-1, 2)
    values, widths = sums.T
    evidence = evidence_of(values, (widths / _DEVIATIONS) ** 2, np.full(len(sums), float(len(groups))))
    return float(evidence.max(initial=0))


def _likely_real(evidence: Floats) -> Bools:
    """The groups that Benjamini and Hochberg's procedure takes for more than noise."""
    falling = np.sort(evidence)[::-1]
    passes = falling >= -np.log(_FALSE_GROUPS * np.arange(1, len(falling) + 1) / len(falling))
    return np.asarray(evidence >= falling[passes].min(initial=math.inf))


def _with_faint_groups(
    release: Release, drawn: Drawn, estimates: Mapping[str, ReleasedColumn], faint: np.ndarray, real: bool
) -> dict[str, ReleasedColumn]:
    """Adjusts groups that are shown but may be empty: their totals add up right, and the rest is NULL."""
    is_faint = np.isin(np.arange(len(drawn.evidence)), faint)
    changed = {}
    for statistic in release.statistics:
        found, total = estimates[statistic.name], drawn.totals.get(statistic.name)
        if total is not None and total.measure.kind != "sum":
            value = found.value.copy()
            value[faint] = np.where(np.isnan(value[faint]), np.nan, _whole_shares(total.value[faint]) * real)
            found = ReleasedColumn(value, np.minimum(found.low, value), np.maximum(found.high, value))
        elif statistic.kind != "sketch" and not (total is not None and real):
            found = found.null_where(is_faint)
        changed[statistic.name] = found
    return changed


def _whole_shares(counts: Floats) -> Floats:
    """Rounds noisy counts to whole numbers from 0 up and keeps their sum, which clamping would raise."""
    falling = np.sort(counts)[::-1]
    cuts = (np.cumsum(falling) - max(counts.sum(), 0)) / np.arange(1, len(counts) + 1)
    kept = np.maximum(counts - cuts.max(initial=0), 0)
    return np.asarray(np.diff(np.rint(np.cumsum(kept)), prepend=0))


def _rest(
    release: Release, drawn: Drawn, shown: Bools, counted: Bools
) -> dict[str, tuple[float, float, float]]:
    """Totals of what the shown groups leave out, as (value, low, high) for each of `rest_columns`.

    A part that may be all noise counts only in the interval.
    """
    size = len(drawn.evidence)
    _, pool = parts = np.flatnonzero(~counted), np.arange(len(counted), size)
    real = [_evidence_together(drawn, part) > _REST_STANDS_OUT for part in parts]
    others = np.concatenate(parts)

    rests = {}
    for name, total in drawn.totals.items():
        value = sum(_together(total, part)[0] for part, counts in zip(parts, real, strict=True) if counts)
        centre, noise = _together(total, others)
        low = centre - noise + total.clipping.low[pool].sum()
        high = centre + noise + total.clipping.high[pool].sum()
        if total.measure.kind != "sum":
            value, low, high = max(round(value), 0), max(math.ceil(low), 0), math.floor(high)
        unknown = drawn.misses_rows or total.unknown
        values = total.value[: len(shown)][shown]
        most = (np.abs(total.value) + total.noise)[others].max(initial=0)
        if release.domain is None:  # It has fewer people than any that is shown, but may have a large one.
            usual = np.abs(values).min(initial=math.inf)
            most = min(most, max(usual, total.per_person), drawn.withheld_people * total.per_person)
        rest, largest, larger = rest_columns(name)
        rests[rest] = (math.nan if unknown else value, min(low, value), max(high, value))
        rests |= {largest: (most,) * 3, larger: (float((values >= most).sum()),) * 3}
    rows = release.regrouping.totals[-1]
    rests[ROWS_LEFT_OUT] = left_out = rests[rest_columns(rows)[0]]
    limits = {
        # Each of those rows may be a group of its own.
        FEW_SHOWN: _MOST_GROUPS_LEFT_OUT * shown.sum(),
        MANY_WITHHELD: _MOST_ROWS_LEFT_OUT * max(drawn.totals[rows].value[: len(shown)][counted].sum(), 0),
    }
    return rests | {flag: (float(not left_out[0] <= most),) * 3 for flag, most in limits.items()}
