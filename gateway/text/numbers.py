"""Numbers for a terminal: noisy ones in aligned columns, and amounts of budget."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from gateway.text.tables import pad
from hushql.rounding import Interval, noisy_cells


def noisy_column(
    values: Sequence[float | None], intervals: Sequence[Interval | None], ends: bool
) -> list[str]:
    """Cells of equal width: `value ± margin`, or with `ends`, `value [low, high]`."""
    cells = noisy_cells(values, intervals, ends)
    number_width, beside_width = (max((len(cell[part]) for cell in cells), default=0) for part in (0, 1))
    return [pad(number, number_width, right=True) + pad(beside, beside_width) for number, beside in cells]


def amount(value: float | Decimal) -> str:
    """An epsilon or a delta."""
    return f"{float(value):.8g}"


def spend(cost: Mapping[str, float]) -> str:
    return f"epsilon {amount(cost['epsilon'])}, delta {amount(cost['delta'])}"
