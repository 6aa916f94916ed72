"""Check a batch's rows, and stamp each with its person and its chunk."""

from chunks.ingest import row_checks
from chunks.ingest.people import id_text, person_sql
from chunks.ingest.staging import FILE, LINE, Staged, referenced_keys
from chunks.sealing.workspace import Workspace
from chunks.store.duck import one_row
from policy.calendar import TIMELESS
from policy.model import Reference
from policy.types import quote_name, quote_value
from rewriter.plan import CHUNK, PERSON


def check_cells(work: Workspace, staged: Staged, unit: str) -> None:
    """The checks that need no other table."""
    for check in row_checks.own_checks(work, staged.table, staged.files, unit, _in_row):
        staged.reject(*check)


def _in_row(column: str) -> str:
    return f"s.{quote_name(column)}"


def stamp(work: Workspace, staged: Staged) -> None:
    """Make the staged rows visible in the workspace. A parent must be stamped before its children."""
    table = work.policy.tables[staged.table]
    select = f"SELECT {staged.select_list('s')}"
    if isinstance(table.unit, Reference):
        source = _through_parent(work, staged, table.unit)
    elif table.unit is not None:
        source = _through_id(work, staged, table.unit)
    else:
        source = f"{staged.name} s"
    if not table.public:
        select += f", {PERSON}, {CHUNK}"
    view = staged.relation("stamped")
    if staged.support:
        # Its rows in open chunks are stored already, or were erased on request.
        erased = f"{CHUNK} < {quote_value(work.watermark(staged.table))}"
        work.db.execute(f"CREATE VIEW {view} AS {select} FROM {source} WHERE {erased}")
        work.support[staged.table] = view
    else:
        work.db.execute(f"CREATE VIEW {view} AS {select} FROM {source}")
        work.new[staged.table] = view
    for key in referenced_keys(work.policy, staged.table):
        _check_unique(work, staged, key, source)


def _through_id(work: Workspace, staged: Staged, unit: str) -> str:
    people, column = staged.relation("people"), quote_name(unit)
    work.db.execute(
        f"CREATE TABLE {people} AS SELECT {column} AS id, "
        f"{person_sql(work.home.key('person'), id_text(unit))} AS {PERSON} "
        f"FROM (SELECT DISTINCT {column} FROM {staged.name}) s"
    )
    time = work.policy.tables[staged.table].time
    chunk = quote_value(TIMELESS)
    if time:
        chunk = f"CAST(date_trunc('{time.chunk}', s.{quote_name(time.column)}) AS DATE)"
    joined = f"{staged.name} s JOIN {people} p ON s.{column} = p.id"
    return f"(SELECT s.*, p.{PERSON}, {chunk} AS {CHUNK} FROM {joined}) s"


def _through_parent(work: Workspace, staged: Staged, unit: Reference) -> str:
    row_checks.require_parent(work, staged.table, unit)
    key, via = f"p.{quote_name(unit.key)}", f"s.{quote_name(unit.via)}"
    if staged.columns[unit.via] != work.contents.tables[unit.parent].facts.columns[unit.key]:
        key, via = id_text(unit.key, "p"), id_text(unit.via)  # DuckDB's own cast would merge '01' and 1.
    parents = staged.relation("parents")
    work.db.execute(
        f"CREATE TABLE {parents} AS SELECT {key} AS id, {PERSON}, {CHUNK} "
        f"FROM {work.rows(unit.parent, support=True)} p WHERE {key} IS NOT NULL"
    )
    orphan = f"NOT EXISTS (FROM {parents} p WHERE p.id = {via})"
    staged.reject(*row_checks.orphan_check(work, unit, staged.files, orphan, support=staged.support))
    periods = row_checks.parent_period_checks(work, staged.table, unit, staged.files, f"p.{CHUNK}", _in_row)
    for check, outside in periods:
        strays = f"SELECT id FROM {parents} p WHERE {outside}"
        if one_row(work.db, f"SELECT count(*) FROM ({strays})")[0]:
            staged.reject(*check._replace(fails=f"{check.fails} AND {via} IN ({strays})"))
    return f"(SELECT s.*, p.{PERSON}, p.{CHUNK} FROM {staged.name} s JOIN {parents} p ON {via} = p.id) s"


def _check_unique(work: Workspace, staged: Staged, key: str, source: str) -> None:
    """A child must find one person and one chunk through the key."""
    column, repeats = quote_name(key), staged.relation("repeats")
    work.db.execute(
        f"CREATE OR REPLACE TABLE {repeats} AS "
        f"SELECT {column} AS id, count(*) AS copies, min({PERSON}) = max({PERSON}) AS one_person "
        f"FROM {work.rows(staged.table, support=True)} WHERE {column} IS NOT NULL "
        "GROUP BY 1 HAVING count(*) > 1"
    )
    if not one_row(work.db, f"SELECT count(*) FROM {repeats}")[0]:
        return
    # The first row of a key is sound if the key is new and all its rows are one person's.
    work.db.execute(
        f"CREATE OR REPLACE TABLE {repeats} AS SELECT s.{FILE}, s.{LINE} "
        f"FROM {source} JOIN {repeats} r ON s.{column} = r.id "
        f"QUALIFY NOT (r.one_person AND count(*) OVER (PARTITION BY r.id) = r.copies "
        f"AND row_number() OVER (PARTITION BY r.id ORDER BY s.{FILE}, s.{LINE}) = 1)"
    )
    staged.reject(
        f"EXISTS (FROM {repeats} r WHERE r.{FILE} = s.{FILE} AND r.{LINE} = s.{LINE})",
        key,
        "with a key that another row has too",
        f"Other tables find their person through {staged.table}.{key}, so it must be unique.",
    )
