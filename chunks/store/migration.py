"""Gives the runs that hushql 0.1.0 sealed the layouts that it did not store. Their files stay as they are."""

from contextlib import suppress
from dataclasses import replace
from datetime import date

from chunks.store.catalog import Contents
from policy.errors import HushqlError
from policy.model import Policy
from rewriter.facts import Layout, StoredColumn
from rewriter.measures import ROWS
from rewriter.rollup_shape import RollupShape, shape_of


def add_layouts(contents: Contents, policy: Policy, today: date) -> bool:
    """Changes `contents` in place, and says whether it did. A sealed rollup's SQL is fixed in the policy."""
    facts, before = contents.facts(policy, today), list(contents.runs)
    for index, stored in enumerate(before):
        layouts = dict(stored.run.layouts)
        for rollup in {*stored.run.bounds, *stored.run.noisy} - layouts.keys():
            with suppress(HushqlError):  # No query can read such a rollup, and the others must stay readable.
                layouts[rollup] = released_layout(shape_of(rollup, facts))
        contents.runs[index] = replace(stored, run=replace(stored.run, layouts=layouts))
    return contents.runs != before


def released_layout(shape: RollupShape) -> Layout:
    """The names that 0.1.0 gave, by place in the rollup's SQL. Stored data depends on them."""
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
