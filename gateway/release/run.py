"""Running one release, after the charge: gather, select keys, draw each measure, publish the noisy table."""

import numpy as np
import pyarrow as pa

from chunks.engine import Session
from chunks.gathered import Gathered
from gateway.release.allocation import Draw, KeySelection, ReleaseBudget, selects_keys
from gateway.release.noisy.cells import NoisyCells, add_totals
from gateway.release.noisy.distinct import noisy_distinct
from gateway.release.noisy.quantiles import noisy_quantiles
from gateway.release.preparation import MAX_KEYS, PreparedRelease, list_keys, too_many_keys
from gateway.release.quantiles import DrawnQuantile, draw_quantiles
from gateway.release.sensitivity import combine
from gateway.release.sketches import draw_sketches
from gateway.release.statistics import Estimate, estimate
from gateway.release.tables import empty_release, release_table
from gateway.release.totals import DrawnTotal, draw_total
from mechanisms.keys import SEALED_MAX_CELLS, WEIGHT_UNIT, select_keys, weight_limits
from rewriter.plan import Measure, Release, Statistic

UNDECLARED_KEYS = "Rows whose key is not among the declared values were left out."


def run_release(session: Session, prepared: PreparedRelease, budget: ReleaseBudget) -> list[str]:
    """Publishes the release in the session. Returns notes, which rest on noisy values alone."""
    release = prepared.release
    assert release.weighted is None
    domain = domain_of(session, prepared)
    gathered = session.gather(release, domain)
    keys = gathered.keys if budget.keys is None else chosen_keys(prepared, budget.keys, gathered)
    cells = NoisyCells(session, release) if release.noisy else None
    if cells and release.keys and domain is None:
        # The seal released its keys, so they are public by now, and other rows count in them too.
        keys = cells.keys_with(keys)
        gathered = session.gather(release, keys)
    listed = keys.num_rows if release.keys else 1
    # Counted from public or released keys, because this number steers bounds and sensitivities.
    groups = listed + (release.domain is not None and not release.domain.complete)
    if groups == 0:
        session.publish(release.name, empty_release(release))
        return []

    totals: dict[str, DrawnTotal] = {}
    quantiles: dict[str, DrawnQuantile] = {}
    sketches: dict[str, Estimate] = {}
    draws = {draw.measure.name: draw for draw in budget.draws}
    if cells:
        cells.place(keys, groups)
    for measure in release.measures:
        draw = draws.get(measure.name)
        if cells and measure.kind == "histogram":
            found = noisy_quantiles(prepared, measure, draw, gathered, cells)
            quantiles |= {q.statistic.name: q for q in found}
        elif cells:
            totals[measure.name] = total_with_noisy(prepared, measure, draw, gathered, cells)
        elif draw and measure.kind == "histogram":
            quantiles |= {q.statistic.name: q for q in draw_quantiles(prepared, draw, gathered, groups)}
        elif draw and measure.flip:
            totals[measure.name], texts = draw_sketches(prepared, draw, gathered, groups)
            sketches |= texts
        elif draw:
            totals[measure.name] = draw_total(prepared, draw, gathered, groups)

    signs_of_rows = [t.stands_out for t in totals.values()] + [q.stands_out for q in quantiles.values()]
    occupied = np.any([np.zeros(groups, bool), *signs_of_rows], axis=0)
    shown = occupied[:listed] | always_shown(release, keys, listed)
    drawn = sketches | {name: quantile.estimate for name, quantile in quantiles.items()}
    estimates = [drawn.get(s.name) or _from_totals(s, totals) for s in release.statistics]
    session.publish(release.name, release_table(release, keys, estimates, shown))

    notes = [UNDECLARED_KEYS] if occupied[listed:].any() or (cells and cells.leaves_rows_out()) else []
    thin = [t.total.measure.label for t in totals.values() if t.total.starved]
    thin += [q.statistic.label for q in quantiles.values() if q.too_few[:listed][shown].any()]
    return notes + ([too_few_note(thin)] if thin else [])


