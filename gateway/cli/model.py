"""`hushql model`: fit, predict, sql, vote, evaluate, curve, register and watch."""

import os
import re
import sys
from dataclasses import asdict
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gateway.cli.ask import Mechanism
from gateway.cli.options import (
    AllowHttpOption,
    HomeArgument,
    Listing,
    ListingOption,
    MaxCostOption,
    TargetArgument,
    command_group,
    date_option,
    delta_option,
    epsilon_option,
    open_home,
    print_listing,
)
from gateway.doors.terminal.answers import Json, print_csv, print_notes
from gateway.doors.terminal.target import is_url, open_target
from gateway.text.numbers import spend
from gateway.text.tables import grid, show, tell
from hushql import load_model
from policy.errors import BadInput, Refused, did_you_mean

if TYPE_CHECKING:
    from hushql.models.model import Model

app = command_group(
    "model",
    "Train on sealed and open chunks, and predict.",
    "hushql model fit telco churn --out private.json",
)


Method = Literal["pooled", "vote", "average", "regression"]
Name = Annotated[str, typer.Argument(metavar="NAME", help="A model of the policy.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL_FILE", help="Written by `hushql model fit`.")]
DataFile = Annotated[Path, typer.Argument(metavar="DATA_FILE", help="Rows with the table's own columns.")]
First = Annotated[date | None, date_option("--from", "The first day of the first chunk to use.")]
Last = Annotated[date | None, date_option("--to", "The last day of the last chunk to use.")]
Epsilon = Annotated[
    Decimal | None, epsilon_option("--epsilon", "What it spends in all. Default: the policy's.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the cost, for free.")]
Mean = Annotated[
    bool, typer.Option("--mean", help="For an exact fit on logarithms: means, not typical values.")
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Buy new noise even if an answer is stored.")]


@app.command()
def fit(
    target: TargetArgument,
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write the model.")] = None,
    epsilon: Epsilon = None,
    delta: Annotated[Decimal | None, delta_option("--delta", "Charged only with Gaussian noise.")] = None,
    max_cost: MaxCostOption = None,
    mechanism: Annotated[Mechanism | None, typer.Option(help="The noise; by default the smaller.")] = None,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Use this feature; repeat it. Default: all.")
    ] = None,
    first: First = None,
    last: Last = None,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    exact: Annotated[bool, typer.Option("--exact", help="No noise and no charge. The owner only.")] = False,
    method: Annotated[Method | None, typer.Option(help="With --exact. Default: pooled.")] = None,
    ridge: Annotated[float | None, typer.Option(metavar="R", help="With --exact: the penalty.")] = None,
    chunks: Annotated[
        str | None, typer.Option(metavar="A-B", help="With --exact: these chunks of a table without time.")
    ] = None,
    allow_http: AllowHttpOption = False,
) -> None:
    """Fit a model, write it as JSON, and print its coefficients.

    The model is private and is charged to your budget. With --exact it is as sensitive as the rows were.

    \b
    Examples:
      hushql model fit telco churn --out private.json --epsilon 1
      hushql model fit telco churn --out exact.json --exact --method vote
    """
    private_only = {
        "--epsilon": epsilon,
        "--delta": delta,
        "--max-cost": max_cost,
        "--mechanism": mechanism,
        "--fresh": fresh or None,
        "--dry-run": dry_run or None,
    }
    exact_only = {"--method": method, "--ridge": ridge, "--chunks": chunks}
    for flag, value in (private_only if exact else exact_only).items():
        if value is not None:
            raise BadInput(f"{flag} {'does not go with' if exact else 'needs'} --exact.", "Leave it out.")
    if not dry_run:
        _check_writable(out)

    from hushql.models.model import Model

    if exact:
        if is_url(target):
            raise Refused("Only the owner may fit an exact model, on HOME itself.", "Leave out --exact.")
        from gateway.owner.exact_models import exact_summaries
        from learning.exact import fit_exact

        chosen, summaries = exact_summaries(open_home(target), name, first, last, _slices(chunks))
        plan = chosen.plan
        print_notes(chosen.notes)
        how = method or "pooled"
        model = Model(fit_exact(plan.name, plan.design, summaries, how, features=feature, ridge=ridge))
        rows = sum(summary.rows for summary in summaries)
        print_notes(model.file.notes)
        _save(model, out)
        tell(
            f"Rows: {rows:,.0f}. Chunks: {len(summaries):,}. This model has no noise: guard it like the rows."
        )
        return
    with open_target(target, allow_http=allow_http) as source:
        reply = source.fit_model(
            name, epsilon=epsilon, delta=delta, max_cost=max_cost, mechanism=mechanism, features=feature,
            first=first, last=last, dry_run=dry_run, fresh=fresh,
        )  # fmt: skip
    if not dry_run:
        _save(Model.from_json(reply["model"]), out)
    _print_bill(reply)


def _check_writable(out: Path | None) -> None:
    if out is None:
        raise BadInput("The model needs a file to go to.", "Add --out FILE.")
    if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
        raise BadInput(f"Can't write {out}.", "Name a file in a folder that you may write to.")


