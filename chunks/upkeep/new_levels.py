"""Fits a model's sealed runs to a policy that gives one of its categories a new level.

No sealed row is in that level, so its flag was -1/2 in all of them: half the intercept's column, negated.

Privacy: the new matrices are fixed functions of the old ones, and nothing is drawn. A row's share of them is
what a seal would give it now, so the bounds of later fits hold. That share of the intercept's column is a
multiple of 4 units, so rounding the division changes only the noise at rest.
"""

import secrets
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chunks.sealing.workspace import Workspace
from chunks.store.model_format import StoredChunk, read_chunks, write_chunks
from hushql.models.encoding import Floats, Ints
from hushql.models.format import Design
from learning.bounded_gram import square, triangle_of
from learning.likelihood import Curvature
from learning.summaries import Summary
from learning.targets import target_bounds
from policy.model import Model
from rewriter.facts import Facts
from rewriter.models import ModelPlan, plan_model


def without_levels(model: Model) -> Model:
    features = tuple(replace(each, values=None) for each in model.features)
    return replace(model, features=features)


def only_gains_levels(old: ModelPlan, new: ModelPlan) -> bool:
    """The first level must stay first, as it stands for NULL."""
    pairs = list(zip(old.design.features, new.design.features, strict=True))
    kept = all(a.levels[:1] == b.levels[:1] and set(a.levels) <= set(b.levels) for a, b in pairs)
    return kept and _apart_from_levels(old.design) == _apart_from_levels(new.design)


def _apart_from_levels(design: Design) -> object:
    return [(each.kind, each.min, each.max) for each in (*design.predictors, design.target)], design.classes


def add_levels(work: Workspace, before: Facts, after: Facts, *, dry_run: bool) -> Iterator[str]:
    """Rewrites the runs of each model whose levels change. Yields what that does, for the owner."""
    runs = work.contents.model_runs
    for name in sorted({run.model for run in runs}):
        old, new = plan_model(name, before), plan_model(name, after)
        if old.fingerprint == new.fingerprint:
            continue
        added = [term for term in new.design.terms if term not in old.design.terms]
        yield f"The model {name} keeps its sealed chunks" + (
            f", with no row of {', '.join(added)}." if added else "."
        )
        for place, run in enumerate(runs):
            if (run.model, run.fingerprint) == (name, old.fingerprint) and not dry_run:
                entries = list(read_chunks(work.db, work.home.file(run.file), old.design))
                written = work.scratch / f"{secrets.token_hex(8)}.duckdb"
                write_chunks(work.db, written, (_widened(each, old.design, new.design) for each in entries))
                runs[place] = replace(
                    run, fingerprint=new.fingerprint, file=work.home.adopt(written, "sealed")
                )


def _sources(old: Design, new: Design) -> tuple[Ints, Ints]:
    """For each new column of the bounded matrix, the old one that gives it, and twice the factor."""
    places, start = [0], 1
    for was, now in zip(old.features, new.features, strict=True):
        known = {term: start + n for n, term in enumerate(was.terms)}
        places += [known.get(term, 0) for term in now.terms]
        start += len(was.terms)
    source = np.array([*places, *range(start, start + len(target_bounds(old)))])
    return source, np.where((source > 0) | (np.arange(len(source)) == 0), 2, -1)


def _widened(stored: StoredChunk, old: Design, new: Design) -> StoredChunk:
    source, doubled = _sources(old, new)
    width = len(new.terms)

    def matrix(gram: np.ndarray, size: int | None = None) -> np.ndarray:
        """Times 4."""
        factors = np.outer(doubled[:size], doubled[:size]).astype(gram.dtype)
        return np.asarray(gram[np.ix_(source[:size], source[:size])] * factors)

    def weights(classifier: Floats | None) -> Floats | None:
        return None if classifier is None else classifier[:, source[:width]] * (doubled[:width] > 0)

    summary, bounded, noisy = stored.summary, stored.bounded_gram, stored.noisy_gram
    if summary:
        each = np.kron(
            np.eye(new.outputs), np.eye(len(old.terms))[source[:width]] * doubled[:width, None] / 2
        )
        own = summary.curvature
        own = own and Curvature(each @ own.information @ each.T, each @ own.pull, own.pearson)
        summary = Summary(matrix(summary.gram, width + new.outputs) / 4, weights(summary.classifier), own)
    return replace(
        stored,
        summary=summary,
        voter=weights(stored.voter),
        bounded_gram=None if bounded is None else triangle_of(matrix(square(bounded)) // 4),
        noisy_gram=None if noisy is None else triangle_of(matrix(square(noisy)) / 4),
    )