def total_with_noisy(
    prepared: PreparedRelease, measure: Measure, draw: Draw | None, gathered: Gathered, cells: NoisyCells
) -> DrawnTotal:
    if measure.kind == "distinct":
        return noisy_distinct(prepared, measure, draw, gathered, cells)
    paid = [draw_total(prepared, draw, gathered, cells.groups)] if draw else []
    return add_totals([cells.total(measure), *paid])


def planned_notes(prepared: PreparedRelease) -> list[str]:
    """The notes that are known before any row is read."""
    release = prepared.release
    notes = []
    if prepared.too_many_keys:
        notes.append(f"There are more than {MAX_KEYS:,} public groups, too many to return them all.")
    if selects_keys(release) or (release.noisy and release.noisy.misses_small_groups):
        notes.append("Group keys were selected privately, so small groups may be missing.")
    if any(statistic.kind == "sketch" for statistic in release.statistics):
        notes.append("A sketch holds a bounded number of each person's values, and counts only those.")
        if release.sealed:
            notes.append(
                "Sketches of sealed time use this dataset's key, so Presto cannot read or merge them."
            )
    if any(statistic.kind in ("min", "max") for statistic in release.statistics):
        notes.append(
            "MIN and MAX are private extreme quantiles, not the exact extremes, and have no interval."
        )
    return notes


def domain_of(session: Session, prepared: PreparedRelease) -> pa.Table | None:
    domain = prepared.release.domain
    if domain is None or not domain.after_release:
        return prepared.domain
    keys = list_keys(session, domain)
    if keys is None:  # No delta was charged for selecting keys, so there is nothing to fall back on.
        raise too_many_keys()
    return keys


def chosen_keys(prepared: PreparedRelease, selection: KeySelection, gathered: Gathered) -> pa.Table:
    """Privacy argument: an owner has one unit of weight in the open rows, and one in each of their runs.

    Merging sealed cells can put all of their sealed weight into one group, and a public join repeats it.
    """
    release = prepared.release
    max_weight, max_groups = weight_limits(selection.epsilon)
    open_units = int(release.rows_sql is not None)
    sealed_units = max(release.sealed.overlap, 1) * prepared.fan_out if release.sealed else 0

    def most(in_open_rows: int, in_one_run: int) -> int:
        return int(combine(release, in_open_rows * open_units, in_one_run * sealed_units))

    weights = gathered.key_weights(max_weight, max_groups)
    chosen = select_keys(
        weights,
        epsilon=selection.epsilon,
        log_delta=selection.log_delta,
        total_weight=most(WEIGHT_UNIT, WEIGHT_UNIT),
        max_weight=most(max_weight, WEIGHT_UNIT),
        max_groups=most(max_groups, SEALED_MAX_CELLS),
    )
    # One owner can bring about any number of groups without weight, and delta does not cover those.
    chosen = chosen & (weights > 0)
    keys = gathered.keys.filter(pa.array(chosen, pa.bool_()))
    gathered.keep(chosen)
    return keys


def always_shown(release: Release, keys: pa.Table, listed: int) -> np.ndarray:
    if release.domain is None:
        return np.ones(listed, bool)
    shown = np.full(listed, not release.domain.hide_empty)
    for column in keys.columns:
        shown &= column.is_valid().to_numpy(zero_copy_only=False)
    return shown


def _from_totals(statistic: Statistic, totals: dict[str, DrawnTotal]) -> Estimate:
    found = estimate(statistic.kind, [totals[name].total for name in statistic.measures])
    if statistic.null_without is None:
        return found
    return found.null_where(totals[statistic.null_without].total.value < 0.5)


def too_few_note(labels: list[str]) -> str:
    named = ", ".join(dict.fromkeys(filter(None, labels))) or "some values"
    return (
        f"Too few people stand behind {named} at this epsilon, so the answer may be far off. "
        "Ask about more people, or spend more epsilon."
    )
