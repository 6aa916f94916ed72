"""Which round the policy's `rounds` call for. It follows from the policy and the clock alone."""

from dataclasses import replace
from datetime import date, datetime, timedelta

from federated.design import Wishes, design_round
from policy.calendar import chunk_of, next_chunk
from policy.errors import BadInput, HushqlError
from policy.model import Policy, Time
from rewriter.rollups import policy_facts, rollup_tables


def due_round(name: str, policy: Policy, now: datetime) -> Wishes | None:
    """That of the last period which has ended. Devices may have deleted the rows of earlier ones."""
    table, clock = _table_of(name, policy)
    last = chunk_of(policy.day_at(now, table), clock.chunk) - timedelta(days=1)
    first = chunk_of(last, clock.chunk)
    if last < clock.first or (clock.last and first > clock.last):
        return None
    return _wishes(name, policy, max(first, clock.first))


def check_schedules(policy: Policy) -> None:
    """Finds now what would keep a round from opening, when nobody is there to see it."""
    for name in policy.rounds:
        try:
            first = _table_of(name, policy)[1].first
            design = design_round(_wishes(name, policy, first), replace(policy_facts(policy), today=first))
            config = design.config("0" * 32, 0, "1" * 64, "2" * 64)
            if config.cost > policy.budget.epsilon:
                raise BadInput(f"A round costs epsilon {config.cost}, which is more than the whole budget.")
        except HushqlError as error:
            raise BadInput(f"In the schedule of {name}: {error.message}", error.hint) from None


def _table_of(name: str, policy: Policy) -> tuple[str, Time]:
    table, every = rollup_tables(name, policy)[0], policy.rounds[name].every
    if not (clock := policy.time_of(table)) or clock.chunk != every:
        raise BadInput(
            f"A round fills one chunk, so {table} can't take one every {every}.",
            f"Give the table a `time` with `chunk: {every}`.",
        )
    return table, clock


def _wishes(name: str, policy: Policy, day: date) -> Wishes:
    schedule = policy.rounds[name]
    chunk = chunk_of(day, schedule.every)
    return Wishes(
        name,
        day,
        epsilon=schedule.epsilon,
        min_batch=schedule.min_batch,
        max_reports=schedule.max_reports,
        seconds=schedule.seconds,
        bins=schedule.bins,
        usual_days=min((next_chunk(chunk, schedule.every) - chunk).days, 7),
    )
