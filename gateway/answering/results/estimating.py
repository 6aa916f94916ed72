"""Works out an `Estimate` from its parts' noisy totals. Nothing here sees private data.

A *row* is one way in which the parts' groups can meet. The rows get the totals of most entropy that agree
with the parts, as in Private-PGM (McKenna, Sheldon and Miklau, 2019). The intervals don't rest on that fit:
they are the limits that the parts imply, however each part's group is divided among its rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import scipy

from chunks.bounding.grouping import arrow_type, find_keys, match_domain
from chunks.querying.engine import QuerySession
from gateway.answering.results.measured import Measured
from gateway.answering.results.span import Floats, Span
from gateway.answering.results.statistics import STANDS_OUT, Total
from mechanisms.arrays import Ints
from rewriter.plan import CELL, KEPT, WEIGHT, Estimate, Measure, Release, keys_table

if TYPE_CHECKING:  # SciPy loads `sparse` on first use.
    from scipy.sparse import csr_array as Matrix

MOST_ROWS = 2_000_000
_ROUNDS, _SETTLED = 500, 1e-4
_TINY = 1e-9
_SHOWS = 1.6
"""In half-widths. Its keys are public, so a group is hidden only for tidiness, and need not stand far out."""


@dataclass(frozen=True)
class _Margin:
    """One part's total, and the part's group for each row."""

    total: Total
    group: Ints
    placed: float = 1
    """The share of it that the rows stand for. The rest has values that other parts pool."""

    @property
    def target(self) -> Floats:
        return self.total.value * self.placed

    def sums(self, by_row: Floats) -> Floats:
        return np.bincount(self.group, by_row, len(self.total.value)).astype(np.float64)

    @property
    def members(self) -> "Matrix":
        return _indicator(np.arange(len(self.group)), self.group, (len(self.group), len(self.total.value)))


def offer_keys(session: QuerySession, release: Release, keys: pa.Table) -> None:
    """Adds the `keys_table` of a part."""
    names = [key.name for key in release.keys]
    cells = pa.array(range(len(keys) if names else 1), pa.int64())
    session.add_table(keys_table(release.name), pa.table([*keys.columns, cells], [*names, CELL]))


def estimated(
    session: QuerySession, estimate: Estimate, parts: Mapping[str, Measured], domain: pa.Table | None
) -> tuple[Measured, list[str]]:
    """With its note, unless it interpolates only in bands that look empty."""
    release, own = estimate.release, [parts[name] for name in estimate.parts]
    rows = session.public_rows(estimate.sql, MOST_ROWS)
    keys, group, groups = _groups(release, rows, domain)
    if not all(each.groups for each in own):
        return Measured(keys.slice(0, 0), 0), []
    margins: dict[str, list[_Margin]] = {}
    placed = _placed(estimate, parts)
    for name, measures in estimate.parts.items():
        for stored, kept in measures.items():
            margin = _Margin(parts[name].totals[kept], rows[name].to_numpy().astype(np.int64), placed[name])
            margins.setdefault(stored, []).append(margin)
    start = rows[WEIGHT].to_numpy()
    if len(own) > 1:  # The rows are counted first, and other totals follow them.
        start = np.maximum(_fit(start, next(iter(margins.values()))), _TINY)
    fitted = {stored: _fit(start, each) for stored, each in margins.items()}

    passes_pool = len(own) == 1 and groups > len(keys) > 0 and own[0].groups > len(own[0].keys)
    passes_pool &= all([term.coefficient for term in each] == [1] for each in estimate.terms.values())
    totals = {}
    for measure in release.measures:
        terms = []
        for term in estimate.terms[measure.name]:
            counted = np.flatnonzero(rows[term.column].to_numpy() & (group >= 0))
            inside = _indicator(group[counted], counted, (groups, len(rows)))
            terms.append((float(term.coefficient), inside, term.stored))
        totals[measure.name] = _total(measure, groups, terms, margins, fitted, start)
        if passes_pool:
            totals[measure.name] = _with_pool(totals[measure.name], margins[terms[0][2]][0])
    pooled = (
        t.evidence[len(each.keys) :] for each in own if each.keys.num_columns for t in each.totals.values()
    )
    cut = np.bincount(group_of := rows[next(iter(estimate.parts))].to_numpy())[group_of] > 1
    shows = (
        (np.abs(m.total.value) > 0.5 + _SHOWS * m.total.noise)[m.group[cut]] for [m, *_] in margins.values()
    )
    measured = Measured(
        keys,
        groups,
        totals,
        misses_rows=not passes_pool and any((evidence > STANDS_OUT).any() for evidence in pooled),
        withheld_people=max(each.withheld_people for each in own),
    )
    return measured, [estimate.note] * any(each.any() for each in shows)


def _placed(estimate: Estimate, parts: Mapping[str, Measured]) -> dict[str, float]:
    """`_Margin.placed`, by part. Pools of parts that share no column are taken to be independent."""
    listed = dict.fromkeys(estimate.parts, 1.0)
    for name in estimate.sources:
        rows = next(each for each in parts[name].totals.values() if each.measure.label == "COUNT(*)")
        if len(rows.value) > len(parts[name].keys) and rows.value[-1] > rows.noise[-1]:
            listed[name] = max(1 - rows.value[-1] / max(rows.value.sum(), 1), _TINY)
    in_all, counted = 1.0, set[str]()
    for name in sorted(estimate.sources, key=listed.__getitem__):
        if counted.isdisjoint(columns := estimate.sources[name][1]) and listed[name] < 1:
            in_all, counted = in_all * listed[name], counted.union(columns)
    return {name: in_all / share for name, share in listed.items()}


def _with_pool(total: Total, margin: _Margin) -> Total:
    """Its last group takes the rows that its only part pools, in the share that it takes of the others."""
    own, last = margin.total, np.arange(len(total.value)) == len(total.value) - 1
    share = float(np.clip(total.value.sum() / (own.value[:-1].sum() or 1), 0, 1))
    pool, ends = own.value[-1] * last, np.array([-share, 1 - share]) * own.value[-1]
    return replace(
        total,
        value=total.value + share * pool,
        noise=np.hypot(total.noise, own.noise[-1] * last),
        clipping=total.clipping + Span(ends.min() * last, ends.max() * last),
        evidence=np.maximum(total.evidence, own.evidence[-1] * last),
    )


def _groups(release: Release, rows: pa.Table, domain: pa.Table | None) -> tuple[pa.Table, Ints, int]:
    """The keys, each row's group or -1, and the number of groups."""
    kept = rows[KEPT].to_numpy()
    if not release.keys:
        return pa.table({}), np.where(kept, 0, -1), 1
    schema = pa.schema([(key.name, arrow_type(key.type)) for key in release.keys])
    keyed = pa.table(rows.columns[: len(schema)], schema=schema)
    keys = find_keys([keyed.filter(kept)])[0] if domain is None else pa.table(domain.columns, schema=schema)
    pools = bool(release.domain and not release.domain.complete)
    [group] = match_domain(keys, [keyed], len(keys) if pools else -1)
    return keys, np.where(kept, group, -1), len(keys) + pools


