"""Rewrites a model run that an earlier hushql stored bare: with noise at rest, and without its small chunks.

The rows are gone, so nobody can be left out. A level that is rare in the run is merged into the first, and
then a chunk is judged by its sums, and is kept or given up whole.
"""

from dataclasses import replace

import numpy as np

from chunks.bounding.model_rows import renewed
from chunks.sealing.commit import Kept
from chunks.sealing.model_keeper import keep_at_rest, pool_of
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import ModelRun
from chunks.store.model_format import StoredChunk, read_chunks
from hushql.models.encoding import Floats
from hushql.models.format import Design
from learning.bounded_gram import UNIT, empty_gram, square
from learning.exposure import fewest_people, levels
from learning.likelihood import Curvature
from learning.summaries import Summary
from learning.targets import LABEL_LOGIT, TARGET_BOUND
from mechanisms.arrays import BigInts
from policy.errors import Refused
from rewriter.models import ModelPlan, plan_model


def blur_model_run(work: Workspace, run: ModelRun) -> Kept | None:
    """The run to put in its place, or None if it needs none."""
    if not run.is_bare:
        return None
    plan = plan_model(run.model, work.contents.facts(work.policy, work.today))
    if plan.fingerprint != run.fingerprint:
        raise Refused(f"The model {run.model} was sealed under another declaration.", "Nothing was changed.")
    grams, kept, small = dict.fromkeys(sorted(run.chunks), empty_gram(plan.design)), [], {}
    olds = list(read_chunks(work.db, work.home.file(run.file), plan.design))
    for old in olds:
        grams[old.chunk] = grams[old.chunk] + old.bounded_gram
    merge = _merging(work, plan, _people(plan, sum(grams.values(), empty_gram(plan.design))))
    pool, in_pool = None, np.zeros_like(merge)
    for old in olds:
        assert old.summary and old.bounded_gram is not None
        summary = _merged(plan.design, _without_anchor(plan, old.summary), merge)
        if _hides_its_rows(plan, summary, people := merge @ _people(plan, old.bounded_gram) @ merge.T):
            kept.append(StoredChunk(old.chunk, old.slice, summary))
            continue
        small[old.chunk, old.slice], in_pool = round(summary.rows), in_pool + people
        before = pool or Summary(0 * summary.gram)
        pool = Summary(before.gram + summary.gram, None, renewed(before.curvature, summary.curvature))
    if pool:
        # Chunks of time may hold the same few people, and another model's summaries could be subtracted.
        alone = sum(model.table == plan.spec.table for model in work.policy.models.values()) == 1
        shared = plan.slices > 1 and alone and _hides_its_rows(plan, pool, in_pool)
        kept.append(pool_of(work, plan, small, pool if shared else None))
    return keep_at_rest(work, plan, run, kept, grams)


def _people(plan: ModelPlan, triangle: BigInts) -> Floats:
    """A bounded matrix in which a person weighs at most 1, so that it tells the fewest there are."""
    size = len(plan.design.terms) + plan.design.outputs
    return np.asarray(square(triangle * UNIT / plan.spec.rows_per_person)[:size, :size], dtype=np.float64)


def _merging(work: Workspace, plan: ModelPlan, people: Floats) -> Floats:
    """The matrix that moves an encoded row from each rare level to the first, where a flag is -1/2."""
    design, merge = plan.design, np.eye(len(people))
    counts, fewest = people[0] + people[0, 0] / 2, fewest_people(design)[1]
    kinds = [each.kind for each in design.features for _ in each.terms]
    if rare := [n for n, kind in enumerate(kinds, 1) if kind != "number" and 1e-9 < counts[n] < fewest - 0.5]:
        merge[rare] = -merge[0] / 2
        names = ", ".join(design.terms[n] for n in rare)
        work.report.warnings.append(
            f"model {plan.name}: exact fits will count a run's few rows of {names} in the first level."
        )
    return merge


def _merged(design: Design, summary: Summary, merge: Floats) -> Summary:
    terms, own = merge[: len(design.terms), : len(design.terms)], summary.curvature
    each = np.kron(np.eye(design.outputs), terms)
    return Summary(
        merge @ summary.gram @ merge.T,
        None if summary.classifier is None else summary.classifier @ terms,
        own and Curvature(each @ own.information @ each.T, each @ own.pull, own.pearson),
    )


def _hides_its_rows(plan: ModelPlan, summary: Summary, people: Floats) -> bool:
    design = plan.design
    in_all, in_level = fewest_people(design)
    rows, their_pairs = _counts(design, summary.gram, LABEL_LOGIT)
    counts, pairs = _counts(design, people, TARGET_BOUND)
    # A weight is rounded down, so five people may count for a little less.
    rare = ((rows > 0.5) & (counts < in_level - 0.5)).any() or ((their_pairs > 0.5) & (pairs < 2.5)).any()
    return bool(people[0, 0] >= in_all - 0.5 and not rare and not _has_lone_number(plan, summary))


def _counts(design: Design, gram: Floats, label: float) -> tuple[Floats, Floats]:
    """In each level or class, and in just one of each two. A label is ±`label` in this matrix."""
    unit, width = np.eye(len(gram)), len(design.terms)
    classes = [
        (unit[0] + sign * each / label) / 2 for each in unit[width:] for sign in (1, -1) if design.classes
    ]
    indicators = np.vstack([levels(design) @ unit[:width], *classes])
    both = indicators @ gram @ indicators.T
    return np.diag(both), np.add.outer(np.diag(both), np.diag(both)) - 2 * both


def _has_lone_number(plan: ModelPlan, summary: Summary) -> bool:
    """Whether one or two rows hold nearly all that a number lies above its least, or else above 0."""
    design, gram = plan.design, summary.gram
    numbers = [each for each in design.features for _ in each.terms]
    bases = {
        n: -1.0 if each.range else each.min or 0.0
        for n, each in enumerate(numbers, 1)
        if each.kind == "number"
    }
    if not design.classes:
        least = design.target.min or 0.0
        bases[len(gram) - 1] = np.log(max(least, design.floor)) if design.has_log_link else least
    for place, base in bases.items():
        total = gram[0, place] - base * summary.rows
        squares = gram[place, place] - 2 * base * gram[0, place] + base**2 * summary.rows
        if squares > 1e-12 * gram[place, place] and squares * (1 - 1e-6) <= total**2 <= 2.000001 * squares:
            return True
    return False


def _without_anchor(plan: ModelPlan, summary: Summary) -> Summary:
    """A gamma curvature shows its anchor, and so what a chunk that is given up added. Its mean does not."""
    if plan.design.family != "gamma" or plan.spec.anchor != "renewable" or not (own := summary.curvature):
        return summary
    expected = summary.gram[:-1, :-1]
    return replace(summary, curvature=Curvature(expected, expected @ own.peak(), own.pearson))
