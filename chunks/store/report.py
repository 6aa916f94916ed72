"""What a command did, in plain text. It holds exact figures, so it is for the owner alone."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from chunks.store.catalog import Receipt
from policy.calendar import TIMELESS


@dataclass
class Report:
    changed: bool = False
    receipts: list[Receipt] = field(default_factory=list)
    epsilon_spent: Decimal = Decimal(0)
    events: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        spent = [f"Seal epsilon spent: {self.epsilon_spent.normalize():f}"] if self.receipts else []
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        unchanged = [] if self.changed else ["Nothing changed."]
        return [_printable(line) for line in (*self.events, *spent, *warnings, *unchanged)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_chunks(chunks: Collection[date]) -> str:
    if len(chunks) == 1:
        return "its one chunk" if TIMELESS in chunks else f"the chunk of {min(chunks)}"
    return f"{counted(len(chunks), 'chunk')} ({min(chunks)} to {max(chunks)})"


def _printable(line: str) -> str:
    """File and column names are the user's text: keep them from steering a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
