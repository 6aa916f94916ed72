"""What a private statement does, in the form from which its price is worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from rewriter.tree import Aggregate


@dataclass(frozen=True)
class Work:
    """Public facts on a private statement. They follow from its SQL, so `repr` leaves them out."""

    aggregate: Aggregate = field(repr=False)
    """The aggregate across people, as `arrange.py` has it run."""
    unread: Mapping[str, frozenset[date]] = field(repr=False)
    """By table, the chunks that the filters on time rule out."""
    only_table: str | None = field(repr=False)
    """The statement's table, if it only filters one and builds no text for its keys."""
    never_null: frozenset[str] = field(repr=False)
    """The measures whose value is TRUE, or the person of `only_table`."""
