"""How well weights make those who opted in resemble the population. It reads noisy counts alone."""

from dataclasses import dataclass

import numpy as np

from hushql.models.encoding import Floats
from learning.propensity import Grid, Population, Propensity

MOST_IMBALANCE = 0.05
MOST_TRIMMED = 0.02
MOST_SIZE_ERROR = 0.05
LEAST_EFFECTIVE = 100
LEAST_EFFECTIVE_SHARE = 0.1


@dataclass(frozen=True)
class Health:
    opted_in: float
    effective_size: float
    trimmed_share: float
    thin_cells: list[int]
    """Populated cells whose count does not stand out from its noise."""
    before: list[Floats]
    after: list[Floats]
    """For each feature and level, how far its share is from the population's, in standard deviations."""
    size_ratio: float
    """The weighted count over the population."""

    @property
    def imbalance_before(self) -> float:
        return float(np.concatenate(self.before).max())

    @property
    def imbalance(self) -> float:
        return float(np.concatenate(self.after).max())

    @property
    def too_few(self) -> bool:
        return self.effective_size < max(LEAST_EFFECTIVE, LEAST_EFFECTIVE_SHARE * self.opted_in)

    @property
    def needs_refit(self) -> bool:
        """Whether the weights no longer fit. It makes sense for counts taken after the fit."""
        return self.imbalance > MOST_IMBALANCE or abs(self.size_ratio - 1) > MOST_SIZE_ERROR


def health_of(
    grid: Grid, population: Population, model: Propensity, counts: Floats, variance: Floats
) -> Health:
    opted = np.maximum(counts, 0)
    weighted = opted * model.weights
    # Rounding to sixteenths is no trimming.
    kept = np.where(1 / model.chance - model.weights > 1 / 32, model.weights, 1 / model.chance)
    untrimmed = float((opted / model.chance).sum())
    return Health(
        float(opted.sum()),
        float(weighted.sum() ** 2 / (weighted @ model.weights or 1)),
        max(1 - float(opted @ kept) / untrimmed, 0) if untrimmed else 0,
        np.flatnonzero(population.inhabits(grid) & (opted < np.maximum(3 * np.sqrt(variance), 0.5))).tolist(),
        _imbalance(grid, population, opted),
        _imbalance(grid, population, weighted),
        float(weighted.sum() / population.total),
    )


def _imbalance(grid: Grid, population: Population, by_cell: Floats) -> list[Floats]:
    found = []
    for wanted, held in zip(population.margins, grid.margins(by_cell), strict=True):
        share = wanted / wanted.sum()
        spread = np.sqrt(np.maximum(share * (1 - share), 0))
        gap = np.abs(held / (held.sum() or 1) - share)
        found.append(np.divide(gap, spread, out=np.zeros(len(gap)), where=spread > 0))
    return found
