"""What a seal keeps, and the one place that writes runs and their cost to the catalog."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Protocol

from chunks.bounding.row_engine import RowEngine
from chunks.sealing.shares import Claim
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import UNRECORDED, ModelRun, Seal, SketchRun, StoredRun
from mechanisms.allowance import Allowance, Spent
from rewriter.facts import Run


@dataclass(frozen=True)
class Kept:
    """A finished file in scratch, and its entry for the catalog. The commit gives that its id or its file."""

    run: Run | ModelRun | SketchRun
    file: Path
    unions: Mapping[str, Path] = field(default_factory=dict)
    """By rollup, a file in scratch that replaces its unions."""
    batches: frozenset[int] = frozenset({UNRECORDED})


class Keeper(Protocol):
    """Reduces the rows that a seal erases to one file: a model's, a sketch's, or a table's rollups'."""

    claim: Claim

    def keep(self, rows: RowEngine, allowance: Allowance) -> Kept: ...


def commit_runs(
    work: Workspace, kept: Iterable[Kept], capped: Sequence[Spent], released: Sequence[Spent] = ()
) -> None:
    """Commits the workspace in one transaction. Draws are charged as a seal. `capped` are a `Chooser`'s."""
    contents, report = work.contents, work.report
    for each in kept:
        file = work.home.adopt(each.file, "sealed")
        contents.unions |= {rollup: work.home.adopt(path, "sealed") for rollup, path in each.unions.items()}
        if isinstance(each.run, ModelRun):
            contents.model_runs.append(replace(each.run, file=file, batches=each.batches))
        elif isinstance(each.run, SketchRun):
            contents.sketch_runs.append(replace(each.run, file=file, batches=each.batches))
        elif each.run.id:  # It was blurred, and takes the place of its exact self.
            contents.runs = [
                replace(old, run=each.run, file=file) if old.run.id == each.run.id else old
                for old in contents.runs
            ]
        else:
            contents.last_run += 1
            contents.runs.append(StoredRun(replace(each.run, id=contents.last_run), file, each.batches))
    draws = [*capped, *released]
    if report.receipts or draws:
        report.epsilon_spent = _sum_rounded_up(draw.epsilon for draw in draws)
        delta = _sum_rounded_up(draw.delta for draw in draws)
        contents.seals.append(
            Seal(
                report.receipts[0].when if report.receipts else work.time.now,
                report.epsilon_spent,
                delta,
                tuple(report.receipts),
                (_sum_rounded_up(d.epsilon for d in capped), _sum_rounded_up(d.delta for d in capped)),
            )
        )
    work.home.commit(contents, work.changes)
    report.changed = True


def _sum_rounded_up(costs: Iterable[Fraction]) -> Decimal:
    total = sum(costs, Fraction(0))
    rounded = Context(prec=9, rounding=ROUND_CEILING).divide(total.numerator, total.denominator)
    return Decimal(f"{rounded.normalize():f}")
