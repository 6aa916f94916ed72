"""The result of `band_folding`, apart from it so that reading a catalog needs no numpy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fold:
    """What a run's bands showed. Amounts are in the measure's own unit."""

    bound: float
    in_a_chunk: float
    top: int
    """The highest band that was taken in."""
    upper: float
    """The size of what the bands above the first add."""
    variance: float
    """Of one band's total over all cells."""
    below: float
    above: float
    """What people that it doesn't take in may add to all cells together, on each side."""
    seen: bool
    overflows: bool
    """These two are as for `NoisyBands`."""
