"""What a private statement does, in the form from which its price is worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from rewriter.tree import Aggregate


@dataclass(frozen=True)
class Work:
    """All of it is public. It follows from the statement's SQL, so it adds nothing to a plan's text."""

    aggregate: Aggregate = field(repr=False)
    """The aggregate across people, as `arrange.py` has it run."""
    unread: Mapping[str, frozenset[date]] = field(repr=False)
    """By table, the chunks that the filters on time rule out."""
    only_table: str | None = field(repr=False)
    """Where it only filters one table and builds no text for its keys, that table."""
