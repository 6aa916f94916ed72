"""What a command did, in plain text. It holds exact figures, so it is for the owner alone."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING

from chunks.store.catalog import Receipt
from policy.calendar import TIMELESS
from rewriter.plan import RollupPlan

if TYPE_CHECKING:
    from chunks.sealing.rollup_seal import SealedRollup


@dataclass
class Report:
    changed: bool = False
    rows_read: dict[str, int] = field(default_factory=dict)
    rows_left_out: int = 0
    rows_erased: dict[str, int] = field(default_factory=dict)
    files_skipped: list[str] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    epsilon_spent: Decimal = Decimal(0)
    events: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        spent = [f"Seal epsilon spent: {self.epsilon_spent.normalize():f}"] if self.receipts else []
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        unchanged = [] if self.changed else ["Nothing changed."]
        return [_printable(line) for line in (*self.events, *spent, *warnings, *unchanged)]

    def add_rollup(self, plan: RollupPlan, sealed: "SealedRollup") -> None:
        cells = counted(sealed.cells, "cell")
        self.events.append(f"  Rollup {plan.name}: {cells}, {sealed.small_cells:,} with under 5 people.")
        if noisy := sealed.noisy:
            cost = f"epsilon {noisy.epsilon:.4g}" + (f" and delta {noisy.delta:.4g}" if noisy.delta else "")
            self.events.append(f"    Stored only with noise, as {counted(noisy.cells, 'cell')}, for {cost}.")
            if dropped := [each.label for each in plan.measures if each.name not in noisy.measures]:
                self.warnings.append(
                    f"rollup {plan.name} does not keep {', '.join(dropped)}: its sketches would be mostly "
                    "noise, or too many. A larger seal.epsilon or fewer cells would keep it in later seals."
                )
        starved = []
        for measure in plan.measures:
            bound = sealed.bounds.get(measure.name)
            if bound is None or measure.scaled_like:
                continue
            label = measure.label or measure.name
            line = f"    {label}: a bound of {_number(bound.run)} a person"
            if bound.chunk < bound.run:
                line += f" ({_number(bound.chunk)} in one chunk)"
            if label in sealed.lost:
                above = f"{sealed.lost[label]:.2%}"
                line += f"; {above} lies above that, in bands" if bound.banded else f"; clipping cost {above}"
            if bound.starved and bound.banded and not noisy:
                line = f"    {label}: too few people to choose a bound, so it is kept whole, in bands"
            kept = noisy and noisy.measures.get(measure.name)
            if kept and measure.kind in ("count", "sum"):
                line += f"; noise of about {_number(kept.variance**0.5)} in each cell"
            self.events.append(line)
            if kept and kept.starved:
                starved.append(label)
        if starved:
            self.warnings.append(
                f"rollup {plan.name} had too few people to choose a bound for {', '.join(starved)}, so its "
                "noisy totals may be far too low. Keep your source files, and ingest them into a new "
                f"dataset whose policy declares `bounds` under rollups.{plan.name}, or seal more people "
                "at a time."
            )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_chunks(chunks: Collection[date]) -> str:
    if len(chunks) == 1:
        return "its one chunk" if TIMELESS in chunks else f"the chunk of {min(chunks)}"
    return f"{counted(len(chunks), 'chunk')} ({min(chunks)} to {max(chunks)})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _printable(line: str) -> str:
    """File and column names are the user's text: keep them from steering a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
