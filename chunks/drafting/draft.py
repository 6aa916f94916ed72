"""From files to a draft: read them, find each table's person, profile the columns, choose rollups."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from chunks.drafting.columns import Profile, profile_columns
from chunks.drafting.outlook import outlook
from chunks.drafting.rollups import draft_rollups, sql_name
from chunks.drafting.tables import EACH_ROW, Export, find_exports, link, load
from chunks.drafting.text import policy_text
from chunks.reading import Progress
from chunks.reading.table_names import table_of
from chunks.sources.buckets import Mirror
from chunks.sources.databases import DatabaseTable
from chunks.store.duck import BATCH_MEMORY, Connection, connect, one_row
from chunks.store.report import counted
from policy.errors import BadInput, did_you_mean
from policy.model import Reference
from policy.types import quote_name

_FEW_PEOPLE = 500


@dataclass(frozen=True)
class Draft:
    text: str
    files: dict[str, list[Path | DatabaseTable]]
    """By table of the policy."""
    query: str
    """A first query that it can answer."""
    summary: list[str]
    warnings: list[str]


def draft_policy(
    sources: Sequence[str],
    *,
    units: Sequence[str],
    times: Sequence[str] = (),
    public: Sequence[str] = (),
    scratch: Path,
    mirror: Mirror | None = None,
    today: date,
    progress: Progress | None = None,
) -> Draft:
    """Reads every row, so that the types hold for whole files. Without `units`, each row is a person."""
    exports = find_exports(sources, [*units, *times], scratch, mirror or Mirror(scratch))
    _mark_public(exports, public)
    candidates = [export for export in exports if not export.public]
    for flag, names in (("--unit", units), ("--time", times)):
        _check_present(flag, names, candidates)
    warnings = []
    with connect(scratch, BATCH_MEMORY) as db:
        for export in candidates:
            export.unit = export.column(units) if units else EACH_ROW
            warnings += load(db, export, scratch, progress)
        link(db, exports)
        private = {export.name: export for export in exports if export.unit}
        profiles: dict[str, list[Profile]] = {}
        for export in sorted(private.values(), key=lambda export: isinstance(export.unit, Reference)):
            export.time = export.column(times) if isinstance(export.unit, str) else None
            if export.time == export.unit:
                raise BadInput("--unit and --time name the same column.", "--time names a column of dates.")
            warnings += _count_people(db, export, list(private.values()))
            profiles[export.name] = profile_columns(db, export, today, progress)
    rollups = {name: draft_rollups(export, private, profiles) for name, export in private.items()}
    summary = []
    for name, columns in profiles.items():
        summary += outlook(private[name], columns, rollups[name])
        warnings += [f"{name}.{column.name} {column.doubt}." for column in columns if column.doubt]
    warnings += [
        f"{export.name} is left out, as none of its columns leads to a person. "
        f"Name one with another --unit, or pass --public {export.name} if it holds nothing personal."
        for export in candidates
        if not export.unit
    ]
    first = max(private.values(), key=lambda export: export.time is not None)
    return Draft(
        policy_text(exports, profiles, rollups, today),
        {export.name: export.paths for export in exports if export.unit or export.public},
        _first_query(first, profiles[first.name]),
        summary,
        warnings,
    )


def _mark_public(exports: Sequence[Export], names: Sequence[str]) -> None:
    by_name = {export.name: export for export in exports}
    for name in names:
        if (export := by_name.get(table_of(Path(name), by_name) or "")) is None:
            raise BadInput(f"--public {name} names none of the files.", did_you_mean(name, by_name))
        export.public = True


def _check_present(flag: str, names: Sequence[str], exports: Sequence[Export]) -> None:
    for name in names:
        if not any(export.column([name]) for export in exports):
            columns = [column for export in exports for column in export.header]
            raise BadInput(f"{flag} {name}: no private file has such a column.", did_you_mean(name, columns))


def _count_people(db: Connection, export: Export, private: Sequence[Export]) -> list[str]:
    column = quote_name(str(export.id_column))
    ids, missing = one_row(
        db, f"SELECT count(DISTINCT {column}), count(*) - count({column}) FROM {export.relation}"
    )
    if not ids:
        raise BadInput(
            f"{export.paths[0]} has no row{f' with a value in {export.id_column}' * bool(missing)}.",
            "A draft needs rows to look at. Without them, write a policy and pass it with --policy.",
        )
    export.people = ids
    if isinstance(export.unit, Reference):
        export.people = min(ids, max(each.people for each in private if isinstance(each.unit, str)))
    warnings = []
    if missing:
        warnings.append(
            f"{export.name} has {counted(missing, 'row')} without {export.id_column}. "
            "Ingest will stop at them unless you give it `missing_unit: skip` or `own_person`."
        )
    if export.people < _FEW_PEOPLE:
        warnings.append(
            f"{export.name} has under {_FEW_PEOPLE} people, too few for a seal to choose good bounds. "
            "Declare `bounds` for its rollups, or give it `keep_rows: forever`."
        )
    return warnings


def _first_query(export: Export, columns: Sequence[Profile]) -> str:
    keys = [sql_name(c.name) for c in columns if c.grouping == "values" and 2 <= c.values <= 5]
    if export.time:
        keys = [f"EXTRACT(year FROM {sql_name(export.time)}) AS year"]
    if not keys:
        return f"SELECT COUNT(*) FROM {sql_name(export.name)}"
    return f"SELECT {keys[0]}, COUNT(*) FROM {sql_name(export.name)} GROUP BY 1 ORDER BY 1"
