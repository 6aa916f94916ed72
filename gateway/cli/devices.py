"""The owner's commands over devices and their tokens."""

from typing import Annotated

import typer

from gateway.cli.options import HomeArgument, command_group
from gateway.cli.rounds import open_leader
from gateway.text.tables import show, tell

app = command_group(
    "device",
    "Enrol and revoke the devices that report in federated rounds.",
    "hushql device enrol fleet --count 5000",
)


@app.command()
def enrol(
    home: HomeArgument, count: Annotated[int, typer.Option(metavar="N", help="How many devices.")] = 1
) -> None:
    """Print a number and a token for each new device, one device a line.

    Only a hash of each token is kept, so it can't be shown again.

    \b
    Example:
      hushql device enrol fleet --count 5000
    """
    with open_leader(home) as leader:
        show("\n".join(f"{number} {token}" for number, token in leader.devices.enrol(count)))


@app.command()
def revoke(
    home: HomeArgument, number: Annotated[int, typer.Argument(metavar="NUMBER", help="As printed by enrol.")]
) -> None:
    """End a device's token at once. Reports that it has sent still count.

    \b
    Example:
      hushql device revoke fleet 17
    """
    with open_leader(home) as leader:
        leader.devices.revoke(number)
    tell(f"Revoked device {number}.")
