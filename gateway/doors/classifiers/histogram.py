"""The query behind an evaluation, and its answer as counts with variances."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from federated.classifier import Evaluation, Z, evaluate
from federated.totals import NoisyCounts
from mechanisms.arrays import Floats
from policy.errors import BadInput
from rewriter.spelling import spell_name

MOST_BINS = 1000
_UNKNOWN = 1e30


@dataclass(frozen=True)
class Scores:
    """Where a table holds a score from 0 to 1 and a label, and how to bin the score."""

    table: str
    score: str = "score"
    label: str = "label"
    bins: int = 20
    inner_edges: tuple[float, ...] = ()
    """In place of `bins` of equal width."""

    def __post_init__(self) -> None:
        if not 1 <= self.bins <= MOST_BINS or len(self.inner_edges) >= MOST_BINS:
            raise BadInput(f"There can be 1 to {MOST_BINS} bins.")
        if not all(low < high for low, high in itertools.pairwise(self.edges)):
            raise BadInput(
                "The edges must rise, and lie strictly between 0 and 1.", "For example: 0.1,0.5,0.9"
            )

    @property
    def edges(self) -> Floats:
        if self.inner_edges:
            return np.array([0, *self.inner_edges, 1.0])
        return np.arange(self.bins + 1) / self.bins

    def rollup_sql(self) -> str:
        """The rollup that a round or a seal must keep."""
        return f"SELECT {self._keys}, COUNT(*) FROM {self._rows} GROUP BY 1, 2"

    def query_sql(self, where: str | None = None) -> str:
        """Counts examples by label and bin. Listed bins are public keys; a sum of ones is not cut at 0."""
        bins = ", ".join(map(str, range(len(self.edges) - 1)))
        more = f" AND ({where}\n)" if where else ""
        return (
            f"SELECT {self._keys}, SUM(CAST(1 AS DOUBLE)) AS examples FROM {self._rows} "
            f"AND {self._bin} IN ({bins}){more} GROUP BY 1, 2"
        )

    @property
    def _bin(self) -> str:
        score = spell_name(self.score)
        if not self.inner_edges:
            return f"LEAST(FLOOR({score} * {self.bins}), {self.bins - 1})"
        branches = " ".join(f"WHEN {score} < {edge!r} THEN {n}" for n, edge in enumerate(self.inner_edges))
        return f"CASE {branches} ELSE {len(self.inner_edges)} END"

    @property
    def _keys(self) -> str:
        return f"CAST({spell_name(self.label)} AS BOOLEAN) AS positive, {self._bin} AS bin"

    @property
    def _rows(self) -> str:
        score, label = spell_name(self.score), spell_name(self.label)
        return f"{spell_name(self.table)} WHERE {score} IS NOT NULL AND {label} IS NOT NULL"


def evaluate_answer(scores: Scores, answer: Mapping[str, Any]) -> Evaluation:
    """Evaluates from the query's answer. An interval's wider side stands for noise and clipping both."""
    value, variance = np.zeros((2, 2, len(scores.edges) - 1))
    for (positive, place, examples), intervals in zip(answer["rows"], answer["intervals"], strict=True):
        if positive is None or place is None:
            continue
        examples = examples or 0.0
        ends = intervals[2] or (examples, examples)
        width = max(_UNKNOWN if end is None else abs(end - examples) for end in ends)
        value[int(positive), int(place)], variance[int(positive), int(place)] = examples, (width / Z) ** 2
    return evaluate(NoisyCounts(value[1], variance[1]), NoisyCounts(value[0], variance[0]), scores.edges)
