"""Times that don't explain themselves: Unix times, a spreadsheet's day numbers, and two-digit years."""

import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta

from chunks.drafting.identifiers import is_key_name, words_of
from chunks.drafting.votes import Votes
from policy.formats import COUNTED_TIMES

Moments = Sequence[datetime]
"""The times in the file's other columns, in order."""

_BIRTH = r"birth|\bborn\b|\bdob\b"
_DAY_NAME = rf"{_BIRTH}|(?<!to )\bdate|[^ ](?<!up)date$|\bdt\b|ed (at|on)$|^day$|\bdatum\b|\bfecha\b"
_TIME_NAME = rf"{_DAY_NAME}|\b(time|timestamp|ts|epoch|unix|utc|created|updated|modified)\b| (at|on)$"
_SHORT_DATE = re.compile(r"(\d\d?([-/.])\d\d?\2\d\d?|\d\d?([- ])[A-Za-z]{3}\3\d\d)(?:$|,? +\d\d?:|T\d)")
_MARGIN = timedelta(days=92)


def counted_format(name: str, votes: Votes, is_time: bool, others: Moments, today: date) -> str | None:
    """Numbers are times if they give likely ones, and the name or the file's other times say so too."""
    if not votes.most(lambda cell: cell.unit == "") or (is_key_name(name) and not is_time):
        return None
    for spelling in COUNTED_TIMES:
        start = datetime(1899, 12, 30) if spelling == "excel" else datetime(1970, 1, 1)

        def lie_between(
            first: datetime, last: datetime, spelling: str = spelling, start: datetime = start
        ) -> bool:
            low, high = (
                (end - start) / timedelta(microseconds=COUNTED_TIMES[spelling]) for end in (first, last)
            )
            return votes.most(lambda cell: low <= (cell.with_point or cell.with_comma or 0) <= high)

        is_named = is_time or re.search(_DAY_NAME if spelling == "excel" else _TIME_NAME, words_of(name))
        # Taken for a spreadsheet's, today's day numbers of R and SAS would fall in the 1950s and 60s.
        earliest = datetime(1920 if spelling == "excel" and re.search(_BIRTH, words_of(name)) else 1980, 1, 1)
        if is_named and lie_between(earliest, datetime(today.year + 30, 1, 1)):
            return spelling
        if others and len(votes.cells) >= 10:
            first, last = others[len(others) // 50], others[-1 - len(others) // 50]
            # Over many years, day numbers span what salaries do.
            is_narrow = spelling != "excel" or last.year - first.year <= 3
            if (
                is_narrow
                and first.year >= 1980
                and last.year < 2100
                and lie_between(first - _MARGIN, last + _MARGIN)
            ):
                return spelling
    return None


def short_year_format(name: str, votes: Votes, order: str | None, others: Moments, today: date) -> list[str]:
    """The formats that remain possible for dates such as 31/01/97, and none if these are no such dates."""
    if not votes.most(lambda cell: bool(_SHORT_DATE.match(cell.text))):
        return []
    days = {cell: found[1] for cell in votes.cells if (found := _SHORT_DATE.match(cell.text))}
    divider = votes.ranked(lambda cell: re.sub(r"\w", "", days[cell])[0] if cell in days else None)[0]
    is_named = votes.most(lambda cell: bool(re.search("[A-Za-z]{3}", days.get(cell, ""))))
    orders = {"day": "d b y"} if is_named else {"day": "d m y", "month": "m d y", "year": "y m d"}
    patterns = {first: divider.join(f"%{code}" for code in codes.split()) for first, codes in orders.items()}
    read = {
        first: {cell: _parsed(day, pattern) for cell, day in days.items()}
        for first, pattern in patterns.items()
    }
    failures = {
        first: sum(votes.cells[cell] for cell, day in its.items() if not day) for first, its in read.items()
    }
    left = [first for first in read if failures[first] == min(failures.values())]
    if not votes.most(lambda cell: bool(read[left[0]].get(cell))):
        return []
    years = {first: {day.year for day in its.values() if day} for first, its in read.items()}
    if "year" in left and len(left) > 1:
        # Read the wrong way round, the days of the month turn into years, up to 2031.
        ours, theirs = years[left[0]], years["year"]
        around = {moment.year + step for moment in others for step in (-1, 0, 1)}
        if (ours <= around) != (theirs <= around):
            left = left[:-1] if ours <= around else ["year"]
        elif len(ours) <= len(theirs) and (ours != {2001} or max(theirs) > today.year):  # not 24-03-01
            left = left[:-1]
        elif max(ours) > today.year >= max(theirs):
            left = ["year"]
    if left == ["day", "month"] and (order or divider == "." or read["day"] == read["month"]):
        left = [order or "day"]
    # Left alone, 55 would be 2055.
    latest = today.year + (0 if re.search(_BIRTH, words_of(name)) else 20)
    is_early = latest == today.year or max(years[left[0]]) > latest
    return [patterns[first] + f" from {latest - 99}" * is_early for first in left]


def _parsed(day: str, pattern: str) -> datetime | None:
    try:
        return datetime.strptime(day, pattern)
    except ValueError:
        return None
