"""What makes a row of a batch bad, as conditions that DuckDB and Spark read alike."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from chunks.ingest.arrival import FILE, Arrival, Check, Leave
from chunks.ingest.people import ONE_SPELLING, all_digits
from chunks.sealing.workspace import Workspace
from chunks.store.catalog import Period
from chunks.store.clock import TRUST_HINT
from chunks.store.retention import chunks_of, policy_range
from policy.calendar import chunk_of, next_chunk
from policy.model import Reference
from rewriter.plan import CHUNK


def own_checks(rows: Arrival[Any]) -> Iterator[Check]:
    """A private row needs an id, the keys that other tables refer to, and a time in the batch's period."""
    if (unit := rows.unit_column) and rows.spec.missing_unit != "own_person":
        hint = f"Every row must belong to a person. Give {rows.table} `missing_unit: skip` in the policy"
        hint += ", or `own_person` to count each as one." if unit == rows.spec.unit else "."
        leave: Leave | None = "with children" if rows.spec.missing_unit == "skip" else None
        yield Check(f"{rows.column(unit)} IS NULL", unit, "without an id", hint, leave=leave)
    for key in rows.referenced_keys:
        hint = f"Other tables refer to {rows.table}.{key}, so every row needs one."
        yield Check(f"{rows.column(key)} IS NULL", key, "without a key", hint)
    time, whole = rows.spec.time, policy_range(rows.work.policy, rows.table, rows.work.today)
    if time is None or whole is None:
        return
    day = f"CAST({rows.column(time.column)} AS DATE)"
    yield Check(f"{day} IS NULL", time.column, "without a time", "Every row must fall in a chunk.")
    if time.last is None and rows.work.time.doubted:  # These may be good rows, and skipping would lose them.
        shown = rows.work.policy.day_at(rows.work.time.shown)
        ahead = f"{day} > DATE '{whole.last}' AND {day} <= DATE '{shown}'"
        hint = f"{rows.work.time.doubt} {TRUST_HINT} Or state the batch's last day with --to."
        yield Check(ahead, time.column, f"dated after {whole.last}", hint, may_skip=False)
    problem = f"outside the policy's time range, {whole.first} to {whole.last}"
    yield Check(_outside(day, whole), time.column, problem, "Correct the dates.")
    for period, of_its_inputs in _periods(rows):
        problem = f"outside the batch's period, {period.first} to {period.last}"
        hint = (
            "State a period that holds them, with --period or --from and --to; sealed time always needs one."
        )
        yield Check(f"{of_its_inputs} AND {_outside(day, period)}", time.column, problem, hint)
    if rows.support:  # The rows that a later batch replaced must not serve a join.
        gaps = {file.digest: file.replaced for file in rows.work.contents.tables[rows.table].seen}
        for number, gap in ((n, gap) for n, each in enumerate(rows.inputs) for gap in gaps[each.digest]):
            yield Check(f"{rows.column(FILE)} = {number} AND NOT ({_outside(day, gap)})", time.column, "", "")


def padding_checks(rows: Arrival[Any], unit: str) -> Iterator[Check]:
    """An id of digits must be padded with zeros as in earlier batches, whose ids may be erased by now."""
    earlier, text = rows.work.contents.id_style, rows.id_text(unit)
    if earlier.zero_padded and earlier.zero_padded == earlier.shortest:
        odd = f"length({text}) < {earlier.shortest}"
        problem = f"with an id shorter than the {earlier.shortest} zero-padded digits of earlier batches"
    elif earlier.shortest and not earlier.zero_padded:
        odd = f"{text} LIKE '0_%' AND length(trim(LEADING '0' FROM {text})) >= {earlier.shortest}"
        problem = "with a zero-padded id, where earlier batches had no padding"
    else:
        return
    yield Check(f"{odd} AND {all_digits(text)}", unit, problem, ONE_SPELLING)


def parent_checks(rows: Arrival[Any], unit: Reference, is_orphan: str) -> Iterator[Check]:
    """A row needs a parent, and the parent's chunk must lie in the batch's period."""
    problem = f"without a parent in {unit.references}"
    # The parent may be among the erased rows. Then the child is no bad row, and skipping it would lose it.
    if not rows.support and (hint := ask_for_ancestors(rows.work, unit.parent, rows.periods[0])):
        yield Check(is_orphan, unit.via, f"{problem}, whose sealed rows are erased", hint, may_skip=False)
    else:
        hint = f"Ingest the missing rows of {unit.parent} with them."
        if rows.work.contents.erasures:
            hint += " If those were an erased person's, send their file again, and both are left out."
        yield Check(is_orphan, unit.via, problem, hint)
    for period, of_its_inputs in _periods(rows):
        chunks = chunks_of(rows.work.policy, rows.table, period)
        outside = rows.parent_meets(_outside(CHUNK, Period(min(chunks), max(chunks))))
        problem = f"whose parent lies outside the batch's period, {period.first} to {period.last}"
        hint = "State a period that holds them with --from and --to."
        yield Check(f"{of_its_inputs} AND {outside}", unit.via, problem, hint)


def ask_for_ancestors(work: Workspace, parent: str, period: Period | None) -> str | None:
    time = work.policy.time_of(parent)
    if period and time:
        last_day = next_chunk(chunk_of(period.last, time.chunk), time.chunk) - timedelta(days=1)
        period = Period(chunk_of(period.first, time.chunk), last_day)
        if period.first >= work.watermark(parent):
            return None
    return work.ask_for_files(work.policy.lineage(parent), period)


def _periods(rows: Arrival[Any]) -> Iterator[tuple[Period, str]]:
    """Each period, with the condition that a row comes from one of its inputs."""
    numbers: dict[Period, list[str]] = {}
    for number, period in enumerate(rows.periods):
        if period:
            numbers.setdefault(period, []).append(str(number))
    return ((period, f"{rows.column(FILE)} IN ({', '.join(found)})") for period, found in numbers.items())


def _outside(day: str, period: Period) -> str:
    return f"{day} NOT BETWEEN DATE '{period.first}' AND DATE '{period.last}'"
