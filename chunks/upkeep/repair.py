"""The ways on from damage to the catalog, a key or a data file. What they displace goes to the quarantine."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from chunks.sealing.cutting import leave_unions
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store import recovery
from chunks.store.catalog import Catalog, Contents, witnessed_contents
from chunks.store.digests import UNKNOWN, digest_of
from chunks.store.durable import move, write_file
from chunks.store.home import CATALOG, KEY_BYTES, Home
from chunks.store.locks import Locks
from chunks.store.migration import is_whole
from chunks.store.report import describe_chunks
from chunks.upkeep.archive import extract_files
from chunks.upkeep.erase import erase_owed
from policy.errors import BadInput

_REPLACEABLE_KEY = "keys/pick"
"""It only orders a person's rows, and nothing stored depends on that order."""


def rebuild_catalog(folder: Path) -> list[str]:
    """Makes the catalog anew from its witness. Call it only if the catalog is damaged."""
    locks = Locks(folder / "locks")
    locks.create(version=0)
    with locks.writer():
        if not (contents := witnessed_contents(folder)):
            raise BadInput(
                f"{CATALOG} is damaged, and has no sound copy in HOME.",
                "Run `hushql restore BACKUP NEW_HOME --ledger-from HOME`, and keep this folder.",
            )
        contents.retired = []
        (folder / "tmp").mkdir(mode=0o700, exist_ok=True)
        (draft := folder / "tmp" / secrets.token_hex(8)).mkdir(mode=0o700)  # Recovery wipes it.
        Catalog.create(draft / CATALOG, contents)
        recovery.replace_database(folder, CATALOG, draft / CATALOG)
    return [f"Rebuilt {CATALOG} from its copy."]


def mend(home: Home, backup: Path | None = None, discard: Collection[str] = ()) -> list[str]:
    """Puts back what is found sound in HOME or in a backup, and then gives up the files in `discard`."""
    with open_workspace(home) as work:
        contents, events = work.contents, work.report.events
        if sound := set(discard) - set(home.damaged(discard)):
            raise BadInput(f"{min(sound)} is not a damaged file of this HOME.", "`hushql check` names those.")
        events += [
            f"Put {name} back in its place." for name in recovery.put_back(home.path, contents, home.digests)
        ]
        if backup:
            _take(work, backup)
        for name in [name for name, digest in contents.digests.items() if digest == UNKNOWN]:
            if is_whole(home.path / name, KEY_BYTES):
                del contents.digests[name]
                events.append(f"Accepted {name}, which had no digest to be checked by.")
        erase_owed(work)
        lost = [name for name in dict.fromkeys(discard) if name in _altered(work)]
        for name in lost:
            events.append(f"Discarded {name}: {_forget(contents, name)}")
        for name in lost:  # Before the commit, which would delete them.
            recovery.set_aside(home.path, name)
        if _REPLACEABLE_KEY in lost:
            write_file(home.path / _REPLACEABLE_KEY, secrets.token_bytes(KEY_BYTES))
        if events:
            home.commit(contents)
        return events


def can_discard(name: str) -> bool:
    return name == _REPLACEABLE_KEY or name.startswith(("open/", "sealed/", "weights/"))


def _altered(work: Workspace) -> list[str]:
    files = work.contents.files()
    known = work.contents.digests.items()
    return work.home.digests.damaged(
        {n: digest for n, digest in known if n in files or n.startswith("keys/")}
    )


def _take(work: Workspace, backup: Path) -> None:
    for name, file in extract_files(backup, _altered(work), work.scratch):
        expected = work.contents.digests[name]
        if digest_of(file) == expected or (expected == UNKNOWN and is_whole(file, KEY_BYTES)):
            recovery.set_aside(work.home.path, name)
            move(file, work.home.path / name)
            work.report.events.append(f"Took {name} from the backup.")


def _forget(contents: Contents, name: str) -> str:
    """Takes a file out of the catalog, and says what follows from that."""
    if not can_discard(name):
        raise BadInput(f"{name} can't be discarded.")
    if name == _REPLACEABLE_KEY:
        del contents.digests[name]
        return "a new key takes its place."
    if name not in contents.files():
        return "it went with its run."
    if name in contents.weights:
        contents.weights.remove(name)
        return "any earlier fit or drift check is the latest again."
    for rollup in [rollup for rollup, file in contents.unions.items() if file == name]:
        del contents.unions[rollup]
        leave_unions(contents, rollup)
        return (
            f"counts of people over the time that {rollup} has sealed so far get less exact, or are refused."
        )
    for place, each in enumerate(contents.runs):
        for rollup in [rollup for rollup, its in each.published.items() if its.file == name]:
            others = {other: its for other, its in each.published.items() if other != rollup}
            contents.runs[place] = replace(each, published=others)
            return (
                f"{rollup} is no longer published for {describe_chunks(each.run.chunks)}, and no row is lost."
            )
    for sketch in [each for each in contents.sketch_runs if each.file == name]:
        contents.sketch_runs.remove(sketch)
        return f"the sketch {sketch.sketch} lacks {describe_chunks(sketch.chunks)}."
    for run in [run for run in contents.model_runs if run.file == name]:
        contents.model_runs = [
            replace(other, incomplete=other.incomplete | (other.chunks & run.chunks))
            if other.model == run.model
            else other
            for other in contents.model_runs
            if other is not run
        ]
        return f"the model {run.model} lacks {describe_chunks(run.chunks)}."
    for table, stored in contents.tables.items():
        if chunk := stored.files.pop(name, None):
            stored.facts = replace(stored.facts, lost=stored.facts.lost | {chunk})
            return f"answers now say that {table} is missing data for {describe_chunks([chunk])}."
    # A union that holds this run has more parts than any query can now have, so it never serves again.
    (gone,) = (each.run for each in contents.runs if each.file == name)
    contents.runs = [each for each in contents.runs if each.file != name]
    left = {chunk for each in contents.runs if each.run.table == gone.table for chunk in each.run.chunks}
    stored = contents.tables[gone.table]
    covered = stored.facts.covered - (gone.chunks - left)
    stored.facts = replace(stored.facts, covered=covered, lost=stored.facts.lost | gone.chunks)
    return f"answers now say that {gone.table} is missing data for {describe_chunks(gone.chunks)}."