def _slices(text: str | None) -> range | None:
    if text is None:
        return None
    ends = re.fullmatch(r"([1-9][0-9]{0,6})(?:-([0-9]{1,7}))?", text)
    if not ends or int(ends[2] or ends[1]) < int(ends[1]):
        raise BadInput(f"{text!r} is not a range of chunks.", "Write it as 1-10.")
    return range(int(ends[1]), int(ends[2] or ends[1]) + 1)


def _save(model: "Model", out: Path | None) -> None:
    assert out
    model.save(out)
    if rows := [each.model_dump() for each in model.file.coefficients]:
        keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
        cells = [[_spelled(row[key]) for key in keys] for row in rows]
        show(grid(keys, cells, right=[n for n, key in enumerate(keys) if key not in ("term", "outcome")]))
    tell(f"Wrote {out}.")


def _spelled(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else "" if cell is None else str(cell)


def _print_bill(reply: Json) -> None:
    print_notes(reply["notes"])
    cost = f"Cost: {spend(reply['cost'])} ({reply['mechanism']})." if reply["cost"]["epsilon"] else "Free."
    if reply.get("explain") is not None:
        show("\n".join(reply["explain"]))
        cost = f"Dry run, nothing spent. It would cost {spend(reply['cost'])}."
    tell(f"{'A stored answer, free.' if reply['cached'] else cost} Remaining: {spend(reply['remaining'])}.")


@app.command()
def predict(
    model_file: ModelFile,
    data_file: DataFile,
    mean: Mean = False,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="COL", help="Print this column first; repeat it.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Predict 1 from this probability on. Default: 0.5.")
    ] = None,
) -> None:
    """Predict each row of a file, with no server and at no cost.

    Prints CSV in the file's order. A classifier adds `probability`: that of 1 for a binomial model,
    else that of the predicted class. For a vote it is the share of the votes. A row with a level that
    the model has no term for gets no prediction.

    \b
    Example:
      hushql model predict private.json customers.csv --id customerID --threshold 0.1
    """
    from gateway.owner.model_predictions import predictions
    from hushql.models.strangers import Strangers

    strangers = Strangers()
    for rows in predictions(load_model(model_file), data_file, ids or [], mean, threshold, strangers):
        print_csv(rows)
    print_notes([f"{strangers} Those rows have no prediction."] if strangers else [])


@app.command()
def sql(
    model_file: ModelFile,
    mean: Mean = False,
    outcome: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="The probability of this multinomial class.")
    ] = None,
) -> None:
    """Print a DuckDB expression that scores a row as `predict` does.

    For a binomial model it is the probability of 1, and otherwise the prediction.

    \b
    Example:
      hushql model sql private.json
    """
    sys.stdout.write(load_model(model_file).sql(mean=mean, outcome=outcome) + "\n")


@app.command()
def vote(
    target: TargetArgument,
    name: Name,
    data_file: DataFile,
    epsilon: Epsilon = None,
    max_cost: MaxCostOption = None,
    first: First = None,
    last: Last = None,
    dry_run: DryRun = False,
    fresh: Fresh = False,
    allow_http: AllowHttpOption = False,
) -> None:
    """Predict a few rows by a noisy vote of the chunks' own classifiers.

    The rows share the epsilon equally. For more than a few, a private fit is far cheaper.

    \b
    Example:
      hushql model vote telco churn three-customers.csv --epsilon 3
    """
    from gateway.answering.quotes.model_request import MAX_VOTE_ROWS
    from gateway.owner.model_files import read_rows
    from hushql.models.format import Input

    with open_target(target, allow_http=allow_http) as source:
        models = {model["name"].lower(): model for model in source.schema().get("models", ())}
        if "inputs" not in models.get(name.lower(), ()):
            raise Refused(f"There is no model {name!r} to ask.", did_you_mean(name, models))
        inputs = {column: Input(**each) for column, each in models[name.lower()]["inputs"].items()}
        batches = read_rows(data_file, inputs)
        rows: list[dict[str, object]] = next(
            (batch.slice(0, MAX_VOTE_ROWS + 1).to_pylist() for batch in batches), []
        )
        reply = source.vote(
            name,
            rows,
            epsilon=epsilon,
            max_cost=max_cost,
            first=first,
            last=last,
            dry_run=dry_run,
            fresh=fresh,
        )
    if not dry_run:
        print_csv([value] for value in ["prediction", *reply["predictions"]])
    _print_bill(reply)


@app.command()
def evaluate(model_file: ModelFile, data_file: DataFile, output: ListingOption = Listing.table) -> None:
    """Score a model on a labelled file, beside the best constant for that file.

    \b
    Example:
      hushql model evaluate private.json held-out.csv --format json
    """
    from gateway.owner.model_files import labelled_codes
    from hushql.models.strangers import Strangers
    from learning import evaluation

    model, strangers = load_model(model_file), Strangers()
    codes, targets = labelled_codes(data_file, model.design, strangers)
    print_notes([f"{strangers} Those rows are left out."] if strangers else [])
    figures = evaluation.evaluate(model.design, model.scores(codes), targets)
    cells = [f"{len(targets):,}", *(f"{value:.4g}" for value in figures.values())]
    table = grid(["rows", *figures], [cells], right=range(len(cells)))
    print_listing(output, {"rows": len(targets), **figures}, table)


