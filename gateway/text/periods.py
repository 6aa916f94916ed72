"""A period as people write it."""

import re
from contextlib import suppress
from datetime import date, timedelta

from policy.calendar import Grain, next_chunk
from policy.errors import BadInput


def parse_period(text: str) -> tuple[date, date]:
    """The first and last day of a day, month, quarter or year."""
    found = re.fullmatch(r"(\d{4})(?:-?Q([1-4])|-(\d\d?)(?:-(\d\d?))?)?", text.strip(), re.IGNORECASE)
    with suppress(ValueError, OverflowError):
        if found:
            year, quarter, month, day = (None if each is None else int(each) for each in found.groups())
            grain: Grain = (
                "quarter" if quarter else "year" if month is None else "month" if day is None else "day"
            )
            first = date(
                year or 0,
                3 * quarter - 2 if quarter else 1 if month is None else month,
                1 if day is None else day,
            )
            return first, next_chunk(first, grain) - timedelta(days=1)
    raise BadInput(f"{text!r} is not a period.", "Write it as 2024-07-15, 2024-07, 2024-Q3 or 2024.")
