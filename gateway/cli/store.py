"""The owner's commands over the data: from init, ingest and sync to seal, erase and export."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.engines import EngineName, EngineOption, MasterOption, spark_for
from gateway.cli.options import (
    HomeArgument,
    Listing,
    ListingOption,
    date_option,
    delta_option,
    epsilon_option,
    open_home,
    print_listing,
)
from gateway.cli.rounds import check_schedules_in
from gateway.doors.terminal.arguments import parse_period
from gateway.text.commands import shell_path, shell_word
from gateway.text.progress import progress_line
from gateway.text.tables import read_text, show_report, tell
from policy.errors import BadInput, Refused

if TYPE_CHECKING:
    from chunks.store.home import Home
    from chunks.store.report import Report

app = typer.Typer()


DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would be kept and lost, and the error to expect.")
]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Leave out rows that can't be read, and count them.")
]


@app.command()
def init(
    home: HomeArgument,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE...]", help="Files, folders or URLs to draft a policy from, or TABLE=FILE."
        ),
    ] = None,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="The column that names the person. May repeat.")
    ] = None,
    unit_per_row: Annotated[
        bool, typer.Option("--unit-per-row", help="Each row is a person, as in a survey.")
    ] = False,
    time: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="The column that dates a row. May repeat.")
    ] = None,
    public: Annotated[
        list[str] | None,
        typer.Option(metavar="TABLE", help="A file whose every row analysts may see. May repeat."),
    ] = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own policy, in YAML.")] = None,
) -> None:
    """Make a new dataset, from a policy or with one drafted from your files.

    The draft is HOME/policy.yaml, and works as it stands. No data goes in until you ingest.

    \b
    Examples:
      hushql init shop customers.csv orders.csv --unit customer_id --time ordered_on
      hushql init shop 'postgresql://host/db#orders' --unit customer_id --time ordered_on
      hushql init survey answers.csv --unit-per-row
      hushql init shop --policy examples/shop.yaml
    """
    if unit and unit_per_row:
        raise BadInput("--unit and --unit-per-row contradict each other.", "Give one of them.")
    if any((files, unit, unit_per_row, time, public)) if policy else not (files and (unit or unit_per_row)):
        raise BadInput(
            "Give either --policy FILE, or files to draft from with --unit COL or --unit-per-row.",
            "`hushql init --help` shows both.",
        )
    if policy is None:
        from gateway.owner.first_policy import init_with_draft

        init_with_draft(home, files or [], unit or [], time or [], public or [])
        return

    from chunks.store.home import Home
    from gateway.owner.first_policy import warn_of_rare_values
    from policy.load import parse_policy

    text = read_text(policy)
    tables = parse_policy(text, source=str(policy)).tables  # Here, errors can name the owner's file.
    check_schedules_in(text, str(policy))
    warn_of_rare_values(Home.create(home, text))
    sources = " ".join(shell_word(f"{table}=FILE") for table in tables)
    tell(f"Made {home}. Next: hushql ingest {shell_path(home)} {sources}")


@app.command()
def ingest(
    home: HomeArgument,
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="[TABLE=]FILE...",
            help="FILE may be a glob, a folder, or the URL of a bucket or a database's table. "
            "Without TABLE, its name tells.",
        ),
    ],
    period: Annotated[
        str | None,
        typer.Option(
            "--period", metavar="PERIOD", help="For --from and --to: 2024-07-15, 2024-07, 2024-Q3 or 2024."
        ),
    ] = None,
    first: Annotated[date | None, date_option("--from", "The first day that the batch covers.")] = None,
    last: Annotated[date | None, date_option("--to", "The last day that the batch covers.")] = None,
    skip_bad_rows: SkipBadRows = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Put the batch in place of what its tables hold for its period.")
    ] = False,
    append: Annotated[
        bool, typer.Option("--append", help="Add the batch, even if it seems to repeat an earlier one.")
    ] = False,
    dry_run: DryRun = False,
    engine: EngineOption = EngineName.duckdb,
    master: MasterOption = None,
) -> None:
    """Load files as one batch, and seal what is due.

    The batch goes in whole or not at all, and your files are left alone. Without --replace, a file seen
    before is skipped. A table's first batch may state no period, and then covers the policy's range.

    \b
    Examples:
      hushql ingest shop customers=customers.csv orders=orders.csv
      hushql ingest shop 'orders=march/*.parquet' --period 2025-03
      hushql ingest shop orders=march-corrected.csv --period 2025-03 --replace
      hushql ingest shop 'orders=postgresql://host/db#orders' --period 2025-03
      hushql ingest shop orders=s3://bucket/orders/2025-03.parquet --period 2025-03
    """
    from chunks.ingest import command as batches
    from chunks.ingest.finding import match_arguments
    from chunks.spark import commands as on_spark

    if period is not None:
        if first or last:
            raise BadInput("--period stands for --from and --to.", "Give one or the other.")
        first, last = parse_period(period)
    dataset = open_home(home)
    _check_applied(dataset, home)
    pairs = match_arguments(sources, dataset.policy.tables)
    with spark_for(dataset, engine, master) as spark, progress_line("Reading") as progress:
        command = partial(
            partial(on_spark.ingest, spark=spark) if spark else batches.ingest,
            sources=pairs,
            first=first,
            last=last,
            skip_bad_rows=skip_bad_rows,
            replace=replace,
            append=append,
            progress=progress,
        )
        lines = _run_and_publish(dataset, command, dry_run)
    show_report(lines)


@app.command()
def sync(home: HomeArgument, skip_bad_rows: SkipBadRows = False, dry_run: DryRun = False) -> None:
    """Take each finished period that isn't in yet from the tables' sources, and seal what is due.

    The policy names each table's `source`. Periods that adjoin go in as one batch, whole or not at all.
    It is safe to run as often as you like, as from cron.

    \b
    Example:
      hushql sync shop
    """
    from chunks.upkeep.sync import seal_only, steps

    dataset = open_home(home)
    _check_applied(dataset, home)
    due = steps(dataset.policy, dataset.contents(), dataset.time.read())
    for step in due:
        with progress_line("Reading") as progress:
            take = partial(step.take, skip_bad_rows=skip_bad_rows, progress=progress)
            lines = _run_and_publish(dataset, take, dry_run)
        show_report(lines)
    if not due:
        show_report(_run_and_publish(dataset, seal_only, dry_run))


@app.command()
def batches(home: HomeArgument, output: ListingOption = Listing.table) -> None:
    """List the batches that HOME holds, oldest first.

    \b
    Example:
      hushql batches shop --format json
    """
    from gateway.owner import batches as view

    found = view.batches(open_home(home))
    print_listing(output, found, view.batches_text(found))


@app.command()
def undo(
    home: HomeArgument,
    batch: Annotated[int, typer.Argument(metavar="ID", help="As `hushql batches` lists it.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would go, and change nothing.")
    ] = False,
) -> None:
    """Take one batch out, open or sealed.

    It refunds nothing, and doesn't bring back what the batch replaced.

    \b
    Example:
      hushql undo shop 7
    """
    from chunks.upkeep.undo import undo as undo_batch

    show_report(_run(open_home(home), partial(undo_batch, batch_id=batch), dry_run))


def _check_applied(dataset: "Home", home: Path) -> None:
    """Refuses while the policy has unapplied edits: the owner expects them to count, and seals are final."""
    if dataset.has_unapplied_edits():
        quoted = shell_path(home)
        raise Refused(
            f"{home / 'policy.yaml'} has edits that are not applied.",
            f"Run `hushql policy apply {quoted}`, or put back what `hushql policy show {quoted}` prints.",
        )


def _run(dataset: "Home", command: Callable[["Home"], "Report"], dry_run: bool) -> list[str]:
    from chunks.upkeep.rehearsal import rehearse

    return rehearse(dataset, command) if dry_run else command(dataset).lines()


def _run_and_publish(dataset: "Home", command: Callable[["Home"], "Report"], dry_run: bool) -> list[str]:
    """For a command that may seal."""
    declared = {name: each.publish for name, each in dataset.policy.rollups.items() if each.publish}
    if dry_run or not declared:
        lines = _run(dataset, command, dry_run)
        told = "The policy would then publish what is sealed of {}, for at most epsilon {}."
        return [*lines[:-1], *(told.format(*each) for each in declared.items()), *lines[-1:]]
    from gateway.owner.publishing import publish_as_declared

    report, published = command(dataset), publish_as_declared(dataset)
    report.events += published.events
    report.warnings += published.warnings
    report.changed |= published.changed
    return report.lines()


@app.command()
def seal(
    home: HomeArgument,
    before: Annotated[
        date | None, date_option("--before", "Seal all chunks that end before this day, due or not.")
    ] = None,
    trust_clock: Annotated[
        bool, typer.Option("--trust-clock", help="Vouch for a clock that hushql doubts, and seal by it.")
    ] = False,
    dry_run: DryRun = False,
    engine: EngineOption = EngineName.duckdb,
    master: MasterOption = None,
) -> None:
    """Reduce chunks to their rollups, and delete their rows.

    Without --before, it seals the chunks whose keep_rows has run out. A seal can't be undone.

    \b
    Example:
      hushql seal shop --before 2025-01-01
    """
    from chunks.sealing import command as sealing
    from chunks.spark import commands as on_spark

    dataset = open_home(home)
    if before or dry_run:  # What is due never waits.
        _check_applied(dataset, home)
    with spark_for(dataset, engine, master) as spark, progress_line("Sealing"):
        command = partial(on_spark.seal, spark=spark) if spark else sealing.seal
        lines = _run_and_publish(dataset, partial(command, before=before, trust_clock=trust_clock), dry_run)
    show_report(lines)


@app.command()
def publish(
    home: HomeArgument,
    rollup: Annotated[str, typer.Argument(metavar="ROLLUP", help="A rollup with noise at rest.")],
    epsilon: Annotated[Decimal, epsilon_option("--epsilon", "The most that it takes from the budget.")],
    delta: Annotated[Decimal | None, delta_option("--delta", "Default: that of a query.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the cost, and spend nothing.")] = False,
) -> None:
    """Buy noisy cells for a rollup's sealed chunks, so that queries on them are free for good.

    Run again, it pays only for new chunks, or for the top-up to a larger epsilon. It can't be undone.

    \b
    Example:
      hushql publish shop sales --epsilon 3
    """
    from gateway.owner.publishing import publish_rollup

    with progress_line("Publishing"):
        report = publish_rollup(open_home(home), rollup, epsilon, delta, dry_run=dry_run)
    show_report(report.lines())


@app.command()
def blur(
    home: HomeArgument,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be pooled, and change nothing.")
    ] = False,
) -> None:
    """Add noise at rest to the runs that were sealed exact.

    Exact runs give rows away to whoever holds HOME, and `hushql status` names them. All are converted or
    none. It costs at most one seal, and can't be undone.

    \b
    Example:
      hushql blur shop
    """
    from chunks.upkeep import blur as blurring

    dataset = open_home(home)
    _check_applied(dataset, home)
    with progress_line("Blurring"):
        lines = _run(dataset, blurring.blur, dry_run)
    show_report(lines)


@app.command()
def erase(
    home: HomeArgument,
    person: Annotated[str, typer.Argument(metavar="ID", help="The person's value in the unit column.")],
    returned: Annotated[
        bool, typer.Option("--returned", help="Erase nothing: let tables without time take their rows again.")
    ] = False,
) -> None:
    """Delete one person's rows from the open chunks, and their id from the log.

    Later batches and restores leave the rows out too. Sealed chunks hold no rows, and stay as they are.

    \b
    Example:
      hushql erase shop C00017
    """
    from chunks.upkeep.erase import take_back
    from gateway.owner.erasure import erase_person

    dataset = open_home(home)
    show_report(take_back(dataset, person).lines() if returned else erase_person(dataset, person))


@app.command()
def export(
    home: HomeArgument,
    rollup: Annotated[
        str, typer.Argument(metavar="ROLLUP", help="A published rollup, or one with `noise: seal`.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The Parquet file to make.")],
) -> None:
    """Write a rollup's public, noisy cells to Parquet.

    It costs nothing, as `publish` or the seal has paid. Other rollups' cells are never written.

    \b
    Example:
      hushql export shop sales --out sales.parquet
    """
    from chunks.store.report import counted
    from chunks.upkeep.export import export_rollup

    done = export_rollup(open_home(home), rollup, out)
    tell(f"Wrote {counted(done.cells, 'noisy cell')} from {counted(done.runs, 'run')} to {out}.")
    if done.exact_runs:
        tell(f"Warning: left out {counted(done.exact_runs, 'run')} whose cells are not public.")
