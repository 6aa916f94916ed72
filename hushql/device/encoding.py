"""From a device's rows to its blocks. A block is given as the cell that holds its 1, or None if it has none.

The blocks come in the order of `RoundConfig.blocks`, and their number depends on the config alone.

Privacy: a device in the tier of r rows has at most r, and each counts for 1/r of the sensitivity. So whatever
its rows are, it adds no more than that to all cells of all tiers together.
"""

import hashlib
import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from hushql.device.config import (
    BUCKETS,
    TIER_ROWS,
    WHOLE_ANSWER,
    RoundConfig,
    Search,
    Statistic,
    digit_weights,
)
from hushql.device.forms import Form, Row, evaluate

Blocks = list[int | None]
Entry = tuple[int, int] | None
"""What one row adds to a statistic: a cell, apart from its tier, and an amount."""


def encode(config: RoundConfig, rows: Iterable[Row]) -> Blocks:
    tally = Tally(config)
    tally.read(list(rows))
    return tally.blocks()


class Tally:
    """A device's matching rows. All work that grows with them is in `read`, which has a deadline."""

    def __init__(self, config: RoundConfig) -> None:
        self._config, self._search = config, config.search if isinstance(config.search, Search) else None
        self._rows: list[list[Entry]] = []
        self._totals = [Counter[int]() for _ in config.statistics]
        self._spelled, self._held, self._read = b"", 0, 0
        # Worked out now, or else only a device with a matching row would take the time for them.
        _ = config.group_numbers, [key.places for key in config.keys], self._search and self._search.places

    def read(self, rows: Sequence[Row], deadline: float = math.inf) -> None:
        """Takes matching rows in random order, up to the limit. Raises TimeoutError at the deadline."""
        config, left, self._held = self._config, list(rows), len(rows)
        while left and len(self._rows) < config.most_rows:
            place = secrets.randbelow(len(left))
            left[place], left[-1] = left[-1], left[place]
            row = {name.lower(): value for name, value in left.pop().items()}
            value_of = partial(evaluate, row=row, deadline=deadline)
            if value_of(config.where) is True:
                group = self._group(value_of)
                entries = [_entry(each, group, value_of(each.value)) for each in config.statistics]
                self._rows.append(entries)
                for totals, entry in zip(self._totals, entries, strict=True):
                    if entry:
                        totals[entry[0]] += entry[1]
            self._read += 1

    def blocks(self) -> Blocks:
        config = self._config
        if self._search and self._search.questions:
            return self._answers(self._search)
        times = self._times()
        blocks = [block for place in range(len(config.statistics)) for block in self._blocks_of(place, times)]
        if config.noise == "local":
            cells = config.cells(config.statistics[0])
            return [randomise(cells - 1 if blocks[0] is None else blocks[0], cells, float(config.epsilon))]
        return blocks

    def _group(self, value_of: Callable[[Form], Any]) -> int | None:
        config, search = self._config, self._search
        if search is None:
            places = tuple(key.place(value_of(key.value)) for key in config.keys)
            return config.group_numbers.get(places, config.groups - 1)
        text = value_of(search.value)
        if search.is_final:
            return search.places.get(text, len(search.strings))
        if not isinstance(text, str) or len(data := text.encode(errors="replace")) > search.longest:
            return None
        bucket, self._spelled = bucket_of(search.id, data), bytes([len(data)]) + data
        if search.stage == 0:
            return bucket
        return search.places.get((bucket, len(data)), search.places.get((bucket, 0)))

    def _times(self) -> int:
        """How often each row counts. If time ran out, those that were read stand for all."""
        if not (self._config.tiered and self._rows):
            return 1
        return min(
            (self._held + secrets.randbelow(self._read)) // self._read, TIER_ROWS[-1] // len(self._rows)
        )

    def _blocks_of(self, place: int, times: int) -> Blocks:
        config, statistic, count = self._config, self._config.statistics[place], len(self._rows) * times
        tier = sum(count > rows for rows in TIER_ROWS) if config.tiered else 0
        if statistic.kind == "tier":
            return [tier if count else None]
        if picks := config.picks(statistic):
            # Evenly spaced among the tier's places, from a random start: every row has the same chance.
            room = TIER_ROWS[tier] if config.tiered else picks
            start = secrets.randbelow(room)
            chosen = ((start + pick * room) // picks for pick in range(picks))
            entries = ((self._rows[row // times][place] if row < count else None) or (0, 0) for row in chosen)
            weights = digit_weights(statistic.most)
            return [
                b for cell, amount in entries for b in _spell(amount, weights, cell * config.tiers + tier)
            ]
        most, scale = config.sensitivity(statistic), TIER_ROWS[-1] // TIER_ROWS[tier] * times
        amounts = [
            self._totals[place][cell] * scale for cell in range(config.cells(statistic) // config.tiers)
        ]
        weights = digit_weights(most)
        blocks = [block for amount in amounts for block in _spell(amount, weights, tier)]
        return blocks + _spell(most - sum(amounts), weights, 0)

    def _answers(self, search: Search) -> Blocks:
        blocks: Blocks = []
        slack = WHOLE_ANSWER
        for number, asked in enumerate(search.questions):
            spelled = self._spelled if self._totals[0][number] else b""
            answers = [spelled[n] % search.modulus if n < len(spelled) else None for n in asked.places]
            slack -= WHOLE_ANSWER // len(answers) * (len(answers) - answers.count(None))
            blocks += answers
        return blocks + _spell(slack, digit_weights(WHOLE_ANSWER), 0)


def _entry(statistic: Statistic, group: int | None, value: Any) -> Entry:
    is_number = isinstance(value, int | float | Fraction)
    if group is None or value is None or not (is_number or statistic.kind == "count"):
        return None
    if statistic.kind in ("count", "tier"):
        return group, 1
    steps = (Fraction(value) - Fraction(statistic.low)) / Fraction(statistic.step)
    if statistic.kind == "histogram":
        return group * statistic.levels + max(0, min(math.floor(steps), statistic.levels - 1)), 1
    level = max(0, min(round(steps), statistic.levels))
    return group, level * level if statistic.kind == "squares" else level


def digits(number: int, weights: Sequence[int]) -> list[bool]:
    *lower, top = weights
    has_top = number > sum(lower)
    return [*(bool((number - top * has_top) & weight) for weight in lower), has_top]


def _spell(number: int, weights: Sequence[int], cell: int) -> Blocks:
    return [cell if digit else None for digit in digits(number, weights)]


def bucket_of(search_id: str, data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(search_id.encode() + data).digest()[:2], "little") % BUCKETS


def stray_chance(cells: int, epsilon: float) -> float:
    """The chance that randomised response lands on a given wrong cell. Never 0, whatever epsilon is."""
    return 1 / (math.exp(min(epsilon, 700)) + cells - 1)


def randomise(cell: int, cells: int, epsilon: float) -> int:
    """Randomised response.

    Privacy: every cell comes up with probability u or more, and the true one with at most exp(epsilon) * u.
    The chance of a uniform draw is rounded up, which only brings the two closer.
    """
    uniform = Fraction(cells * stray_chance(cells, epsilon) * (1 + 2.0**-40))
    return secrets.randbelow(cells) if secrets.randbelow(uniform.denominator) < uniform.numerator else cell
