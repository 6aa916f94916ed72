"""Keeps all the rollups of one table, as one run."""

from collections.abc import Iterator, Sequence
from datetime import date

from chunks.bounding.row_engine import RowEngine
from chunks.sealing import dependencies
from chunks.sealing.at_rest import AtRest
from chunks.sealing.chooser import Chooser
from chunks.sealing.commit import Keeper, Kept
from chunks.sealing.rollup_bounds import recall_bounds
from chunks.sealing.rollup_keeper import SealedRollup, claims, keep_rollups
from chunks.sealing.rollup_report import report_cap, report_rollups
from chunks.sealing.shares import Claim, share_out
from chunks.sealing.workspace import Workspace
from mechanisms.allowance import Allowance
from policy.errors import Refused
from rewriter.facts import SKETCH_KEY, Run
from rewriter.plan import rows_table
from rewriter.ranges import declared_ranges
from rewriter.rollups import plan_rollups, shared_bounds
from rewriter.timeline import spans_decades


class TableKeeper:
    def __init__(
        self,
        work: Workspace,
        table: str,
        chunks: frozenset[date],
        source: str,
        chooser: Chooser,
        *,
        by_hand: bool,
    ) -> None:
        """`source` is what follows FROM for the rows being sealed, and `chunks` is their public period."""
        self._work, self._table, self._chunks, self._source, self._by_hand = (
            work,
            table,
            chunks,
            source,
            by_hand,
        )
        names, facts = (
            dependencies.rollups_of(work.policy, table),
            work.contents.facts(work.policy, work.today),
        )
        self._plans, self._shared = plan_rollups(names, facts), shared_bounds(names, facts)
        self._claims = claims(self._plans, self._shared)
        planned = zip(self._plans, self._claims, strict=True)
        bounds = sum(claim.weight for plan, claim in planned if plan.axes is not None)
        self._chooser = chooser
        self._at_rest = AtRest(
            work, self._plans, chooser, bounds, selects_years=spans_decades(chunks), by_hand=by_hand
        )
        for plan in self._plans:
            recall_bounds(chooser.known(plan), plan, [run for run in facts.runs if run.table == table])
        self.reuses = any(chooser.known(plan).is_filled for plan in self._plans if not plan.noisy)
        self.claim = sum(self._claims_of(noisy=True), Claim(0))
        """For its releases. `choices` is for the other rollups' bounds, keys and bins."""
        self.choices = sum(self._claims_of(noisy=False), self._at_rest.listing.claim)
        self.for_choices = Allowance(0)

    def _claims_of(self, *, noisy: bool) -> list[Claim]:
        return [
            claim for plan, claim in zip(self._plans, self._claims, strict=True) if bool(plan.noisy) == noisy
        ]

    def keep(self, rows: RowEngine, allowance: Allowance) -> Kept:
        work, joined = self._work, {other for plan in self._plans for other in plan.joined}
        for other in joined:
            work.engine_for(other).view(rows_table(other), f"SELECT * FROM {work.rows(other, support=True)}")
        rows.view(rows_table(self._table), f"SELECT * FROM {self._source}")
        for plan in self._plans:
            dependencies.check_joined_rows(work, plan)
        written = work.scratch / f"run{list(work.policy.tables).index(self._table)}.duckdb"
        released = share_out(allowance, self._claims_of(noisy=True))
        chosen = share_out(self.for_choices, [*self._claims_of(noisy=False), self._at_rest.listing.claim])
        allowances = [next(released if plan.noisy else chosen) for plan in self._plans]
        self._at_rest.listing.fund(next(chosen))
        sealed = keep_rollups(
            work.db, rows, self._plans, allowances, at_rest=self._at_rest, chunks=self._chunks,
            chooser=self._chooser, shared=self._shared, keys=work.home.key, out=written,
        )  # fmt: skip
        self._at_rest.listing.close()
        for plan in self._plans:
            _check_min_people(work, plan.name, sealed[plan.name], self._by_hand)
        report_rollups(work.report, self._plans, sealed)
        report_cap(work.report, self._chooser)
        bounds = {name: rollup.bounds for name, rollup in sealed.items() if not rollup.noisy}
        noisy = {name: rollup.noisy for name, rollup in sealed.items() if rollup.noisy}
        ranges = {table: declared_ranges(table, work.policy) for table in sorted({self._table, *joined})}
        layouts = {plan.name: plan.layout for plan in self._plans}
        rest = {name: rollup.rested.described for name, rollup in sealed.items() if rollup.rested}
        keys = {plan.name: plan.sketch_key for plan in self._plans if plan.sketch_key != SKETCH_KEY}
        run = Run(0, self._table, self._chunks, bounds, noisy, "", ranges, layouts, rest, keys)
        return Kept(run, written, self._at_rest.union_files())


def share_seal(
    allowance: Allowance, chooser: Chooser, models: Sequence[Keeper], tables: Sequence[TableKeeper]
) -> Iterator[Allowance]:
    """An allowance for each model, and then for each table's releases. All tables' choices share one more."""
    choices = [table.choices for table in tables]
    of_tables = [sum(choices, Claim(0)), *(table.claim for table in tables)] if tables else []
    shares = share_out(allowance, [*(model.claim for model in models), *of_tables])
    for _ in models:
        yield next(shares)
    funded = chooser.fund(next(shares), choices, reuses=any(table.reuses for table in tables))
    for table, share in zip(tables, funded, strict=True):
        table.for_choices = share
    yield from shares


def _check_min_people(work: Workspace, name: str, sealed: SealedRollup, by_hand: bool) -> None:
    """A scheduled seal goes on: if it stopped, the public watermark would tell analysts about the rows."""
    least, fewest = work.policy.rollups[name].min_people, sealed.fewest_people
    if least is None or fewest is None or fewest >= least:
        return
    people = "1 person" if fewest == 1 else f"{fewest} people"
    finding = f"a cell of rollup {name} holds {people}, and its min_people is {least}"
    if by_hand:
        raise Refused(
            f"Nothing was sealed: {finding}.",
            "Give the rollup fewer or coarser dimensions, use longer chunks, or lower min_people.",
        )
    work.report.warnings.append(f"{finding}.")
