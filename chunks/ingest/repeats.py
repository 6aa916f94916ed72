"""Stops a batch that would count rows twice. Sealed rows are known only by their batches' periods."""

from datetime import timedelta

from chunks.sealing.workspace import Workspace
from chunks.store.catalog import UNRECORDED, Period, SeenFile
from policy.errors import Refused
from policy.types import quote_name
from rewriter.plan import CHUNK, PERSON

_YEAR = timedelta(days=366)


def check_period(work: Workspace, table: str, stated: Period | None, way_out: str, *, whole: bool) -> None:
    """For new inputs of a private table. `whole` ones have all the period's rows, so none may be in."""
    seen = work.contents.tables[table].seen if table in work.contents.tables else []
    if not work.policy.time_of(table):
        if seen:
            hint = f"{way_out} If each file is the whole list, give the table `snapshot: true` in the policy."
            raise _stop(f"{table} has no time, and holds {_named(seen[-1])} already", hint)
    elif stated:
        for file in seen:
            if (whole or _was_stated(work, table, file)) and any(map(stated.meets, file.held)):
                raise _stop(f"{table} holds {_named(file)} already, for {file.period}", way_out)


def earlier_rows(work: Workspace, table: str) -> str | None:
    """Names the open rows that the batch might repeat. Call it before the batch's rows are stamped."""
    if not work.contents.tables[table].files:
        return None
    name = quote_name(f"earlier_{table}")
    work.engine_for(table).view(name, f"SELECT * FROM {work.rows(table)}")
    return name


def check_rows(work: Workspace, table: str, earlier: str, way_out: str) -> None:
    stored = work.contents.tables[table]
    columns = [column for column in stored.facts.columns if column not in stored.added]
    same = [f"n.{name} IS NOT DISTINCT FROM e.{name}" for name in map(quote_name, columns)]
    # A row that is a person of its own would be another one each time that it is sent.
    stamps = (CHUNK,) if work.policy.has_rows_as_people(table) else (PERSON, CHUNK)
    same += [f"n.{name} = e.{name}" for name in stamps if not work.policy.tables[table].public]
    new, fetch = f"SELECT count(*) FROM {work.new[table]} n", work.engine_for(table).fetch
    repeated = fetch(f"{new} SEMI JOIN {earlier} e ON {' AND '.join(same)}")[0][0].as_py()
    if repeated and 2 * repeated > (count := fetch(new)[0][0].as_py()):
        raise _stop(f"{table} holds {repeated:,} of the batch's {count:,} rows already", way_out)


def _was_stated(work: Workspace, table: str, file: SeenFile) -> bool:
    if file.batch != UNRECORDED:
        return any(batch.id == file.batch and batch.stated for batch in work.contents.batches)
    # An earlier hushql didn't note it. Without one, a period runs to the range's end, and is mostly long.
    time, period = work.policy.time_of(table), file.period
    return bool(time and period and period.last != time.last and period.last - period.first <= _YEAR)


def _named(file: SeenFile) -> str:
    return "a batch" if file.batch == UNRECORDED else f"batch {file.batch}"


def _stop(cause: str, hint: str) -> Refused:
    return Refused(f"{cause}, so rows could count twice. Nothing was changed.", hint)
