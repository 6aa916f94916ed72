"""Check a batch's rows, and stamp each with its person and its chunk."""

from datetime import timedelta

from chunks.catalog import Period
from chunks.duck import one_row
from chunks.people import id_text, person_sql
from chunks.retention import chunks_of, policy_range
from chunks.staging import FILE, LINE, Staged, referenced_keys
from chunks.workspace import Workspace
from policy.calendar import TIMELESS, chunk_of, next_chunk
from policy.errors import Refused
from policy.model import Reference
from policy.types import quote_name, quote_value
from rewriter.plan import CHUNK, PERSON


def check_cells(work: Workspace, staged: Staged, unit: str) -> None:
    """The checks that need no other table."""
    staged.reject(
        f"s.{quote_name(unit)} IS NULL", unit, "without an id", "Every row must belong to a person."
    )
    for key in referenced_keys(work.policy, staged.table):
        hint = f"Other tables refer to {staged.table}.{key}, so every row needs one."
        staged.reject(f"s.{quote_name(key)} IS NULL", key, "without a key", hint)
    time = work.policy.tables[staged.table].time
    whole = policy_range(work.policy, staged.table, work.today)
    if time is None or whole is None:
        return
    day = f"CAST(s.{quote_name(time.column)} AS DATE)"
    staged.reject(f"{day} IS NULL", time.column, "without a time", "Every row must fall in a chunk.")
    staged.reject(
        _outside(day, whole),
        time.column,
        f"outside the policy's time range, {whole.first} to {whole.last}",
        "Correct the dates.",
    )
    for period, of_its_files in _periods(staged):
        staged.reject(
            f"{of_its_files} AND {_outside(day, period)}",
            time.column,
            f"outside the batch's period, {period.first} to {period.last}",
            "State a period that holds them with --from and --to; rows for sealed time always need both.",
        )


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
    if unit.parent not in work.contents.tables:
        raise Refused(
            f"{staged.table} takes its people from {unit.parent}, which has not been ingested.",
            f"Add {unit.parent}=FILE to the command.",
        )
    key, via = f"p.{quote_name(unit.key)}", f"s.{quote_name(unit.via)}"
    if staged.columns[unit.via] != work.contents.tables[unit.parent].facts.columns[unit.key]:
        key, via = id_text(unit.key, "p"), id_text(unit.via)  # DuckDB's own cast would merge '01' and 1.
    parents = staged.relation("parents")
    work.db.execute(
        f"CREATE TABLE {parents} AS SELECT {key} AS id, {PERSON}, {CHUNK} "
        f"FROM {work.rows(unit.parent, support=True)} p WHERE {key} IS NOT NULL"
    )
    orphan = f"NOT EXISTS (FROM {parents} p WHERE p.id = {via})"
    problem = f"without a parent in {unit.references}"
    # The parent may be among the erased rows. Then the child is no bad row, and skipping it would lose it.
    if not staged.support and (hint := ask_for_ancestors(work, unit.parent, staged.files[0].period)):
        staged.reject(orphan, unit.via, f"{problem}, whose sealed rows are erased", hint, may_skip=False)
    staged.reject(orphan, unit.via, problem, f"Ingest the missing rows of {unit.parent} with them.")
    for period, of_its_files in _periods(staged):
        chunks = chunks_of(work.policy, staged.table, period)
        outside = _outside(f"p.{CHUNK}", Period(min(chunks), max(chunks)))
        if one_row(work.db, f"SELECT count(*) FROM {parents} p WHERE {outside}")[0]:
            staged.reject(
                f"{of_its_files} AND {via} IN (SELECT id FROM {parents} p WHERE {outside})",
                unit.via,
                f"whose parent lies outside the batch's period, {period.first} to {period.last}",
                "State a period that holds them with --from and --to.",
            )
    return f"(SELECT s.*, p.{PERSON}, p.{CHUNK} FROM {staged.name} s JOIN {parents} p ON {via} = p.id) s"


def ask_for_ancestors(work: Workspace, parent: str, period: Period | None) -> str | None:
    time = work.policy.time_of(parent)
    if period and time:
        last_day = next_chunk(chunk_of(period.last, time.chunk), time.chunk) - timedelta(days=1)
        period = Period(chunk_of(period.first, time.chunk), last_day)
        if period.first >= work.watermark(parent):
            return None
    return work.ask_for_files(work.policy.lineage(parent), period)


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


def _periods(staged: Staged) -> list[tuple[Period, str]]:
    """Each period among the files, with the condition that a row `s` comes from one of its files."""
    indexes: dict[Period, list[str]] = {}
    for index, file in enumerate(staged.files):
        if file.period:
            indexes.setdefault(file.period, []).append(str(index))
    return [(period, f"s.{FILE} IN ({', '.join(found)})") for period, found in indexes.items()]


def _outside(day: str, period: Period) -> str:
    return f"{day} NOT BETWEEN {quote_value(period.first)} AND {quote_value(period.last)}"
