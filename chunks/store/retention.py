"""When rows are sealed. Nothing here sees a row, so watermarks and periods can be shown to analysts."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta

from chunks.store.catalog import ALWAYS, Contents, Period, SeenFile
from chunks.store.clock import TRUST_HINT, Reading
from policy.calendar import TIMELESS, chunk_of, chunks_between, next_chunk
from policy.errors import BadInput
from policy.model import Policy

Holdings = dict[date, set[tuple[int, Period]]]
"""By chunk, each batch that it holds, with the days of the chunk that the batch covers."""


def watermark_of(policy: Policy, contents: Contents, table: str) -> date:
    """The day before which rows are sealed. Until its first batch, a child has its parent's."""
    stored = (contents.tables[name] for name in policy.lineage(table) if name in contents.tables)
    return next((each.facts.watermark for each in stored), date.min)


def due_watermark(policy: Policy, table: str, today: date) -> date:
    """A chunk is due once `keep_rows` whole days have passed since its last day."""
    days, time = policy.tables[table].keep_days, policy.time_of(table)
    if days == 0:
        return date.max
    if days is None or time is None or days >= today.toordinal():
        return date.min
    return watermark_before(policy, table, date.fromordinal(today.toordinal() - days))


def watermark_by_clock(policy: Policy, table: str, time: Reading) -> date:
    """As far as the clock may seal the table: nowhere, while it is doubted."""
    span = policy.time_of(table)
    if span and policy.tables[table].keep_days and time.holds_back(span.chunk):
        return date.min
    return due_watermark(policy, table, policy.day_at(time.shown, table))


def overdue(policy: Policy, contents: Contents, time: Reading) -> list[str]:
    """The tables with open chunks that are due, if the doubted clock is right."""
    tables = []
    for name, stored in contents.tables.items():
        allowed = max(stored.facts.watermark, watermark_by_clock(policy, name, time))
        due = due_watermark(policy, name, policy.day_at(time.shown, name))
        if not policy.tables[name].public and any(allowed <= chunk < due for chunk in stored.facts.covered):
            tables.append(name)
    return tables


def clock_warning(policy: Policy, contents: Contents, time: Reading) -> str | None:
    """What waits for a doubted clock, in words for the owner."""
    if not time.doubted:
        return None
    tables = ", ".join(overdue(policy, contents, time))
    lines = [time.doubt]
    if tables:
        lines.append(f"By it, rows of {tables} are overdue, and their seal waits.")
    if policy.budget.renew:
        lines.append("The budget's renewal waits.")
    return " ".join([*lines, TRUST_HINT])


def check_parents_outlast_children(policy: Policy) -> None:
    for name, table in policy.tables.items():
        for parent in policy.lineage(name)[1:2]:
            days = policy.tables[parent].keep_days
            if days is not None and (table.keep_days is None or days < table.keep_days):
                raise BadInput(
                    f"{name} takes its people from {parent}, whose rows expire before its own.",
                    f"Keep the rows of {parent} at least as long as those of {name}.",
                )


def watermark_before(policy: Policy, table: str, day: date) -> date:
    """The watermark that seals the chunks that end before `day`, and nothing of a table without time."""
    time = policy.time_of(table)
    if time is None or day <= time.first:
        return date.min
    chunk = chunk_of(day, time.chunk)
    return chunk if chunk > time.first else date.min


def is_past_range(policy: Policy, table: str, watermark: date) -> bool:
    time = policy.time_of(table)
    return watermark == date.max or bool(time and time.last and watermark > time.last)


def policy_range(policy: Policy, table: str, today: date) -> Period | None:
    time = policy.time_of(table)
    return Period(time.first, time.last or today) if time else None


def batch_period(
    policy: Policy, contents: Contents, table: str, first: date | None, last: date | None, today: date
) -> Period | None:
    """The days that a batch covers for this table; None if it has no time."""
    whole = policy_range(policy, table, today)
    if whole is None:
        return None
    period = Period(max(first or date.min, whole.first), min(last or date.max, whole.last))
    if period.first > period.last:
        raise BadInput(
            f"The batch's period holds no day of the time range of {table}, {whole.first} to {whole.last}.",
            "Check --from and --to.",
        )
    if table not in contents.tables or (first and last):
        return period
    # Each run adds to the noise of every query that reads its chunks, so the owner must say which they are.
    watermark = contents.tables[table].facts.watermark
    if watermark > period.last or (first and first < watermark):
        raise BadInput(
            f"This batch of {table} would be sealed at once, so it must state the period that it covers.",
            "Add --period, as in --period 2024-07, or --from DATE --to DATE.",
        )
    return Period(max(period.first, watermark), period.last)


def chunks_of(policy: Policy, table: str, period: Period | None) -> frozenset[date]:
    time = policy.time_of(table)
    if time is None or period is None:
        return frozenset({TIMELESS})
    return frozenset(chunks_between(period.first, period.last, time.chunk))


def days_of(policy: Policy, table: str, chunk: date) -> Period:
    time = policy.time_of(table)
    return Period(chunk, next_chunk(chunk, time.chunk) - timedelta(days=1)) if time else ALWAYS


def missing_days(contents: Contents, table: str, period: Period) -> list[Period]:
    """The parts of the period that no batch of the table covers."""
    gaps = [period]
    for file in contents.tables[table].seen if table in contents.tables else ():
        for held in file.held:
            gaps = [part for gap in gaps for part in gap.without(held)]
    return gaps


def holdings(policy: Policy, table: str, seen: Iterable[SeenFile]) -> Holdings:
    found: Holdings = defaultdict(set)
    for batch, period in {(file.batch, period) for file in seen for period in file.held}:
        for chunk in chunks_of(policy, table, period):
            days = days_of(policy, table, chunk)
            found[chunk].add((batch, Period(max(days.first, period.first), min(days.last, period.last))))
    return dict(found)
