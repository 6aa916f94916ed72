"""From the sum of the accepted reports to each statistic's noisy cells.

Privacy: a valid report adds at most `sensitivity` to a statistic's cells together, once the digits are
weighted. In distributed mode each aggregator adds Laplace noise that gives epsilon-DP by itself, so the
opened total is private as long as one of the two is honest. Every cell gets noise, the empty ones too.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushql.device import field
from hushql.device.config import RoundConfig, Statistic
from hushql.device.encoding import stray_chance
from hushql.device.field import Elements
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import Floats, Ints
from mechanisms.bounded import Bounded


@dataclass(frozen=True)
class NoisyCounts:
    """Unbiased, so a cell may be negative."""

    value: Floats
    variance: Floats


def released_cells(config: RoundConfig) -> int:
    return sum(config.cells(statistic) for statistic in config.statistics)


def noisy_share(config: RoundConfig, total: Elements) -> Elements:
    """One aggregator's part of the release. Call it once for a round, and store the result."""
    parts, start, allowance = [], 0, Allowance(config.epsilon)  # Charged when the round was opened.
    for statistic in config.statistics:
        weights, cells = field.from_signed(statistic.weights * config.rows), config.cells(statistic)
        blocks = total[start : start + len(weights) * cells].reshape(-1, cells)
        start += blocks.size
        part = field.total(field.multiply(blocks, weights[:, None]))
        if config.noise == "distributed":
            # A share looks uniform by itself, so the noise is drawn on zeros and added in the field.
            zeros = Bounded(np.zeros(cells, np.int64), config.sensitivity(statistic))
            noise = measurements.add_whole_noise(zeros, allowance.take(statistic.epsilon))
            part = field.add(part, field.from_signed(noise))
        parts.append(part)
    return np.concatenate(parts)


def noise_variance(config: RoundConfig, statistic: Statistic) -> float:
    """The variance of a cell's noise, from both aggregators' draws together."""
    rate = float(statistic.epsilon) / config.sensitivity(statistic)
    return 4 * math.exp(-rate) / math.expm1(-rate) ** 2 if config.noise == "distributed" else 0.0


def estimates(config: RoundConfig, opened: Ints) -> list[NoisyCounts]:
    """Each statistic's unbiased counts and their variances, from the opened totals."""
    if config.noise == "local":
        stray = stray_chance(len(opened), float(config.epsilon))
        gap, observed = 1 - len(opened) * stray, opened[:-1].astype(np.float64)
        value = (observed - opened.sum() * stray) / gap
        # A cell's own devices may leave it, and all the others may stray into it.
        variance = (
            opened.sum() * stray * (1 - stray) / gap**2 + np.maximum(value, 0) * (1 - 2 * stray - gap) / gap
        )
        return [NoisyCounts(value, np.maximum(variance, 0))]
    return [
        NoisyCounts(cells.astype(np.float64), np.full(len(cells), noise_variance(config, statistic)))
        for statistic, cells in zip(config.statistics, split(config, opened), strict=True)
    ]


def split(config: RoundConfig, opened: Ints) -> list[Ints]:
    return np.split(opened, np.cumsum([config.cells(statistic) for statistic in config.statistics])[:-1])
