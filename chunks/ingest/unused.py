"""Which columns nothing will ever read, as their rows are gone when the command ends.

Files are read one by one, before a rollup can be planned on their columns. So this goes by the words of the
whole policy, and errs toward reading.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from sqlglot import exp

from policy.model import Policy
from rewriter.rollup_shape import parse_rollup_sql


def unused_by(policy: Policy) -> Callable[[str], bool]:
    """Whether no rule, rollup, model or sketch can read a column of this name."""
    text = repr(policy).casefold()

    def is_unused(column: str) -> bool:
        is_named = all(word in text for word in re.findall(r"[^\W_]+", column.casefold()))
        return not is_named and not any(_reads_unnamed(each.sql) for each in policy.rollups.values())

    return is_unused


@lru_cache(maxsize=4096)
def _reads_unnamed(sql: str) -> bool:
    return any(
        (isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count))
        or (isinstance(node, exp.Join) and node.method == "NATURAL")
        or (isinstance(node, exp.TableAlias) and bool(node.columns))
        for node in parse_rollup_sql(sql).walk()
    )
