"""Erases people's rows from the open chunks, and keeps a tombstone of each in the catalog."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from datetime import date

from chunks.ingest.people import mark_sql, person_sql
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store import recovery
from chunks.store.catalog import Change, Erasure, Period
from chunks.store.duck import one_row, parquet_scan
from chunks.store.home import Home
from chunks.store.report import Report, counted
from chunks.upkeep import doubtful
from policy.errors import BadInput
from policy.model import Table
from policy.types import quote_name, quote_value
from rewriter.plan import CHUNK, PERSON


def as_ingested(person_id: str) -> str:
    """The id as `chunks.reading` would tidy it."""
    text = unicodedata.normalize("NFC", person_id).replace("\xa0", " ").strip().strip("\ufeff\u200b")
    if not text or not text.isprintable():
        raise BadInput("The id to erase is empty or not printable.", "Give it as the unit column holds it.")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def erase(home: Home, person_id: str) -> Report:
    """Rewrites every open file that holds the person, in one commit. Only a keyed hash of the id is kept."""
    with open_workspace(home) as work:
        if not any(map(work.policy.id_column, work.policy.tables)):
            raise BadInput(
                "No table has a column of ids, so nobody can be found by one.",
                "Ingest the rows again without that person's, with --replace.",
            )
        report, mark = work.report, _mark_of(work, person_id)
        # First, or a file that is sound would be rewritten as a damaged one, and so become one.
        recovery.put_back(home.path, work.contents, home.digests)
        erase_owed(work)
        said = len(report.events)
        last_day = _erase_everywhere(work, [mark], _as_stored(work, person_id))
        if len(report.events) == said:
            report.warnings.append("No open chunk holds a row with this id, so no row was erased.")
        _report_sealed(work)
        # Committed even if no row was found: stored answers expire with the version, which analysts can see.
        stone = Erasure(mark, work.time.now, max(work.today, last_day), in_doubt=work.time.doubted)
        if stone.in_doubt:
            report.warnings.append(
                f"{work.time.doubt} If it is wrong, correct it and erase again, or later batches may bring "
                f"this person's rows dated after {stone.through}."
            )
        return _commit(work, [stone])


def repeat_erasures(home: Home, known: Iterable[Erasure]) -> Report:
    """Carries out those that a restored HOME lacks. All of its rows are older than they are."""
    with open_workspace(home) as work:
        if not (later := sorted(set(known) - set(work.contents.erasures), key=lambda each: each.when)):
            return work.report
        work.report.events.append(f"Repeated {counted(len(later), 'erasure')} made since the backup.")
        _erase_everywhere(work, [each.mark for each in later])
        return _commit(work, later)


def take_back(home: Home, person_id: str) -> Report:
    """Lets tables without time take an erased person's rows again."""
    with open_workspace(home) as work:
        mark = _mark_of(work, person_id)
        if all(each.mark != mark for each in work.contents.erasures):
            raise BadInput("Nobody with this id was erased.", "Give it as the unit column holds it.")
        work.contents.returned.add(mark)
        work.report.events.append("Tables without time will take this person's rows from new files.")
        return _commit(work, [])


def _report_sealed(work: Workspace) -> None:
    """Sealed data is not kept by person, so it stays. What it shows depends on its noise."""
    report, runs, models = work.report, [each.run for each in work.contents.runs], work.contents.model_runs
    noisy = {name for run in runs for name in (*run.rest, *run.noisy)}
    if noisy := noisy | {f"model {run.model}" for run in models if run.noise_std is not None}:
        report.events.append(
            f"What this person added to sealed totals stays, under their noise: {', '.join(sorted(noisy))}."
        )
    if screened := sorted({run.model for run in models if run.rest_std is not None}):
        report.events.append(
            f"What they added to models' exact summaries stays, among other people's: {', '.join(screened)}."
        )
    if models or any(not run.tag for run in runs):
        report.events.append("To take it out, ingest the files of their sealed time again with --replace.")
    exact = {name for run in runs for name in run.exact}
    if exact := exact | {f"model {run.model}" for run in models if run.is_bare}:
        report.warnings.append(
            f"exact runs may still give this person's rows away: {', '.join(sorted(exact))}. "
            "`hushql blur` converts all but those of rollups with `noise: query`."
        )


def erase_owed(work: Workspace) -> None:
    """Carries out the erasures that a file missed while it was damaged, if it is sound again."""
    contents = work.contents
    for name in list(contents.owed):
        if work.home.digests.of(name) == contents.digests[name]:
            marks = contents.owed[name]
            table = next(table for table, stored in contents.tables.items() if name in stored.files)
            file = work.home.path / name
            missed = doubtful.people_in(work, work.db, file, marks) - {*marks}
            others = f"FROM {parquet_scan([file])} WHERE NOT {doubtful.is_among([*marks, *missed])}"
            work.write_rows(table, contents.tables[table].files.pop(name), f"{others} ORDER BY {PERSON}")
            work.report.events.append(f"Repeated on {name} the erasures that it had missed.")
            # Only this file could tell whose rows those of its children are.
            if missed:
                children = [each for each in contents.tables if table in work.policy.lineage(each)[1:]]
                with doubtful.without_damaged(work) as damaged:
                    for child in children:
                        _erase_from(work, child, doubtful.is_among(missed))
                _owe(work, damaged, missed)


