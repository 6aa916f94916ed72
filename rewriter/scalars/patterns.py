"""Regular expressions. Those of other dialects are written for RE2, or refused where it would differ."""

import re
from collections.abc import Iterator, Mapping

from policy.errors import Refused

_TOKEN = re.compile(
    r"(?s)\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\(\?P<|\(\?[a-zA-Z]*.|(?:\{\d+(?:,\d*)?\}|[*+?])\??|."
)
_REPEAT = re.compile(r"(?:\{\d.*|[*+?].*)")
_IN_A_CLASS = {**{letter: f"\\{letter}" for letter in "dDwWntrf"}, "s": "[:space:]", "S": "[:^space:]"}
_ANYWHERE = {**_IN_A_CLASS, "s": "[[:space:]]", "S": "[^[:space:]]", "A": r"\A"}
_POSTGRES = {**_ANYWHERE, "y": r"\b", "Y": r"\B", "Z": r"\z"}
_JAVA = {letter: f"\\{letter}" for letter in "pPx"}


def tokens_of(pattern: str) -> list[str]:
    return _TOKEN.findall(pattern)


def _unsupported(part: str) -> Refused:
    return Refused(f"{part[:40]} is not supported in a regular expression.", "Write the pattern without it.")


def _with_escapes(text: str, known: Mapping[str, str]) -> str:
    def written(escape: re.Match[str]) -> str:
        if escape[1].isalnum() and escape[1] not in known:
            raise _unsupported(escape[0])
        return known.get(escape[1], escape[0])

    return re.sub(r"(?s)\\(.)", written, text)


def from_postgres(pattern: str, flags: str = "") -> str:
    flags += "i" * pattern.startswith("(?i)")
    tokens = tokens_of(pattern.removeprefix("(?i)"))
    for token in tokens:
        if (token.startswith("(?") and token != "(?:") or re.match(r"(?s)\[.*\[(?:[.=]|:[<>])", token):
            raise _unsupported(token)
    flags += "s" * ("." in tokens)
    text = "".join(_with_escapes(token, _IN_A_CLASS if token[0] == "[" else _POSTGRES) for token in tokens)
    return f"(?{flags})" * bool(flags) + text


def from_similar_to(pattern: str) -> str:
    meanings = {"%": "(?:.*)", "_": ".", ".": r"\.", "^": r"\^", "$": r"\$"}
    return from_postgres("".join(meanings.get(token, token) for token in tokens_of(pattern)))


def from_java(pattern: str) -> str:
    tokens = tokens_of(pattern)
    for token in tokens:
        unknown_group = token.startswith("(?") and not re.fullmatch(r"\(\?[ims]*[:)]", token)
        if unknown_group or (token[0] == "[" and re.search(r"(?<!\\)\[|&&", token[1:])):
            raise _unsupported(token)
    outside = _ANYWHERE | {letter: f"\\{letter}" for letter in "bBz"}
    return "".join(_with_escapes(t, _JAVA | (_IN_A_CLASS if t[0] == "[" else outside)) for t in tokens)


def groups_of(pattern: str) -> list[str]:
    """The text of each capturing group, in the order of their numbers."""
    tokens, open_at, found = tokens_of(pattern), [], {}
    for place, token in enumerate(tokens):
        if token[0] == "(" and token[-1] != ")":
            open_at.append(place)
        elif token == ")" and open_at and tokens[start := open_at.pop()] in ("(", "(?P<"):
            found[start] = "".join(tokens[start : place + 1])
    return [found[start] for start in sorted(found)]


def _choices(tokens: list[str]) -> Iterator[str]:
    for before, token in zip(["", *tokens], tokens, strict=False):
        repeats = _REPEAT.fullmatch(token)
        if token == "|" or (repeats and (before == ")" or (len(token) > 1 and token[-1] == "?"))):
            yield token


def is_a_sequence(pattern: str) -> bool:
    """Whether it has no alternatives, repeated groups or lazy repeats. So its first match is longest."""
    return not any(_choices(tokens_of(pattern)))


def check_first_is_longest(pattern: str, what: str) -> None:
    """Postgres takes the longest match at a place, and RE2 the first that it finds."""
    sides = pattern.split("|")
    trims = len(sides) == 2 and sides[0] == f"^{sides[1][:-1]}" and sides[1].endswith("$")
    words = re.fullmatch(r"\^?\(?([\w ,;:/@#|-]+)\)?\$?", pattern)
    listed = words[1].lower().split("|") if words else []
    apart = words and not any(b.startswith(a) for n, a in enumerate(listed) for b in listed[n + 1 :])
    if not (apart or is_a_sequence(sides[0] if trims else pattern)):
        raise Refused(
            f"{what} takes no lazy repeat or repeated group, and `|` only between words, longest first.",
            "Postgres would choose another match. Use character classes, or nest two calls.",
        )
