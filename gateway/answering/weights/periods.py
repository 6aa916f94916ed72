"""Several fits as one model, whose cells are those of each fit in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gateway.answering.weights.population import Levels
from gateway.answering.weights.store import Fit
from hushql.models.encoding import Floats, Ints
from learning.propensity import Propensity
from rewriter.weighting import Weighting


def weighting_of(fits: Sequence[Fit]) -> Weighting:
    """Its levels are those of all the fits, as a later population may have a new one."""
    by_feature = zip(*(fit.levels for fit in fits), strict=True)
    levels = tuple(tuple(sorted(set().union(*each))) for each in by_feature)
    declared, spans = fits[0].declared, tuple(fit.span for fit in fits)
    return Weighting(fits[0].name, declared.table, declared.features, levels, spans)


@dataclass(frozen=True)
class Stacked:
    fits: Sequence[Fit]
    levels: Levels

    @cached_property
    def model(self) -> Propensity:
        """A cell that a fit's population lacks has the weight 0 in that fit's time."""
        models = [fit.model for fit in self.fits]
        shared = [method for method in models[0].checks if all(method in each.checks for each in models)]
        return Propensity(
            self._joined([each.chance for each in models], 1),
            self._joined([each.weights for each in models]),
            np.zeros((0, 0)),
            {method: self._joined([each.checks[method] for each in models]) for method in shared},
        )

    @property
    def mean_weight(self) -> float:
        opted = np.maximum(self._joined([np.array(fit.census.counts) for fit in self.fits]), 0)
        return float(opted @ self.model.weights / opted.sum())

    def fit_variance(self, cells: Ints) -> float:
        """For these cells of each fit. The fits' noise is independent, so no mean has more than the most."""
        return max(
            fit.model.fit_variance(np.array(fit.census.counts), np.flatnonzero(np.isin(places, cells)))
            for fit, places in zip(self.fits, self._places, strict=True)
        )

    @cached_property
    def _places(self) -> list[Ints]:
        """For each fit, where its cells lie among those of `levels`."""
        numbers = np.arange(math.prod(map(len, self.levels))).reshape([len(each) for each in self.levels])
        return [
            numbers[
                np.ix_(
                    *(list(map(all_.index, own)) for all_, own in zip(self.levels, fit.levels, strict=True))
                )
            ].ravel()
            for fit in self.fits
        ]

    def _joined(self, by_fit: Sequence[Floats], elsewhere: float = 0) -> Floats:
        joined = np.full((len(by_fit), math.prod(map(len, self.levels))), float(elsewhere))
        for row, places, values in zip(joined, self._places, by_fit, strict=True):
            row[places] = values
        return joined.ravel()
