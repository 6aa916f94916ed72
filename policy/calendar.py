"""Chunks of time. A chunk is named by its first day; weeks start on Monday."""

import re
from datetime import date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

Grain = Literal["day", "week", "month", "quarter", "year"]

TIMELESS = date(1970, 1, 1)
"""The one stored chunk of a table without time."""

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAY_WITH_OFFSET = re.compile(r"(\d{4}-\d\d-\d\d) *(Z|[+-][\d:]+)")


def parse_moment(text: str) -> datetime:
    """Parses ISO text. A day with an offset is midnight there: Python would take `+02` for the hour."""
    text = text.strip()
    day = _DAY_WITH_OFFSET.fullmatch(text)
    return datetime.fromisoformat(f"{day[1]}T00:00{day[2]}" if day else text)


def wall_time(moment: datetime, zone: str) -> datetime:
    """What the clocks of the zone show, which is how times are stored. One without an offset is as it was."""
    return moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None) if moment.tzinfo else moment


def chunk_of(day: date, grain: Grain) -> date:
    if grain == "day":
        return day
    if grain == "week":
        return day - timedelta(days=day.weekday())
    return date(day.year, day.month - (day.month - 1) % _MONTHS[grain], 1)


def next_chunk(chunk: date, grain: Grain) -> date:
    if grain in ("day", "week"):
        return chunk + timedelta(days=1 if grain == "day" else 7)
    year, month = divmod(chunk.year * 12 + chunk.month - 1 + _MONTHS[grain], 12)
    return date(year, month + 1, 1)


def chunks_between(first: date, last: date, grain: Grain) -> list[date]:
    """Every chunk that holds a day from `first` to `last`, both included."""
    chunks = []
    chunk = chunk_of(first, grain)
    while chunk <= last and first <= last:
        chunks.append(chunk)
        chunk = next_chunk(chunk, grain)
    return chunks
