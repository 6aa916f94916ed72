"""`hushql policy apply`: the one way to change a dataset's policy."""

from collections.abc import Callable

from chunks.sealing.workspace import open_workspace
from chunks.store.catalog import Change
from chunks.store.durable import write_file
from chunks.store.home import POLICY, Home, check_policy
from chunks.upkeep.new_columns import change_columns, with_new_columns
from chunks.upkeep.new_levels import add_levels
from chunks.upkeep.policy_checks import check_change
from chunks.upkeep.policy_effects import changed_tables, describe_change
from policy.load import parse_policy
from policy.model import Policy


def apply_policy(
    home: Home,
    text: str,
    *,
    source: str = POLICY,
    has_spent: Callable[[Policy], bool] = lambda _: False,
    dry_run: bool = False,
) -> list[str]:
    """Checks and applies a new policy, and returns its effects: no lines if its meaning is unchanged.

    `has_spent(applied)` says whether the ledger holds a charge.
    """
    new = parse_policy(text, source)
    check_policy(new)
    with open_workspace(home) as work:
        check_change(work, new, spent=has_spent(work.policy))
        effects = describe_change(work.policy, new, work.contents, work.today)
        before, after = work.contents.facts(work.policy, work.today), with_new_columns(work, new)
        effects += change_columns(work, new)
        effects += add_levels(work, before, after, dry_run=dry_run)
        if dry_run:
            return effects
        copy = work.scratch / POLICY
        write_file(copy, text.encode())
        if text != work.contents.policy_text:
            work.contents.policy_text = text
            home.commit(work.contents, map(Change, changed_tables(work.policy, new)))
        copy.replace(home.path / POLICY)
    return effects