def _indicator(rows: Ints, columns: Ints, shape: tuple[int, int]) -> "Matrix":
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _fit(start: Floats, margins: Sequence[_Margin]) -> Floats:
    """Iterative scaling toward all margins at once, so it settles between those that noise sets apart."""
    totals = (each.total for each in margins if each.total.measure.signs[0])  # Only noise makes a count < 0.
    signed = any((each.value + 2 * each.noise < 0).any() for each in totals)
    adds = signed or len(margins) == 1
    fitted = np.zeros(len(start)) if adds else start.copy()
    for _ in range(_ROUNDS if len(margins) > 1 else 1):
        if adds:
            lacking = (
                ((each.target - each.sums(fitted)) / np.maximum(each.sums(start), _TINY))[each.group]
                for each in margins
            )
            step = start * sum(lacking) / len(margins)
        else:
            # An empty group's noise counts as a little, or its logarithm would outweigh all others.
            floors = [np.maximum(each.target, each.total.noise / 50 + _TINY) for each in margins]
            ratios = (
                np.log(floor / np.maximum(each.sums(fitted), _TINY))[each.group]
                for floor, each in zip(floors, margins, strict=True)
            )
            step = fitted * np.expm1(sum(ratios) / len(margins))
        fitted = fitted + step
        if np.abs(step).sum() <= _SETTLED * np.abs(fitted).sum():
            break
    return fitted


