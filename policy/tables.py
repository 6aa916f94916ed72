"""The policy's `tables`: each on its own, then how they refer to each other."""

import re
from typing import Any, get_args
from zoneinfo import available_timezones

from policy.addresses import parse_address, without_passwords
from policy.calendar import Grain
from policy.columns import parse_column
from policy.document import Node
from policy.errors import BadInput, did_you_mean
from policy.model import Column, Reference, Table, Time
from policy.types import DATE

GRAINS: tuple[Grain, ...] = get_args(Grain)
RESERVED_PREFIXES = ("_person", "_chunk", "_line")
MAX_CHUNKS = 100_000
MAX_ANCESTORS = 50
_PRIVATE_KEYS = ("unit", "missing_unit", "unit_case", "time", "chunks", "keep_rows")
_KEYS = (*_PRIVATE_KEYS, "public", "source", "snapshot", "columns", "ignore", "null_values")


def named_entries(node: Node) -> dict[str, Node]:
    """Tables or rollups, whose names become SQL identifiers and file names."""
    entries = node.entries()
    seen: dict[str, str] = {}
    for name, entry in entries.items():
        if not re.fullmatch(r"[^\W\d_]\w{0,62}", name):
            raise entry.error(
                f"{name!r} can't be a name",
                "Start with a letter, and use at most 63 letters, digits and underscores.",
            )
        if seen.setdefault(name.lower(), name) != name:
            raise entry.error(f"differs from {seen[name.lower()]} only by case", "Rename one of the two.")
    return entries


def parse_tables(node: Node) -> dict[str, Table]:
    nodes = named_entries(node)
    if not nodes:
        raise node.error("no table is declared", "Add a table with its `unit`.")
    drafts = {name.lower(): _Draft(name, entry) for name, entry in nodes.items()}
    for draft in drafts.values():
        draft.link(drafts)
    return {draft.name: draft.finish() for draft in drafts.values()}


