"""Show a budget."""

from gateway.terminal.answers import Json
from gateway.terminal.numbers import amount
from gateway.terminal.text import grid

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
