"""Keeps a model: a noisy Gram matrix for each chunk and, unless it has `noise: seal`, exact summaries.

Privacy: every chunk of the run's public period gets a matrix, with rows or without, and the slices of a table
without time share one. All of the run's matrices get their noise in one draw. With `noise: seal` that is a
release. Otherwise it is light noise at rest, against whoever holds HOME. It does not depend on the rows, so a
person moves the stored matrices just as far as the exact ones, and a fit adds and pays for its own.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date
from functools import cache, partial

from chunks.bounding.model_rows import ModelChunk, renewed
from chunks.bounding.row_engine import RowEngine
from chunks.sealing.commit import Kept
from chunks.sealing.model_screen import Screen, screen
from chunks.sealing.sensitivities import gram_matrices
from chunks.sealing.shares import Claim
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import ModelRun
from chunks.store.model_format import Place, StoredChunk, describe_places, read_chunks, write_chunks
from chunks.store.report import counted
from chunks.store.retention import holdings
from learning.bounded_gram import empty_gram
from learning.exposure import fewest_people
from learning.likelihood import Curvature
from learning.summaries import Summary
from learning.targets import lacking_range
from mechanisms import measurements
from mechanisms.allowance import Allowance, float_at_most
from mechanisms.arrays import BigInts
from mechanisms.cost import rho_for
from mechanisms.noise import Gaussian
from rewriter.models import ModelPlan, models_of, plan_model

Grams = dict[date, BigInts]


def model_keepers(work: Workspace, table: str, chunks: frozenset[date], source: str) -> list["ModelKeeper"]:
    """`source` is what follows FROM for the rows being sealed, and `chunks` is their public period."""
    facts = work.contents.facts(work.policy, work.today)
    plans = [plan_model(name, facts) for name in models_of(work.policy, table)]
    exact = [plan for plan in plans if plan.spec.noise != "seal"]
    screened = cache(partial(screen, work.engine, exact, source))
    return [ModelKeeper(work, plan, chunks, source, screened) for plan in plans]


class ModelKeeper:
    def __init__(
        self,
        work: Workspace,
        plan: ModelPlan,
        chunks: frozenset[date],
        source: str,
        screened: Callable[[], Screen],
    ) -> None:
        self._work, self._plan, self._chunks = work, plan, chunks
        self._source, self._screened = source, screened
        self.claim = Claim(int(plan.spec.noise == "seal"), model=True)

    def keep(self, rows: RowEngine, allowance: Allowance) -> Kept:
        work, plan = self._work, self._plan
        missed, amounts = self._chunks & self._missed(), plan.design.has_log_link
        run = ModelRun(plan.name, plan.fingerprint, self._chunks, "", incomplete=missed, has_amounts=amounts)
        self._warn_of_undeclared_levels(rows)
        grams = dict.fromkeys(sorted(self._chunks), empty_gram(plan.design))
        if plan.spec.noise != "seal":
            return keep_at_rest(work, plan, run, list(self._summaries(rows, grams)), grams)
        with rows.model_chunks(plan, self._source) as found:
            for part in _reported(work, plan, found):
                grams[part.chunk] = grams[part.chunk] + part.bounded_gram()
        stored, noise_std = self._noisy(grams, allowance)
        return _written(work, replace(run, noise_std=noise_std), stored)

    def _warn_of_undeclared_levels(self, rows: RowEngine) -> None:
        for feature in (each for each in self._plan.design.features if each.levels):
            with rows.model_chunks(self._plan.undeclared_in(feature), self._source) as found:
                if count := sum(part.count for part in found):
                    self._work.report.warnings.append(
                        f"model {self._plan.name} leaves out {counted(count, 'row')} whose {feature.name} is "
                        "not among its `values`. Add the level, and later seals will learn from it."
                    )

    def _missed(self) -> set[date]:
        """The sealed chunks that hold an earlier batch which this model lacks."""
        work, table = self._work, self._plan.spec.table
        earlier = [file for file in work.contents.tables[table].seen if file.batch != work.batch]
        sealed = {chunk for chunk in holdings(work.policy, table, earlier) if chunk < work.watermark(table)}
        runs = (run for run in work.contents.model_runs if run.model == self._plan.name)
        return sealed.difference(*(run.chunks - run.incomplete for run in runs))

    def _summaries(self, rows: RowEngine, grams: Grams) -> Iterator[StoredChunk]:
        """The summaries and voters that give no row away. Every row is added to `grams`."""
        work, plan, found, pooled = self._work, self._plan, self._screened(), {}
        renews = plan.spec.anchor == "renewable"
        earlier = _earlier_curvature(work, plan) if renews else None
        with rows.model_chunks(plan, self._source) as chunks:
            for part in _reported(work, plan, chunks):
                grams[part.chunk] = grams[part.chunk] + part.bounded_gram()
                if (place := (part.chunk, part.slice)) not in found.pooled:
                    summary = part.summary(earlier)
                    earlier = renewed(earlier, summary.curvature) if renews else None
                    yield StoredChunk(*place, summary)
                    continue
                pooled[place] = part.count
                if plan.design.classes and (without := found.pooled[place]) is not None:
                    yield StoredChunk(*place, voter=part.summary(None, without).classifier)
        if not pooled:
            return
        pool = None
        if found.pool_without is not None:
            with rows.model_chunks(replace(plan, slices=1), found.pool) as chunks:
                pool = next(chunks).summary(earlier, found.pool_without)
        yield pool_of(work, plan, pooled, pool)

    def _noisy(self, totals: Grams, allowance: Allowance) -> tuple[Iterator[StoredChunk], float]:
        """The noisy matrices, and the deviation of an entry. Delta is spent only if that lowers the noise."""
        in_l1, in_l2 = (gram_matrices(self._plan, self._work.policy, totals, norm) for norm in (1, 2))
        rho = rho_for(allowance.step_epsilon, float_at_most(allowance.delta))
        if rho and Gaussian(rho).std(in_l2.sensitivity) < allowance.noise.std(in_l1.sensitivity):
            exact, share = in_l2, allowance.as_gaussian()
        else:
            exact, share = in_l1, allowance.take(allowance.epsilon)
        noise_std = share.noise.std(exact.sensitivity)
        noisy = measurements.add_noise(exact, share, sum(map(len, totals.values()))).reshape(len(totals), -1)
        return (
            StoredChunk(each, noisy_gram=gram) for each, gram in zip(totals, noisy, strict=True)
        ), noise_std


def keep_at_rest(
    work: Workspace, plan: ModelPlan, run: ModelRun, exact: list[StoredChunk], grams: Grams
) -> Kept:
    """Writes the screened summaries, and the bounded matrices with their noise at rest."""
    silent = sum(len(each.pooled) - (each.voter is not None) for each in exact)
    if plan.design.classes and silent:
        work.report.warnings.append(
            f"model {plan.name}: {counted(silent, 'chunk')} will abstain in analysts' votes. A voter needs "
            f"at least {fewest_people(plan.design)[0]} people."
        )
    bounded = gram_matrices(plan, work.policy, grams, 2)
    allowance = Allowance.at_rest(work.policy.seal.rest_rho)
    run = replace(run, rest_std=allowance.noise.std(bounded.sensitivity))
    noisy = measurements.add_noise_in_units(bounded, allowance).reshape(len(grams), -1)
    matrices = [StoredChunk(each, bounded_gram=gram) for each, gram in zip(grams, noisy, strict=True)]
    return _written(work, run, exact + matrices)


def pool_of(work: Workspace, plan: ModelPlan, rows: dict[Place, int], pool: Summary | None) -> StoredChunk:
    """The entry for chunks that share a summary, or have none. It tells the owner what that lacks."""
    pool = pool if pool and pool.rows else None
    lacking = sum(rows.values()) - round(pool.rows if pool else 0)
    cause = f"there are too few people, a rare level or an outlier in {describe_places(rows, plan.slices)}"
    if pool and len(rows) > 1:
        work.report.events.append(f"Model {plan.name}: one exact summary is shared, as {cause}.")
    if lacking:
        work.report.warnings.append(
            f"model {plan.name}: exact fits will lack {counted(lacking, 'row')}, which a summary would give "
            f"away: {cause}. Private fits use every row."
        )
    return StoredChunk(*min(rows), pool, pooled=tuple(rows), lacks_rows=bool(lacking))


def _written(work: Workspace, run: ModelRun, stored: Iterable[StoredChunk]) -> Kept:
    file = work.scratch / f"model-{secrets.token_hex(8)}.duckdb"
    write_chunks(work.db, file, stored)
    return Kept(run, file, batches=run.batches)


def _earlier_curvature(work: Workspace, plan: ModelPlan) -> Curvature | None:
    """Not of runs that were never screened: an anchor carries traces of what it was made from."""
    total = None
    if plan.design.family != "gaussian":
        for run in work.contents.model_runs:
            if (run.model, run.fingerprint) == (plan.name, plan.fingerprint) and not run.is_bare:
                for stored in read_chunks(work.db, work.home.file(run.file), plan.design):
                    total = renewed(total, stored.summary.curvature if stored.summary else None)
    return total


def _reported(work: Workspace, plan: ModelPlan, chunks: Iterable[ModelChunk]) -> Iterator[ModelChunk]:
    sizes, filled = [], 0
    for rows in chunks:
        sizes.append(rows.count)
        filled += rows.filled
        yield rows
    kept = "noisy Gram matrices" if plan.spec.noise == "seal" else "summaries"
    line = f"Model {plan.name}: kept {kept} of {counted(sum(sizes), 'row')} in {counted(len(sizes), 'chunk')}"
    gaps = f"; {filled:,} had a NULL filled in" if filled else ""
    work.report.events.append(f"{line}{gaps}.")
    if lacking := lacking_range(plan.design):
        work.report.warnings.append(
            f"model {plan.name} has no range for {', '.join(lacking)}, which only exact fits can then use."
        )
    if not sizes:
        work.report.warnings.append(f"model {plan.name} found no row to learn from: check its target.")
