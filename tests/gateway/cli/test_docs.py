import re
import shlex
import tomllib

import pytest

from gateway.cli.app import root_command
from gateway.cli.reference import help_pages, reference
from gateway.doors.shell.session import COMMANDS
from tests.support.cli import ROOT, hushql

PAGES = dict(help_pages())
README = (ROOT / "README.md").read_text(encoding="utf-8")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def test_the_reference_is_the_help():
    refresh = "python -m gateway.cli.reference > docs/cli.md"
    assert (ROOT / "docs/cli.md").read_text(encoding="utf-8") == reference(), refresh


@pytest.mark.parametrize("name", PAGES)
def test_every_help_has_an_example_that_parses(name):
    shown = hushql(*name.split()[1:], "--help")
    examples = re.findall(rf"^    (?:export \w+=\$\()?({name} .*?)\)?(?: < \S+)?$", shown.out, re.MULTILINE)
    assert shown.status == 0 and examples
    for example in examples:
        command, words = root_command(), shlex.split(example)[1:]
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        command.make_context(name, words)


def test_version():
    assert hushql("--version").out == f"hushql {PROJECT['project']['version']}\n"


def test_the_shell_page_has_every_command():
    page = (ROOT / "docs/analysts/shell.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if f"`{name}" not in page] == []


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    links = set(re.findall(r"\]\((?!http)([^)#]+)", README))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert {str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")} <= links


def test_the_readme_walkthrough_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block = README.partition("## From files to answers")[2].split("```")[1]
    commands = [shlex.split(line, comments=True) for line in block.splitlines()[1:]]
    assert len(commands) >= 4
    for program, *arguments in commands:
        result = hushql(*arguments)
        assert (program, result.status) == ("hushql", 0), result.err


def test_every_package_reaches_the_docker_build():
    let_in = set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert set(PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]) <= let_in
