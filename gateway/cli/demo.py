"""Demos on made-up data."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.terminal.text import show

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
