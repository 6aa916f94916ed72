"""Refuses a query that multiplies private rows too far. rewriter/fan_out.py has the reason."""

import math
from collections.abc import Callable
from functools import partial

from chunks.engine import Session
from policy.errors import TooLarge
from rewriter.plan import Release
from rewriter.work import Work

_OPERATIONS: dict[str, Callable[[list[int]], int]] = {
    "product": math.prod,
    "sum": sum,
    "min": min,
    "max": max,
}


def public_count(session: Session, sql: str) -> int:
    """At least 1: an outer join keeps a row that matches nothing."""
    values = session.public_rows(sql, 1).column(0).to_pylist()
    return max([1, *(math.ceil(value) for value in values if value is not None)])


def check_fan_out(formula: Work | int | None, count: Callable[[str], int], limit: int) -> None:
    if formula is not None and (most := _value(formula, count)) > limit:
        shown = f"{most:,}" if most < 10**15 else "over 10^15"
        raise TooLarge(
            f"The query could repeat the work on one private row {shown} times, and the limit is {limit:,}.",
            "Join public tables on their keys, filter or aggregate them first, and use simpler patterns. "
            "The owner can raise `limits.fan_out`.",
        )


def check_released_fan_out(session: Session, release: Release, limit: int) -> None:
    """Earlier releases were empty before the charge, so a join with one is counted again."""
    if release.work and release.work.after_release:
        check_fan_out(release.work, partial(public_count, session), limit)


def _value(part: Work | str | int, count: Callable[[str], int]) -> int:
    if isinstance(part, Work):
        return _OPERATIONS[part.op]([_value(each, count) for each in part.parts])
    return count(part) if isinstance(part, str) else part
