"""The draft as YAML. What was seen in the rows goes through `_comment` and nowhere else."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date

from chunks.drafting.columns import Profile
from chunks.drafting.rollups import DraftRollup
from chunks.drafting.tables import EACH_ROW, Export, unused_name
from chunks.reading.table_names import as_name
from chunks.sources.databases import DatabaseTable
from policy.model import Reference

_HEAD = """\
# A draft by `hushql init`. It works as it stands. Read it before the first ingest: a seal keeps only
# the rollups below, and can't be undone. After an edit, run `hushql policy apply HOME`.
#
# Analysts may see all here but sources and comments. Types, and the choice of columns, were guessed
# from your files: confirm them. Comments that start with `seen` are private.
#
# A dimension without `values` has private keys: a seal pools for good the values that under a few
# hundred people have. If its possible values are common knowledge, declare them, and every one is kept:
#     region: {type: text, values: [north, south]}

# With `share`, what one analyst paid for is free for the others, who can then tell what was asked.
# The budget is for all queries together: ten at epsilon 1, or some sixty with Gaussian noise.
budget: {epsilon: 10, delta: 1.0e-5, accounting: zcdp, share: true}
query: {epsilon: 1, delta: 1.0e-6, max_epsilon: 10}  # what one query spends
# The most that one seal spends on bounds, keys and bands, and that all of them together do."""
_MANY_CHOICES = 30
"""With more columns, a seal of epsilon 1 would pool values that hundreds of people have."""

_ROLLUPS = """
# All that is kept of sealed rows. A rollup answers totals, averages and breakdowns by any of its
# dimensions and by the chunk's time. BAND keeps a number or a date in bands with round edges, which each
# seal chooses privately. `hushql advise HOME QUERIES.sql` writes rollups for your queries.
# Each is stored with light noise, and with `sketches: false` nothing ties a person to a dimension.
rollups:"""


def scalar(text: str) -> str:
    """YAML that reads back as exactly this text."""
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _comment(line: str, *remarks: str) -> str:
    text = "; ".join(filter(None, remarks))
    return f"{line}  # {''.join(c if c.isprintable() else '?' for c in text)}" if text else line


def policy_text(
    exports: Sequence[Export],
    profiles: Mapping[str, Sequence[Profile]],
    rollups: Mapping[str, Sequence[DraftRollup]],
    today: date,
) -> str:
    choices = sum(bool(c.grouping and not c.flag) + c.is_summed for own in profiles.values() for c in own)
    seal = (
        "{epsilon: 2, lifetime_epsilon: 5}"
        if choices > _MANY_CHOICES
        else "{epsilon: 1}  # all: five times that"
    )
    lines = [_HEAD, f"seal: {seal}", "", "tables:"]
    for export in exports:
        if export.public:
            keys = ", ".join(["public: true", *_source(export)])
            lines.append(_comment(f"  {scalar(export.name)}: {{{keys}}}", "analysts see every row"))
        elif export.unit:
            lines += _table(export, profiles[export.name], today)
        else:
            lines.append(
                f"  # {export.name}: {{public: true}}  # left out: none of its columns names a person"
            )
    lines.append(_ROLLUPS)
    taken: set[str] = set()
    for table, its_rollups in rollups.items():
        names = [unused_name(as_name(f"{table} {each.name}"), taken) for each in its_rollups]
        for name, rollup in zip(names, its_rollups, strict=True):
            lines += [f"  {name}:", "    sql: >", *(f"      {clause}" for clause in rollup.clauses)]
            lines.append("    sketches: false")
            lines += [f"    priority: {rollup.priority}"] * (rollup.priority > 1)
            if rollup.lender is not None:
                lines.append(f"    bounds_from: {names[rollup.lender]}")
    return "\n".join(lines) + "\n"


def _table(export: Export, columns: Sequence[Profile], today: date) -> list[str]:
    lines = [f"  {scalar(export.name)}:"]
    if isinstance(export.unit, Reference):
        unit = f"{{via: {scalar(export.unit.via)}, references: {scalar(export.unit.references)}}}"
        lines.append(_comment(f"    unit: {unit}", "takes its person and its chunk from there"))
    elif export.unit == EACH_ROW:
        lines.append(_comment("    unit: {row: true}", "answers protect one row, so nobody may have two"))
    else:
        lines.append(_comment(f"    unit: {scalar(str(export.unit))}", "the person whom answers protect"))
    lines += [_comment(f"    {source}", "where `hushql sync` reads it") for source in _source(export)]
    for column in columns:
        if column.name == export.time:
            lines += _time(column, today)
    longer = "90d or forever" if export.time else "forever"
    lines += [_comment("    keep_rows: 0d", f"rows are never stored; {longer} keeps them for any SQL")]
    if export.unit in export.header and not export.time and export.has_a_row_each:
        lines.append(
            _comment("    snapshot: true", "each batch replaces the last; remove it if files add people")
        )
    if marks := sorted({mark for column in columns if not column.left_out for mark in column.null_values}):
        lines.append(
            _comment(f"    null_values: {json.dumps(marks)}", "words that stand for a missing value")
        )
    lines.append("    columns:")
    for column in columns:
        if not column.left_out:
            more = {"format": column.format, "values": column.flag}
            keys = "".join(f", {key}: {json.dumps(value)}" for key, value in more.items() if value)
            declared = f"{{type: {scalar(str(column.type))}{keys}}}" if keys else column.type
            entry = f"      {scalar(column.name)}: {declared}"
            lines.append(_comment(entry, column.doubt, column.seen))
    if left_out := [column for column in columns if column.left_out]:
        lines.append(_comment("    ignore:", "never read"))
        lines += [_comment(f"      - {scalar(column.name)}", column.left_out) for column in left_out]
    return lines


def _source(export: Export) -> list[str]:
    tables = (each for each in export.paths if isinstance(each, DatabaseTable))
    return [f"source: {scalar(each.lasting_url)}" for each in tables]


def _time(column: Profile, today: date) -> list[str]:
    """The `time` section. Its range is fixed, since the data's own first and last day are somebody's."""
    late = column.high is not None and column.high.toordinal() > today.toordinal()
    return [
        "    time:",
        f"      column: {scalar(column.name)}",
        _comment("      chunk: month", "the finest time that is kept; fixed after the first ingest"),
        _comment("      from: 1900-01-01", "narrow it to a day that is no secret"),
        *(["      to: 2099-12-31"] if late else []),
        _comment("      # zone: Europe/Berlin", "whose midnight ends a day; UTC unless you say so now"),
        _comment("      hide_empty: true", "answers show only the time that batches cover"),
    ]
