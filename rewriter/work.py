"""The work that one person can add to a query, as a formula over public facts."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Work:
    """A formula that bounds the work on one private row. Text is a public query of one number."""

    op: Literal["product", "sum", "min", "max"]
    parts: tuple["Work | str | int", ...]
    after_release: bool = False
    """Some of the queries read an earlier release."""
