"""Matching a file's header to the table's columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from chunks.reading.cells import Field
from chunks.reading.limits import MAX_COLUMNS
from chunks.reading.source import OpenFile, column_key, loose_key
from chunks.reading.typed import nearest_type
from chunks.reading.units import is_currency
from policy.errors import did_you_mean
from policy.formats import number_unit
from policy.model import Column
from policy.tables import RESERVED_PREFIXES
from policy.types import INTEGER, TEXT, SqlType


@dataclass(frozen=True)
class Expected:
    """What the policy and earlier files say about the table."""

    declared: Mapping[str, Column]
    known: Mapping[str, SqlType] | None = None
    """The table's schema from earlier files."""
    id_columns: Collection[str] = ()
    required: Collection[str] = ()
    ignore: Collection[str] = ()
    optional: Collection[str] = ()
    """Known columns that are NULL if the file lacks them."""
    null_values: Collection[str] = ()
    zone: str = "UTC"
    folded: Collection[str] = ()
    """The id columns whose case doesn't count."""
    units: Mapping[str, str] = field(default_factory=dict)
    """The currency or unit that a column of numbers had in earlier files, which may be empty."""
    has_parent: bool = False
    """Then one person may have any number of ids."""
    picks: bool = False
    """Only the known columns are wanted, so the others are left out without a word."""

    @property
    def names(self) -> dict[str, str]:
        """The columns that a file must have, by key."""
        ignored = {column_key(name) for name in (*self.ignore, *self.optional)}
        names = [*self.required, *self.id_columns, *self.declared, *(self.known or ())]
        return {column_key(name): name for name in names if column_key(name) not in ignored}


def match_fields(
    source: OpenFile, expected: Expected, *, public: bool = False
) -> tuple[list[Field], list[int]]:
    """The fields in the table's order, and the positions of those that are text for want of any type."""
    positions, spellings = _positions(source, expected), expected.names
    if missing := [name for key, name in spellings.items() if key not in positions]:
        spare = [source.names[index] for key, index in positions.items() if key not in spellings]
        raise source.job.error(
            f"lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}",
            f"{did_you_mean(missing[0], map(repr, spare))} Make the header and the policy agree.".strip(),
        )
    spellings |= {column_key(name): name for name in expected.optional}
    if absent := [name for key, name in spellings.items() if key not in positions]:
        source.job.warn(f"lacks {', '.join(absent)}, added to the table later, so its rows have NULL there")
    known = {column_key(name): kind for name, kind in (expected.known or {}).items()}
    keys = list(positions) if expected.known is None else [key for key in known if key in positions]
    if expected.known is None and not public:
        people = None if expected.has_parent else expected.id_columns
        rare = source.rare(people) if positions.keys() - spellings.keys() else ()
        if unasked := [key for key in keys if key not in spellings and source.names[positions[key]] in rare]:
            warn_of_rare(source, [source.names[positions.pop(key)] for key in unasked])
            keys = list(positions)
    extra = [source.names[index] for key, index in positions.items() if key not in keys]
    if extra and not expected.picks:
        source.job.warn(
            f"left out {', '.join(map(repr, extra))}, which the table's first file did not have; "
            "declare a column in the policy to keep it"
        )
    if len(keys) > MAX_COLUMNS:
        raise source.job.error(
            f"has {len(keys):,} columns to read, and the limit is {MAX_COLUMNS:,}",
            "Export fewer, or list some under `ignore`.",
        )
    declared = {column_key(name): column for name, column in expected.declared.items()}
    ids = {column_key(name) for name in expected.id_columns}
    folded = {column_key(name) for name in expected.folded}
    units = {column_key(name): unit for name, unit in expected.units.items()}
    fields, untyped = [], []
    for key in keys:
        index, column = positions[key], declared.get(key)
        native = nearest_type(source.native[index]) if source.native else None
        kind = known.get(key) or (column.type if column else native)
        if key in ids and (kind is None or (kind.is_number and kind != INTEGER)):
            kind = TEXT  # as a double or a decimal, 17 would be spelled 17.0
        if kind is None:
            untyped.append(index)
        spelling, earlier = column.format if column and column.type.is_number else None, units.get(key)
        # A format that names no unit lets a file do without the earlier one.
        kept = earlier if earlier and (not spelling or is_currency(earlier)) else ""
        fields.append(
            Field(
                index,
                spellings.get(key, source.names[index]),
                kind or TEXT,
                column,
                key in ids,
                native,
                unit=number_unit(spelling or "") or kept,
                earlier_unit=earlier,
                null_values=tuple(expected.null_values),
                zone=expected.zone,
                is_instant=index in source.instants,
                is_folded=key in folded,
            )
        )
    if not fields:
        raise source.job.error("has no column to read", "Take some out of `ignore`.")
    return fields, untyped


def warn_of_rare(source: OpenFile, names: Collection[str]) -> None:
    source.job.warn(
        f"left out {', '.join(map(repr, names))}, which few people have: a column would tell of them; "
        "declare it in the policy to keep it"
    )


def _positions(source: OpenFile, expected: Expected) -> dict[str, int]:
    ignored = {column_key(name) for name in expected.ignore}
    named = {*expected.names, *ignored, *map(column_key, expected.optional)}
    unmatched = {loose_key(key): key for key in sorted(named - set(map(column_key, source.names)))}
    positions: dict[str, int] = {}
    for index, name in enumerate(source.names):
        key = column_key(name)
        key = key if key in named or not key else unmatched.get(loose_key(key), key)
        if not key and index < source.named_width - 1:
            source.job.warn(f"left out column {index + 1}, which has no name")
        if not key or key in ignored:
            continue
        way_out = "Rename it in the file, or list it under `ignore`."
        if key in positions:
            raise source.job.error(f"the header has {name!r} twice", way_out)
        if key.startswith(RESERVED_PREFIXES) or not name.isprintable():
            raise source.job.error(f"{name!r} can't be a column's name", way_out)
        positions[key] = index
    return positions
