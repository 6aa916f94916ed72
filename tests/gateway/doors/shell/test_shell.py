import json
import shutil
import stat

import pexpect
import pytest
from prompt_toolkit.history import InMemoryHistory

from gateway.doors.shell.history import open_history
from gateway.doors.terminal.embedded import Embedded
from tests.support.cli import COMMAND, COUNT, ROOT, environment, hushql, make_shop, spent

UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    return make_shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def home(sealed, tmp_path):
    return shutil.copytree(sealed, tmp_path / "home")


class Terminal:
    def __init__(self, home):
        env = environment(
            TERM="xterm-256color", XDG_STATE_HOME=str(home.parent / "state"), PROMPT_TOOLKIT_NO_CPR="1"
        )
        env.pop("NO_COLOR", None)
        arguments = [*COMMAND[1:], "shell", str(home)]
        self.child = pexpect.spawn(COMMAND[0], arguments, env=env, encoding="utf-8", dimensions=(40, 160))
        self.child.timeout = 90

    def prompt(self, left):
        self.child.expect_exact("\x1b[?2004h")  # Sent when a new prompt starts to read keys.
        self.child.expect_exact(f"shop (ε {left} left)>")

    def type(self, keys, expect=None):
        self.child.send(keys)
        if expect:
            self.child.expect(expect)

    def leave(self, keys):
        self.type(keys, pexpect.EOF)
        self.child.close()
        assert self.child.exitstatus == 0


def test_a_person_at_the_prompt(home):
    terminal = Terminal(home)
    terminal.prompt(50)
    for keys, shown, left in [
        ("\\?\r", "Run a script", 50),
        ("\\d\r", "ordered_on by month", 50),
        ("SELEC oops;\r", "Error:", 50),
        ("\\epsilon 0.5\r", "epsilon is 0.5", 50),
        ("SELECT COUNT(*) AS n -- not yet;\rFROM orders\r;\r", r"\d ± \d", 49.5),
        ("SELECT 'never finished;\r" + CTRL_C, None, 49.5),
        ("\\timing\r", "Timing is on", 49.5),
        ("SELECT 1 AS a, '" + "w" * 170 + "' AS wide;\r", r"-- row 1\s+a +1\s+wide +w+[\s\S]*?Time: ", 49.5),
        ("\\budget\r", r"remaining +49\.5", 49.5),
    ]:
        terminal.type(keys, shown)
        terminal.prompt(left)

    terminal.type("SELECT ", r"\x1b\[[\d;]*38;5;[\d;]+mSELECT")  # highlighted
    terminal.type("COUNT(*) FROM cust", "customers")
    terminal.type("\t", "omers")
    terminal.type(";\r", r"\d ± \d")
    terminal.prompt(49)
    terminal.leave(CTRL_D)

    history = home.parent / "state/hushql/history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    again = Terminal(home)
    again.prompt(49)
    again.type(UP, "customers")
    again.type(CTRL_C)
    again.prompt(49)
    again.leave("\\q\r")


def test_history_stays_out_of_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert isinstance(open_history(str(tmp_path)), InMemoryHistory)
    assert not any(tmp_path.iterdir())


def test_a_piped_script_goes_on_after_an_error(home):
    script = f"\\format json\nSELECT * FROM orders;\n\\nope\n\\epsilon nan\n\\epsilon 2\n{COUNT}"
    result = hushql("shell", home, stdin=script)
    assert result.status == 2 and result.err.count("Error:") == 3
    assert json.loads(result.out)["cost"]["epsilon"] == spent(home) == 2


def test_a_script_can_stop_early(home):
    assert hushql("shell", home, "--stop-on-error", stdin=f"oops;\n{COUNT};").status == 2
    assert hushql("shell", home, stdin=f"\\q\n{COUNT};").status == 0
    assert spent(home) == 0


def test_ctrl_c_drops_the_rest_of_a_script(home, tmp_path, monkeypatch):
    asked = []

    def interrupted(_, sql, **options):
        asked.append(sql)
        raise KeyboardInterrupt

    monkeypatch.setattr(Embedded, "query", interrupted)
    (tmp_path / "inner.sql").write_text("SELECT 1; SELECT 2;")
    result = hushql("shell", home, stdin=f"\\i {tmp_path}/inner.sql\nSELECT 3;")
    assert (result.status, asked) == (130, ["SELECT 1"])


def test_the_example_script(home):
    result = hushql("shell", home, "--file", ROOT / "examples/report.sql")
    assert result.status == 0, result.err
    assert "2024-10-01" in result.out and "north" in result.out and spent(home) == 1


def test_included_files(home, tmp_path):
    loop = tmp_path / "a loop.sql"
    loop.write_text(f"\\d ORDERS\n\\i {loop}\n\\i {tmp_path}/missing.sql\n\\d order")
    result = hushql("shell", home, stdin=f"\\i '{loop}'")
    assert result.status == 2
    assert result.out.count("web, app, store") == 1 and "Rollup sales" in result.out
    for message in ("includes itself", "missing.sql", "Did you mean orders?"):
        assert message in result.err
