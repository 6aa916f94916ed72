"""Seals a model: each chunk's summaries, or with `noise: seal` only its noisy Gram matrix.

Privacy of `noise: seal`: every chunk of the run's public period gets a matrix, with rows or without, and the
slices of a table without time share one. A person weighs at most m in a chunk and c m in the run, so they
move the run's matrices by at most c m rows' worth in L1, and by sqrt(c) m rows' worth in L2.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction

from chunks.bounding.model_rows import ModelChunk
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import ModelRun
from chunks.store.model_format import StoredChunk, read_chunks, write_chunks
from chunks.store.report import counted
from learning.bounded_gram import add_noise, below, empty_gram, sensitivity
from learning.likelihood import Curvature
from learning.targets import lacking_range
from mechanisms.cost import rho_for
from mechanisms.noise import Gaussian, Laplace, Noise
from policy.model import Policy
from policy.types import quote_value
from rewriter.models import ModelPlan, models_of, plan_model
from rewriter.plan import CHUNK

SMALL_CHUNK_ROWS_PER_TERM = 5


def seal_models(
    work: Workspace, tables: Sequence[tuple[str, frozenset[date], date]], *, rollups_spend: bool
) -> tuple[Decimal, Decimal]:
    """For each table, its chunks to seal and its new watermark. Returns the epsilon and delta spent.

    The models with `noise: seal` share `seal` equally, or half of it if rollups need some too.
    """
    policy = work.policy
    jobs = [(name, *each) for each in tables for name in models_of(policy, each[0])]
    noisy = sum(policy.models[name].noise == "seal" for name, *_ in jobs)
    parts, down = max(noisy, 1) * (2 if rollups_spend else 1), Context(prec=9, rounding=ROUND_FLOOR)
    epsilon, delta = down.divide(policy.seal.epsilon, parts), down.divide(policy.seal.delta, parts)
    gaussians = 0
    for name, table, chunks, watermark in jobs:
        source = f"{work.rows(table)} WHERE {CHUNK} < {quote_value(watermark)}"
        gaussians += _seal_model(work, name, source, chunks, below(epsilon), below(delta))
    return epsilon * noisy, delta * gaussians


def _seal_model(
    work: Workspace, name: str, source: str, chunks: frozenset[date], epsilon: float, delta: float
) -> bool:
    """`source` has the rows being sealed. Returns whether it used `delta`."""
    plan = plan_model(name, work.contents.facts(work.policy, work.today))
    receipts = (
        each for seal in work.contents.seals for each in seal.receipts if each.table == plan.spec.table
    )
    missed = chunks & {chunk for each in receipts if name not in each.models for chunk in each.chunks}
    run = ModelRun(name, plan.fingerprint, chunks, "", incomplete=missed)
    written, used_delta = work.scratch / f"model{len(work.contents.model_runs)}.duckdb", False
    with work.engine.model_chunks(plan, source) as found:
        rows = _reported(work, plan, found)
        if plan.spec.noise == "seal":
            noise, most_moved = _least_noise(plan, work.policy, len(chunks), epsilon, delta)
            stored = _noisy(plan, rows, chunks, noise, most_moved)
            run = replace(run, noise_std=noise.std(most_moved))
            used_delta = isinstance(noise, Gaussian)
        else:
            stored = summarised(plan, rows, _earlier_curvature(work, plan))
        write_chunks(work.db, written, stored)
    work.contents.model_runs.append(replace(run, file=work.home.adopt(written, "sealed")))
    return used_delta


def summarised(
    plan: ModelPlan, chunks: Iterable[ModelChunk], earlier: Curvature | None
) -> Iterator[StoredChunk]:
    for rows in chunks:
        summary = rows.summary(earlier if plan.spec.anchor == "renewable" else None)
        earlier = renewed(earlier, summary.curvature)
        yield StoredChunk(rows.chunk, rows.slice, summary, rows.bounded_gram())


def renewed(earlier: Curvature | None, new: Curvature | None) -> Curvature | None:
    return earlier + new if earlier and new else earlier or new


def _earlier_curvature(work: Workspace, plan: ModelPlan) -> Curvature | None:
    total = None
    if plan.spec.anchor == "renewable" and plan.design.family != "gaussian":
        for run in work.contents.model_runs:
            if (run.model, run.fingerprint) == (plan.name, plan.fingerprint):
                for stored in read_chunks(work.db, work.home.path / run.file, plan.design):
                    total = renewed(total, stored.summary.curvature if stored.summary else None)
    return total


def _least_noise(
    plan: ModelPlan, policy: Policy, chunks: int, epsilon: float, delta: float
) -> tuple[Noise, Fraction]:
    reach = 1 if policy.protect == "person_per_chunk" else min(chunks, plan.weight_cap or chunks)
    rows = plan.spec.rows_per_person
    options: list[tuple[Noise, Fraction]] = [(Laplace(epsilon), reach * rows * sensitivity(plan.design, 1))]
    if rho := rho_for(epsilon, delta):
        root = Fraction(math.nextafter(math.sqrt(reach), math.inf))
        options.append((Gaussian(rho), root * rows * sensitivity(plan.design, 2)))
    return min(options, key=lambda option: option[0].std(option[1]))


def _noisy(
    plan: ModelPlan, rows: Iterable[ModelChunk], chunks: frozenset[date], noise: Noise, most_moved: Fraction
) -> Iterator[StoredChunk]:
    totals = {chunk: empty_gram(plan.design) for chunk in sorted(chunks)}
    for part in rows:
        totals[part.chunk] += part.bounded_gram()
    # One draw for all chunks, as the sensitivity is that of all of them together.
    for chunk, gram in zip(totals, add_noise(list(totals.values()), most_moved, noise), strict=True):
        yield StoredChunk(chunk, noisy_gram=gram)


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
