"""The interactive prompt."""

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import PygmentsLexer
from pygments.lexers.sql import SqlLexer

from gateway.doors.shell.completion import SqlCompleter
from gateway.doors.shell.describe import columns_by_table
from gateway.doors.shell.session import ShellSession
from gateway.text.numbers import amount
from gateway.text.statements import split
from gateway.text.tables import tell, visible

_WORDS = {"help": "\\?", "quit": "\\q", "exit": "\\q"}


def converse(session: ShellSession, history: History) -> None:
    prompt: PromptSession[str] = PromptSession(
        history=history,
        multiline=True,
        key_bindings=_enter_runs_finished_input(),
        lexer=PygmentsLexer(SqlLexer),
        completer=SqlCompleter(lambda: columns_by_table(session.schema)),
        auto_suggest=AutoSuggestFromHistory(),
        prompt_continuation=lambda width, _line, _wrapped: "-> ".rjust(width),
    )
    tell("End SQL with a semicolon. \\d lists the tables, \\? the commands; \\q leaves.")
    rest = ""
    while not session.done:
        name = visible(session.schema.get("dataset", "hushql"))
        try:
            text = prompt.prompt(f"{name} (ε {amount(session.remaining['epsilon'])} left)> ", default=rest)
        except KeyboardInterrupt:
            rest = ""
            continue
        except EOFError:
            return
        statements, rest = _read(text)
        session.run(statements)


def _read(text: str) -> tuple[list[str], str]:
    return split(_WORDS.get(text.strip().rstrip(";").lower(), text))


def _enter_runs_finished_input() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        statements, rest = _read(buffer.text)
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None  # Take the chosen completion, and spend nothing yet.
        elif not rest or (statements and statements[-1].startswith("\\")):
            buffer.validate_and_handle()
        else:
            buffer.insert_text("\n")

    return keys
