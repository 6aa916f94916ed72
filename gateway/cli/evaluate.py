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
    score: Annotated[str, typer.Option(metavar="COL", help="The score, from 0 to 1.")] = "score",
    label: Annotated[str, typer.Option(metavar="COL", help="The truth: a boolean, or 0 and 1.")] = "label",
    bins: Annotated[int, typer.Option(metavar="N", help="Score bins of equal width.")] = 20,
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
    """A classifier's AUC, ROC curve, calibration, precision, recall and accuracy, from one query.

    \b
    Example:
      hushql evaluate fleet predictions --score score --label label --plot curves.png
    """
    from gateway.doors.classifiers.display import describe, plotter
    from gateway.doors.classifiers.histogram import Scores, evaluate_answer

    try:
        inner = tuple(float(edge) for edge in edges.split(",")) if edges else ()
    except ValueError:
        raise BadInput(f"{edges!r} is not a list of numbers.", "For example: 0.1,0.5,0.9") from None
    scores = Scores(table, score, label, bins, inner)
    if rollup:
        show(scores.rollup_sql())
        return
    draw = plotter(plot) if plot else None
    with open_target(target, allow_http=allow_http) as asked:
        answer = asked.query(scores.query_sql(where), epsilon=epsilon)
    found = evaluate_answer(scores, answer)
    if output is Listing.json:
        print_json(asdict(found) | {name: answer[name] for name in ("cost", "remaining", "notes")})
    else:
        show(describe(found))
        print_notes(answer["notes"])
        tell(f"It cost epsilon {answer['cost']['epsilon']:g}.")
    if draw:
        draw(found)
