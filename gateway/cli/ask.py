"""Commands that ask a TARGET: query, shell and budget."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gateway.cli.engines import EngineName, EngineOption, MasterOption, spark_master
from gateway.cli.options import (
    AllowHttpOption,
    DialectOption,
    ErrorOption,
    FormatOption,
    IntervalsOption,
    Listing,
    ListingOption,
    MaxCostOption,
    QueryDelta,
    QueryEpsilon,
    TargetArgument,
    open_home,
    open_ledger,
    print_listing,
)
from gateway.doors.terminal.answers import Format, print_answer
from gateway.doors.terminal.arguments import parse_param
from gateway.doors.terminal.target import is_url, open_target
from gateway.text.budgets import budget_table
from gateway.text.tables import read_text
from policy.errors import BadInput

app = typer.Typer()

WeightsOption = Annotated[
    str | None,
    typer.Option("--weights", metavar="NAME", help="Answer about everyone, with these opt-in weights."),
]
GammaOption = Annotated[
    float | None,
    typer.Option(
        "--gamma", metavar="G", help="With weights: how far hidden traits may move the odds of opting in."
    ),
]
ApproximateOption = Annotated[
    bool, typer.Option("--approximate", help="Model a breakdown that no single rollup covers.")
]
Mechanism = Literal["auto", "laplace", "gaussian"]


@app.command()
def query(
    target: TargetArgument,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One query, or - to read it from stdin.")],
    epsilon: QueryEpsilon = None,
    delta: QueryDelta = None,
    max_cost: MaxCostOption = None,
    error: ErrorOption = None,
    mechanism: Annotated[Mechanism, typer.Option(help="The noise; auto takes the smaller.")] = "auto",
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE",
            help='The value of the next ?. A JSON number, true, false, null or "text"; else text as typed.',
        ),
    ] = None,
    dialect: DialectOption = None,
    weights: WeightsOption = None,
    gamma: GammaOption = None,
    approximate: ApproximateOption = False,
    output: FormatOption = Format.table,
    intervals: IntervalsOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan and the cost, for free.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Buy a new answer even if one is stored.")] = False,
    engine: EngineOption = EngineName.duckdb,
    master: MasterOption = None,
    allow_http: AllowHttpOption = False,
) -> None:
    """Answer one SQL query privately.

    A table shows each noisy number ± the longer side of its 95% interval. In CSV, text that a
    spreadsheet would run as a formula gets a leading apostrophe. JSON has every value unchanged.

    \b
    Examples:
      hushql query shop "SELECT channel, AVG(amount) FROM orders GROUP BY 1" --epsilon 0.5
      hushql query shop "SELECT COUNT(*) FROM orders WHERE channel = ?" --param web
      hushql query shop "SELECT channel, COUNT(*) FROM orders GROUP BY 1" --error 5%
      hushql query http://127.0.0.1:8000 - --format csv < report.sql
    """
    if gamma is not None and weights is None:
        raise BadInput("--gamma applies only to weighted answers.", "Add --weights NAME.")
    text = read_text("-") if sql == "-" else sql
    with open_target(target, allow_http=allow_http, spark=spark_master(engine, master)) as source:
        answer = source.query(
            text,
            params=[parse_param(value) for value in param or ()],
            epsilon=epsilon,
            delta=delta,
            max_cost=max_cost,
            error=error,
            mechanism=mechanism,
            dialect=dialect,
            dry_run=dry_run,
            fresh=fresh,
            weights=weights,
            gamma=gamma,
            approximate=approximate,
        )
    print_answer(answer, output, intervals)


@app.command()
def shell(
    target: TargetArgument,
    file: Annotated[
        str | None, typer.Option("--file", "-f", metavar="FILE", help="Run this script and leave.")
    ] = None,
    epsilon: QueryEpsilon = None,
    delta: QueryDelta = None,
    max_cost: MaxCostOption = None,
    error: ErrorOption = None,
    dialect: DialectOption = None,
    weights: WeightsOption = None,
    gamma: GammaOption = None,
    approximate: ApproximateOption = False,
    output: FormatOption = Format.table,
    intervals: IntervalsOption = False,
    stop_on_error: Annotated[
        bool, typer.Option("--stop-on-error", help="End a script at its first error.")
    ] = False,
    allow_http: AllowHttpOption = False,
) -> None:
    """Ask queries at a prompt, or run a script.

    End SQL with a semicolon; \\? lists the shell's commands. A script, from --file or a pipe, goes on
    after an error, and exits with the highest status of its statements.

    \b
    Examples:
      hushql shell shop
      hushql shell http://127.0.0.1:8000 --format csv < report.sql
    """
    from gateway.doors.shell import Settings, run_shell

    settings = Settings(
        epsilon,
        delta,
        dialect,
        output,
        intervals,
        stop_on_error,
        weights,
        gamma,
        max_cost,
        error,
        approximate,
    )
    raise typer.Exit(run_shell(target, settings, file, allow_http))


@app.command()
def budget(
    target: TargetArgument, output: ListingOption = Listing.table, allow_http: AllowHttpOption = False
) -> None:
    """Show what is spent, what remains, and what reuse has saved.

    An analyst sees their own budget and defaults. The owner sees the dataset's, what the seals spent
    beside it, the total of both, and everyone's savings.

    \b
    Example:
      hushql budget shop --format json
    """
    if is_url(target):
        with open_target(target, allow_http=allow_http) as source:
            found = source.budget()
    else:  # It needs no engine, which is slow to import.
        from gateway.owner.budget import budget_of

        with open_ledger(home := open_home(Path(target))) as ledger:
            found = budget_of(home, ledger)
    print_listing(output, found, budget_table(found))
