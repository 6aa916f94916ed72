"""What the catalog says of published cells. `publications` has their files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from mechanisms.fold import Fold
from rewriter.facts import RestMeasure


@dataclass(frozen=True)
class PublishedMeasure(RestMeasure):
    """Its `variances` are those of the noise that publishing added to the noise at rest."""

    shares: Mapping[int, float] = field(default_factory=dict)
    """By level, its part of the publication's rho. A top-up keeps them."""
    fold: Fold | None = None
    """For a count or a sum."""


@dataclass(frozen=True)
class Publication:
    """One run's published cells of one rollup. All of it is public."""

    file: str
    epsilon: Decimal
    """That of the latest command which covered it."""
    rho: float
    """What all its draws together are worth."""
    measures: Mapping[str, PublishedMeasure]
    """Under the run's names."""
