"""The policy's `rounds`: the rollups that devices are asked for on a schedule."""

import re
from collections.abc import Mapping

from policy.document import Node, Parsers
from policy.model import Rollup, Schedule
from policy.tables import GRAINS

DURATION_HINT = "Write it like 90s, 30m, 12h or 7d."
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def seconds_in(duration: str) -> int | None:
    found = re.fullmatch(r"([1-9][0-9]{0,4})([smhd])", duration)
    return int(found[1]) * _SECONDS[found[2]] if found else None


def parse_rounds(node: Node, rollups: Mapping[str, Rollup]) -> dict[str, Schedule]:
    schedules = {}
    for name, entry in node.entries().items():
        if name not in rollups:
            raise entry.error(f"there is no rollup {name}", "Name each schedule as its rollup is named.")
        fields = entry.fields(_KEYS, required=("every",))
        schedule = schedules[name] = Schedule(seconds=fields.pop("duration", None), **fields)
        if rollups[name].noise != "seal":
            raise entry.error(
                f"the rollup {name} needs `noise: seal`", "A scheduled round has its own noise."
            )
        if schedule.min_batch > schedule.max_reports:
            raise entry.error("`min_batch` is above `max_reports`")
    return schedules


def _duration(node: Node) -> int:
    if not (seconds := seconds_in(node.name())):
        raise node.error(f"{node.text()!r} is not a duration", DURATION_HINT)
    return seconds


_KEYS: Parsers = {
    "every": lambda entry: entry.choice(GRAINS),
    "epsilon": Node.positive,
    "duration": _duration,
    "min_batch": lambda entry: entry.whole(1, 10**9),
    "max_reports": lambda entry: entry.whole(1, 10**9),
    "bins": lambda entry: entry.whole(1, 10**4),
}
