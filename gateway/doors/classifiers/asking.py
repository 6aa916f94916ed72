"""Chooses the bins of an evaluation, and asks for their counts.

Privacy: it only sends queries, each of which is charged. Later bins follow from earlier noisy answers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np

import hushql
from federated.classifier import Evaluation
from gateway.doors.classifiers.histogram import Bins, Scores, counts_of
from mechanisms.arrays import Floats
from policy.errors import Refused

Json = Mapping[str, Any]
USUAL_BINS = 20
_LOOK, _MOST_LOOKS = Decimal("0.15"), 3
"""The share of epsilon for each look at how the scores are spread."""
_CROWDED = 0.4
"""A bin with this share of the rows is looked into again."""
_MOST_BEYOND = 0.05
"""The share of rows that may lie beyond the first look's bins, where they all tie."""


@dataclass
class Asker:
    query: Callable[..., Json]
    scores: Scores
    epsilon: Decimal | None
    answers: list[Json] = field(default_factory=list)
    """Those that were bought, the evaluation's own last."""

    def with_bins(self, choices: Sequence[Bins]) -> Evaluation:
        """With the first that can be answered. A refusal is free."""
        refusals = []
        for bins in choices:
            try:
                answer = self._ask(bins, self.epsilon)
            except (Refused, hushql.Refused) as refusal:
                refusals.append(refusal)
            else:
                return self.scores.evaluation(bins, answer)
        raise refusals[0]

    def by_quantiles(self) -> Evaluation:
        """Or, where the rows are gone, with the bins that a rollup may have kept."""
        score = self.scores.score
        grid = Bins.of_any_size(score)
        try:
            planned = self.query(self.scores.query_sql(grid), epsilon=self.epsilon, dry_run=True)
        except (Refused, hushql.Refused):
            kept = [Bins.equal(score, USUAL_BINS), Bins.as_first_stored(score, USUAL_BINS)]
            return self.with_bins([Bins.by_odds(score), *kept])
        whole = left = self.epsilon or Decimal(str(planned["cost"]["epsilon"])) or None
        for looks in range(_MOST_LOOKS):
            look = whole and whole * _LOOK
            value, variance = counts_of(self._ask(grid, look), grid.numbers, clipping=False)
            left, noise = left and look and left - look, np.sqrt(np.median(variance))
            value = value * (value.sum(axis=0) > max(5 * noise, 0.5))
            if not (rows := value.sum(axis=0)).any():
                self.epsilon = left
                return self.with_bins([Bins.by_odds(score)])
            edges = np.array(grid.edges)
            if not looks and (beyond := rows[0] + rows[-1]) > max(_MOST_BEYOND * rows.sum(), 12 * noise):
                raise Refused(
                    f"About {beyond:,.0f} values of {self.scores.column} are over a million in "
                    "size, where these bins can't rank them.",
                    "Give --edges that suit it.",
                )
            if rows.max() < _CROWDED * rows.sum():
                break
            grid = Bins.between(score, _rounded(_quantiles(edges, rows, np.arange(33) / 32)))
        later_noise = noise * float(look / left) if look and left else noise
        shares = _shares(max(value[0].sum(), 0), max(value[1].sum(), 0), later_noise)
        bins = Bins.between(score, _rounded(_quantiles(edges, rows, shares)))
        found = self.scores.evaluation(bins, self._ask(bins, left))
        return _with_middles(found, edges, rows, np.array(bins.edges))

    def _ask(self, bins: Bins, epsilon: Decimal | None) -> Json:
        self.answers.append(self.query(self.scores.query_sql(bins), epsilon=epsilon))
        return self.answers[-1]


def _shares(negatives: float, positives: float, noise: float) -> Floats:
    """Of the rows below each edge. Bins are narrowest at the rarer label, and fewer under more noise."""
    count = int(np.clip(1.6 * (min(negatives, positives) / max(noise, 1e-9)) ** 0.4, 8, 50))
    even = np.arange(1, count) / count
    return np.asarray(even + even * (1 - even) * (negatives - positives) / (negatives + positives))


def _quantiles(edges: Floats, rows: Floats, shares: Floats) -> Floats:
    """As if the rows of a bin were spread evenly over it."""
    held = np.flatnonzero(rows)
    below = np.r_[0, np.cumsum(rows[held])] / rows.sum()
    place = np.clip(np.searchsorted(below, shares) - 1, 0, len(held) - 1)
    within = (shares - below[place]) / np.diff(below)[place]
    return np.asarray(edges[held[place]] + within * np.diff(edges)[held[place]])


def _rounded(edges: Floats) -> tuple[float, ...]:
    """To the fewest digits that keep them apart."""
    for digits in range(3, 13):
        if len(rounded := {float(f"{edge:.{digits}g}") for edge in edges}) == len(edges):
            break
    return tuple(sorted(rounded))


def _with_middles(found: Evaluation, grid: Floats, rows: Floats, edges: Floats) -> Evaluation:
    """A bin stands for its median score, which in the last one lies far below the middle of its edges."""
    below = np.r_[0, np.interp(edges[1:-1], grid, np.r_[0, np.cumsum(rows)] / rows.sum()), 1]
    middles = _quantiles(grid, rows, (below[:-1] + below[1:]) / 2).tolist()
    pairs = zip(found.calibration, middles, strict=True)
    return replace(found, calibration=[replace(each, score=middle) for each, middle in pairs])


def bill_of(answers: Sequence[Json]) -> dict[str, Any]:
    """What several answers cost together, and what is left after the last."""
    cost = {
        key: float(sum(Decimal(str(each["cost"][key])) for each in answers)) for key in answers[0]["cost"]
    }
    return {"cost": cost, "remaining": answers[-1]["remaining"]}
