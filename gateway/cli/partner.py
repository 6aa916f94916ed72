"""The commands of whoever runs the partner aggregator."""

from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import (
    BehindProxyOption,
    Listing,
    ListingOption,
    command_group,
    epsilon_option,
    print_listing,
)
from gateway.text.tables import record_grid
from policy.calendar import Grain
from policy.errors import BadInput

app = command_group(
    "partner",
    "Run the second aggregator of federated rounds, for someone else's gateway.",
    "hushql partner serve partner --epsilon 10",
)
PartnerHome = Annotated[Path, typer.Argument(metavar="HOME", help="The partner's own folder.")]


@app.command()
def serve(
    home: PartnerHome,
    epsilon: Annotated[Decimal, epsilon_option("--epsilon", "What all rounds together may spend.")],
    renew: Annotated[
        Grain | None, typer.Option(help="Allow --epsilon anew in each such period, in UTC.")
    ] = None,
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", help="The port; 0 picks a free one.")] = 8001,
    min_batch: Annotated[
        int, typer.Option(metavar="N", min=1, help="Refuse rounds with a smaller one.")
    ] = 1000,
    allow_exact: Annotated[
        bool, typer.Option("--allow-exact", help="Agree to rounds without noise.")
    ] = False,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM certificate, for HTTPS.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its PEM private key.")] = None,
    behind_proxy: BehindProxyOption = False,
) -> None:
    """Answer the leader until Ctrl-C or SIGTERM. The first start makes HOME, a key and the leader's token.

    \b
    Example:
      hushql partner serve partner --epsilon 10 --renew month --port 8001
    """
    from gateway.doors.rounds.partner_service import serve_partner

    serve_partner(
        home, host, port, epsilon=epsilon, renew=renew, min_batch=min_batch, allow_exact=allow_exact,
        tls_cert=tls_cert, tls_key=tls_key, behind_proxy=behind_proxy,
    )  # fmt: skip


@app.command()
def status(home: PartnerHome, output: ListingOption = Listing.table) -> None:
    """Show the partner's public key, and the rounds that it has agreed to.

    \b
    Example:
      hushql partner status partner
    """
    from federated.partner import REGISTER, Partner

    if not (home / REGISTER).is_file():
        raise BadInput(f"{home} is not a partner's HOME.", "`hushql partner serve` makes one.")
    with closing(Partner(home)) as own:
        key, rounds = own.public_key, own.rounds()
    table = record_grid(("round", "table", "noise", "epsilon", "state", "accepted"), rounds)
    print_listing(output, {"public_key": key, "rounds": rounds}, f"Public key: {key}\n\n{table}")
