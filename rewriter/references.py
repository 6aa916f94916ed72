"""Which referenced keys are unique. The policy alone decides, so no plan shows who repeats one."""

from functools import lru_cache

from sqlglot import exp

from policy.model import Policy, Reference
from rewriter.binding.parse import parse


def unique_keys(policy: Policy) -> set[tuple[str, str]]:
    """The tables and columns in which ingest lets no value repeat.

    Any other referenced key may repeat within one person and chunk, as a ticket does on each of its lines. A
    rollup over a child stands in for the child's join to its parents, so by default it needs unique keys.
    """
    read = {table for rollup in policy.rollups.values() for table in _tables_in(rollup.sql)}
    rolled_up = {table for name in policy.tables if name.lower() in read for table in policy.lineage(name)}
    return {
        (unit.parent, unit.key)
        for name, table in policy.tables.items()
        if isinstance(unit := table.unit, Reference)
        if (name in rolled_up or policy.id_column(name) if unit.repeats is None else not unit.repeats)
    }


@lru_cache(maxsize=1024)
def _tables_in(sql: str) -> frozenset[str]:
    return frozenset(table.name.lower() for table in parse(sql).query.find_all(exp.Table))
