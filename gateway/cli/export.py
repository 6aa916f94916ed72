"""`hushql export`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import HomeArgument
from gateway.text.tables import tell

app = typer.Typer()


@app.command()
def export(
    home: HomeArgument,
    rollup: Annotated[str, typer.Argument(metavar="ROLLUP", help="A rollup with `noise: seal`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The Parquet file to make.")],
) -> None:
    """Write a rollup's noisy cells to Parquet, to publish them.

    It costs nothing, as the seal has paid. Cells that are stored exact are never written.

    \b
    Example:
      hushql export shop sales --out sales.parquet
    """
    from chunks.store.home import Home
    from chunks.store.report import counted
    from chunks.upkeep.export import export_rollup

    done = export_rollup(Home.open(home), rollup, out)
    tell(f"Wrote {counted(done.cells, 'noisy cell')} from {counted(done.runs, 'run')} to {out}.")
    if done.exact_runs:
        tell(f"Warning: left out {counted(done.exact_runs, 'run')} in which the rollup was stored exact.")
