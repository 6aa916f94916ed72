"""All that planning may know. Every field is public or was released privately, so refusals reveal nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

from policy.model import Policy
from policy.types import SqlType


@dataclass(frozen=True)
class TableFacts:
    columns: Mapping[str, SqlType]
    """Spelled as in the policy where it lists them, else as in the first file."""
    covered: frozenset[date] = frozenset()
    """The chunks of every batch's public period. Empty until the first batch."""
    watermark: date = date.min
    """Chunks that start before it are sealed: `date.min` for none, `date.max` for all."""


@dataclass(frozen=True)
class SealedBound:
    """The most that one person adds to a stored measure, as an L1 norm over its cells."""

    run: float
    chunk: float
    grid: int = 0
    """Stored integers count units of 2 ** grid."""
    clipped_people: float = 0
    """How many people may lie above the bound, from the selection's parameters and not from the rows."""
    starved: bool = False
    """The selection privately found too few people to be trusted."""


@dataclass(frozen=True)
class Run:
    """One table's share of a sealing run."""

    id: int
    table: str
    chunks: frozenset[date]
    bounds: Mapping[str, Mapping[str, SealedBound]]
    """By rollup, then by measure name. A rollup that is absent was not kept in this run."""


@dataclass(frozen=True, eq=False)
class Facts:
    """Compared by identity, so that plans are cached for as long as one snapshot is in use."""

    policy: Policy
    tables: Mapping[str, TableFacts]
    runs: tuple[Run, ...]
    today: date
    version: int = 0
    """Grows with each ingest, seal, erasure and policy change."""
