"""What an ingest command asks for each of its tables: to replace, to append, or neither."""

from dataclasses import dataclass
from datetime import date

from chunks.store.catalog import Period
from policy.errors import BadInput
from policy.model import Policy

BESIDE_PUBLIC = "Beside a public table, --replace replaces no private rows: do that in a command of its own."


@dataclass(frozen=True)
class Intent:
    policy: Policy
    tables: tuple[str, ...]
    first: date | None
    last: date | None
    replace: bool
    append: bool
    picks_from_files: bool = False
    """Files may hold rows of other periods, as a database does."""

    def __post_init__(self) -> None:
        if self.replace and self.append and all(map(self.asks_to_replace, self.tables)):
            raise BadInput("--replace and --append contradict each other.", "Give one of them.")
        if self.append and all(self.policy.tables[table].snapshot for table in self.tables):
            raise BadInput(
                f"{self.tables[0]} is a snapshot, so --append can't add to it.",
                "Send all of its files in one command.",
            )
        for table in self.tables:
            if self.replaces(table) and self.policy.time_of(table) and not self.period(table):
                raise BadInput(
                    f"{table} is replaced only for a stated period.",
                    "Add --period, as in --period 2024-07, or --from DATE --to DATE.",
                )

    def period(self, table: str) -> Period | None:
        timed = self.policy.time_of(table)
        return Period(self.first, self.last) if timed and self.first and self.last else None

    def asks_to_replace(self, table: str) -> bool:
        """A command that refreshes a public table must never wipe the private rows that it sends along."""
        public = [name for name in self.tables if self.policy.tables[name].public]
        return self.replace and (table in public or not public)

    def replaces(self, table: str) -> bool:
        return self.asks_to_replace(table) or self.policy.tables[table].snapshot

    def is_unsure(self, table: str) -> bool:
        return not (self.append or self.replaces(table))

    def way_out(self, table: str) -> str:
        period = "" if self.period(table) or not self.policy.time_of(table) else " and --period"
        choice = f"Pass --replace{period} to put this batch in their place, or --append to add it to them."
        return f"{choice} {BESIDE_PUBLIC}" if self.replace else choice
