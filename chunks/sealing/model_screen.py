"""Decides which rows the exact summaries of a table's models may hold.

It judges all the models together, since two summaries that differ by one person would give that person away.

Privacy: a chunk is judged by its own rows alone, so a person still changes only their own chunks' voters.
Nothing else that analysts' answers read depends on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from chunks.bounding.row_engine import RowEngine
from chunks.store.model_format import Place
from hushql.models.format import Variable
from learning.exposure import fewest_people
from policy.types import quote_name, quote_value
from rewriter.models import ModelPlan
from rewriter.plan import CHUNK, PERSON


@dataclass(frozen=True)
class Screen:
    """A list of subjects says whom to leave out. None stands for everyone."""

    pooled: dict[Place, list[int] | None]
    """The chunks that get no summary of their own, each with whom its voter must do without."""
    pool: str = ""
    """What follows FROM for all their rows as one chunk, of a plan with one slice."""
    pool_without: list[int] | None = None


def screen(rows: RowEngine, plans: Sequence[ModelPlan], source: str) -> Screen:
    joint = _joint(plans)
    in_all, in_level = map(max, zip(*(fewest_people(plan.design) for plan in plans), strict=True))
    with rows.model_chunks(joint, source) as chunks:
        pooled = {
            (each.chunk, each.slice): out
            for each in chunks
            if (out := each.exposed((in_all, in_level))) != []
        }
    if not pooled:
        return Screen({})
    columns = ", ".join(map(quote_name, sorted({name for plan in plans for name in plan.design.inputs})))
    days, slices = (", ".join(map(quote_value, sorted(set(each)))) for each in zip(*pooled, strict=True))
    pool = (  # A table is cut by time or into slices, and never both ways.
        f"(SELECT {columns}, {PERSON}, {quote_value(min(pooled)[0])} AS {CHUNK} "
        f"FROM (SELECT * FROM {source}) WHERE {CHUNK} IN ({days}) AND {joint.slice_sql} IN ({slices}))"
    )
    with rows.model_chunks(replace(joint, slices=1), pool) as chunks:
        return Screen(pooled, pool, next(chunks).exposed((in_all, in_level)))


def _joint(plans: Sequence[ModelPlan]) -> ModelPlan:
    """A plan whose features are the features and targets of all, each blank where its model skips the row."""
    features: dict[Variable, None] = {}
    for plan in plans:
        design, used = plan.design, plan.learns_from
        target = design.target
        if design.has_log_link:  # Its sums are those of logarithms.
            clamped = target.sql if target.max is None else f"least({target.sql}, {target.max!r})"
            logarithm = f"ln(greatest({clamped}, {max(design.floor, target.min or 0)!r}))"
            target = target.model_copy(update={"sql": logarithm, "min": None, "max": None})
        features[Variable.model_construct(name="", kind="flag", sql=_where(used, "1"), columns=())] = None
        for each in (*design.predictors, target):
            change: dict[str, object] = {"sql": _where(used, each.sql)}
            if each.kind != "number":  # Skipped rows must not count toward the first level.
                levels = tuple(range(len(each.terms) + 2))
                change = {
                    "sql": _where(used, f"coalesce({each.sql}, 0) + 1"),
                    "kind": "category",
                    "levels": levels,
                    "present": "0",
                }
            features[each.model_copy(update=change)] = None
    anyone = _where(" OR ".join(f"({plan.learns_from})" for plan in plans), "1")
    target = Variable.model_construct(name="", kind="number", sql=anyone, columns=())
    changes = {
        "family": "gaussian",
        "features": tuple(features),
        "target": target,
        "where": None,
        "offset": None,
    }
    return replace(plans[0], design=plans[0].design.model_copy(update=changes))


def _where(condition: str, code: str) -> str:
    return f"CAST(CASE WHEN {condition} THEN {code} END AS DOUBLE)"
