"""The owner's commands that look after a dataset: status, advise, backup, restore and policy."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import DialectOption, HomeArgument, Listing, ListingOption, open_home, print_listing
from gateway.cli.rounds import check_schedules_in
from gateway.text.progress import progress_line
from gateway.text.tables import read_text, show, show_report, tell
from policy.errors import BadInput

app = typer.Typer()
policy_app = typer.Typer(name="policy", invoke_without_command=True)


@app.command()
def status(
    home: HomeArgument,
    receipts: Annotated[
        bool, typer.Option("--receipts", help="List what each seal erased and kept, for auditors.")
    ] = False,
    output: ListingOption = Listing.table,
) -> None:
    """Show chunks, sizes, the next seal and budgets.

    Sizes follow the rows, so the output is for the owner. Receipts hold nothing private.

    \b
    Examples:
      hushql status shop
      hushql status shop --receipts --format json
    """
    from gateway.owner import status as view

    found = view.status(open_home(home))
    if receipts:
        print_listing(output, found["receipts"], view.receipts_text(found["receipts"]))
    else:
        print_listing(output, found, view.status_text(found))
    if found["unapplied_edits"]:
        tell(f"Warning: {home / 'policy.yaml'} has edits that count only after `hushql policy apply`.")


@app.command()
def advise(
    home: HomeArgument,
    queries: Annotated[
        Path | None,
        typer.Argument(metavar="[QUERIES.sql]", help="Default: the recent refused and answered queries."),
    ] = None,
    missing: Annotated[
        bool, typer.Option("--missing", help="Leave out the queries that the policy's rollups cover.")
    ] = False,
    dialect: DialectOption = None,
) -> None:
    """Print the fewest rollups that keep queries answerable after the seal.

    It spends nothing and changes nothing. The output is a `rollups` block for the policy.

    \b
    Examples:
      hushql advise shop examples/report.sql
      hushql advise shop --missing
    """
    from gateway.owner import advise as advisor

    dataset = open_home(home)
    asked = advisor.workload(read_text(queries), dialect or "duckdb") if queries else advisor.logged(dataset)
    if not asked:
        raise BadInput(f"{queries or 'The log'} holds no query.", "Name a file of queries, each ended by ;")
    with progress_line("Planning"):
        rollups, remarks = advisor.advise_on(dataset, asked, only_missing=missing)
    show(rollups)
    for remark in remarks:
        tell(remark)


@app.command()
def backup(
    home: HomeArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The new backup, a tar file.")],
) -> None:
    """Copy a dataset into one file, also while it is served.

    \b
    Example:
      hushql backup shop shop-monday.tar
    """
    from gateway.owner.backup import back_up

    with progress_line("Waiting for other commands") as progress:
        lines = back_up(open_home(home), file, progress)
    show_report(lines)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `hushql backup` wrote.")],
    home: HomeArgument,
    old: Annotated[
        Path | None,
        typer.Option(
            "--ledger-from", metavar="OLD_HOME", help="Keep what was spent and revoked there since."
        ),
    ] = None,
    lost: Annotated[
        bool, typer.Option("--ledger-lost", help="Use the backup's ledger, and so forget later spending.")
    ] = False,
) -> None:
    """Make a new HOME from a backup, and seal what has fallen due.

    Stop the old server first. Give one of --ledger-from and --ledger-lost.

    \b
    Example:
      hushql restore shop-monday.tar shop-restored --ledger-from shop
    """
    if (old is not None) == lost:
        raise BadInput(
            "A backup's ledger would hand back the budget spent since, so say which ledger to use.",
            "Give either --ledger-from OLD_HOME, or --ledger-lost if the old HOME is gone.",
        )

    from gateway.owner import backup as backups

    with progress_line("Restoring") as progress:
        lines = backups.restore(file, home, old, progress)
    show_report(lines)


@policy_app.callback()
def _policy(context: typer.Context) -> None:
    """Show or change a dataset's policy.

    \b
    Example:
      hushql policy apply shop
    """
    if context.invoked_subcommand is None:
        show(context.get_help())


@policy_app.command()
def apply(
    home: HomeArgument,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: HOME/policy.yaml.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and explain, and change nothing.")
    ] = False,
) -> None:
    """Check a changed policy against what is stored, explain its effect, and apply it.

    Editing HOME/policy.yaml alone changes nothing. A running server follows at once.

    \b
    Examples:
      hushql policy apply shop --dry-run
      hushql policy apply shop new-policy.yaml
    """
    from chunks.store.home import POLICY
    from chunks.upkeep.policy_change import apply_policy
    from gateway.ledger import Ledger
    from policy.model import Policy

    dataset, source = open_home(home), file or home / POLICY

    def has_spent(applied: Policy) -> bool:
        with Ledger(dataset.ledger_path, applied.budget) as ledger:
            return next(ledger.export(), None) is not None

    check_schedules_in(text := read_text(source), str(source))
    effects = apply_policy(dataset, text, source=str(source), has_spent=has_spent, dry_run=dry_run)
    ending = "This can be applied. Nothing changed." if dry_run else "Applied."
    show_report([*effects, ending] if effects else ["The policy means what it did before."])


@policy_app.command("show")
def show_applied(home: HomeArgument) -> None:
    """Print the applied policy.

    \b
    Example:
      hushql policy show shop
    """

    show("\n".join(open_home(home).contents().policy_text.splitlines()))
