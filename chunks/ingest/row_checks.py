"""What makes a row of a batch bad, as conditions that DuckDB and Spark read alike."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from chunks.ingest.staging import FILE, SourceFile, referenced_keys
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import IdStyle, Period
from chunks.store.retention import chunks_of, policy_range
from policy.calendar import chunk_of, next_chunk
from policy.errors import Refused
from policy.model import Reference

ONE_SPELLING = "Write each person's id in one way everywhere; spreadsheets often drop leading zeros."

Naming = Callable[[str], str]
"""From a column's name to the engine's SQL for it."""


class Check(NamedTuple):
    """The arguments of `Staged.reject`."""

    fails: str
    column: str
    """Empty for a fault of the whole row."""
    problem: str
    """It follows "3 rows"."""
    hint: str
    may_skip: bool = True


def own_checks(
    work: Workspace, table: str, files: Sequence[SourceFile], unit: str, name: Naming
) -> Iterator[Check]:
    """Those that need no other table."""
    yield Check(f"{name(unit)} IS NULL", unit, "without an id", "Every row must belong to a person.")
    for key in referenced_keys(work.policy, table):
        hint = f"Other tables refer to {table}.{key}, so every row needs one."
        yield Check(f"{name(key)} IS NULL", key, "without a key", hint)
    time, whole = work.policy.tables[table].time, policy_range(work.policy, table, work.today)
    if time is None or whole is None:
        return
    day = f"CAST({name(time.column)} AS DATE)"
    yield Check(f"{day} IS NULL", time.column, "without a time", "Every row must fall in a chunk.")
    problem = f"outside the policy's time range, {whole.first} to {whole.last}"
    yield Check(_outside(day, whole), time.column, problem, "Correct the dates.")
    for period, of_its_files in _periods(files, name):
        problem = f"outside the batch's period, {period.first} to {period.last}"
        hint = "State a period that holds them with --from and --to; rows for sealed time always need both."
        yield Check(f"{of_its_files} AND {_outside(day, period)}", time.column, problem, hint)


def style_checks(unit: str, earlier: IdStyle, text: str, all_digits: str) -> Iterator[Check]:
    """`text` is the id as text, and `all_digits` the condition that it has nothing else."""
    if earlier.zero_padded and earlier.zero_padded == earlier.shortest:
        odd = f"length({text}) < {earlier.shortest}"
        problem = f"with an id shorter than the {earlier.shortest} zero-padded digits of earlier batches"
    elif earlier.shortest and not earlier.zero_padded:
        odd = f"{text} LIKE '0_%' AND length(trim(LEADING '0' FROM {text})) >= {earlier.shortest}"
        problem = "with a zero-padded id, where earlier batches had no padding"
    else:
        return
    yield Check(f"{odd} AND {all_digits}", unit, problem, ONE_SPELLING)


def style_with(style: IdStyle, shortest: int | None, padded: int | None) -> IdStyle:
    """After a batch, from the lengths of its shortest id of digits and of its longest zero-padded one."""
    if not shortest:
        return style
    return IdStyle(min(shortest, style.shortest or shortest), max(padded or 0, style.zero_padded))


def require_parent(work: Workspace, table: str, unit: Reference) -> None:
    if unit.parent not in work.contents.tables:
        raise Refused(
            f"{table} takes its people from {unit.parent}, which has not been ingested.",
            f"Add {unit.parent}=FILE to the command.",
        )


def orphan_check(
    work: Workspace, unit: Reference, files: Sequence[SourceFile], is_orphan: str, *, support: bool
) -> Check:
    problem = f"without a parent in {unit.references}"
    # The parent may be among the erased rows. Then the child is no bad row, and skipping it would lose it.
    if not support and (hint := _ask_for_ancestors(work, unit.parent, files[0].period)):
        return Check(is_orphan, unit.via, f"{problem}, whose sealed rows are erased", hint, may_skip=False)
    return Check(is_orphan, unit.via, problem, f"Ingest the missing rows of {unit.parent} with them.")


def parent_period_checks(
    work: Workspace, table: str, unit: Reference, files: Sequence[SourceFile], chunk: str, name: Naming
) -> Iterator[tuple[Check, str]]:
    """Each check's condition only picks its files' rows. Beside it is the one on the parent's `chunk`."""
    for period, of_its_files in _periods(files, name):
        chunks = chunks_of(work.policy, table, period)
        problem = f"whose parent lies outside the batch's period, {period.first} to {period.last}"
        check = Check(of_its_files, unit.via, problem, "State a period that holds them with --from and --to.")
        yield check, _outside(chunk, Period(min(chunks), max(chunks)))


def _ask_for_ancestors(work: Workspace, parent: str, period: Period | None) -> str | None:
    time = work.policy.time_of(parent)
    if period and time:
        last_day = next_chunk(chunk_of(period.last, time.chunk), time.chunk) - timedelta(days=1)
        period = Period(chunk_of(period.first, time.chunk), last_day)
        if period.first >= work.watermark(parent):
            return None
    return work.ask_for_files(work.policy.lineage(parent), period)


def _periods(files: Sequence[SourceFile], name: Naming) -> Iterator[tuple[Period, str]]:
    """Each period, with the condition that a row comes from one of its files."""
    numbers: dict[Period, list[str]] = {}
    for number, file in enumerate(files):
        if file.period:
            numbers.setdefault(file.period, []).append(str(number))
    return ((period, f"{name(FILE)} IN ({', '.join(found)})") for period, found in numbers.items())


def _outside(day: str, period: Period) -> str:
    return f"{day} NOT BETWEEN DATE '{period.first}' AND DATE '{period.last}'"
