"""Adds the noise at rest to runs that were stored exact, and writes each one anew.

Privacy: their cells were clipped when they were sealed, so `at_rest` treats them as it does those of a seal.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from chunks.sealing.at_rest import AtRest, ExactRun, Rested
from chunks.sealing.chooser import Chooser
from chunks.sealing.commit import Kept
from chunks.sealing.rollup_report import report_cap, report_rested
from chunks.sealing.workspace import Workspace
from chunks.store.cell_format import new_run_file, read_as_planned, read_cells, write_cells
from mechanisms.allowance import Allowance
from policy.errors import Refused
from policy.model import Policy
from rewriter.facts import Run
from rewriter.layout import as_planned
from rewriter.plan import RollupPlan, rows_table
from rewriter.rollups import plan_rollup, rollup_tables
from rewriter.timeline import spans_decades
from sketches.bitmap import STORED


def to_blur(run: Run, policy: Policy) -> list[str]:
    """The run's exact rollups, without those whose policy asks for that by name."""
    return [name for name in run.exact if policy.rollups[name].noise == "rest"]


def blur_runs(
    work: Workspace, tables: Iterable[Sequence[Kept]], chooser: Chooser
) -> tuple[list[Kept], list[str]]:
    """Takes each table's exact runs. Also names the columns that were pooled whole, for want of epsilon."""
    blurrings = [_Blurring(work, runs, chooser) for runs in tables]
    allowance, claims = (
        Allowance(work.policy.seal.epsilon, work.policy.seal.delta),
        [b.claim for b in blurrings],
    )
    shares = chooser.fund(allowance, claims, reuses=any(each.reuses for each in blurrings))
    kept = [run for each, share in zip(blurrings, shares, strict=True) for run in each.keep(share)]
    report_cap(work.report, chooser)
    return kept, sorted({column for each in blurrings for column in each.unlisted})


class _Blurring:
    """The exact runs of one table. `claim` is what it asks of the seal's budget, for keys and bins."""

    def __init__(self, work: Workspace, runs: Sequence[Kept], chooser: Chooser) -> None:
        self._work, self._facts = work, work.contents.facts(work.policy, work.today)
        self._runs = [(each.run, each.file) for each in runs if isinstance(each.run, Run)]
        table, rollups = self._runs[0][0].table, work.policy.rollups
        names = [name for name in rollups if rollup_tables(name, work.policy)[0] == table]
        kept = {name for run in (*self._facts.runs, *(run for run, _ in self._runs)) for name in run.bounds}
        # The first rollup with a column chooses its keys and bins for the others, so it must see their runs.
        names.sort(key=lambda name: -sum(name in run.exact for run, _ in self._runs))
        self._plans = [plan_rollup(name, self._facts) for name in names if name in kept]
        self._at_rest = AtRest(
            work,
            self._plans,
            chooser,
            0,
            selects_years=any(spans_decades(run.chunks) for run, _ in self._runs),
        )
        self.claim, self.unlisted = self._at_rest.listing.claim, self._at_rest.listing.unlisted
        self.reuses = any(known.keys or known.bins for known in chooser.of_table(table))

    def keep(self, allowance: Allowance) -> Iterator[Kept]:
        work, rested = self._work, [dict[str, Rested]() for _ in self._runs]
        self._at_rest.listing.fund(allowance)
        for plan in (plan for plan in self._plans if plan.axes is not None):
            for table in (table for table in plan.joined if work.policy.tables[table].public):
                work.db.execute(f"CREATE OR REPLACE VIEW {rows_table(table)} AS FROM {work.rows(table)}")
            places = [place for place, (run, _) in enumerate(self._runs) if plan.name in run.exact]
            results = (
                self._at_rest.blur(plan, [self._exact(plan, place) for place in places]) if places else []
            )
            for place, each in zip(places, results, strict=True):
                rested[place][plan.name] = each
            report_rested(work.report, plan, results)
        self._at_rest.listing.close()
        unions = self._at_rest.union_files()
        for place, blurred in enumerate(rested):
            yield replace(self._rewritten(place, blurred), unions={} if place else unions)

    def _exact(self, plan: RollupPlan, place: int) -> ExactRun:
        run, file = self._runs[place]
        bounds = as_planned([run], plan.name, plan.layout)[0].bounds[plan.name]
        if bounds.keys() != {each.name for each in plan.measures} or len(bounds) < len(run.bounds[plan.name]):
            raise Refused(
                f"Nothing was changed: run {run.id} of {plan.name} has columns that this hushql can't match.",
                "Give that rollup `noise: query` to blur the others.",
            )
        return ExactRun(
            place,
            run.chunks,
            bounds,
            read_as_planned(self._work.db, file, plan.name, run, self._facts),
            STORED,
        )

    def _rewritten(self, place: int, blurred: dict[str, Rested]) -> Kept:
        work, (run, file) = self._work, self._runs[place]
        cells: dict[str, pa.Table] = {
            name: blurred[name].cells if name in blurred else read_cells(work.db, file, name)
            for name in (*run.bounds, *run.noisy)
        }
        run = replace(
            run,
            bounds={**run.bounds, **{name: each.bounds for name, each in blurred.items()}},
            rest={**run.rest, **{name: each.described for name, each in blurred.items()}},
            layouts={
                **run.layouts,
                **{plan.name: plan.layout for plan in self._plans if plan.name in blurred},
            },
        )
        written = work.scratch / f"blurred{list(work.policy.tables).index(run.table)}-{place}.duckdb"
        with new_run_file(work.db, written, run.layouts):
            for name, table in cells.items():
                write_cells(work.db, name, table)
        return Kept(run, written)
