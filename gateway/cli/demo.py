"""Demos on made-up data."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import Listing, ListingOption, print_listing
from gateway.text.tables import grid, show

app = typer.Typer(name="demo")


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the sealed dataset here, to query it after.")
    ] = None,
) -> None:
    """Seal a made-up shop's data, and query it.

    \b
    Example:
      hushql demo --keep shop
    """
    if context.invoked_subcommand is None:
        from gateway.demo.tour import run_tour

        run_tour(keep)


@app.command()
def files(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write the shop's policy and CSV files, to try init and ingest.

    \b
    Example:
      hushql demo files data
    """
    from gateway.demo.shop import write_shop

    show("\n".join(map(str, write_shop(folder).paths())))


@app.command()
def federated(
    devices: Annotated[
        int, typer.Option(metavar="N", min=200, max=1_000_000, help="How many devices.")
    ] = 20_000,
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep both aggregators' folders here.")
    ] = None,
    output: ListingOption = Listing.table,
) -> None:
    """Evaluate a classifier on made-up devices, through two aggregators on loopback.

    A tenth of the devices drop out, and a hundredth cheat.

    \b
    Example:
      hushql demo federated --devices 20000 --format json
    """
    from gateway.demo.federated import run_demo

    figures = run_demo(devices, keep)
    rows = [[name, f"{value:,.6g}"] for name, value in figures.items() if isinstance(value, int | float)]
    print_listing(output, figures, grid(("figure", "value"), rows, right=(1,)))
