"""Write the command reference from the help: `python -m gateway.cli.reference > docs/cli.md`."""

from collections.abc import Iterator

import typer
from typer.core import TyperGroup

from gateway.cli.app import root_command

_HEAD = """\
# Command reference

This page is the output of each `--help`. To refresh it, run `python -m gateway.cli.reference > docs/cli.md`.
`python -P -m gateway.cli` is the same program as `hushql`.
The shell's commands are in [shell.md](analysts/shell.md).
"""


def help_pages() -> Iterator[tuple[str, str]]:
    """Each command's full name and its help, at a width that doesn't follow the terminal."""
    root = root_command()
    return _walk(typer.Context(root, info_name="hushql", terminal_width=100, **root.context_settings))


def _walk(context: typer.Context) -> Iterator[tuple[str, str]]:
    yield context.command_path, context.get_help()
    if isinstance(context.command, TyperGroup):
        for name, command in context.command.commands.items():
            yield from _walk(typer.Context(command, parent=context, info_name=name))


def reference() -> str:
    return _HEAD + "".join(f"\n## {name}\n\n```text\n{page}\n```\n" for name, page in help_pages())


if __name__ == "__main__":
    print(reference(), end="")