def _owe(work: Workspace, damaged: Iterable[str], people: set[int]) -> None:
    for name in damaged:
        work.contents.owed[name] = sorted(people.union(work.contents.owed.get(name, ())))


def _commit(work: Workspace, erasures: Collection[Erasure]) -> Report:
    work.contents.erasures += erasures
    work.contents.returned -= {each.mark for each in erasures}
    # All open time, as the chunks that held the person would tell analysts when they were active.
    private = (name for name in work.contents.tables if not work.policy.tables[name].public)
    work.home.commit(
        work.contents, [Change(name, Period(work.watermark(name), date.max)) for name in private]
    )
    work.report.changed = True
    return work.report


def _as_stored(work: Workspace, person_id: str) -> str:
    text = as_ingested(person_id)
    # The engine's own folding, which differs from Python's in a few letters.
    return str(one_row(work.db, f"SELECT lower({quote_value(text)})")[0]) if work.policy.folds_ids else text


def _mark_of(work: Workspace, person_id: str) -> int:
    given = f"(SELECT {quote_value(_as_stored(work, person_id))} AS id)"
    return int(one_row(work.db, f"SELECT {mark_sql(work.home.key('person'))} FROM {given}")[0])


def _erase_everywhere(work: Workspace, marks: Collection[int], given: str | None = None) -> date:
    """Reaches doubtful files too. Returns the last day of an erased row: a booking's may lie ahead."""
    with doubtful.without_damaged(work) as damaged:
        spellings, files = _find(work, marks), doubtful.doubtful_files(work, damaged)
        people = {*marks, *doubtful.find_people(work, files, marks)}
        if given is not None:
            _require_spelling(given, spellings)
            people.update(
                one_row(work.db, f"SELECT {person_sql(work.home.key('person'), quote_value(given))}")
            )
        work.db.execute("INSERT INTO erased SELECT NULL, unnest(?), NULL", [list(people)])
        for name in _tables(work):
            _erase_from(work, name, f"{PERSON} IN (SELECT {PERSON} FROM erased)")
    people.update(person for (person,) in work.db.execute(f"SELECT {PERSON} FROM erased").fetchall())
    doubtful.erase_people(work, files, people)
    _owe(work, damaged, people)
    for name in damaged:
        work.report.warnings.append(
            f"{name} is damaged. `hushql repair` repeats this erasure on a copy of it."
        )
    return one_row(work.db, "SELECT max(day) FROM erased")[0] or date.min


def _require_spelling(given: str, stored: Collection[str]) -> None:
    """Whether 3 means 00003 is for the owner to say: an erasure can't be undone."""
    if stored and given not in stored:
        raise BadInput(
            f"No row has the id {given!r}, but rows have {' and '.join(map(repr, sorted(stored)))}. "
            "Nothing was erased.",
            "If that is the person, give the id in that spelling.",
        )


def _tables(work: Workspace) -> dict[str, Table]:
    """The private tables that have open rows."""
    return {
        name: spec
        for name, stored in work.contents.tables.items()
        if stored.files and not (spec := work.policy.tables[name]).public
    }


def _find(work: Workspace, marks: Collection[int]) -> set[str]:
    """Puts the people with these marks in the table `erased`, and returns their ids as they are stored."""
    # A child's rows are found too, since its parent's are open for as long as they are.
    work.db.execute(f"CREATE TABLE erased (id STRING, {PERSON} BIGINT, day DATE)")
    for name, spec in _tables(work).items():
        if isinstance(spec.unit, str):
            day = f"CAST(max({quote_name(spec.time.column)}) AS DATE)" if spec.time else "NULL"
            ids = f"SELECT CAST({quote_name(spec.unit)} AS STRING) AS id, {PERSON}, {day} AS day"
            work.db.execute(
                f"INSERT INTO erased SELECT id, {PERSON}, day "
                f"FROM ({ids} FROM {work.stored(name)} GROUP BY 1, 2) "
                f"WHERE {mark_sql(work.home.key('person'))} IN (SELECT unnest(?))",
                [list(marks)],
            )
    return {stored for (stored,) in work.db.execute("SELECT id FROM erased").fetchall()}


def _erase_from(work: Workspace, table: str, theirs: str) -> None:
    found = work.db.execute(
        f"SELECT {CHUNK}, count(*) FROM {work.stored(table)} WHERE {theirs} GROUP BY 1"
    ).fetchall()
    for chunk, _ in found:
        work.rewrite(table, chunk, where=f"NOT {theirs}")
    if rows := sum(count for _, count in found):
        work.report.events.append(
            f"{table}: erased {counted(rows, 'row')} from {counted(len(found), 'chunk')}."
        )