@app.command()
def curve(
    home: HomeArgument,
    name: Name,
    data_file: DataFile,
    method: Annotated[Method, typer.Option(help="How to combine the chunks.")] = "pooled",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw it too, as PNG, SVG or PDF.")
    ] = None,
    first: First = None,
    last: Last = None,
) -> None:
    """Print the error on a labelled file against the number of chunks used, as CSV.

    The models are exact, so this is for the owner only.

    \b
    Example:
      hushql model curve telco churn held-out.csv --method vote --plot curve.png
    """
    from gateway.owner.exact_models import exact_summaries
    from gateway.owner.model_curve import error_curve, plot_curve
    from gateway.owner.model_files import labelled_codes

    chosen, summaries = exact_summaries(open_home(home), name, first, last)
    plan = chosen.plan
    print_notes(chosen.notes)
    metric, errors = error_curve(plan, summaries, method, *labelled_codes(data_file, plan.design))
    if plot:
        plot_curve(plot, f"{plan.name}, {method}", metric, errors)
    print_csv([("chunks", metric), *errors.items()])


@app.command()
def register(
    home: HomeArgument,
    model_file: ModelFile,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Default: the model's own.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it, and change nothing.")] = False,
) -> None:
    """Have each later seal keep a private model's scores, for `model watch`.

    It adds the rollup watch_NAME to the policy.

    \b
    Example:
      hushql model register telco private.json --name churn_2025
    """
    from chunks.upkeep.policy_change import apply_policy
    from gateway.doors.classifiers.registering import PREFIX, rollup_of, with_rollup

    dataset, model = open_home(home), load_model(model_file).file
    policy, name = dataset.policy, name or model.name
    if not (declared := policy.models.get(model.name)):
        raise Refused(f"{home} has no model {model.name[:80]!r}.", "Register a model that was fitted there.")
    if not policy.tables[declared.table].time:
        raise Refused(f"{declared.table} has no time column to watch by.", "Use `hushql evaluate` on it.")
    if not re.fullmatch(r"[A-Za-z0-9_]{1,50}", name):
        raise BadInput(f"{name[:80]!r} is not a name.", "Use up to 50 letters, digits and underscores.")
    if (PREFIX + name).lower() in map(str.lower, policy.rollups):
        raise Refused(f"A model is registered as {name} already.", "Give this one another --name.")
    if dataset.has_unapplied_edits():
        raise Refused("The policy has edits that are not applied.", "Run `hushql policy apply` first.")
    text = with_rollup(dataset.contents().policy_text, PREFIX + name, rollup_of(model, declared.table))
    apply_policy(dataset, text, dry_run=dry_run)
    done = "This can be registered. Nothing changed." if dry_run else f"Registered as {name}."
    tell(f"{done} From the next seal of {declared.table} on: hushql model watch {home} {name}")


@app.command()
def watch(
    target: TargetArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="As it was registered.")],
    epsilon: Annotated[
        Decimal | None, epsilon_option("--epsilon", "For each chunk not yet paid for. Default: the policy's.")
    ] = None,
    first: First = None,
    last: Last = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it too: PNG, SVG or PDF.")] = None,
    dry_run: DryRun = False,
    output: ListingOption = Listing.table,
    allow_http: AllowHttpOption = False,
) -> None:
    """A registered model's AUC, calibration and drift in each chunk, also once the rows are gone.

    Each chunk costs one query, once.

    \b
    Example:
      hushql model watch telco churn_2025 --plot watch.png
    """
    from gateway.doors.classifiers import watching
    from gateway.doors.classifiers.asking import bill_of
    from gateway.doors.classifiers.display import describe_watched, watch_plotter

    draw = watch_plotter(plot) if plot else None
    with open_target(target, allow_http=allow_http) as source:
        registered, rollup = watching.registered_in(source.schema(), name)
        queries = {
            day: registered.query_sql(sql) for day, sql in watching.periods_of(rollup, first, last).items()
        }
        answers, gaps = watching.rehearse(
            lambda sql: source.query(sql, epsilon=epsilon, dry_run=True), queries
        )
        if dry_run:
            tell(f"Dry run. It would cost at most {spend(bill_of([*answers.values()])['cost'])}.")
            return
        answers = {day: source.query(queries[day], epsilon=epsilon) for day in answers}
    found, bill = watching.watch(registered.steps, answers), bill_of([*answers.values()])
    notes = [*gaps, *dict.fromkeys(note for each in answers.values() for note in each["notes"])]
    periods = [asdict(each) | {"period": each.period.isoformat()} for each in found]
    print_listing(output, {"periods": periods, **bill, "notes": notes}, describe_watched(found))
    if output is not Listing.json:
        print_notes(notes)
        tell(f"Cost: {spend(bill['cost'])}. Remaining: {spend(bill['remaining'])}.")
    if draw:
        draw(found)
