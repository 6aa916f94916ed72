"""What each rollup can answer, for the schema. The policy and the periods of the seals are public."""

from typing import Any

from chunks.store.home import Snapshot
from policy.calendar import TIMELESS
from policy.errors import HushqlError
from rewriter.facts import Facts

_ALSO_SERVES = {"SUM": "AVG", "AVG": "SUM"}


def describe_rollups(snapshot: Snapshot) -> list[dict[str, Any]]:
    facts = snapshot.facts
    return [
        {"name": name, "sql": rollup.sql.strip(), "noise": rollup.noise, **_reach(name, facts)}
        | {"published": describe_published(name, snapshot)}
        for name, rollup in facts.policy.rollups.items()
    ]


def describe_published(name: str, snapshot: Snapshot) -> dict[str, Any] | None:
    """The least epsilon, and the chunks of which every run is published. A table without time has one."""
    found, runs = snapshot.published.get(name, {}), [run for run in snapshot.facts.runs if run.keeps(name)]
    lacking = {chunk for run in runs if run.id not in found for chunk in run.chunks}
    chunks = sorted({chunk for run in runs for chunk in run.chunks} - lacking)
    if not (found and chunks):
        return None
    return {
        "epsilon": float(min(each.epsilon for each in found.values())),
        "chunks": len(chunks),
        "span": None if chunks == [TIMELESS] else [chunks[0].isoformat(), chunks[-1].isoformat()],
        "unpublished_chunks": len(lacking),
    }


def _reach(name: str, facts: Facts) -> dict[str, Any]:
    # `hushql status` needs only the rest of this file, and should not wait for the planner.
    from rewriter.rollup_shape import shape_of
    from rewriter.spelling import spell

    try:
        shape = shape_of(name, facts)
    except HushqlError:  # It reads a column that only a file, not yet ingested, will show.
        return {}
    measures = ["COUNT(*)"]
    for _, aggregate in shape.aggregate.aggs:
        measures.append(spell(aggregate))
        function, _, rest = measures[-1].partition("(")
        if function.upper() in _ALSO_SERVES:
            measures.append(f"{_ALSO_SERVES[function.upper()]}({rest}")
    time = facts.policy.time_of(shape.table)
    chunks = sorted(chunk for run in facts.runs if run.keeps(name) for chunk in run.chunks)
    return {
        "tables": [scan.table for scan in shape.join.scans],
        "dimensions": [spell(key) for _, key in shape.aggregate.keys],
        "measures": list(dict.fromkeys(measures)),
        "filtered": bool(shape.conditions),
        "time": time and {"column": time.column, "chunk": time.chunk},
        "sealed_chunks": [chunks[0].isoformat(), chunks[-1].isoformat()] if time and chunks else None,
    }
