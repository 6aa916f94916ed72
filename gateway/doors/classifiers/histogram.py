"""The query behind an evaluation, and its answer as counts with variances."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from federated.classifier import Evaluation, Z, evaluate
from federated.totals import NoisyCounts
from mechanisms.arrays import Floats
from policy.errors import BadInput, Refused
from rewriter.spelling import spell_name

MOST_BINS = 1000
_UNKNOWN = 1e30
_OUTSIDE = -1


@dataclass(frozen=True)
class Bins:
    """Bins of a score, numbered from 0. Some also have the number -1, for scores outside [0, 1]."""

    sql: str
    edges: tuple[float, ...]
    checks_range: bool = False
    lists_itself: bool = False
    """Its SQL is a CASE of literals, which are public keys as they stand."""

    @classmethod
    def equal(cls, score: str, count: int) -> "Bins":
        # The nudge keeps a score such as 0.29, whose product rounds down, in the bin that starts there.
        inside = f"LEAST(FLOOR({score} * {count} + 1e-9), {count - 1})"
        return cls(
            f"CASE WHEN {score} < 0 OR {score} > 1 THEN {_OUTSIDE} ELSE {inside} END", _equal(count), True
        )

    @classmethod
    def as_first_stored(cls, score: str, count: int) -> "Bins":
        """The equal bins of rollups that earlier versions printed."""
        return cls(f"GREATEST(LEAST(FLOOR({score} * {count}), {count - 1}), {_OUTSIDE})", _equal(count), True)

    @classmethod
    def by_odds(cls, score: str) -> "Bins":
        """For a rollup of scores whose spread is not known yet. They are as fine near 0 and 1 as between."""
        inner = tuple(float(f"{1 / (1 + math.exp(-n / 2)):.4g}") for n in range(-13, 14))
        bins = cls.between(score, inner)
        outside = f"CASE WHEN {score} < 0 OR {score} > 1 THEN {_OUTSIDE}"
        return replace(bins, sql=outside + bins.sql.removeprefix("CASE"), checks_range=True)

    @classmethod
    def of_any_size(cls, score: str) -> "Bins":
        """For a first look: by log-odds from 0 to 1, and elsewhere by powers of the root of 2."""
        score = f"CAST({score} AS DOUBLE)"  # A column whose type is not declared is text.
        powers = [2 ** (n / 2) for n in range(-6, 42)]
        chances = [1 / (1 + math.exp(-n / 2)) for n in range(-23, 24)]
        edges = (*(-each for each in reversed(powers)), 0.0, *chances, *powers[6:])

        def steps(logarithm: str, low: int, high: int) -> str:
            return f"LEAST(GREATEST(FLOOR(2 * {logarithm}), {low}), {high})"

        sql = (
            f"CASE WHEN {score} < 0 THEN 40 - {steps(f'log2(-{score})', -7, 40)} "
            f"WHEN {score} < 1 THEN 72 + {steps(f'ln(GREATEST({score}, 1e-9) / (1 - {score}))', -24, 23)} "
            f"ELSE 96 + {steps(f'log2({score})', 0, 40)} END"
        )
        return cls(sql, edges)

    @classmethod
    def between(cls, score: str, inner: tuple[float, ...]) -> "Bins":
        """The first and the last bin take every score beyond the edges."""
        if len(inner) >= MOST_BINS:
            raise BadInput(f"There can be 1 to {MOST_BINS} bins.")
        if not all(low < high for low, high in itertools.pairwise((-_UNKNOWN, *inner, _UNKNOWN))):
            raise BadInput("The edges must rise, and be finite.", "For example: 0.1,0.5,0.9")
        branches = " ".join(f"WHEN {score} < {edge!r} THEN {n}" for n, edge in enumerate(inner))
        step = (inner[-1] - inner[0]) / len(inner) or 1
        low, high = 0 if inner[0] > 0 else inner[0] - step, 1 if inner[-1] < 1 else inner[-1] + step
        return cls(f"CASE {branches} ELSE {len(inner)} END", (low, *inner, high), lists_itself=True)

    @property
    def numbers(self) -> range:
        return range(_OUTSIDE if self.checks_range else 0, len(self.edges) - 1)


def _equal(count: int) -> tuple[float, ...]:
    if not 1 <= count <= MOST_BINS:
        raise BadInput(f"There can be 1 to {MOST_BINS} bins.")
    return tuple(n / count for n in range(count + 1))


@dataclass(frozen=True)
class Scores:
    """Where a table holds a score and a label."""

    table: str
    column: str = "score"
    label: str = "label"
    where: str | None = None

    @property
    def score(self) -> str:
        return spell_name(self.column)

    def rollup_sql(self, bins: Bins) -> str:
        """The rollup that a round or a seal must keep."""
        return f"SELECT {self._keys(bins)}, COUNT(*) FROM {self._rows} GROUP BY 1, 2"

    def query_sql(self, bins: Bins) -> str:
        """Counts examples by label and bin. Listed bins are public keys; a sum of ones is not cut at 0."""
        more = f" AND ({self.where}\n)" if self.where else ""
        if not bins.lists_itself:
            more += f" AND {bins.sql} IN ({', '.join(map(str, bins.numbers))})"
        total = "SUM(CAST(1 AS DOUBLE)) AS examples"
        return f"SELECT {self._keys(bins)}, {total} FROM {self._rows}{more} GROUP BY 1, 2"

    def evaluation(self, bins: Bins, answer: Mapping[str, Any]) -> Evaluation:
        value, variance = counts_of(answer, bins.numbers)
        if bins.checks_range:
            if value[:, 0].sum() > max(6 * math.sqrt(variance[:, 0].sum()), 0.5):
                raise Refused(
                    f"About {value[:, 0].sum():,.0f} values of {self.column} lie outside 0 to 1, "
                    "where these bins can't rank them.",
                    "On open rows, leave out --bins. Else keep probabilities, or give --edges that suit it.",
                )
            value, variance = value[:, 1:], variance[:, 1:]
        return evaluation_of(value, variance, np.array(bins.edges))

    def _keys(self, bins: Bins) -> str:
        return f"CAST({spell_name(self.label)} AS BOOLEAN) AS positive, {bins.sql} AS bin"

    @property
    def _rows(self) -> str:
        label = spell_name(self.label)
        return f"{spell_name(self.table)} WHERE {self.score} IS NOT NULL AND {label} IS NOT NULL"


def counts_of(answer: Mapping[str, Any], numbers: range, *, clipping: bool = True) -> tuple[Floats, Floats]:
    """Counts and variances, by label and bin. An interval's wider side allows for `clipping` too."""
    value, variance = np.zeros((2, 2, len(numbers)))
    for (positive, number, examples), intervals in zip(answer["rows"], answer["intervals"], strict=True):
        if positive is None or number is None:
            continue
        examples, place = examples or 0.0, (int(positive), numbers.index(int(number)))
        ends = intervals[2] or (examples, examples)
        sides = [_UNKNOWN if end is None else abs(end - examples) for end in ends]
        width = max(sides) if clipping else min(sides)
        value[place], variance[place] = examples, (width / Z) ** 2
    return value, variance


def evaluation_of(value: Floats, variance: Floats, edges: Floats) -> Evaluation:
    return evaluate(NoisyCounts(value[1], variance[1]), NoisyCounts(value[0], variance[0]), edges)
