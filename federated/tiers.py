"""Shares out a round's epsilon, and chooses what devices send as totals."""

from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

from hushql.device.config import TIER_ROWS, Statistic

DOWN = Context(prec=6, rounding=ROUND_FLOOR)
_FOR_TIERS = Decimal("0.15")
_TOTALS_BYTES, _PICKS_BYTES = 2**18, 2**17
"""Beyond these, a report carries picked rows in place of totals, and one such row in place of four."""


def share_out(epsilon: Decimal, statistics: Sequence[Statistic]) -> list[dict[str, Any]]:
    share = DOWN.divide(epsilon, len(statistics))
    shares = [epsilon - share * (len(statistics) - 1), *[share] * (len(statistics) - 1)]
    return [each.model_dump() | {"epsilon": part} for each, part in zip(statistics, shares, strict=True)]


def in_tiers(epsilon: Decimal, statistics: Sequence[Statistic], groups: int) -> dict[str, Any]:
    """The fields of a tiered round. One without noise sends only totals: queries know of no picking."""
    if not epsilon:
        return {"format": 2, "tiered": True, "statistics": share_out(epsilon, statistics)}
    per_group = 16 * len(TIER_ROWS) + 40
    digits = sum((each.most * TIER_ROWS[-1]).bit_length() for each in statistics if each.kind != "histogram")
    fits = groups * digits * per_group <= _TOTALS_BYTES
    picked = [each for each in statistics if each.kind == "histogram" or not fits]
    blocks = sum(each.levels if each.kind == "histogram" else each.most.bit_length() for each in picked)
    picks = 4 if 4 * groups * blocks * per_group <= _PICKS_BYTES else 1
    chosen = [each.model_copy(update={"picks": picks}) if each in picked else each for each in statistics]
    own = DOWN.multiply(epsilon, _FOR_TIERS)
    listed = [*share_out(epsilon - own, chosen), {"kind": "tier", "epsilon": own}]
    return {"format": 2, "tiered": True, "statistics": listed}
