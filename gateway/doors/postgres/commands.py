"""Statements that concern the session and not the data. None of them reaches a database."""

import re
from dataclasses import dataclass

from gateway.doors.postgres.copying import Layout, parse_copy
from gateway.doors.postgres.errors import PgError

_NAME = r'(?:[^\W\d][\w$]*+|"(?:[^"]|"")++")'
_SETTING = rf"(?P<name>{_NAME}(?:\.{_NAME})*+|(?<=\s)time\ zone)"
_MODES = (
    r"(?:[\s,]+(?:isolation\s+level\s+(?:serializable|repeatable\s+read|read\s+(?:un)?committed)"
    r"|read\s+(?:only|write)|(?:not\s+)?deferrable))*+"
)
_WORK = r"(?:\s+(?:work|transaction))?"
_CHAIN = r"(?:\s+and\s+(?:no\s+chain|(?P<flag>chain)))?"

# The action, the tag that completes it, and its syntax, in which a space is any run of blanks.
_GRAMMAR = (
    ("begin", "BEGIN", rf"(?:begin{_WORK}|start transaction){_MODES}"),
    ("end", "COMMIT", rf"(?:commit|end){_WORK}{_CHAIN}"),
    ("end", "ROLLBACK", rf"(?:rollback|abort){_WORK}{_CHAIN}"),
    ("nothing", "SAVEPOINT", rf"savepoint {_NAME}"),
    ("nothing", "RELEASE", rf"release (?:savepoint )?{_NAME}"),
    ("nothing", "ROLLBACK", rf"rollback{_WORK} to (?:savepoint )?{_NAME}"),
    ("nothing", "SET", rf"set (?:session characteristics as |local |session )?transaction{_MODES}"),
    ("nothing", "UNLISTEN", rf"unlisten (?:\*|{_NAME})"),
    *(("nothing", f"DISCARD {what.upper()}", f"discard {what}") for what in ("plans", "sequences")),
    ("nothing", "DISCARD TEMP", r"discard temp(?:orary)?"),
    # A session is only ever its own analyst, so going back to them is all that is taken.
    ("nothing", "SET", r"set (?:session |local )?(?:session authorization default|role (?:to )?none)"),
    ("nothing", "RESET", r"reset (?:session authorization|role)"),
    ("set", "SET", rf"set (?:session |(?P<flag>local) )?{_SETTING}(?:\s*+=\s*+| to )(?P<text>.+)"),
    ("set", "SET", r"set (?:session |local )?(?P<name>time zone|names|schema) (?P<text>.+)"),
    ("reset_all", "RESET", r"reset all"),
    ("set", "RESET", rf"reset {_SETTING}"),
    ("show", "SHOW", r"show (?P<name>transaction isolation level|session authorization)"),
    ("show", "SHOW", rf"show {_SETTING}"),
    ("discard", "DISCARD ALL", r"discard all"),
    ("deallocate", "DEALLOCATE ALL", r"deallocate (?:prepare )?all"),
    ("deallocate", "DEALLOCATE", rf"deallocate (?:prepare )?(?P<name>{_NAME})"),
    (
        "declare",
        "DECLARE CURSOR",
        rf"declare (?P<name>{_NAME}) (?:insensitive |no scroll )*cursor"
        r" (?:(?P<flag>with hold) |without hold )?for (?P<text>.+)",
    ),
    *(
        (
            verb,
            verb.upper(),
            rf"{verb} (?:next |forward )?(?:(?P<text>[0-9]{{1,18}}|all) )?(?:from |in )?(?P<name>{_NAME})",
        )
        for verb in ("fetch", "move")
    ),
    ("close", "CLOSE CURSOR ALL", r"close all"),
    ("close", "CLOSE CURSOR", rf"close (?P<name>{_NAME})"),
)
_PATTERNS = [
    (action, tag, re.compile(re.sub(r"\\? ", r"\\s++", syntax), re.IGNORECASE | re.DOTALL))
    for action, tag, syntax in _GRAMMAR
]
_SYNONYMS = {
    "time zone": "timezone",
    "names": "client_encoding",
    "schema": "search_path",
    "transaction isolation level": "transaction_isolation",
    "session authorization": "session_authorization",
}
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--[^\n]*|/\*(?:[^*]|\*(?!/))*+(?:\*/)?""")
_VALUE = re.compile(r"""\s*(?:[eE]?'((?:[^']|'')*+)'|"([^"]*)"|([\w.+$%-]+))\s*(?:,|$)""")


@dataclass(frozen=True)
class Command:
    action: str
    tag: str = ""
    name: str = ""
    text: str = ""
    """SET's value, the query of DECLARE or COPY, or FETCH's count, as written."""
    flag: bool = False
    """LOCAL, WITH HOLD or AND CHAIN."""
    layout: Layout | None = None
    """COPY's."""

    @property
    def value(self) -> str | None:
        """What to set. None is the default."""
        if self.text.lower() in ("", "default"):
            return None
        if len(self.text) > 1000 or _VALUE.sub("", self.text):
            raise PgError("42601", f"The value for {self.name} can't be read.", "Put it in single quotes.")
        return ", ".join("".join(parts).replace("''", "'") for parts in _VALUE.findall(self.text))


EMPTY = Command("empty")


def parse_command(sql: str) -> Command | None:
    """None for a query, and for anything else that the planner should refuse."""
    verb = re.match(r"[a-zA-Z]*", sql)
    word = verb[0].lower() if verb else ""
    if word in ("select", "with"):
        return None
    if word == "copy":
        query, layout = parse_copy(sql)
        return Command("copy", "COPY", text=query, layout=layout)
    if word != "declare":
        sql = _QUOTED_OR_COMMENT.sub(lambda found: found[1] or " ", sql).strip()
    for action, tag, pattern in _PATTERNS:
        if match := pattern.fullmatch(sql):
            parts = match.groupdict("")
            name = parts.get("name", "")
            if action in ("set", "show"):
                name = " ".join(name.replace('"', "").lower().split())
                name = _SYNONYMS.get(name, name)
            else:
                name = name[1:-1].replace('""', '"') if name.startswith('"') else name.lower()
            return Command(action, tag, name, parts.get("text", ""), bool(parts.get("flag")))
    if word in ("set", "show", "reset"):
        raise PgError("42601", f"Syntax error in {word.upper()}.", "Write SET hushql.epsilon = 0.5.")
    if word in ("declare", "fetch", "move"):
        hint = "Write DECLARE name CURSOR FOR query, and FETCH count FROM name."
        raise PgError("0A000", "Cursors only go forward, and are neither SCROLL nor BINARY.", hint)
    return None
