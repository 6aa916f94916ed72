"""Running one release, after the charge: gather, select keys, and draw each measure."""

import math
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from chunks.querying.at_rest import RestRollupSource
from chunks.querying.engine import QuerySession
from chunks.querying.listed import ListedSource
from gateway.answering.preparation import MAX_KEYS, PreparedRelease, list_keys, pools, too_many_keys
from gateway.answering.results.drawing import Bound
from gateway.answering.results.measured import Measured, show_release
from gateway.answering.results.statistics import DrawnQuantile, ReleasedColumn, Total
from gateway.answering.shares import ReleaseFunds, selects_keys
from gateway.answering.sources.exact import ExactSource, chosen_keys
from gateway.answering.sources.moments import bound_of, draw_moments
from gateway.answering.sources.noisy.cells import NoisyRollupSource, add_totals
from gateway.answering.sources.noisy.distinct import noisy_distinct
from gateway.answering.sources.noisy.quantiles import noisy_quantiles
from gateway.answering.sources.quantiles import draw_quantiles
from gateway.answering.sources.sketches import draw_sketches
from gateway.answering.sources.totals import draw_total
from rewriter.plan import Domain, Measure, Release

_SURELY_SELECTED = 3
"""In scales of the noise, above the threshold for a private key."""


def run_release(session: QuerySession, prepared: PreparedRelease, funds: ReleaseFunds) -> list[str]:
    """Makes the release visible in the session. Returns notes, which rest on noisy values alone."""
    return show_release(session, prepared.release, measure_release(session, prepared, funds))


def measure_release(
    session: QuerySession,
    prepared: PreparedRelease,
    funds: ReleaseFunds,
    earlier: Mapping[str, Total] | None = None,
) -> Measured:
    """`earlier` has the totals that this draw tops up."""
    release = prepared.release
    assert release.weighted is None
    if release.presence:
        from gateway.answering.sources.presence.run import measure_presence

        return measure_presence(session, release, funds)
    domain = domain_of(session, prepared)
    gathered = session.gather(release, domain)
    withheld_people = release.at_rest.hidden_people * len(release.at_rest.runs) if release.at_rest else 0
    if selects_keys(release):
        withheld_people += 1 + (_SURELY_SELECTED - funds.keys.step_log_delta) / funds.keys.step_epsilon
        gathered.keep(chosen_keys(prepared, gathered, funds.keys))
    keys = gathered.keys
    source = listed_source(session, release)
    cells = source if isinstance(source, NoisyRollupSource) else None
    rest = source if isinstance(source, RestRollupSource) else None
    if release.keys and domain is None and (source or pools(release)):
        # The keys are released, and so public by now: the seal's too, in which other rows count as well.
        keys = source.keys_with(keys) if source else keys
        gathered = session.gather(replace(release, domain=Domain("", complete=not pools(release))), keys)
    listed = keys.num_rows if release.keys else 1
    # Counted from public or released keys, because this number steers bounds and sensitivities.
    groups = listed + pools(release)
    if groups == 0:
        funds.forfeit_measures()
        return Measured(keys, 0)

    quantiles: dict[str, DrawnQuantile] = {}
    sketches: dict[str, ReleasedColumn] = {}
    rest = rest and rest.placed(keys, groups)
    if cells:
        cells.place(keys, groups)
    sources = {
        name: ExactSource(prepared, gathered, groups, own, rest) for name, own in funds.measures.items()
    }
    totals = draw_moments(release.moments, sources, earlier := earlier or {})
    for measure in (each for each in release.measures if each.name not in totals):
        exact = sources.get(measure.name)
        if source and measure.kind == "histogram":
            quantiles |= {
                each.statistic.name: each for each in noisy_quantiles(release, measure, groups, cells, exact)
            }
        elif measure.kind == "histogram":
            quantiles |= {each.statistic.name: each for each in (draw_quantiles(exact) if exact else ())}
        elif exact and measure.flip and not cells:
            totals[measure.name], texts = draw_sketches(exact)
            sketches |= texts
        else:
            totals[measure.name] = total_of(measure, cells, exact, bound_of(earlier.get(measure.name)))

    return Measured(
        keys,
        groups,
        totals,
        quantiles,
        sketches,
        withheld_people or math.inf,
        misses_rows=bool(cells and release.regrouping.rest and cells.misses_rows()),
        leaves_rows_out=bool(cells and cells.leaves_rows_out()),
    )


def listed_source(session: QuerySession, release: Release) -> ListedSource | None:
    """The release's cells with public keys, if it reads any. No release has both kinds."""
    if release.at_rest:
        return RestRollupSource.shared(session, release)
    return NoisyRollupSource(session, release) if release.noisy else None


def total_of(
    measure: Measure, cells: NoisyRollupSource | None, exact: ExactSource | None, bound: Bound | None = None
) -> Total:
    """The exact part gets its noise once, and the cells that have theirs already join it for free."""
    if cells and measure.kind == "distinct":
        return noisy_distinct(measure, cells, exact)
    parts = ([cells.total(measure)] if cells else []) + ([draw_total(exact, bound)] if exact else [])
    return add_totals(parts) if cells else parts[0]


def planned_notes(prepared: PreparedRelease) -> list[str]:
    """The notes that are known before any row is read."""
    release, notes = prepared.release, []
    if release.presence:
        from gateway.answering.sources.presence.run import NOTE  # It takes SciPy, which is slow to import.

        notes.append(NOTE)
    if prepared.too_many_keys:
        notes.append(f"There are more than {MAX_KEYS:,} public groups, too many to return them all.")
    selected_at_seal = release.at_rest and release.at_rest.pooled_keys and release.at_rest.hidden_people
    if selects_keys(release) or selected_at_seal or (release.noisy and release.noisy.misses_small_groups):
        notes.append("Group keys were selected privately, so small groups may be missing.")
    if any(statistic.kind == "sketch" for statistic in release.statistics):
        notes.append("A sketch holds a bounded number of each person's values, and counts only those.")
        if release.sealed:
            notes.append(
                "Sketches of sealed time use this dataset's key, so Presto cannot read or merge them."
            )
    if any(statistic.kind in ("min", "max") for statistic in release.statistics):
        notes.append(
            "MIN and MAX give the most extreme value that enough people reach. The exact one lies beyond it."
        )
    return notes


def domain_of(session: QuerySession, prepared: PreparedRelease) -> pa.Table | None:
    domain = prepared.release.domain
    if domain is None or not domain.after_release:
        return prepared.domain
    keys = list_keys(session, domain)
    if keys is None:  # No delta was charged for selecting keys, so there is nothing to fall back on.
        raise too_many_keys()
    return keys
