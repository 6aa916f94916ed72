"""The sensitivity test: a plan's totals before noise, on two datasets that differ by one person."""

import shutil
from contextlib import ExitStack
from fractions import Fraction

from gateway.answering.sources.run import run_release
from mechanisms.bands import USUAL_BANDS
from mechanisms.bins import ROW_WEIGHT
from rewriter.planner import plan_query
from tests.support.datasets import make_dataset, with_exact_cells
from tests.support.queries import SHARP
from tests.support.releases import funds_for
from tests.support.shop import HEAVY, TABLES, rollups, shop_tables

OPEN_BOUND = 3


def neighbouring_shops(folder, sealed_before=None):
    """With and without the heavy person, under the same keys and declared bounds."""
    policy = with_exact_cells(TABLES + rollups(bounded=True))
    pair = [make_dataset(folder / name, policy) for name in ("with", "without")]
    shutil.copytree(pair[0].path / "keys", pair[1].path / "keys", dirs_exist_ok=True)
    for data, absent in zip(pair, (None, HEAVY), strict=True):
        data.ingest(**shop_tables(without=absent))
        if sealed_before:
            data.seal(sealed_before)
    return pair


def changes(pair, sql):
    """For each measure, how far its totals moved as a share of the sensitivity that the plan states."""
    with ExitStack() as stack:
        snapshots = [stack.enter_context(data.home.reading()) for data in pair]
        sessions = [
            stack.enter_context(d.engine.session(s, 60)) for d, s in zip(pair, snapshots, strict=True)
        ]
        plan = plan_query(sql, (), snapshots[0].facts)
        assert plan == plan_query(sql, (), snapshots[1].facts)
        prepared = pair[0].preparations.of(plan, snapshots[0], 60)
        budgets = funds_for([each.release for each in prepared], SHARP)
        found = []
        for each, budget in zip(prepared, budgets, strict=True):
            release = each.release
            domain = sessions[0].public_rows(release.domain.sql, 10**6) if release.domain else None
            gathered = [session.gather(release, domain) for session in sessions]
            for side in gathered:
                side.keep([True] * side.groups)
            for measure in release.measures:
                stated = OPEN_BOUND * (release.rows_sql is not None)
                stated += release.sealed.measures[measure.name].bound * each.fan_out if release.sealed else 0
                one, other = (_totals(side, measure) for side in gathered)
                moved = sum(abs(one.get(key, 0) - other.get(key, 0)) for key in {*one, *other})
                found.append(moved / stated if moved else 0)
            # Later releases are compared given the same earlier ones.
            run_release(sessions[0], each, budget)
            sessions[1]._published |= sessions[0]._published
        return found


def _totals(gathered, measure):
    keys = [*(tuple(row.values()) for row in gathered.keys.to_pylist()), "the rest"]
    if measure.kind == "distinct":
        return dict(zip(keys, gathered.distinct(measure, OPEN_BOUND).tolist(), strict=False))
    if measure.kind == "histogram":
        return {
            (key, each): Fraction(int(weight), ROW_WEIGHT)
            for key, (bins, weights) in zip(keys, gathered.histograms(measure, OPEN_BOUND), strict=False)
            for each, weight in zip(bins, weights, strict=True)
        }
    parts = gathered.sums(measure, OPEN_BOUND, 1, USUAL_BANDS)
    return {
        (keys[n], band): sum(int(totals[band, n]) * unit for totals, unit in parts)
        for n in range(gathered.groups)
        for band in range(USUAL_BANDS)
    }
