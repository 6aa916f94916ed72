"""`hushql seal`, and sealing on schedule."""

from datetime import date

from chunks.sealing.dependencies import damaged_for
from chunks.sealing.runs import seal_and_commit
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store.catalog import Erasure
from chunks.store.digests import damage_to
from chunks.store.home import Home
from chunks.store.report import Report


def seal(
    home: Home, *, before: date | None = None, by_hand: bool = True, trust_clock: bool = False
) -> Report:
    """Seal what is due, and every chunk that ends before `before`. Only a seal by hand heeds `min_people`."""
    with open_workspace(home) as work:
        return seal_in(work, before=before, by_hand=by_hand, trust_clock=trust_clock)


def seal_in(work: Workspace, *, before: date | None, by_hand: bool, trust_clock: bool = False) -> Report:
    if trust_clock:
        _trust_the_clock(work)
    else:
        work.time = work.home.time.record()  # Regular seals keep the record fresh, even with nothing due.
    seal_and_commit(work, before=before, by_hand=by_hand)
    if damaged := {name for table in work.contents.tables for name in damaged_for(work, table)}:
        raise damage_to(
            damaged, "No table that depends on that was sealed. The others were, as far as asked."
        )
    if not work.report.changed:
        due = "the clock is in doubt" if work.time.doubted else "no chunk is due"
        asked = f"no open chunk ends before {before}" if before else due
        work.report.events.append(f"Nothing to seal: {asked}.")
    return work.report


def _trust_the_clock(work: Workspace) -> None:
    shown = work.time.shown
    if undated := work.undated_erasures():  # First, as nothing would tell them apart afterwards.
        work.contents.erasures += [Erasure(each.mark, shown, work.policy.day_at(shown)) for each in undated]
        work.home.commit(work.contents, ())
    work.time = work.home.time.trust()
    work.report.events.append(f"Trusted the clock: it is {work.time.now:%Y-%m-%d %H:%M} UTC.")
