"""The evaluate command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import AllowHttpOption, Listing, ListingOption, QueryEpsilon, TargetArgument
from gateway.doors.terminal.answers import print_json, print_notes
from gateway.doors.terminal.target import open_target
from gateway.text.tables import show, tell
from policy.errors import BadInput

app = typer.Typer()


@app.command()
def evaluate(
    target: TargetArgument,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="On the server, or collected by a round.")],
    score: Annotated[str, typer.Option(metavar="COL", help="The score: higher for a positive.")] = "score",
    label: Annotated[str, typer.Option(metavar="COL", help="The truth: a boolean, or 0 and 1.")] = "label",
    bins: Annotated[
        int | None, typer.Option(metavar="N", help="Bins of equal width from 0 to 1. Default: by quantiles.")
    ] = None,
    edges: Annotated[str | None, typer.Option(metavar="A,B,...", help="Other edges between bins.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Only the rows where this holds.")] = None,
    epsilon: QueryEpsilon = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the curves: PNG, SVG or PDF.")
    ] = None,
    rollup: Annotated[bool, typer.Option("--rollup", help="Only print the rollup that this needs.")] = False,
    output: ListingOption = Listing.table,
    allow_http: AllowHttpOption = False,
) -> None:
    """A classifier's AUC, ROC curve, calibration, precision, recall and accuracy.

    \b
    Example:
      hushql evaluate fleet predictions --score score --label label --plot curves.png
    """
    from gateway.doors.classifiers.asking import Asker, bill_of
    from gateway.doors.classifiers.display import describe, plotter
    from gateway.doors.classifiers.histogram import Bins, Scores

    try:
        inner = tuple(float(edge) for edge in edges.split(",")) if edges else ()
    except ValueError:
        raise BadInput(f"{edges!r} is not a list of numbers.", "For example: 0.1,0.5,0.9") from None
    scores = Scores(table, score, label, where)
    chosen = [Bins.between(scores.score, inner)] if inner else []
    if bins is not None and not inner:
        chosen = [Bins.equal(scores.score, bins), Bins.as_first_stored(scores.score, bins)]
    if rollup:
        show(scores.rollup_sql(chosen[0] if chosen else Bins.by_odds(scores.score)))
        return
    draw = plotter(plot) if plot else None
    with open_target(target, allow_http=allow_http) as asked:
        asker = Asker(asked.query, scores, epsilon)
        found = asker.with_bins(chosen) if chosen else asker.by_quantiles()
    bill, notes = bill_of(asker.answers), asker.answers[-1]["notes"]
    if output is Listing.json:
        print_json(asdict(found) | bill | {"notes": notes})
    else:
        show(describe(found))
        print_notes(notes)
        tell(f"It cost epsilon {bill['cost']['epsilon']:g}.")
    if draw:
        draw(found)
