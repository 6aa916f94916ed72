"""`hushql weights`: fit opt-in weights, and report on them."""

from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli.options import (
    HomeArgument,
    Listing,
    ListingOption,
    command_group,
    date_option,
    epsilon_option,
    open_dataset,
)
from gateway.doors.terminal.answers import print_json
from gateway.text.periods import parse_period
from gateway.text.tables import grid, show, tell, visible
from policy.errors import BadInput

app = command_group(
    "weights",
    "Reweight opt-in data to answer about everyone.",
    "hushql weights fit survey everyone --epsilon 1",
)

Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="One of the policy's `weights`. A report takes NAME@VERSION too."),
]
Epsilon = Annotated[Decimal | None, epsilon_option("--epsilon", "What the counts cost. Default: a query's.")]
First = Annotated[date | None, date_option("--from", "The first day to count.")]
Last = Annotated[date | None, date_option("--to", "The last day to count.")]
Period = Annotated[
    str | None,
    typer.Option("--period", metavar="PERIOD", help="For --from and --to: 2024-07, 2024-Q3 or 2024."),
]
_CELLS_LISTED = 10


@app.command()
def fit(
    home: HomeArgument,
    name: Name,
    epsilon: Epsilon = None,
    period: Period = None,
    first: First = None,
    last: Last = None,
    output: ListingOption = Listing.table,
) -> None:
    """Fit a new version of the weights.

    The noisy counts of those who opted in are charged like a query. A fit weights only the time that it
    counted. If the population has periods, each that lacks a fit gets one, and they share the epsilon.

    \b
    Examples:
      hushql weights fit telco everyone --epsilon 1
      hushql weights fit telco everyone --period 2024-07
    """
    from gateway.answering.weights.report import report_of
    from gateway.owner.weights import Counting, fit_periods

    with open_dataset(home) as dataset:
        fits = fit_periods(dataset, name, Counting(epsilon, *_days(period, first, last)))
    *earlier, latest = (report_of(each, None) for each in fits)
    if output is Listing.json:
        print_json(latest | {"earlier": earlier})
        return
    for each in (*earlier, latest):
        _print(each, output)


def _days(period: str | None, first: date | None, last: date | None) -> tuple[date | None, date | None]:
    if period and (first or last):
        raise BadInput("--period takes the place of --from and --to.", "Keep one or the other.")
    return parse_period(period) if period else (first, last)


@app.command()
def report(
    home: HomeArgument,
    name: Name,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw balance and overlap.")] = None,
    drift: Annotated[bool, typer.Option("--drift", help="Pay for new counts, and test the weights.")] = False,
    epsilon: Epsilon = None,
    period: Period = None,
    first: First = None,
    last: Last = None,
    output: ListingOption = Listing.table,
) -> None:
    """Show effective sample size, overlap, balance and drift.

    It is free without --drift. Once a drift check asks for a refit, weighted answers say so too.

    \b
    Examples:
      hushql weights report telco everyone --plot weights.png
      hushql weights report telco everyone --drift --epsilon 0.5
    """
    from gateway.answering.weights.report import plot_report, report_of
    from gateway.answering.weights.store import load_drift, load_fit
    from gateway.owner.weights import Counting, check_drift

    if not drift and (epsilon or period or first or last):
        raise BadInput("--epsilon and the dates are for new counts.", "Add --drift, or leave them out.")
    with open_dataset(home) as dataset:
        fitted = load_fit(dataset.home, dataset.home.policy, name)
        if drift:
            check_drift(dataset, fitted, Counting(epsilon, *_days(period, first, last)))
        found = report_of(fitted, load_drift(dataset.home, fitted))
    _print(found, output)
    if plot:
        plot_report(plot, fitted, found)


def _print(found: dict[str, Any], output: Listing) -> None:
    if output is Listing.json:
        print_json(found)
        return
    weights, thin, drift = found["weights"], found["thin_cells"], found["drift"]
    lines = [
        f"{found['name']}, version {found['version']}: {_counted(found)}.",
        f"About {found['opted_in']:,.0f} of {found['population']:,.0f} people opted in; "
        f"the effective sample size is {found['effective_size']:,.0f}.",
        f"Weights run from {weights['least']:.3g} to {weights['most']:.4g}; "
        f"trimming took {weights['trimmed']:.1%} of their total.",
        f"Overlap: {len(thin):,} of {found['cells']:,} cells have too few to tell from noise.",
        *(f"  {cell}" for cell in thin[:_CELLS_LISTED]),
        "Imbalance: {before:.3f} before, {after:.3f} after.".format(**found["imbalance"]),
    ]
    if found["margins_only"]:
        lines.append("A fit to margins balances them by construction, so that proves nothing.")
    if drift:
        verdict = "Refit" if drift["refit"] else "No need to refit"
        lines.append(
            f"Drift, {_counted(drift)}: imbalance {drift['imbalance']:.3f}, weighted size "
            f"{drift['size_ratio']:.1%} of the population. {verdict}."
        )
    show("\n".join([*map(visible, lines), ""]))
    columns = ["before", "after", *["latest"] * bool(drift)]
    rows = [[row["feature"], row["level"], *(f"{row[c]:.3f}" for c in columns)] for row in found["balance"]]
    show(grid(["feature", "level", *columns], rows, {2, 3, 4}))
    for warning in found["warnings"]:
        tell(warning)


def _counted(census: dict[str, Any]) -> str:
    period = "".join(f" {end} {census[end]}" for end in ("from", "to") if census[end])
    return f"counted{period} on {census['counted'][:10]} for epsilon {census['epsilon']:g}"
