"""Noisy numbers with their 95% intervals, in no more digits than the noise leaves meaningful."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

Interval = tuple[float, float]

_WIDE = Context(prec=700)  # Room for any double at any number of places.
_MOST_DIGITS = 10
_DIGITS_WITHOUT_INTERVAL = 6


def read_interval(ends: Sequence[float | None] | None, sql_type: str) -> Interval | None:
    """JSON has no infinity, so an unbounded end arrives as 1e30 or as the limit of its integer type."""
    if ends is None:
        return None
    limit = 9.2e18 if sql_type == "BIGINT" else 1e30
    low, high = ends
    return (
        -math.inf if low is None or low <= -limit else low,
        math.inf if high is None or high >= limit else high,
    )


def noisy_cells(
    values: Sequence[float | None], intervals: Sequence[Interval | None], ends: bool = False
) -> list[tuple[str, str]]:
    """Each number, and what follows it: ` ± margin`, or with `ends`, ` [low, high]`."""
    cells = list(zip(values, intervals, strict=True))
    places = max((_places(value, interval) for value, interval in cells if value is not None), default=0)
    return [
        ("NULL" if value is None else _rounded(value, places), _beside(value, interval, places, ends))
        for value, interval in cells
    ]


def _margin(value: float, interval: Interval) -> Decimal:
    """The longer side, so that value ± margin holds all of a lopsided interval."""
    return max(abs(Decimal(str(end)) - Decimal(str(value))) for end in interval)


def _places(value: float, interval: Interval | None) -> int:
    """Decimal places that show two digits of the margin."""
    if isinstance(value, int):
        return 0
    exact = Decimal(str(value)).normalize()
    margin = _margin(value, interval) if interval else Decimal(0)
    if margin and margin.is_finite():
        return max(0, min(1 - margin.adjusted(), _MOST_DIGITS - 1 - exact.adjusted()))
    written = len(format(exact, "f").partition(".")[2])
    return max(0, min(written, _DIGITS_WITHOUT_INTERVAL - 1 - exact.adjusted()))


def _beside(value: float | None, interval: Interval | None, places: int, ends: bool) -> str:
    if value is None or interval is None:
        return ""
    margin = _margin(value, interval)
    if margin.is_finite() and not ends:
        return f" ± {_rounded(margin, places, ROUND_CEILING)}"
    # Rounding outwards keeps the printed interval as safe as the real one.
    return f" [{_rounded(interval[0], places, ROUND_FLOOR)}, {_rounded(interval[1], places, ROUND_CEILING)}]"


def _rounded(number: float | Decimal, places: int, rounding: str = ROUND_HALF_EVEN) -> str:
    if not math.isfinite(number):
        return "unbounded"
    return format(Decimal(str(number)).quantize(Decimal(1).scaleb(-places), rounding, _WIDE), "z,f")
