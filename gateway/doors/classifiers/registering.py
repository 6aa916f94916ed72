"""A registered model is a rollup: its rows counted by label and by half-steps of their log-odds.

Privacy: the rollup is sealed and asked for like any other. Its SQL shows the model to every analyst, so only
a private model may be registered.
"""

import json
import math
import re
import textwrap
from dataclasses import dataclass

import numpy as np
import yaml

from hushql.models.format import ModelFile
from hushql.models.scoring_sql import linear_sql
from policy.errors import BadInput, Refused
from rewriter.spelling import spell_name

PREFIX = "watch_"
STEPS = 2
"""Bins for each unit of log-odds."""
_MOST_LOG_ODDS = 8
_ROLLUP = re.compile(r"SELECT (.*), COUNT\(\*\) FROM (.* IN \((-?\d+)[-\d, ]*?(-?\d+)\)) GROUP BY 1, 2")


def rollup_of(model: ModelFile, table: str) -> str:
    design = model.design
    if model.privacy is None:
        raise Refused("An exact model can't be registered: analysts read the policy.", "Fit a private one.")
    if design.family != "binomial":
        raise Refused(f"A {design.family} model has no AUC to watch.", "Register a binomial one.")
    weights = np.array(model.weights[0][0])
    least = most = float(weights[0])
    slopes = iter(weights[1:].tolist())
    for feature in design.features:
        own = [next(slopes) for _ in feature.terms]
        ends = [own[0], -own[0]] if feature.kind == "number" else [each - sum(own) / 2 for each in (0, *own)]
        least, most = least + min(ends), most + max(ends)
    low, high = (math.floor(STEPS * min(max(end, -_MOST_LOG_ODDS), _MOST_LOG_ODDS)) for end in (least, most))
    high = max(high, low + 1)
    step = f"LEAST(GREATEST(FLOOR({STEPS} * {linear_sql(design, weights)}), {low}), {high})"
    tests = [
        f"{sql} IS NOT NULL"
        for sql in (design.target.sql, *(v.known_sql for v in design.features if v.levels))
    ]
    tests += [f"{design.where.sql} = 1"] if design.where else []
    tests += [f"{step} IN ({', '.join(map(str, range(low, high + 1)))})"]
    keys = f"{design.target.sql} = 1 AS positive, {step} AS step"
    sql = f"SELECT {keys}, COUNT(*) FROM {spell_name(table)} WHERE {' AND '.join(tests)} GROUP BY 1, 2"
    return sql.replace("\n + ", " + ")


@dataclass(frozen=True)
class Registered:
    """The parts of such a rollup."""

    keys: str
    rows: str
    steps: range

    @classmethod
    def of(cls, name: str, sql: str) -> "Registered":
        if not (found := _ROLLUP.fullmatch(sql.strip())):
            raise Refused(
                f"The rollup {name} is not that of a registered model.", "Register it under a new name."
            )
        return cls(found[1], found[2], range(int(found[3]), int(found[4]) + 1))

    def query_sql(self, period: str) -> str:
        """A sum of ones is not cut at 0."""
        return f"SELECT {self.keys}, SUM(CAST(1 AS DOUBLE)) FROM {self.rows} AND {period} GROUP BY 1, 2"


def with_rollup(policy: str, name: str, sql: str) -> str:
    """The policy's text with one more rollup. Its comments and layout stay."""
    root = yaml.compose(policy)
    assert isinstance(root, yaml.MappingNode)
    rollups = next((value for key, value in root.value if key.value == "rollups"), None)
    entry = {name: {"sql": sql}}
    if rollups is None and not root.flow_style:
        text = yaml.safe_dump({"rollups": entry}, width=100)
        return f"{policy.rstrip()}\n\n{textwrap.indent(text, ' ' * root.start_mark.column)}"
    holder = root if rollups is None else rollups
    if not isinstance(holder, yaml.MappingNode):
        raise BadInput("The policy's `rollups` is empty.", "Take that line out, and apply the policy.")
    at, column = holder.start_mark.index, holder.start_mark.column
    if holder.flow_style:
        text = json.dumps({"rollups": entry} if rollups is None else entry, ensure_ascii=False)[1:-1]
        return f"{policy[: at + 1]}{text}, {policy[at + 1 :]}"
    text = textwrap.indent(yaml.safe_dump(entry, width=100), " " * column)
    return f"{policy[:at]}{text.lstrip()}{' ' * column}{policy[at:]}"
