"""From the arguments of an ingest to its inputs: files, the objects of a bucket, or a database's table."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from chunks.ingest.arrival import id_columns
from chunks.ingest.inputs import DatabaseRows, Input, LocalFile
from chunks.ingest.intent import Intent
from chunks.ingest.moved_files import known_digests
from chunks.reading import expand
from chunks.reading.table_names import match_sources, table_of
from chunks.sealing.workspace import Workspace
from chunks.sources.buckets import Mirror
from chunks.sources.databases import ChildrenOf, DatabaseTable, During
from chunks.store import retention
from chunks.store.catalog import Period
from chunks.store.report import counted
from policy.addresses import Address, is_database, parse_address
from policy.errors import BadInput
from policy.model import Reference


def match_arguments(arguments: Iterable[str], tables: Collection[str]) -> list[tuple[str, str]]:
    """As `match_sources`. A bare URL goes to the table named after its own table, object or folder."""
    pairs = []
    for argument in arguments:
        if not (address := parse_address(argument)):
            pairs += match_sources([argument], tables)
        elif table := table_of(Path(address.table.rpartition(".")[2] or address.place), tables):
            pairs.append((table, argument))
        else:
            hint = f"Write TABLE=URL, where TABLE is one of: {', '.join(tables)}."
            raise BadInput(f"No table is named after {address}.", hint)
    return pairs


def to_finished_days(work: Workspace, intent: Intent, patterns: Mapping[str, Sequence[str]]) -> Intent:
    """A database is read for a stated period that is over. Rows that came later in it would be lost."""
    tables = [
        name for name, its in patterns.items() if any(map(is_database, its)) and work.policy.time_of(name)
    ]
    if not tables:
        return intent
    times = list(filter(None, map(work.policy.time_of, intent.tables)))
    # A stated end vouches for a doubted clock, as it does for files.
    now = work.time.shown if intent.last else work.time.earliest
    over = min(work.policy.day_at(now, table) for table in tables) - timedelta(days=1)
    first = intent.first or min(time.first for time in times)
    last = intent.last or max(time.last or date.max for time in times)
    if first > over:
        raise BadInput(f"{first} is not over yet, so the database may still get rows for it.", "Wait a day.")
    if last > over:
        work.report.events.append(f"Rows dated after {over} stay in the database until their day is over.")
    return replace(intent, first=first, last=min(last, over))


class Finder:
    def __init__(self, work: Workspace) -> None:
        self.work, self.mirror = work, Mirror(work.scratch)
        self._tables: dict[str, list[DatabaseTable]] = {}

    def find(self, table: str, pattern: str, intent: Intent) -> Sequence[Input]:
        """A parent must be found before its children."""
        address = parse_address(pattern)
        if address and address.table:
            return [self._database_rows(table, address, intent)]
        paths = expand(self.mirror.copy(address) if address else pattern)
        files = [LocalFile(path, holds_other_time=intent.picks_from_files) for path in paths]
        for file, digest in zip(files, map(known_digests(self.work, table), files), strict=True):
            file.digest = digest
        return files

    def _database_rows(self, table: str, address: Address, intent: Intent) -> DatabaseRows:
        work, spec = self.work, self.work.policy.tables[table]
        period = retention.batch_period(
            work.policy, work.contents, table, intent.first, intent.last, work.today
        )
        stored = None if spec.public else work.contents.tables.get(table)
        declared = {name: column.type for name, column in spec.columns.items()}
        declared |= stored.facts.columns if stored else {}
        wanted, ids = self._wanted(table, address, period), id_columns(work.policy, table)
        source = DatabaseTable(address, wanted, declared, spec.ignore, ids)
        self._tables.setdefault(table, []).append(source)
        if orphans := source.orphans():
            work.report.warnings.append(
                f"{table}: left out {counted(orphans, 'row')} without a parent. They belong to no period."
            )
        return DatabaseRows(source, source.digest(work.db, period))

    def _wanted(self, table: str, address: Address, period: Period | None) -> During | ChildrenOf | None:
        spec = self.work.policy.tables[table]
        if period is None:
            return None
        if spec.time:
            return During(spec.time.column, period, spec.time.zone, not spec.columns[spec.time.column].format)
        assert isinstance(spec.unit, Reference)
        is_folded = self.work.policy.folds_ids and self.work.policy.id_column(table)
        match self._tables.get(spec.unit.parent):
            case [parent] if parent.address.place == address.place and not is_folded:
                return ChildrenOf(spec.unit.via, parent, spec.unit.key)
        return None
