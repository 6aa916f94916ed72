"""Rollups join their tables at the seal, so no table may lose its rows while another still needs them."""

from collections.abc import Mapping
from datetime import date

from chunks.sealing.workspace import Workspace
from chunks.store.report import counted
from chunks.store.retention import due_watermark
from policy.errors import Refused
from policy.model import Policy
from rewriter.plan import PERSON, RollupPlan, rows_table
from rewriter.rollups import rollup_tables


def rollups_of(policy: Policy, table: str) -> list[str]:
    return [name for name in policy.rollups if rollup_tables(name, policy)[0] == table]


def needed_by(policy: Policy, table: str) -> set[str]:
    """The other private tables that sealing this one reads: its ancestors, and those its rollups join."""
    read = {table, *(other for name in rollups_of(policy, table) for other in rollup_tables(name, policy))}
    ancestors = {other for name in read for other in policy.lineage(name)}
    return {other for other in ancestors if other != table and not policy.tables[other].public}


def is_needed(policy: Policy, table: str) -> bool:
    return any(table in needed_by(policy, other) for other in policy.tables)


def check_something_kept(policy: Policy, table: str) -> None:
    read = [other for name in policy.rollups for other in rollup_tables(name, policy)]
    read += [model.table for model in policy.models.values()]
    read += [sketch.table for sketch in policy.sketches.values()]
    if not any(table in policy.lineage(other) for other in read):
        raise Refused(
            f"No rollup reads {table}, so sealing would erase its rows and keep nothing of them.",
            f"Declare a rollup over {table}, or give it `keep_rows: forever` and leave it open.",
        )


def check_not_sealed_early(work: Workspace, table: str) -> None:
    """Refuses a new child table if its parent's watermark, where it starts, is past its own `keep_rows`."""
    due = due_watermark(work.policy, table, work.today)
    for parent in work.policy.lineage(table)[1:]:
        if due < min(work.watermark(table), due_watermark(work.policy, parent, work.today)):
            raise Refused(
                f"{table} would be sealed sooner than its keep_rows says, as {parent} is sealed already.",
                f"Keep the rows of {parent} at least as long as those of {table}.",
            )


def left_without_parent(work: Workspace, parent: str, targets: Mapping[str, date]) -> str | None:
    """A table whose open chunks would need rows of `parent` that these watermarks erase."""
    covered = work.contents.tables[parent].facts.covered
    erased = {chunk for chunk in covered if work.watermark(parent) <= chunk < targets[parent]}
    for table, target in targets.items():
        if erased and parent in needed_by(work.policy, table):
            still_open = {chunk for chunk in work.contents.tables[table].facts.covered if chunk >= target}
            if parent in work.policy.lineage(table):
                still_open &= erased  # A child needs only its own chunks of an ancestor.
            if still_open:
                return table
    return None


def check_joined_rows(work: Workspace, plan: RollupPlan) -> None:
    """Refuses a rollup whose join would miss erased rows. Its tables must have their `rows_table` views."""
    for other in plan.joined:
        if other in work.policy.lineage(plan.table):
            continue  # Every row has found this ancestor already.
        hint = work.ask_for_files(work.policy.lineage(other))
        if hint is None:
            continue
        cause = f"Rollup {plan.name} joins {plan.table} to {other}, whose sealed rows are erased"
        if other not in work.new and other not in work.support:
            raise Refused(f"{cause}.", hint)
        strays = f"{rows_table(plan.table)} ANTI JOIN {rows_table(other)} USING ({PERSON})"
        unmatched = work.engine.fetch(f"SELECT count(*) FROM {strays}")[0][0].as_py()
        if unmatched:
            raise Refused(f"{cause}, and the files sent leave {counted(unmatched, 'row')} unmatched.", hint)


def damaged_for(work: Workspace, table: str) -> list[str]:
    """The damaged files among those that a seal of the table may read."""
    policy, contents = work.policy, work.contents
    joined = {other for name in rollups_of(policy, table) for other in rollup_tables(name, policy)}
    files = [name for other in joined & contents.tables.keys() for name in contents.tables[other].files]
    files += [run.file for run in contents.model_runs if policy.models[run.model].table == table]
    return work.home.damaged({*files, *contents.files_of(table)})
