"""The tree of commands. A new group is a module with a Typer `app`, and one line in `GROUPS`."""

import re
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, cast

import typer
from typer.core import TyperGroup

from gateway.text.tables import show
from policy.errors import BadInput

GROUPS = {
    "store.app": "init ingest sync batches undo seal publish blur erase export",
    "owner.app": "status advise backup restore",
    "damage.app": "check repair",
    "ask.app": "query shell budget",
    "serve.app": "serve",
    "demo.app": "demo",
    "analyst.app": "analyst",
    "history.app": "log",
    "privacy_report.app": "report",
    "owner.policy_app": "policy",
    "model.app": "model",
    "sketch.app": "sketch",
    "weights.app": "weights",
    "rounds.app": "round",
    "devices.app": "device",
    "partner.app": "partner",
    "evaluate.app": "evaluate",
    "audit.app": "audit",
}
"""Each with its commands. Building them all would take longer than some take to run."""

# SQL that opens with a comment would pass for an option.
_SQL_COMMENT = re.compile(r"--(\s|[^=]*\n)")


def _print_version(wanted: bool) -> None:
    if wanted:
        from hushql import __version__

        show(f"hushql {__version__}")
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A privacy-preserving SQL gateway: delete the rows, keep the answers.

    HOME is the folder that holds one dataset. TARGET is a HOME, or a server's URL with a token in
    HUSHQL_TOKEN. Results go to stdout and the rest to stderr.

    Exit status: 0 done, 2 refused or bad input, 3 out of budget (1 a fault in hushql, 130 interrupted).

    \b
    Example:
      hushql demo --keep shop
      hushql query shop "SELECT COUNT(*) FROM orders"
    """
    if context.invoked_subcommand is None:
        show(context.get_help())


@cache
def root_command(*groups: str) -> TyperGroup:
    """With these of the `GROUPS`, or else with all."""
    app = typer.Typer(
        callback=_root,
        invoke_without_command=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for module, name in (group.split(".") for group in groups or GROUPS):
        app.add_typer(getattr(import_module(f"gateway.cli.{module}"), name))
    return cast(TyperGroup, typer.main.get_command(app))


def invoke(arguments: Sequence[str]) -> int:
    """Runs a command. Typer's own runner has other exit statuses, and echoes arguments unescaped."""
    command = root_command(*(group for group, names in GROUPS.items() if {*arguments[:1]} & {*names.split()}))
    words = [" " + word if _SQL_COMMENT.match(word) else word for word in arguments]
    try:
        with command.make_context("hushql", words) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        failed = getattr(error, "ctx", None)
        path = failed.command_path if failed else "hushql"
        raise BadInput(error.format_message(), f"`{path} --help` shows an example.") from None
    return 0