def _total(
    measure: Measure,
    groups: int,
    terms: Sequence[tuple[float, "Matrix", str]],
    margins: Mapping[str, Sequence[_Margin]],
    fitted: Mapping[str, Floats],
    weight: Floats,
) -> Total:
    value, noise, low, high = np.zeros((4, groups))
    for factor, inside, stored in terms:
        limits = _limits(inside, margins[stored])
        value += factor * np.clip(inside @ fitted[stored], limits.low, limits.high)
        ends = factor * limits.low, factor * limits.high
        low, high = low + np.minimum(*ends), high + np.maximum(*ends)
        shared = (_shared_noise(inside, each, weight) for each in margins[stored])
        noise = np.hypot(noise, factor * np.max(list(shared), axis=0))
    used = [each.total for _, _, stored in terms for each in margins[stored]]
    shows = np.abs(value) / np.maximum(_SHOWS * noise, 0.5 if measure.kind != "sum" else _TINY)
    return Total(
        measure,
        value,
        noise,
        Span(np.minimum(low - value + noise, 0), np.maximum(high - value - noise, 0)),
        STANDS_OUT * np.where(value < 0, measure.kind == "sum", 1) * shows**2,
        starved=any(each.starved for each in used),
        overflows=any(each.overflows for each in used),
        lacks_rows=any(each.lacks_rows for each in used),
    )


def _shared_noise(inside: "Matrix", margin: _Margin, weight: Floats) -> Floats:
    share = weight / np.maximum(margin.sums(weight), _TINY)[margin.group]
    shares = inside @ scipy.sparse.diags_array(share) @ margin.members
    return np.asarray(np.sqrt(shares.power(2) @ margin.total.noise**2))


def _limits(inside: "Matrix", margins: Sequence[_Margin]) -> Span:
    """Fréchet's limits. A share of a group's sum is taken to lie between 0 and that sum."""
    lows, highs = [], []
    for margin in margins:
        total, met = margin.total, inside @ margin.members
        touched, whole = met.sign(), met.copy()
        whole.data = (
            1.0 * (met.data == margin.sums(np.ones(len(margin.group)))[met.indices]) * (margin.placed >= 1)
        )
        least, most = total.value + total.clipping.low, total.value + total.clipping.high
        partly, squares = touched - whole, total.noise**2
        negative = least + 2 * total.noise < 0
        highs.append(whole @ most + partly @ np.maximum(most, 0) + np.sqrt(touched @ squares))
        lows.append(
            whole @ least
            + partly @ (least * negative)
            - np.sqrt(whole @ squares + partly @ (squares * negative))
        )
        for other in (each for each in margins if each is not margin and total.measure.kind != "sum"):
            # All that this part has there, less the most that the other can have beside the group.
            beside = (touched @ (margin.members.T @ other.members) - inside @ other.members).sign()
            unmet = other.sums(np.ones(len(other.group))) == 0
            theirs, their_squares = other.total.value + other.total.clipping.high, other.total.noise**2
            spread = np.sqrt(touched @ squares + beside @ their_squares + unmet @ their_squares)
            lows.append(touched @ least - beside @ theirs - unmet @ theirs - spread)
    low, high = np.max(lows, axis=0), np.min(highs, axis=0)
    return Span(np.minimum(low, high), np.maximum(low, high))
