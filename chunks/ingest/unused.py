"""Which columns nothing will ever read, as their rows are gone when the command ends.

Files are read one by one, before a rollup can be planned on their columns. So this goes by the words of the
whole policy, and errs toward reading.
"""

import re
from collections.abc import Callable

from sqlglot import exp

from policy.model import Policy
from rewriter.rollup_shape import parse_rollup


def unused_by(policy: Policy) -> Callable[[str], bool]:
    """Whether no rule, rollup, model or sketch can read a column of this name."""
    if any(_reads_unnamed(node) for name in policy.rollups for node in parse_rollup(name, policy).walk()):
        return lambda _: False
    text = repr(policy).casefold()
    return lambda column: any(word not in text for word in re.findall(r"[^\W_]+", column.casefold()))


def _reads_unnamed(node: exp.Expr) -> bool:
    return (
        (isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count))
        or (isinstance(node, exp.Join) and node.method == "NATURAL")
        or (isinstance(node, exp.TableAlias) and bool(node.columns))
    )
