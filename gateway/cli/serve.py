"""The serve command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.engines import EngineName, EngineOption, MasterOption, spark_master
from gateway.cli.options import BehindProxyOption, HomeArgument

app = typer.Typer()


class LogStyle(StrEnum):
    text = "text"
    json = "json"


@app.command()
def serve(
    home: HomeArgument,
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", envvar="HUSHQL_HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="P", envvar="HUSHQL_PORT", help="The port; 0 picks a free one.")
    ] = 8000,
    pg_port: Annotated[
        int | None,
        typer.Option(
            metavar="P", envvar="HUSHQL_PG_PORT", help="Also serve the PostgreSQL protocol, on this port."
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", envvar="HUSHQL_TLS_CERT", help="A PEM certificate, for TLS on both ports."
        ),
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar="HUSHQL_TLS_KEY", help="Its PEM private key.")
    ] = None,
    behind_proxy: BehindProxyOption = False,
    log_format: Annotated[
        LogStyle, typer.Option(envvar="HUSHQL_LOG_FORMAT", help="json also logs a line for each query.")
    ] = LogStyle.text,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            metavar="P", envvar="HUSHQL_METRICS_PORT", help="Serve Prometheus metrics, on this port."
        ),
    ] = None,
    metrics_host: Annotated[
        str,
        typer.Option(metavar="HOST", envvar="HUSHQL_METRICS_HOST", help="Their address. They need no token."),
    ] = "127.0.0.1",
    engine: EngineOption = EngineName.duckdb,
    master: MasterOption = None,
) -> None:
    """Answer analysts over HTTP, and seal chunks as they fall due.

    It runs until Ctrl-C or SIGTERM. Beyond loopback it needs a certificate, or --behind-proxy and a
    TLS proxy in front of each port.

    \b
    Example:
      hushql serve shop --port 8000 --pg-port 5433
    """
    from gateway.doors import server

    server.serve(
        home,
        host,
        port,
        pg_port=pg_port,
        tls_cert=tls_cert,
        tls_key=tls_key,
        behind_proxy=behind_proxy,
        spark=spark_master(engine, master),
        metrics=None if metrics_port is None else (metrics_host, metrics_port),
        json_logs=log_format is LogStyle.json,
    )
