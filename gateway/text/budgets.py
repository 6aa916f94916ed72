"""Show a budget."""

from gateway.doors.terminal.answers import Json
from gateway.text.numbers import amount
from gateway.text.tables import grid

_LABELS = {
    "spent": "spent on queries",
    "remaining": "remaining",
    "seals": "spent on seals",
    "total": "spent in total",
}


def budget_table(budget: Json) -> str:
    rows = [
        [label, amount(budget[key]["epsilon"]), amount(budget[key]["delta"])]
        for key, label in _LABELS.items()
        if key in budget
    ]
    return grid(["budget", "epsilon", "delta"], rows, right={1, 2})
