"""Read the values that people type."""

import json
import math
from datetime import date
from decimal import Decimal, InvalidOperation

from gateway.text.periods import parse_period as parse_period
from policy.errors import BadInput


def parse_epsilon(text: str) -> Decimal:
    number = _number(text)
    if number is None or float(number) <= 0:
        raise BadInput(f"Epsilon must be a number above 0, not {text!r}.", "Try 0.5, or 1.")
    return number


def parse_delta(text: str) -> Decimal:
    number = _number(text)
    if number is None or not 0 <= number < 1:
        raise BadInput(f"Delta must be a number from 0 to below 1, not {text!r}.", "Try 1e-6.")
    return number


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() and math.isfinite(number) else None


def parse_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise BadInput(f"{text!r} is not a date.", "Write it as YYYY-MM-DD, such as 2024-01-31.") from None


def parse_param(text: str) -> bool | int | float | str | None:
    """A JSON scalar if it is one, else the text as typed: 17 is a number, but 0017 and "17" are text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if isinstance(value, float):
        return value if math.isfinite(value) else text
    return value if value is None or isinstance(value, int | str) else text
