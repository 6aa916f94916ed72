"""The owner's commands over federated rounds."""

import os
import re
import time
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gateway.cli.options import (
    HomeArgument,
    Listing,
    ListingOption,
    command_group,
    date_option,
    epsilon_option,
    open_dataset,
    open_home,
    print_listing,
)
from gateway.text.tables import record_grid, show, tell
from policy.errors import BadInput, Refused

if TYPE_CHECKING:
    from federated.leader import Leader

app = command_group(
    "round",
    "Collect a rollup from devices, by secure aggregation.",
    "hushql round open fleet screen_time --period 2024-06-01 --epsilon 1",
)
RoundArgument = Annotated[
    str, typer.Argument(metavar="ROUND", help="The start of its id, or a rollup's name for its latest round.")
]

Noise = Literal["distributed", "local", "none"]

_LISTED = (
    "round",
    "rollup",
    "period",
    "state",
    "stage",
    "noise",
    "epsilon",
    "accepted",
    "rejected",
    "deadline",
)
_WATCH_SECONDS = 0.5


@app.command()
def pair(
    home: HomeArgument,
    url: Annotated[str, typer.Argument(metavar="URL", help="The partner's. Plain HTTP only on loopback.")],
    partner_key: Annotated[str, typer.Option(metavar="KEY", help="The partner's public key.")],
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trust these PEM certificates.")
    ] = None,
) -> None:
    """Name the partner aggregator. Its token is read from HUSHQL_PARTNER_TOKEN.

    \b
    Example:
      hushql round pair fleet http://127.0.0.1:8001 --partner-key KEY
    """
    from federated.pairing import Pairing

    token, key = os.environ.get("HUSHQL_PARTNER_TOKEN", "").strip(), partner_key.strip().lower()
    if not token:
        raise BadInput(
            "HUSHQL_PARTNER_TOKEN is not set.", "The partner's operator has it, in the file leader-token."
        )
    if not re.fullmatch("[0-9a-f]{64}", key):
        raise BadInput("The partner's key has 64 hexadecimal digits.", "`hushql partner serve` prints it.")
    trusted = str(ca_file.resolve()) if ca_file else None
    with open_leader(home) as leader:
        leader.pair(Pairing(url=url, token=token, public_key=key, ca_file=trusted))
    tell(f"Paired with {url}.")


@app.command("open")
def open_round(
    home: HomeArgument,
    rollup: Annotated[str, typer.Argument(metavar="ROLLUP", help="The policy's rollup that holds the SQL.")],
    period: Annotated[
        date | None, date_option("--period", "A day of the chunk, if the table has time.")
    ] = None,
    epsilon: Annotated[
        Decimal | None, epsilon_option("--epsilon", "Default: the policy's seal.epsilon.")
    ] = None,
    noise: Annotated[
        Noise, typer.Option(help="Who adds it: both aggregators, devices, or queries.")
    ] = "distributed",
    min_batch: Annotated[
        int, typer.Option(metavar="N", min=1, help="With fewer reports, nothing is opened.")
    ] = 1000,
    max_reports: Annotated[int, typer.Option(metavar="N", min=1, help="It closes at so many.")] = 1_000_000,
    duration: Annotated[
        str, typer.Option(metavar="TIME", help="Such as 90s, 30m, 12h or 7d; for each stage.")
    ] = "1d",
    bins: Annotated[int, typer.Option(metavar="N", min=1, help="Of the histogram behind a quantile.")] = 100,
    length: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=255, help="The longest frequent string to look for, in bytes."),
    ] = 128,
    add: Annotated[
        bool, typer.Option("--add", help="Add to a chunk that has a round of this rollup.")
    ] = False,
) -> None:
    """Open a round, charge its epsilon at both aggregators, and print its id.

    `hushql serve` takes the reports, and closes the round at its deadline.

    \b
    Example:
      hushql round open fleet screen_time --period 2024-06-01 --epsilon 1 --duration 7d
    """
    from federated.design import Wishes
    from federated.leader import Leader
    from gateway.doors.rounds.accounts import RoundAccount
    from policy.rounds import DURATION_HINT, seconds_in

    if not (seconds := seconds_in(duration)):
        raise BadInput(f"{duration!r} is not a duration.", DURATION_HINT)
    wishes = Wishes(rollup, period, noise, epsilon, min_batch, max_reports, seconds, bins, length, add)
    with open_dataset(home) as dataset, Leader(dataset.home) as leader:
        status = leader.status(leader.open_round(wishes, RoundAccount(dataset.ledger, "the dataset's")))
    stages = f" This is stage {status['stage']} of a search for frequent strings." if status["stage"] else ""
    tell(f"Open until {status['deadline']}. A report takes {status['report_bytes']:,} bytes.{stages}")
    if noise == "local":
        tell("Under local noise a device sends one of its rows, picked at random, so counts are of devices.")
    show(status["round"])


@app.command("list")
def list_rounds(home: HomeArgument, output: ListingOption = Listing.table) -> None:
    """Show every round, with its exact counts of reports.

    \b
    Example:
      hushql round list fleet
    """
    with open_leader(home) as leader:
        statuses = [leader.status(each) for each in leader.register.latest()]
        waiting = leader.overdue()
    print_listing(output, statuses, _table(statuses))
    for wishes in waiting:
        tell(
            f"The round of {wishes.rollup} for {wishes.day} is due. `hushql serve` opens it, or logs why not."
        )


@app.command()
def watch(home: HomeArgument, name: RoundArgument, output: ListingOption = Listing.table) -> None:
    """Follow a round until it ends. The exit status is 2 if it fails.

    \b
    Example:
      hushql round watch fleet screen_time
    """
    with open_leader(home) as leader:
        series, shown = leader.register.find(name).series, ""
        while (status := leader.status(leader.register.find(series)))["state"] not in ("done", "failed"):
            stage = f", stage {status['stage']}" if status["stage"] else ""
            counts = ", ".join(f"{status[kind]} {kind}" for kind in ("reports", "accepted", "rejected"))
            line = f"{status['state']}{stage}: {counts}"
            if line != shown:
                tell(shown := line)
            time.sleep(_WATCH_SECONDS)
    _conclude(status, output)


@app.command()
def close(home: HomeArgument, name: RoundArgument, output: ListingOption = Listing.table) -> None:
    """Close a round before its deadline, and store its chunk. A search goes on to its next stage.

    \b
    Example:
      hushql round close fleet screen_time
    """
    with open_leader(home) as leader:
        current = leader.register.find(name)
        leader.close_round(current.id)
        _conclude(leader.status(leader.register.find(current.series)), output)


@app.command()
def cancel(home: HomeArgument, name: RoundArgument) -> None:
    """Give a round up, and delete its shares. Its epsilon stays spent.

    \b
    Example:
      hushql round cancel fleet screen_time
    """
    with open_leader(home) as leader:
        leader.cancel((current := leader.register.find(name)).id)
    tell(f"Cancelled {current.series}.")


def check_schedules_in(text: str, source: str) -> None:
    from policy.load import parse_policy

    if (policy := parse_policy(text, source)).rounds:
        from federated.schedule import check_schedules

        check_schedules(policy)


def open_leader(home: Path) -> "Leader":
    from federated.leader import Leader

    return Leader(open_home(home))


def _conclude(status: dict[str, Any], output: Listing) -> None:
    print_listing(output, status, _table([status]))
    if status["state"] == "failed":
        raise Refused(f"The round failed, and released nothing. {status['note']}")


def _table(statuses: list[dict[str, Any]]) -> str:
    return record_grid(_LISTED, [each | {"round": each["round"][:8]} for each in statuses])
