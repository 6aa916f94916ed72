"""SQL values as JSON: dates in ISO form, numbers as numbers, and never NaN or infinity."""

import math
from datetime import date
from decimal import Decimal

JsonValue = None | bool | int | float | str


def json_value(value: object) -> JsonValue:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral() else json_value(float(value))
    if isinstance(value, float):
        return value + 0.0 if math.isfinite(value) else None  # Adding zero turns -0.0 into 0.0.
    return value.isoformat() if isinstance(value, date) else str(value)


def json_spend(epsilon: Decimal, delta: Decimal) -> dict[str, JsonValue]:
    return {"epsilon": json_value(epsilon), "delta": json_value(delta)}
