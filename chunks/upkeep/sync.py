"""`hushql sync`: the batches that take from each table's `source` what HOME lacks.

Privacy: they follow from the policy, the clock and the periods of earlier batches, which are all public.
Whether one goes in also depends on whether a source has an unread file, or a changed snapshot.
"""

from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from chunks.ingest.command import ingest
from chunks.reading import Progress
from chunks.sealing.command import seal
from chunks.sealing.dependencies import needed_by
from chunks.store import retention
from chunks.store.catalog import Contents, Period
from chunks.store.clock import Reading
from chunks.store.home import Home
from chunks.store.report import Report
from policy.calendar import chunk_of
from policy.errors import BadInput
from policy.model import Policy

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Step:
    """One batch. Periods that adjoin go together, as each batch costs a seal and adds noise to answers."""

    period: Period | None
    sources: dict[str, str]

    def take(self, home: Home, *, skip_bad_rows: bool = False, progress: Progress | None = None) -> Report:
        first, last = (self.period.first, self.period.last) if self.period else (None, None)
        report = ingest(
            home,
            list(self.sources.items()),
            first=first,
            last=last,
            skip_bad_rows=skip_bad_rows,
            picks_from_files=True,
            progress=progress,
        )
        report.events[:0] = [f"Taking {self.period}."] if self.period else []
        return report


def steps(policy: Policy, contents: Contents, time: Reading) -> list[Step]:
    """Oldest first. Tables without time go with each period; alone, only if they are new or all there is."""
    sources = {name: table.source for name, table in policy.tables.items() if table.source}
    if not sources:
        raise BadInput(
            "No table of the policy has a `source`.",
            "Give one, as in `source: postgresql://host/db#orders`, and run `hushql policy apply HOME`.",
        )
    timeless = [name for name in sources if not policy.time_of(name)]
    lacking: dict[Period, list[str]] = {}
    for table in sources:
        if finished := _finished(policy, table, time):
            for gap in retention.missing_days(contents, table, finished):
                for part in _as_parents_come(policy, contents, table, gap):
                    lacking.setdefault(part, []).append(table)
    found = []
    for gap in sorted(lacking, key=lambda gap: (gap.last, gap.first)):
        joined = {other for table in lacking[gap] for other in needed_by(policy, table) if other in sources}
        sealed = [
            name for name in sorted(joined) if gap.first < retention.watermark_of(policy, contents, name)
        ]
        found.append(Step(gap, {name: sources[name] for name in (*lacking[gap], *sealed, *timeless)}))
    if not found and (len(timeless) == len(sources) or not contents.tables.keys() >= set(timeless)):
        return [Step(None, {name: sources[name] for name in timeless})]
    return found


def seal_only(home: Home) -> Report:
    """For a sync without steps."""
    report = seal(home)
    report.events.insert(0, "Every finished period is in.")
    return report


def _as_parents_come(policy: Policy, contents: Contents, table: str, gap: Period) -> list[Period]:
    """Cuts a child's gap, so that its parents are in, or come along. Sealed ones come batch by batch."""
    starts = {gap.first}
    for parent in policy.lineage(table)[1:]:
        periods = retention.missing_days(contents, parent, gap)
        if stored := contents.tables.get(parent):
            held = (days for file in stored.seen for days in file.held)
            periods += [days for days in held if days.first < stored.facts.watermark]
        starts |= {
            day for each in periods for day in (each.first, each.last + _DAY) if gap.first < day <= gap.last
        }
    return [Period(first, after - _DAY) for first, after in pairwise([*sorted(starts), gap.last + _DAY])]


def _finished(policy: Policy, table: str, time: Reading) -> Period | None:
    """The days of the table's chunks that are over. A clock that is doubted ends none."""
    if not (span := policy.time_of(table)):
        return None
    today = policy.day_at(time.earliest, table)
    last = span.last if span.last and span.last < today else chunk_of(today, span.chunk) - _DAY
    return Period(span.first, last) if span.first <= last else None
