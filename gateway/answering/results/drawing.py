"""How a total was drawn, which a later draw needs to top it up. All of it is public or was released."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Bound:
    """How a measure is clipped. Every field is public, or was released privately."""

    open: float | None
    """The bound on open rows, or None without them."""
    lift: int = 0
    """By how many bands the sealed bounds are raised."""
    bands: int = 1
    """How many bands there are to read. With one, nobody is above the bound, or it was declared."""
    blind: bool = False
    """There were too few people to choose from, so only the bands can tell how large they are."""
    unseen: float = 0
    starved: bool = False
    overflows: bool = False
    """These three are what a look at the bands saw: as `BandEstimate.unseen`, and as for a `Total`."""
    people: float = 0
    beyond: Sequence[float] = ()
    """These two are as in `Choice`, where the open rows' bound was chosen."""
    plausible: int = 0
    """As in `NoisyBands`."""

    @property
    def whole(self) -> int | None:
        return None if self.open is None else math.floor(self.open)


@dataclass(frozen=True)
class Drawing:
    bound: Bound
    precision: float
    """One over the variance of the query's own noise, where the sensitivity is 1."""
    sensitivity: float
    gaussian: bool
