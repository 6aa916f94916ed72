import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from gateway.doors.shell.completion import SqlCompleter
from gateway.text.statements import split


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        "SELECT\n1",
        "SELECT ';', 'it''s;'",
        'SELECT "a;b", `c;d`',
        "SELECT 1 -- it's not over;\n+ 2",
        "SELECT /* ; /* nested; */ '; */ 1",
        "SELECT $$;$$, $a$ $$; $a$, a$b$c",
        r"SELECT E'\';', '\'",
        r"SELECT date'\'",
        "SELECT 'a\n\\q\n'",
    ],
)
def test_only_a_bare_semicolon_ends_a_statement(sql):
    assert split(sql) == ([], sql)
    assert split(f"{sql}; {sql} ;\n") == ([sql, sql], "")


@pytest.mark.parametrize(
    "sql", ["SELECT 'a;", 'SELECT "a;', "SELECT /* /* */ ;", "SELECT $x$;", r"SELECT E'\';"]
)
def test_an_open_quote_or_comment_waits_for_more(sql):
    assert split(sql) == ([], sql)


def test_commands_take_their_line_and_blanks_are_dropped():
    script = "-- hello\n;;\n  \\epsilon 2\r\nSELECT 1; \\d it's\nSELECT\n\\budget\n2; /* bye */"
    assert split(script) == (["\\epsilon 2", "SELECT 1", "\\d it's", "\\budget", "SELECT\n\n2"], "")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("SELECT 1 FROM or|", ["orders"]),
        ("SELECT 1 FROM orders o JOIN |", ["orders", "customers"]),
        ("SELECT 1 FROM orders o, c|", ["customers"]),
        ("SELECT r| FROM customers", ["region", "ROLLUP", "ROUND"]),
        ("SELECT reg| FROM orders", []),
        ("SELECT c.| FROM orders o JOIN customers AS c", ["id", "region"]),
        ("SELECT EXTRACT(year FROM ordere|", ["ordered_on"]),
        ("SELECT net|", ['"net price"']),
        ("SELECT 1 WHERE a = 'or|", []),
        ("\\bu|", ["\\budget"]),
        ("\\d c|", ["customers"]),
        ("\\format j|", ["json"]),
    ],
)
def test_completion(typed, offered):
    tables = {"orders": ["id", "ordered_on", "net price"], "customers": ["id", "region"]}
    document = Document(typed.replace("|", ""), typed.index("|"))
    found = SqlCompleter(lambda: tables).get_completions(document, CompleteEvent(completion_requested=True))
    assert [completion.text for completion in found] == offered
