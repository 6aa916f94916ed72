"""What commands share: arguments and options, opening HOME, and printing a listing."""

from collections.abc import Callable
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.doors.terminal.answers import Format, print_json
from gateway.doors.terminal.arguments import parse_date, parse_delta, parse_epsilon
from gateway.doors.terminal.target import is_url
from gateway.text.needs import parse_error, parse_max_cost
from gateway.text.tables import show
from policy.errors import BadInput

if TYPE_CHECKING:
    from chunks.store.home import Home
    from gateway.dataset import Dataset
    from gateway.ledger import Ledger


class Listing(StrEnum):
    table = "table"
    json = "json"


def print_listing(output: Listing, as_json: object, as_text: str) -> None:
    if output is Listing.json:
        print_json(as_json)
    else:
        show(as_text)


def command_group(name: str, summary: str, *examples: str) -> typer.Typer:
    return typer.Typer(name=name, help=f"{summary}\n\n\b\nExample:\n  " + "\n  ".join(examples))


def open_home(path: Path | str) -> "Home":
    from chunks.store.home import Home

    return Home.open(path)


def open_dataset(path: Path) -> "Dataset":
    from gateway.dataset import Dataset

    return Dataset.open(path)


def open_ledger(home: "Home") -> "Ledger":
    from gateway.ledger import Ledger

    return Ledger.of(home)


def _parse_home(text: str) -> Path:
    if is_url(text) or not text:
        raise BadInput(f"This command needs a folder as HOME, not {text!r}.", "Run it where the data is.")
    return Path(text)


def _parsed(parser: Callable[[str], object], metavar: str) -> Callable[[str, str], Any]:
    return lambda flag, meaning: typer.Option(flag, parser=parser, metavar=metavar, help=meaning)


date_option = _parsed(parse_date, "DATE")
epsilon_option = _parsed(parse_epsilon, "E")
delta_option = _parsed(parse_delta, "D")
max_cost_option = _parsed(parse_max_cost, "E")
error_option = _parsed(parse_error, "R")

HomeArgument = Annotated[
    Path, typer.Argument(metavar="HOME", parser=_parse_home, help="The dataset's folder.")
]
TargetArgument = Annotated[
    str, typer.Argument(metavar="TARGET", help="A HOME, or a URL with the token in HUSHQL_TOKEN.")
]
AllowHttpOption = Annotated[
    bool,
    typer.Option(
        "--allow-http",
        envvar="HUSHQL_ALLOW_HTTP",
        help="Send the token over plain HTTP, beyond loopback too.",
    ),
]
BehindProxyOption = Annotated[
    bool,
    typer.Option(
        "--behind-proxy",
        envvar="HUSHQL_BEHIND_PROXY",
        help="Listen beyond loopback without TLS, because a proxy adds it and nothing else can connect.",
    ),
]
QueryEpsilon = Annotated[
    Decimal | None, epsilon_option("--epsilon", "What a whole query spends. Default: the policy's.")
]
QueryDelta = Annotated[
    Decimal | None, delta_option("--delta", "Charged only when a query needs it. Default: the policy's.")
]
MaxCostOption = Annotated[
    Decimal | None,
    max_cost_option("--max-cost", "Never charge more epsilon than this. With 0, use only what is paid for."),
]
ErrorOption = Annotated[
    float | None,
    error_option("--error", "Spend the least, up to --epsilon, for this relative error: 0.05 or 5%."),
]
DialectOption = Annotated[
    str | None,
    typer.Option("--dialect", metavar="NAME", help="The SQL's dialect, such as postgres. Default: duckdb."),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print answers.")]
ListingOption = Annotated[Listing, typer.Option("--format", help="How to print it.")]
IntervalsOption = Annotated[
    bool,
    typer.Option(
        "--intervals", help="Give both ends of each 95% interval: in CSV, as NAME_low and NAME_high."
    ),
]
