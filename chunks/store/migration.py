"""Gives a HOME of an earlier hushql what that did not store. Its files stay as they are."""

from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from chunks.store.catalog import Contents
from policy.errors import HushqlError
from policy.model import Policy
from rewriter.facts import Layout, StoredColumn

if TYPE_CHECKING:
    from rewriter.rollup_shape import RollupShape


def is_whole(file: Path, key_bytes: int) -> bool:
    """Whether a file without a digest looks sound, so that plain damage is not taken for the original."""
    with suppress(OSError), open(file, "rb") as opened:
        size = opened.seek(0, 2)
        opened.seek(max(size - 4, 0))
        if file.suffix == ".parquet":
            return opened.read() == b"PAR1"
        if file.suffix == ".duckdb":
            return size > 0 and size % 4096 == 0
        return size == key_bytes if file.parent.name == "keys" and not file.suffix else size > 0
    return False


def add_layouts(contents: Contents, policy: Policy, today: date) -> bool:
    """Changes `contents` in place, and says whether it did. A sealed rollup's SQL is fixed in the policy."""
    if all({*each.run.bounds, *each.run.noisy} <= each.run.layouts.keys() for each in contents.runs):
        return False
    from rewriter.rollup_shape import shape_of

    facts, before = contents.facts(policy, today), list(contents.runs)
    for index, stored in enumerate(before):
        layouts = dict(stored.run.layouts)
        for rollup in {*stored.run.bounds, *stored.run.noisy} - layouts.keys():
            with suppress(HushqlError):  # No query can read such a rollup, and the others must stay readable.
                layouts[rollup] = released_layout(shape_of(rollup, facts))
        contents.runs[index] = replace(stored, run=replace(stored.run, layouts=layouts))
    return contents.runs != before


def released_layout(shape: "RollupShape") -> Layout:
    """The names that 0.1.0 gave, by place in the rollup's SQL. Stored data depends on them."""
    from rewriter.measures import ROWS

    planned = {total: shape.layout[name] for total, name in shape.names.items()}
    layout: dict[str, StoredColumn] = {
        f"d{place}": shape.layout[column.id] for place, (column, _) in enumerate(shape.dimensions)
    }
    layout["n"] = planned.pop(ROWS)
    for place, totals in enumerate(shape.written):
        for number, total in enumerate(totals):
            if total in planned:
                layout[f"a{place}_{number}"] = planned.pop(total)
    return layout
