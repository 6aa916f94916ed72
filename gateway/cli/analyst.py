"""The owner's commands over analysts and their tokens."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.options import (
    HomeArgument,
    Listing,
    ListingOption,
    command_group,
    delta_option,
    epsilon_option,
    error_option,
    max_cost_option,
    open_home,
    open_ledger,
    print_listing,
)
from gateway.text.budgets import describe_defaults
from gateway.text.numbers import amount
from gateway.text.tables import grid, show, tell
from policy.calendar import parse_moment
from policy.errors import BadInput

if TYPE_CHECKING:
    from chunks.store.clock import Reading

app = command_group(
    "analyst",
    "Add, list and revoke analysts, and lift their waits.",
    "hushql analyst add shop marketing --epsilon 5",
)
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The analyst's name.")]


def _parse_expiry(text: str, time: "Reading") -> datetime:
    from chunks.store.clock import TRUST_HINT

    try:
        if span := re.fullmatch(r"([0-9]+)([dh])", text):
            if time.doubted:
                raise BadInput(f"{time.doubt} So {text} from now is no sure time.", TRUST_HINT)
            return time.now + timedelta(hours=int(span[1]) * (24 if span[2] == "d" else 1))
        when = parse_moment(text)
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "Write 90d, 12h, 2030-01-31 or 2030-01-31T18:00."
        raise BadInput(f"{text!r} is not a time at which a token can expire.", hint) from None


@app.command()
def add(
    home: HomeArgument,
    name: NameArgument,
    epsilon: Annotated[Decimal, epsilon_option("--epsilon", "What all their queries together may spend.")],
    delta: Annotated[
        Decimal | None, delta_option("--delta", "Default: their epsilon's share of the dataset's delta.")
    ] = None,
    expires: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="When the token ends: after 90d or 12h, or at a date or time in UTC. Default: never.",
        ),
    ] = None,
    max_cost: Annotated[
        Decimal | None,
        max_cost_option("--max-cost", "Their default for the most epsilon that one request is charged."),
    ] = None,
    error: Annotated[
        float | None, error_option("--error", "Their default for the relative error wanted: 0.05 or 5%.")
    ] = None,
) -> None:
    """Give an analyst a budget, and print their token.

    Only a hash of the token is kept, so it can't be shown again. --max-cost and --error are for tools
    that can't send their own: a request that does overrides them.

    \b
    Examples:
      export HUSHQL_TOKEN=$(hushql analyst add shop marketing --epsilon 5)
      hushql analyst add shop dashboard --epsilon 3 --max-cost 0.5 --error 10%
    """
    with open_ledger(opened := open_home(home)) as ledger:
        time = opened.time.record()
        end = None if expires is None else _parse_expiry(expires, time)
        show(ledger.add_analyst(name, epsilon, delta, expires=end, max_cost=max_cost, error=error))


@app.command("list")
def list_analysts(home: HomeArgument, output: ListingOption = Listing.table) -> None:
    """Show each analyst's budget and defaults, what they spent, and their failures of the last 24 hours.

    \b
    Example:
      hushql analyst list shop
    """
    with open_ledger(opened := open_home(home)) as ledger:
        allowed = opened.policy.limits.failures_per_day
        analysts = [each | ledger.failures.standing(each["name"], allowed) for each in ledger.analysts()]
    figures = [(part, name) for name in ("epsilon", "delta") for part in ("budget", "spent", "remaining")]
    header = [
        "name",
        "status",
        *(f"{name} {part}" for part, name in figures),
        "failures",
        "expires",
        "defaults",
    ]
    rows = [
        [
            each["name"],
            f"waits until {each['waits_until']}"
            if each["waits_until"] and each["status"] == "active"
            else each["status"],
            *(amount(each[part][name]) for part, name in figures),
            str(each["failures"]),
            each["expires"] or "never",
            describe_defaults(each["defaults"]) or "none",
        ]
        for each in analysts
    ]
    print_listing(output, analysts, grid(header, rows, right=range(2, len(header) - 2)))


@app.command()
def revoke(home: HomeArgument, name: NameArgument) -> None:
    """End an analyst's token at once, on a running server too.

    What they spent stays spent, and their failures still count, also if you add the name again.

    \b
    Example:
      hushql analyst revoke shop marketing
    """
    with open_ledger(open_home(home)) as ledger:
        ledger.revoke(name)
    tell(f"Revoked {name}.")


@app.command()
def lift(home: HomeArgument, name: NameArgument) -> None:
    """End an analyst's wait after too many failures, on a running server too.

    Whether a query fails can reveal a person, so first read theirs: `hushql log HOME --analyst NAME`.

    \b
    Example:
      hushql analyst lift shop marketing
    """
    with open_ledger(open_home(home)) as ledger:
        lifted = ledger.lift(name)
    tell(
        f"Lifted {lifted:,} of {name}'s failures. None counts now."
        if lifted
        else f"{name} has no failures to lift."
    )
