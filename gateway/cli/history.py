"""The owner's export of who asked what, at what cost."""

import itertools
import json
from collections.abc import Iterable
from datetime import date
from enum import StrEnum
from typing import Annotated, Any

import typer

from gateway.cli.options import HomeArgument, date_option, open_home, open_ledger
from gateway.doors.terminal.answers import print_csv
from policy.errors import BadInput, did_you_mean

app = typer.Typer()

_COLUMNS = ("id", "time", "analyst", "epsilon", "delta", "rho", "rho_delta", "sql")


class LogFormat(StrEnum):
    csv = "csv"
    json = "json"


@app.command()
def log(
    home: HomeArgument,
    output: Annotated[LogFormat, typer.Option("--format", help="How to print it.")] = LogFormat.csv,
    analyst: Annotated[str | None, typer.Option(metavar="NAME", help="Only this analyst's.")] = None,
    first: Annotated[date | None, date_option("--from", "The first day, in UTC.")] = None,
    last: Annotated[date | None, date_option("--to", "The last day, in UTC.")] = None,
) -> None:
    """Print every charge, oldest first: who asked what, when, and at what cost.

    The owner's own queries have no analyst. Costs are exact decimals, and text in JSON.

    \b
    Example:
      hushql log shop --from 2025-01-01
    """
    if first and last and first > last:
        raise BadInput(f"--from {first} is after --to {last}.", "Swap them.")
    days = str(first or date.min), str(last or date.max)
    with open_ledger(open_home(home)) as ledger:
        names = [each["name"] for each in ledger.analysts()]
        if analyst is not None and analyst not in names:
            raise BadInput(f"There is no analyst named {analyst!r}.", did_you_mean(analyst, names))
        entries = (
            entry
            for entry in ledger.export()
            if analyst in (None, entry["analyst"]) and days[0] <= entry["time"][:10] <= days[1]
        )
        if output is LogFormat.json:
            _print_json(entries)
        else:
            print_csv(itertools.chain([_COLUMNS], ([entry[name] for name in _COLUMNS] for entry in entries)))


def _print_json(entries: Iterable[dict[str, Any]]) -> None:
    """Prints a JSON list an entry at a time, as a ledger may not fit in memory."""
    print("[", end="")
    for place, entry in enumerate(entries):
        print(",\n" * bool(place) + json.dumps(entry), end="")
    print("]", flush=True)
