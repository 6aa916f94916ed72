"""Exact models, for the owner. They take a `Home`, and no route of the server imports this module."""

import math
from collections.abc import Sequence
from datetime import date

from chunks.querying.model_source import Selection, open_source, select_chunks
from chunks.store.home import Home
from learning.summaries import Summary
from policy.errors import Refused
from rewriter.models import find_model, plan_model


def exact_summaries(
    home: Home,
    name: str,
    first: date | None = None,
    last: date | None = None,
    slices: Sequence[int] | None = None,
) -> tuple[Selection, list[Summary]]:
    """Each chosen chunk's exact summary, in order. `slices` counts from 1, for a table without time."""
    with home.reading() as snapshot:
        plan = plan_model(find_model(name, snapshot.facts.policy), snapshot.facts)
        if slices is not None and snapshot.facts.policy.time_of(plan.spec.table):
            raise Refused(f"{plan.spec.table} is cut into chunks by time.", "Choose with --from and --to.")
        if slices and slices[-1] > plan.slices:
            raise Refused(f"{plan.spec.table} has no chunk {slices[-1]}.", f"Choose from 1 to {plan.slices}.")
        chosen = select_chunks(plan, snapshot, first, last)
        chosen.require_exact("an exact fit")
        with open_source(home, snapshot, chosen, math.inf) as source:
            chunks = source.exact_chunks()
    return chosen, [
        each.summary for each in chunks if each.summary and (not slices or each.slice + 1 in slices)
    ]
