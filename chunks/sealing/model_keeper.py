"""Keeps a model: each chunk's summaries, or with `noise: seal` only its noisy Gram matrix.

Privacy of `noise: seal`: every chunk of the run's public period gets a matrix, with rows or without, and the
slices of a table without time share one. All of the run's matrices get their noise in one draw.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date

from chunks.bounding.model_rows import ModelChunk, renewed, summarised
from chunks.bounding.row_engine import RowEngine
from chunks.sealing.commit import Kept
from chunks.sealing.sensitivities import gram_matrices
from chunks.sealing.shares import Claim
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import ModelRun
from chunks.store.model_format import StoredChunk, read_chunks, write_chunks
from chunks.store.report import counted
from learning.bounded_gram import empty_gram
from learning.likelihood import Curvature
from learning.targets import lacking_range
from mechanisms import measurements
from mechanisms.allowance import Allowance, float_at_most
from mechanisms.cost import rho_for
from mechanisms.noise import Gaussian
from rewriter.models import ModelPlan, plan_model

SMALL_CHUNK_ROWS_PER_TERM = 5


class ModelKeeper:
    def __init__(self, work: Workspace, name: str, chunks: frozenset[date], source: str) -> None:
        """`source` is what follows FROM for the rows being sealed, and `chunks` is their public period."""
        self._work, self._chunks, self._source = work, chunks, source
        self._plan = plan_model(name, work.contents.facts(work.policy, work.today))
        self.claim = Claim(int(self._plan.spec.noise == "seal"), model=True)

    def keep(self, rows: RowEngine, allowance: Allowance) -> Kept:
        work, plan = self._work, self._plan
        receipts = (
            each for seal in work.contents.seals for each in seal.receipts if each.table == plan.spec.table
        )
        missed = {chunk for each in receipts if plan.name not in each.models for chunk in each.chunks}
        run = ModelRun(plan.name, plan.fingerprint, self._chunks, "", incomplete=self._chunks & missed)
        written = work.scratch / f"model{list(work.policy.models).index(plan.name)}.duckdb"
        with rows.model_chunks(plan, self._source) as found:
            chunks = _reported(work, plan, found)
            if plan.spec.noise == "seal":
                stored, noise_std = self._noisy(chunks, allowance)
                run = replace(run, noise_std=noise_std)
            else:
                stored = summarised(plan, chunks, _earlier_curvature(work, plan))
            write_chunks(work.db, written, stored)
        return Kept(run, written)

    def _noisy(self, rows: Iterable[ModelChunk], allowance: Allowance) -> tuple[Iterator[StoredChunk], float]:
        """The noisy matrices, and the deviation of an entry. Delta is spent only if that lowers the noise."""
        empty = empty_gram(self._plan.design)
        totals = dict.fromkeys(sorted(self._chunks), empty)
        for part in rows:
            totals[part.chunk] = totals[part.chunk] + part.bounded_gram()
        in_l1, in_l2 = (gram_matrices(self._plan, self._work.policy, totals, norm) for norm in (1, 2))
        rho = rho_for(allowance.step_epsilon, float_at_most(allowance.delta))
        if rho and Gaussian(rho).std(in_l2.sensitivity) < allowance.noise.std(in_l1.sensitivity):
            exact, share = in_l2, allowance.as_gaussian()
        else:
            exact, share = in_l1, allowance.take(allowance.epsilon)
        noise_std = share.noise.std(exact.sensitivity)
        noisy = measurements.add_noise(exact, share, len(totals) * len(empty)).reshape(len(totals), -1)
        return (
            StoredChunk(each, noisy_gram=gram) for each, gram in zip(totals, noisy, strict=True)
        ), noise_std


def _earlier_curvature(work: Workspace, plan: ModelPlan) -> Curvature | None:
    total = None
    if plan.spec.anchor == "renewable" and plan.design.family != "gaussian":
        for run in work.contents.model_runs:
            if (run.model, run.fingerprint) == (plan.name, plan.fingerprint):
                for stored in read_chunks(work.db, work.home.path / run.file, plan.design):
                    total = renewed(total, stored.summary.curvature if stored.summary else None)
    return total


def _reported(work: Workspace, plan: ModelPlan, chunks: Iterable[ModelChunk]) -> Iterator[ModelChunk]:
    sizes, filled = [], 0
    for rows in chunks:
        sizes.append(rows.count)
        filled += rows.filled
        yield rows
    kept = "noisy Gram matrices" if plan.spec.noise == "seal" else "exact summaries"
    line = f"Model {plan.name}: kept {kept} of {counted(sum(sizes), 'row')} in {counted(len(sizes), 'chunk')}"
    gaps = f"; {filled:,} had a NULL or an undeclared level filled in" if filled else ""
    work.report.events.append(f"{line}{gaps}.")
    if lacking := lacking_range(plan.design):
        work.report.warnings.append(
            f"model {plan.name} has no range for {', '.join(lacking)}, which only exact fits can then use."
        )
    least = SMALL_CHUNK_ROWS_PER_TERM * len(plan.design.terms)
    if not sizes:
        work.report.warnings.append(f"model {plan.name} found no row to learn from: check its target.")
    elif plan.spec.noise == "query" and (small := sum(size < least for size in sizes)):
        work.report.warnings.append(
            f"model {plan.name} has {counted(small, 'chunk')} with under {least} rows. Exact summaries of so "
            "few rows can give the rows away to whoever reads HOME: use larger chunks, or `noise: seal`."
        )
