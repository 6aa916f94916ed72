"""Erase one person's rows from the open chunks."""

import re

from chunks.ingest.people import person_sql
from chunks.sealing.row_files import replace_chunk
from chunks.sealing.workspace import Workspace, open_workspace
from chunks.store.duck import one_row
from chunks.store.home import Home
from chunks.store.report import Report, counted
from policy.errors import BadInput
from policy.types import quote_value
from rewriter.plan import CHUNK, PERSON


def erase(home: Home, person_id: str) -> Report:
    """Rewrite every open file that holds the person, in one commit. The id is recorded nowhere."""
    person_id = person_id.strip()
    if not person_id or not person_id.isprintable():
        raise BadInput("The id to erase is empty or not printable.", "Give it as the unit column holds it.")
    with open_workspace(home) as work:
        report, erased = work.report, 0
        for table, stored in work.contents.tables.items():
            if stored.files and not work.policy.tables[table].public:
                erased += _erase_from(work, table, _person_in(work, table, person_id))
        if not erased:
            report.events.append("No open chunk holds a row with this id.")
        if kept := sorted({name for stored in work.contents.runs for name in stored.run.bounds}):
            report.events.append(
                f"Sealed rollups ({', '.join(kept)}) are not kept by person: whatever this person added to "
                "their clipped totals and sketches stays there."
            )
        if models := sorted({run.model for run in work.contents.model_runs}):
            report.events.append(
                f"Sealed models ({', '.join(models)}) keep whatever this person added to their summaries."
            )
        # Committed even if no row was found: stored answers expire with the version, which analysts can see.
        home.commit(work.contents)
        report.changed = True
        return report


def _person_in(work: Workspace, table: str, person_id: str) -> int:
    root = work.policy.lineage(table)[-1]
    id_type = work.contents.tables[root].facts.columns[str(work.policy.tables[root].unit)]
    if id_type.is_number and (whole := re.fullmatch(r"\+?0*([0-9]+)(\.0*)?", person_id)):
        person_id = whole[1]
    return int(one_row(work.db, f"SELECT {person_sql(work.home.key('person'), quote_value(person_id))}")[0])


def _erase_from(work: Workspace, table: str, person: int) -> int:
    """Returns how many rows it erased."""
    found = work.db.execute(
        f"SELECT {CHUNK}, count(*) FROM {work.stored(table)} WHERE {PERSON} = {person} GROUP BY 1"
    ).fetchall()
    for chunk, _ in found:
        others = f"SELECT * FROM {work.stored(table, [chunk])} WHERE {PERSON} <> {person}"
        replace_chunk(work, table, chunk, others)
    if rows := sum(count for _, count in found):
        work.report.events.append(
            f"{table}: erased {counted(rows, 'row')} from {counted(len(found), 'chunk')}."
        )
    return int(rows)
