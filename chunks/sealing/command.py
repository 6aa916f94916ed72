"""`hushql seal`, and sealing on schedule."""

from datetime import date

from chunks.sealing.runs import seal_and_commit
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store.home import Home
from chunks.store.report import Report


def seal(home: Home, *, before: date | None = None, by_hand: bool = True) -> Report:
    """Seal what is due, and every chunk that ends before `before`. Only a seal by hand heeds `min_people`."""
    with open_workspace(home) as work:
        return seal_in(work, before=before, by_hand=by_hand)


def seal_in(work: Workspace, *, before: date | None, by_hand: bool) -> Report:
    seal_and_commit(work, before=before, by_hand=by_hand)
    if not work.report.changed:
        asked = f"no open chunk ends before {before}" if before else "no chunk is due"
        work.report.events.append(f"Nothing to seal: {asked}.")
    return work.report
