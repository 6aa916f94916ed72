"""`hushql publish`, but for the ledger.

Privacy: no cell is opened before the charge is on disk, and no draw shows before the one commit. A command
that dies in between stays charged, and the next one pays again. HOME has one writer, so two commands can't
both buy on top of the same cells.
"""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from chunks.publishing.drawing import Drawing
from chunks.publishing.order import Order, order_of
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import StoredRun
from chunks.store.cell_format import read_cells
from chunks.store.publications import PublishedCells, read_published, write_published
from chunks.store.published_runs import Publication
from chunks.store.report import counted
from mechanisms.allowance import Allowance
from mechanisms.cost import Cost
from mechanisms.noise import Gaussian
from policy.errors import BadInput, Refused, did_you_mean
from rewriter.layout import planned_names
from rewriter.plan import Measure
from rewriter.rollup_shape import shape_of


def place_order(work: Workspace, rollup: str, epsilon: Decimal, delta: Decimal) -> Order:
    """Whatever can be refused is refused here, for free. Exact runs are left out, with a warning."""
    policy, runs = work.policy, work.contents.runs
    if rollup not in policy.rollups:
        raise BadInput(f"There is no rollup {rollup}.", did_you_mean(rollup, policy.rollups))
    if policy.rollups[rollup].noise == "seal":
        raise Refused(
            f"The rollup {rollup} has `noise: seal`, so it is public already.", "Queries on it are free."
        )
    rested, exact = (
        [each for each in runs if rollup in each.run.rest],
        sum(rollup in r.run.exact for r in runs),
    )
    if exact:
        cause = f"{rollup} has {counted(exact, 'exact run')}, which can't be published."
        hint = "Run `hushql blur HOME` first."
        if policy.rollups[rollup].noise == "query":
            hint = "Give it `noise: rest`, apply the policy, and run `hushql blur HOME` first."
        if not rested:
            raise Refused(f"The rollup {cause}", hint)
        work.report.warnings.append(f"{cause} {hint}")
    if not rested:
        raise Refused(f"No chunk of the rollup {rollup} is sealed yet.", "Ingest or seal some first.")
    order = order_of(rollup, rested, work.contents.facts(policy, work.today), epsilon, delta)
    work.home.files(file for stored in order.bought for file in stored.files)
    _measures(work, order)
    return order


def publish(work: Workspace, order: Order, charge: Callable[[Cost], Allowance]) -> None:
    """Pays for an order that has a cost, and commits it."""
    rollup, measures = order.rollup, _measures(work, order)
    new = {
        stored.run.id: replace(stored.published[rollup], epsilon=order.epsilon)
        for stored in order.covered
        if rollup in stored.published
    }
    for stored, allowance in order.hand_out(charge(order.cost)):
        new[stored.run.id] = _publish_run(work, order, stored, measures[stored.run.id], allowance)
    work.contents.runs = [
        replace(each, published={**each.published, rollup: new[each.run.id]}) if each.run.id in new else each
        for each in work.contents.runs
    ]
    work.home.commit(work.contents, ())
    work.report.changed = True


def _publish_run(
    work: Workspace, order: Order, stored: StoredRun, measures: dict[str, Measure], allowance: Allowance
) -> Publication:
    noise, old = allowance.noise, stored.published.get(order.rollup)
    assert isinstance(noise, Gaussian)
    before = PublishedCells(read_published(work.db, work.home.file(old.file)), old.measures) if old else None
    at_rest = read_cells(work.db, work.home.file(stored.file), order.rollup)
    cells = Drawing(stored.run, order.rollup, measures, at_rest, before).draw(allowance)
    file = work.home.adopt(write_published(work.db, work.scratch, cells.table), "sealed")
    return Publication(file, order.epsilon, noise.rho + (old.rho if old else 0), cells.measures)


def _measures(work: Workspace, order: Order) -> dict[int, dict[str, Measure]]:
    """By run, under its own names."""
    shape, found = shape_of(order.rollup, work.contents.facts(work.policy, work.today)), {}
    for run in (stored.run for stored in order.bought):
        names = planned_names(run.layouts[order.rollup], shape.layout)
        if not names.keys() >= run.rest[order.rollup].measures.keys():
            raise Refused(
                f"Run {run.id} of the rollup {order.rollup} has columns that this hushql can't match.",
                "Ingest its files again with --replace. Nothing was charged.",
            )
        stored = {planned: name for name, planned in names.items()}
        found[run.id] = {stored[each.name]: each for each, _ in shape.measures if each.name in stored}
    return found
