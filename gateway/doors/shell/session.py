"""A shell's state, and what it does with each statement. It needs no terminal."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import partialmethod
from pathlib import Path
from typing import NamedTuple

from gateway.doors.shell.describe import describe_table, describe_tables
from gateway.doors.terminal.answers import Format, Json, print_answer
from gateway.doors.terminal.arguments import parse_delta, parse_epsilon
from gateway.doors.terminal.failures import INTERRUPTED, report
from gateway.doors.terminal.target import Target
from gateway.text.budgets import budget_table
from gateway.text.needs import parse_error, parse_max_cost, percent
from gateway.text.numbers import amount
from gateway.text.statements import split
from gateway.text.tables import grid, read_text, show, tell
from policy.errors import BadInput, did_you_mean


@dataclass
class Settings:
    epsilon: Decimal | None = None
    delta: Decimal | None = None
    dialect: str | None = None
    output: Format = Format.table
    intervals: bool = False
    stop_on_error: bool = False
    weights: str | None = None
    gamma: float | None = None
    max_cost: Decimal | None = None
    error: float | None = None
    approximate: bool = False
    expanded: str = "auto"
    timing: bool = False


class ShellSession:
    def __init__(self, target: Target, settings: Settings) -> None:
        self.target = target
        self.settings = settings
        # Asking now makes a wrong token or URL fail once, before any prompt.
        self.schema: Json = target.schema()
        self.remaining: Json = target.budget()["remaining"]
        self.status = 0
        self.done = False
        self._open_scripts: list[Path] = []

    def run_script(self, text: str) -> None:
        statements, rest = split(text)
        self.run([*statements, rest] if rest else statements)

    def run(self, statements: Iterable[str]) -> None:
        """Runs statements in turn, also after an error. Ctrl-C drops the rest, so that none is paid for."""
        self.status = self.status if self._open_scripts else 0
        for statement in statements:
            try:
                self._execute(statement)
            except BrokenPipeError:
                raise
            except (Exception, KeyboardInterrupt) as error:
                self.status = max(self.status, report(error))
            if self.done or self.status == INTERRUPTED or (self.status and self.settings.stop_on_error):
                return

    def _execute(self, statement: str) -> None:
        if not statement.startswith("\\"):
            self._ask(statement)
            return
        name, *argument = statement.rstrip("; ").split(maxsplit=1)
        command = COMMANDS.get(_ALIASES.get(name, name))
        if command is None:
            raise BadInput(f"There is no command {name}.", "\\? lists the commands.")
        command.run(self, "".join(argument))

    def _ask(self, sql: str) -> None:
        chosen, started = self.settings, time.perf_counter()
        answer = self.target.query(
            sql,
            epsilon=chosen.epsilon,
            delta=chosen.delta,
            max_cost=chosen.max_cost,
            error=chosen.error,
            dialect=chosen.dialect,
            weights=chosen.weights,
            gamma=chosen.gamma,
            approximate=chosen.approximate,
        )
        self.remaining = answer["remaining"]
        print_answer(answer, chosen.output, chosen.intervals, chosen.expanded)
        if chosen.timing:
            tell(f"Time: {time.perf_counter() - started:.3f} s")

    def describe(self, table: str) -> None:
        self.schema = self.target.schema()
        show(describe_table(self.schema, table) if table else describe_tables(self.schema))

    def show_budget(self, _: str) -> None:
        budget = self.target.budget()
        self.remaining = budget["remaining"]
        show(budget_table(budget))

    def set_cost(self, text: str, name: str, parse: Callable[[str], Decimal]) -> None:
        if text:
            setattr(self.settings, name, None if text == "default" else parse(text))
        value = getattr(self.settings, name)
        shown = "the policy's default" if value is None else amount(value)
        tell(f"Each query's {name} is {shown}.")

    set_epsilon = partialmethod(set_cost, name="epsilon", parse=parse_epsilon)
    set_delta = partialmethod(set_cost, name="delta", parse=parse_delta)

    def set_need(self, text: str, name: str, parse: Callable[[str], object]) -> None:
        if text:
            setattr(self.settings, name, None if text == "default" else parse(text))
        own = getattr(self.settings, name)
        value = self.target.budget().get("defaults", {}).get(name) if own is None else own
        if value is None:
            tell(f"Queries have no {name}.")
        else:
            shown = percent(value) if name == "error" else amount(value)
            tell(f"Each query's {name} is {shown}{', your default' if own is None else ''}.")

    set_max_cost = partialmethod(set_need, name="max_cost", parse=parse_max_cost)
    set_error = partialmethod(set_need, name="error", parse=parse_error)

    def set_weights(self, text: str) -> None:
        if text.lower() == "off":
            self.settings.weights = None
        elif text:
            names = [each["name"].lower() for each in self.target.schema()["weights"]]
            _one_of(text.partition("@")[0], [*names, "off"])
            self.settings.weights = text
        chosen = self.settings.weights
        tell(f"Answers are weighted by {chosen}." if chosen else "Answers are not weighted.")

    def set_gamma(self, text: str) -> None:
        if text:
            if text != "default" and not re.fullmatch(r"100|[1-9][0-9]?(\.[0-9]+)?", text):
                raise BadInput(f"{text!r} is not a factor from 1 to 100.", "For example: \\gamma 2")
            self.settings.gamma = None if text == "default" else float(text)
        tell(f"Gamma is {self.settings.gamma or 'the default of the weights'}.")

    def set_format(self, text: str) -> None:
        if text:
            self.settings.output = Format(_one_of(text, list(Format)))
        tell(f"The format is {self.settings.output}.")

    def set_intervals(self, text: str) -> None:
        self.settings.intervals = _switched(text, self.settings.intervals)
        tell(f"The ends of intervals are {'on' if self.settings.intervals else 'off'}.")

    def set_expanded(self, text: str) -> None:
        toggled = "off" if self.settings.expanded == "on" else "on"
        self.settings.expanded = _one_of(text or toggled, ["on", "off", "auto"])
        tell(f"Expanded rows are {self.settings.expanded}.")

    def set_approximate(self, text: str) -> None:
        self.settings.approximate = _switched(text, self.settings.approximate)
        tell(f"What no single rollup covers is {'modelled' if self.settings.approximate else 'refused'}.")

    def set_timing(self, text: str) -> None:
        self.settings.timing = _switched(text, self.settings.timing)
        tell(f"Timing is {'on' if self.settings.timing else 'off'}.")

    def include(self, name: str) -> None:
        if not name:
            raise BadInput("\\i needs a file.", "For example: \\i report.sql")
        path = Path(name.strip("'\"")).expanduser().absolute()
        if path.resolve() in self._open_scripts:
            raise BadInput(f"{name} includes itself.", "Remove the \\i that leads back to it.")
        self._open_scripts.append(path.resolve())
        try:
            self.run_script(read_text(path))
        finally:
            self._open_scripts.pop()

    def show_help(self, _: str) -> None:
        rows = [[f"{name} {command.argument}", command.meaning] for name, command in COMMANDS.items()]
        show(grid(["command", "what it does"], rows))
        show("\nEnd SQL with a semicolon. EXPLAIN before a query shows its plan and cost, for free.")

    def quit(self, _: str) -> None:
        self.done = True


def _switched(text: str, now: bool) -> bool:
    return _one_of(text, ["on", "off"]) == "on" if text else not now


def _one_of(text: str, choices: list[str]) -> str:
    if text.lower() not in choices:
        raise BadInput(f"{text!r} is not one of {', '.join(choices)}.", did_you_mean(text, choices))
    return text.lower()


class Command(NamedTuple):
    argument: str
    meaning: str
    run: Callable[[ShellSession, str], None]


COMMANDS = {
    "\\d": Command("[TABLE]", "List the tables, or show one's columns and rollups.", ShellSession.describe),
    "\\budget": Command("", "Show what is spent, left and saved.", ShellSession.show_budget),
    "\\epsilon": Command("[E|default]", "Show or set what each query spends.", ShellSession.set_epsilon),
    "\\delta": Command("[D|default]", "Show or set each query's delta.", ShellSession.set_delta),
    "\\max_cost": Command(
        "[E|default]", "Show or set the most that a query may cost.", ShellSession.set_max_cost
    ),
    "\\error": Command("[R|default]", "Show or set the relative error wanted.", ShellSession.set_error),
    "\\weights": Command("[NAME|off]", "Show or set the opt-in weights.", ShellSession.set_weights),
    "\\gamma": Command(
        "[G|default]", "Show or set the hidden bias that they allow for.", ShellSession.set_gamma
    ),
    "\\approximate": Command("[on|off]", "Model what no single rollup covers.", ShellSession.set_approximate),
    "\\format": Command("[table|csv|json]", "Show or set how answers are printed.", ShellSession.set_format),
    "\\intervals": Command("[on|off]", "Print both ends of each interval.", ShellSession.set_intervals),
    "\\x": Command("[on|off|auto]", "Print a line for each cell of a row.", ShellSession.set_expanded),
    "\\timing": Command("[on|off]", "Print how long each query takes.", ShellSession.set_timing),
    "\\i": Command("FILE", "Run a script.", ShellSession.include),
    "\\?": Command("", "Show this help.", ShellSession.show_help),
    "\\q": Command("", "Leave. So does Ctrl-D.", ShellSession.quit),
}
_ALIASES = {
    "\\dt": "\\d",
    "\\d+": "\\d",
    "\\h": "\\?",
    "\\help": "\\?",
    "\\quit": "\\q",
    "\\max-cost": "\\max_cost",
}
