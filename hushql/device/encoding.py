"""From a device's rows to its blocks. A block is given as the cell that holds its 1, or None if it has none.

The blocks come statistic by statistic, then row by row, then digit by digit, and their number depends on the
config alone.
"""

import math
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from hushql.device.config import BRANCHES, FINAL_SHARE, RoundConfig, Search, Statistic
from hushql.device.forms import Form, Row, evaluate

Blocks = list[int | None]

_random = secrets.SystemRandom()


def encode(config: RoundConfig, rows: Iterable[Row]) -> Blocks:
    return as_blocks(config, list(sampled(config, list(rows))))


def sampled(config: RoundConfig, rows: Sequence[Row], deadline: float = math.inf) -> Iterator[list[Blocks]]:
    """Up to `config.rows` of the matching rows, picked at random, each as its blocks for every statistic."""
    left, wanted = list(rows), config.rows
    while left and wanted:
        place = secrets.randbelow(len(left))
        left[place], left[-1] = left[-1], left[place]
        row = {name.lower(): value for name, value in left.pop().items()}
        value_of = partial(evaluate, row=row, deadline=deadline)
        if value_of(config.where) is True:
            group = _group(config, value_of)
            yield [_blocks(each, group, value_of(each.value)) for each in config.statistics]
            wanted -= 1


def as_blocks(config: RoundConfig, sample: list[list[Blocks]]) -> Blocks:
    empty = [_blocks(each, None, None) for each in config.statistics]
    rows = sample + [empty] * (config.rows - len(sample))
    blocks = [block for place in range(len(empty)) for row in rows for block in row[place]]
    if config.noise == "local":
        cells = config.cells(config.statistics[0])
        return [randomise(cells - 1 if blocks[0] is None else blocks[0], cells, float(config.epsilon))]
    return blocks


def _group(config: RoundConfig, value_of: Callable[[Form], Any]) -> int | None:
    if config.search:
        return _search_cell(config.search, value_of(config.search.value))
    places = tuple(key.place(value_of(key.value)) for key in config.keys)
    return config.group_numbers.get(places, config.groups - 1)


def _blocks(statistic: Statistic, group: int | None, value: Any) -> Blocks:
    is_number = isinstance(value, int | float | Fraction)
    if group is None or value is None or not (is_number or statistic.kind == "count"):
        return [None] * len(statistic.weights)
    if statistic.kind == "count":
        return [group]
    steps = (Fraction(value) - Fraction(statistic.low)) / Fraction(statistic.step)
    if statistic.kind == "histogram":
        return [group * statistic.levels + max(0, min(math.floor(steps), statistic.levels - 1))]
    level = max(0, min(round(steps), statistic.levels))
    return [
        group if digit else None for digit in digits(level ** (1 + (statistic.kind == "squares")), statistic)
    ]


def digits(number: int, statistic: Statistic) -> list[bool]:
    *lower, top = statistic.weights
    has_top = number > sum(lower)
    return [*(bool((number - top * has_top) & weight) for weight in lower), has_top]


def spell_string(text: str, length: int) -> str:
    """UTF-8 in hexadecimal, cut between characters to `length` bytes, and padded with zeros."""
    cut = text.encode(errors="replace")[:length].decode(errors="ignore")
    return cut.encode().ljust(length, b"\0").hex()


def _search_cell(search: Search, value: object) -> int | None:
    spelled = spell_string(value, search.length) if isinstance(value, str) else None
    if spelled is None or (prefix := spelled[: search.stage]) not in search.prefixes:
        return len(search.prefixes) if search.is_final else None
    place = search.prefixes.index(prefix)
    return place if search.is_final else place * BRANCHES + int(spelled[search.stage], BRANCHES)


def pick_stage(search: Search) -> int:
    return 2 * search.length if _random.random() < FINAL_SHARE else secrets.randbelow(2 * search.length)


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
