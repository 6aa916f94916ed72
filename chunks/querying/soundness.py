"""Finds damage to the files that a request could read, before it is charged.

Privacy: which open files exist is private. So all files of a table are checked, whatever the request's
filters, and a chunk without a file is looked at as if it had one, so that it takes as long. One row can
decide whether a commit rewrites a whole file, so after each commit all open files are read again.
"""

from collections.abc import Iterable

from chunks.store.digests import damage_to
from chunks.store.home import Home, Snapshot
from rewriter.plan import Plan, rows_table


def verify_plan(home: Home, snapshot: Snapshot, plan: Plan, *, on_spark: bool) -> None:
    # Public keys may come from a table that the query doesn't name.
    tables = [name for name in snapshot.row_files if name in plan.tables or rows_table(name) in plan.text]
    paid = [release for release in plan.releases if not release.is_free]
    keys = ["keys/pick"] if paid else []
    if on_spark or any(
        measure.kind == "distinct" or release.presence
        for release in plan.releases
        for measure in release.measures
    ):
        keys.append("keys/sketch")
    verify(home, snapshot, tables, keys)


def verify_model(home: Home, snapshot: Snapshot, model: str) -> None:
    runs = [run.file for run in snapshot.model_runs if run.model == model]
    verify(home, snapshot, [snapshot.facts.policy.models[model].table], runs)


def verify(home: Home, snapshot: Snapshot, tables: Iterable[str], more: Iterable[str] = ()) -> None:
    """Raises an error that names the damaged files, and so is for the owner alone."""
    damaged = home.digests.damaged(
        {name: snapshot.digests[name] for name in more if name in snapshot.digests}
    )
    for table in tables:
        damaged += home.digests.damaged(snapshot.table_digests.get(table, {}))
        known = snapshot.facts.tables[table]
        for _ in range(
            sum(chunk >= known.watermark for chunk in known.covered) - len(snapshot.row_files[table])
        ):
            home.digests.of("keys/pick")
    if damaged:
        raise damage_to(damaged)
