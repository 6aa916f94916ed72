"""The owner's commands over the data: init, ingest, seal and erase."""

import shlex
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import HomeArgument, date_option
from gateway.terminal.text import read_text, show, tell
from policy.errors import BadInput

app = typer.Typer()


@app.command()
def init(
    home: HomeArgument,
    policy: Annotated[Path, typer.Option(metavar="FILE", help="The policy, in YAML.")],
) -> None:
    """Make a new dataset from a policy.

    \b
    Example:
      hushql init shop --policy examples/shop.yaml
    """
    from chunks.home import Home
    from policy.load import parse_policy

    text = read_text(policy)
    tables = parse_policy(text, source=str(policy)).tables  # Here, errors can name the owner's file.
    Home.create(home, text)
    sources = [f"{table}=FILE" for table in tables]
    tell(f"Made {home}. Next: {shlex.join(['hushql', 'ingest', str(home), *sources])}")


@app.command()
def ingest(
    home: HomeArgument,
    sources: Annotated[
        list[str], typer.Argument(metavar="TABLE=FILE...", help="FILE may be a glob or a folder.")
    ],
    first: Annotated[date | None, date_option("--from", "The first day that the batch covers.")] = None,
    last: Annotated[date | None, date_option("--to", "The last day that the batch covers.")] = None,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Leave out rows that can't be read, and count them.")
    ] = False,
) -> None:
    """Load files as one batch, and seal what is due.

    The batch goes in whole or not at all. A file seen before is skipped, and your files are left
    alone. A table's first batch may leave out --from and --to, and then covers the policy's range.

    \b
    Examples:
      hushql ingest shop customers=customers.csv orders=orders.csv
      hushql ingest shop 'orders=march/*.parquet' --from 2025-03-01 --to 2025-03-31
    """
    pairs = [_table_and_file(source) for source in sources]

    from chunks import ingest as batches
    from chunks.home import Home
    from gateway.terminal.progress import progress_line

    with progress_line("Reading") as progress:
        report = batches.ingest(
            Home.open(home), pairs, first=first, last=last, skip_bad_rows=skip_bad_rows, progress=progress
        )
    _print_report(report.lines())


def _table_and_file(source: str) -> tuple[str, str]:
    table, _, pattern = source.partition("=")
    if not table or not pattern:
        raise BadInput(f"{source!r} is not TABLE=FILE.", "Name the policy's table first: orders=orders.csv.")
    return table, pattern


@app.command()
def seal(
    home: HomeArgument,
    before: Annotated[
        date | None, date_option("--before", "Seal all chunks that end before this day, due or not.")
    ] = None,
) -> None:
    """Reduce chunks to their rollups, and delete their rows.

    Without --before, it seals the chunks whose keep_rows has run out. A seal can't be undone.

    \b
    Example:
      hushql seal shop --before 2025-01-01
    """
    from chunks import seal as sealing
    from chunks.home import Home
    from gateway.terminal.progress import progress_line

    with progress_line("Sealing"):
        report = sealing.seal(Home.open(home), before=before)
    _print_report(report.lines())


@app.command()
def erase(
    home: HomeArgument,
    person: Annotated[str, typer.Argument(metavar="ID", help="The person's value in the unit column.")],
) -> None:
    """Delete one person's rows from the open chunks.

    Sealed chunks hold no rows, and stay as they are.

    \b
    Example:
      hushql erase shop C00017
    """
    from chunks import erase as erasure
    from chunks.home import Home

    _print_report(erasure.erase(Home.open(home), person).lines())


def _print_report(lines: list[str]) -> None:
    for line in lines:
        (tell if line.startswith("Warning:") else show)(line)
