"""Checks that each of the policy's `rounds` fills its table's chunks."""

from policy.errors import BadInput
from policy.model import Policy
from rewriter.rollups import rollup_tables


def check_schedules(policy: Policy) -> None:
    for name, schedule in policy.rounds.items():
        table = rollup_tables(name, policy)[0]
        clock = policy.time_of(table)
        if not clock or clock.chunk != schedule.every or policy.tables[table].keep_days != 0:
            raise BadInput(
                f"A round fills one chunk, so {table} can't take one of {name} every {schedule.every}.",
                f"Give the table a `time` with `chunk: {schedule.every}`, and `keep_rows: 0d`.",
            )
