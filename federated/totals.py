"""From the sum of the accepted reports to each statistic's noisy cells.

Privacy: a valid report adds at most `sensitivity` to a statistic's cells together, once the digits are
weighted. In distributed mode each aggregator adds Laplace noise that gives epsilon-DP by itself, so the
opened total is private as long as one of the two is honest. Every cell gets noise, the empty ones too.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushql.device import field
from hushql.device.config import TIER_ROWS, RoundConfig, Search, Statistic
from hushql.device.encoding import stray_chance
from hushql.device.field import Elements
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.arrays import Floats, Ints
from mechanisms.bounded import Bounded

_HINTED, _LIKELY, _CLEAR, _SURE = 3.3, 5, 8, 16
"""The noise passes so many of its scales once in 20, in 80, in 1,000 and in 2 million draws."""


@dataclass(frozen=True)
class NoisyCounts:
    """Unbiased, so a cell may be negative."""

    value: Floats
    variance: Floats
    scale: float = 0
    """Of each aggregator's draw in a cell, where they add the noise."""


def released_cells(config: RoundConfig) -> int:
    return sum(config.cells(statistic) for statistic in config.statistics)


def noisy_share(config: RoundConfig, total: Elements) -> Elements:
    """One aggregator's part of the release. Call it once for a round, and store the result."""
    parts, start, allowance = [], 0, Allowance(config.epsilon)  # Charged when the round was opened.
    for statistic in config.statistics:
        cells = config.cells(statistic)
        part = np.zeros(cells, np.uint64)
        for block in config.blocks(statistic):
            found = total[start : (start := start + block.cells)]
            if block.start is not None:
                own = part[block.start : block.start + block.cells]
                own[:] = field.add(own, field.multiply(found, field.from_signed([block.weight])))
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
    parts, tiers = (
        zip(config.statistics, split(config, opened), strict=True),
        tiers_seen(config, opened).count,
    )
    return [
        _in_rows(config, statistic, cells, tiers) for statistic, cells in parts if statistic.kind != "tier"
    ]


@dataclass(frozen=True)
class Tiers:
    count: int
    """How many are taken in, from the lowest. Those above would add only noise."""
    rows: float
    """About how many rows those hold."""
    unseen: float
    """How many more rows there may be. Devices far up that are too few to show are not allowed for."""


def tiers_seen(config: RoundConfig, opened: Ints) -> Tiers:
    """Tails are common and far clusters are rare, so the next tier up needs less evidence."""
    if not config.tiered:
        return Tiers(1, 0, 0)
    devices, scale = np.maximum(split(config, opened)[-1], 0), 1 / float(config.statistics[-1].epsilon)
    count, is_anchored = 1, False
    for tier in range(1, len(devices)):
        is_anchored |= devices[tier - 1] > _SURE * scale
        if devices[tier] > scale * (_LIKELY if tier == count else _SURE if is_anchored else _CLEAR):
            count = tier + 1
    room, most = np.array(TIER_ROWS), devices + _HINTED * scale
    unseen = float(most[-1] * room[-1]) if count == len(devices) else 0.0  # It also holds all larger devices.
    goes_on = True
    for tier in range(count, len(devices)):
        if goes_on := goes_on or devices[tier] > _CLEAR * scale:
            unseen += float(most[tier] * room[tier])
            goes_on = devices[tier] > _HINTED * scale or (tier == count and devices.max() < _SURE * scale)
    return Tiers(count, float(devices[:count] @ room[:count]) / 2, unseen)


def _in_rows(config: RoundConfig, statistic: Statistic, cells: Ints, tiers: int) -> NoisyCounts:
    """Adds up the tiers at their worth. The variance also allows for picking rows, and a stage's devices."""
    room = np.array(TIER_ROWS[:tiers] if config.tiered else [config.rows], np.float64)
    worth = room * statistic.most / config.sensitivity(statistic)
    share = config.search.share if isinstance(config.search, Search) else 1
    by_tier = cells.reshape(-1, config.tiers)[:, :tiers] * worth / share
    per_row = (np.maximum(worth - 1, 0) * bool(statistic.picks) + room * (1 - share)) / share
    height = float(np.linalg.norm(worth)) / share
    variance = noise_variance(config, statistic) * height**2 + statistic.most * np.maximum(
        by_tier @ per_row, 0
    )
    return NoisyCounts(
        by_tier.sum(axis=1), variance, height * config.sensitivity(statistic) / float(statistic.epsilon)
    )


def split(config: RoundConfig, opened: Ints) -> list[Ints]:
    return np.split(opened, np.cumsum([config.cells(statistic) for statistic in config.statistics])[:-1])