class _Draft:
    """A table being parsed. It keeps one spelling of each column: that of `columns`, else the first."""

    def __init__(self, name: str, node: Node) -> None:
        self.name = name
        self.keys = node.section(_KEYS)
        self.public = "public" in self.keys and self.keys["public"].flag()
        self.spellings: dict[str, str] = {}
        self.columns: dict[str, Column] = {}
        self.unit: str | Reference | None = None
        self.parent: _Draft | None = None
        listed = self.keys["columns"].entries() if "columns" in self.keys else {}
        ignored = self.keys["ignore"].items() if "ignore" in self.keys else []
        if "ignore" in listed and listed["ignore"].is_list:
            ignored += listed.pop("ignore").items()
        self.ignore = {item.name().lower(): item.name() for item in ignored}
        for column, entry in listed.items():
            if column.strip().lower() in self.spellings:
                raise entry.error("this column is listed twice", "Column names ignore case.")
            self.columns[self.spell(column.strip(), entry)] = parse_column(entry)
        if self.public:
            for key in _PRIVATE_KEYS:
                if key in self.keys and (key != "keep_rows" or _keep_days(self.keys[key]) is not None):
                    raise self.keys[key].error(f"a public table has no `{key}`", "Remove it, or `public`.")
        elif "unit" not in self.keys:
            raise node.error(
                "needs `unit` or `public: true`",
                "Name the column that identifies the person as `unit`. If no person has two rows, "
                "write `unit: {row: true}`.",
            )
        self.time = self._time(self.keys["time"]) if "time" in self.keys else None

    def spell(self, column: str, node: Node) -> str:
        if not column or not column.isprintable():
            raise node.error(f"{column!r} can't be a column's name")
        if column.lower().startswith(RESERVED_PREFIXES):
            raise node.error(
                f"the column name {column} is reserved",
                f"No column may start with {', '.join(RESERVED_PREFIXES)}. Rename it in the file.",
            )
        if column.lower() in self.ignore:
            raise node.error(f"{column} is used here, but {self.name} ignores it", "Take it out of `ignore`.")
        return self.spellings.setdefault(column.lower(), column)

    def _time(self, node: Node) -> Time:
        keys = node.section(
            ("column", "chunk", "from", "to", "hide_empty", "zone"), required=("column", "chunk", "from")
        )
        column = self.spell(keys["column"].name(), keys["column"])
        kind = self.columns.setdefault(column, Column(type=DATE)).type
        if not kind.is_time:
            raise keys["column"].error(f"{column} is declared as {kind}", "Declare it as date or timestamp.")
        first, last = keys["from"].day(), keys["to"].day() if "to" in keys else None
        if last is not None and first > last:
            raise keys["from"].error(f"`from` ({first}) is after `to` ({last})")
        if (last or first).year == 9999:  # the chunk after the last must still be a date
            raise node.error("the range must end before the year 9999", "Leave `to` out to mean today.")
        return Time(
            column=column,
            chunk=keys["chunk"].choice(GRAINS),
            first=first,
            last=last,
            zone=_zone(keys["zone"]) if "zone" in keys else Time.zone,
            hide_empty="hide_empty" in keys and keys["hide_empty"].flag(),
        )

    def link(self, drafts: dict[str, "_Draft"]) -> None:
        node = self.keys.get("unit")
        if node is None:
            return
        if not node.is_mapping:
            self.unit = self.spell(node.name(), node)
            return
        if "row" in node.section(("via", "references", "repeats", "row")):
            if not node.section(("row",))["row"].flag():
                raise node.error("`row` can only be true", "Name the column that identifies the person.")
            return
        keys = node.section(("via", "references", "repeats"), required=("via", "references"))
        target = keys["references"]
        table, _, key = (part.strip() for part in target.name().partition("."))
        if not key:
            raise target.error(f"{target.text()!r} names no column", "Write it as table.column.")
        self.parent = drafts.get(table.lower())
        if self.parent is None:
            names = [draft.name for draft in drafts.values()]
            raise target.error(f"there is no table {table}", did_you_mean(table, names))
        if self.parent.public:
            raise target.error(f"{table} is public, so it names no person", "Refer to a private table.")
        self.unit = Reference(
            via=self.spell(keys["via"].name(), keys["via"]),
            references=f"{self.parent.name}.{self.parent.spell(key, target)}",
            repeats=keys["repeats"].flag() if "repeats" in keys else None,
        )

    def _root(self) -> "_Draft":
        path = [self]
        while (parent := path[-1].parent) is not None:
            if parent in path:
                circle = " -> ".join(draft.name for draft in [*path, parent])
                raise self.keys["unit"].error(
                    f"the references form a cycle: {circle}", "One of these tables must name the person."
                )
            if len(path) > MAX_ANCESTORS:
                raise self.keys["unit"].error(
                    f"the chain of references is longer than the limit of {MAX_ANCESTORS}",
                    "Refer to a table that is nearer to the person.",
                )
            path.append(parent)
        return path[-1]

    def _id_column(self) -> str | None:
        if self.parent and isinstance(self.unit, Reference):
            return self.unit.via if self.unit.key == self.parent._id_column() else None
        return self.unit if isinstance(self.unit, str) else None

    def _id_rules(self) -> dict[str, Any]:
        choices = {"missing_unit": ("refuse", "skip", "own_person"), "unit_case": ("keep", "fold")}
        rules = {key: self.keys[key].choice(its) for key, its in choices.items() if key in self.keys}
        if rules.get("unit_case") == "fold" and not self._id_column():
            raise self.keys["unit_case"].error("no column of this table holds the person's id", "Remove it.")
        if rules.get("missing_unit") == "own_person" and self.parent:
            raise self.keys["missing_unit"].error(
                f"a row without a parent in {self.parent.name} would have no chunk",
                "Use `skip`, or name the person's own column as `unit`.",
            )
        return rules

    def finish(self) -> Table:
        keys, root = self.keys, self._root()
        chunks = keys["chunks"].whole(1, MAX_CHUNKS) if "chunks" in keys else 1
        if self.parent and (self.time or chunks > 1):
            key = "time" if self.time else "chunks"
            raise keys[key].error(f"this table takes its chunks from {self.parent.name}", f"Remove `{key}`.")
        if self.time and chunks > 1:
            raise keys["chunks"].error("a table with `time` is cut by time", "Remove `chunks` or `time`.")
        keep_days = _keep_days(keys["keep_rows"]) if "keep_rows" in keys else 0
        if keep_days and root.time is None:
            raise keys["keep_rows"].error(
                "a table without time has no chunk end to count days from",
                f"Use 0d or forever, or give {root.name} a `time`.",
            )
        source = _source(keys["source"]) if "source" in keys else None
        # Each reading of a source without time gives the whole list.
        snapshot = keys["snapshot"].flag() if "snapshot" in keys else bool(source and not root.time)
        if snapshot and root.time:
            raise keys["snapshot"].error(
                "a table with time keeps its history, so it can't be a snapshot",
                f"Correct a period with `ingest --replace`, or take `time` from {root.name}.",
            )
        marks = keys["null_values"].items() if "null_values" in keys else []
        return Table(
            public=self.public,
            unit=self.unit,
            time=self.time,
            chunks=chunks,
            keep_days=None if self.public else keep_days,
            columns=self.columns,
            ignore=tuple(self.ignore.values()),
            null_values=tuple(item.text() for item in marks),
            snapshot=snapshot,
            source=source,
            **self._id_rules(),
        )


def _zone(node: Node) -> str:
    """Short names are left out: EST, for one, knows no summer time."""
    known = {zone.lower(): zone for zone in available_timezones() if "/" in zone or zone == "UTC"}
    if zone := known.get(node.name().lower()):
        return zone
    raise node.error(
        f"{node.text()!r} is not a time zone", "Name one as in Europe/Berlin or America/Chicago."
    )


def _source(node: Node) -> str:
    try:
        address = parse_address(node.name())
    except BadInput as error:
        raise node.error(error.message.removesuffix("."), error.hint) from None
    if address.secrets if address else without_passwords(node.name()) != node.name():
        raise node.error(
            "holds a password, and the policy is stored in HOME", "Put it in PGPASSWORD or ~/.pgpass."
        )
    return node.name()


def _keep_days(node: Node) -> int | None:
    text = node.name().lower()
    if text == "forever":
        return None
    if days := re.fullmatch(r"([0-9]{1,5}) ?(?:d|days?)|(0)", text):
        return int(days[1] or 0)
    raise node.error(f"{node.text()!r} is not a retention", "Write days, as in 0d or 90d, or forever.")
