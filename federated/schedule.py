"""Which round the policy's `rounds` call for. It follows from the policy and the clock alone."""

from datetime import datetime, timedelta

from federated.design import Wishes
from policy.calendar import chunk_of
from policy.model import Policy
from rewriter.rollups import rollup_tables


def due_round(name: str, policy: Policy, now: datetime) -> Wishes | None:
    """That of the last period which has ended. Devices may have deleted the rows of earlier ones."""
    schedule, table = policy.rounds[name], rollup_tables(name, policy)[0]
    clock = policy.time_of(table)
    assert clock
    last = chunk_of(policy.day_at(now, table), schedule.every) - timedelta(days=1)
    first = chunk_of(last, schedule.every)
    if last < clock.first or (clock.last and first > clock.last):
        return None
    return Wishes(
        name,
        max(first, clock.first),
        epsilon=schedule.epsilon,
        min_batch=schedule.min_batch,
        max_reports=schedule.max_reports,
        seconds=schedule.seconds,
        bins=schedule.bins,
        usual_days=min((last - first).days + 1, 7),
    )
