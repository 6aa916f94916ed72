"""The serve command."""

import contextlib
from typing import Annotated

import typer

from gateway.cli.options import HomeArgument

app = typer.Typer()


@app.command()
def serve(
    home: HomeArgument,
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", envvar="HUSHQL_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="P", envvar="HUSHQL_PORT", min=0, max=65535, help="The port for HTTP.")
    ] = 8000,
) -> None:
    """Answer analysts over HTTP, and seal chunks as they fall due.

    It runs until Ctrl-C or SIGTERM. It speaks plain HTTP, so put a TLS proxy in front of it before
    tokens cross a network.

    \b
    Example:
      hushql serve shop --port 8000
    """
    from gateway import server

    with contextlib.suppress(KeyboardInterrupt):  # The usual way to stop a server is no failure.
        server.serve(home, host, port)
