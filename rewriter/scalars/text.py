"""Functions of text. Patterns are literals, so that a bad one is refused before any row is read."""

from policy.errors import Refused
from policy.types import BOOLEAN, DOUBLE, INTEGER, TEXT
from rewriter.row_costs import LONGEST
from rewriter.scalars import patterns
from rewriter.scalars.coercion import (
    LONG_WHOLE,
    TRUE,
    as_text,
    as_whole,
    call,
    exact_type,
    literal,
    literal_text,
    literal_whole,
    try_cast,
    widen,
    within,
)
from rewriter.scalars.logic import case, slots
from rewriter.scalars.numbers import with_all_digits
from rewriter.tree import Call, Expr, Lit

_TESTS = ("starts_with", "ends_with", "contains", "regexp_matches", "regexp_full_match")
_RESULTS = dict.fromkeys(_TESTS, BOOLEAN) | dict.fromkeys(("length", "strlen", "strpos"), exact_type(12))
_PLACES = 2**32  # The engine raises at places from here on, and holds no text that long.
_MOST_WILDCARDS = 6
_IF_SHORT = f"CASE WHEN length({{0}}) <= {LONGEST} THEN {{0}} END"

# No expression may tell apart doubles that are equal, as 0.0 and -0.0 are. The engine runs a correlated
# subquery once for equal values, so one person's spelling would decide its result for everybody.
_DOUBLE_AS_TEXT = "CASE WHEN {0} = 0 THEN '0.0' WHEN isnan({0}) THEN 'nan' ELSE CAST({0} AS VARCHAR) END"


def _limited(op: str, template: str, *args: Expr) -> Expr:
    """Builds text that is NULL if over `LONGEST`. It is cut one character later, so that this shows."""
    cut = call(op, f"left({template}, {LONGEST + 1})", TEXT, *args)
    return call("finite", _IF_SHORT, TEXT, cut)


def _unchecked(part: Expr) -> Expr:
    """Drops a part's own length check, for a caller that never shortens it and checks the result."""
    return part.args[0] if isinstance(part, Call) and part.template == _IF_SHORT else part


def plain(name: str, *args: Expr) -> Expr:
    """Calls a function of text arguments that needs no guard, as it raises on no input."""
    texts = (as_text(arg, name.upper()) for arg in args)
    return call(name, f"{name}({slots(len(args))})", _RESULTS.get(name, TEXT), *texts)


def substring(value: Expr, start: Expr, count: Expr | None = None) -> Expr:
    places = [within(as_whole(each, "SUBSTRING"), -_PLACES, _PLACES - 1) for each in (start, count) if each]
    args = [as_text(value, "SUBSTRING"), *places]
    return call("substring", f"substring({slots(len(args))})", TEXT, *args)


def end_of(name: str, value: Expr, count: Expr) -> Expr:
    """LEFT or RIGHT."""
    what = name.upper()
    return call(name, f"{name}({{0}}, {{1}})", TEXT, as_text(value, what), _clamped(count, what))


def _clamped(place: Expr, what: str) -> Expr:
    """Clamps a position to what the engine takes, for functions where all past an end mean the same."""
    far = _PLACES - 1
    template = f"CASE WHEN {{0}} > {far} THEN {far} WHEN {{0}} < -{far} THEN -{far} ELSE {{0}} END"
    return call("whole", template, literal(far).type, as_whole(place, what))


def to_text(value: Expr) -> Expr:
    if value.type.kind in ("text", "null"):
        return widen(value, TEXT)
    if value.type is LONG_WHOLE:
        value = call("cast", try_cast(INTEGER), INTEGER, with_all_digits(value))
    return call("to_text", _DOUBLE_AS_TEXT if value.type == DOUBLE else "CAST({0} AS VARCHAR)", TEXT, value)


def concatenate(*parts: Expr) -> Expr:
    return _limited("concat", slots(len(parts), between=" || "), *map(_unchecked, map(to_text, parts)))


def concat_skipping_nulls(name: str, *parts: Expr) -> Expr:
    """CONCAT or CONCAT_WS."""
    if not (2 if name == "concat_ws" else 1) <= len(parts) <= 100:
        raise Refused(f"{name.upper()} has too few or too many arguments.", "Give it up to 100.")
    return _limited(name, f"{name}({slots(len(parts))})", *map(_unchecked, map(to_text, parts)))


def replace(value: Expr, old: Expr, new: Expr) -> Expr:
    added = len(literal_text(new, "The replacement in REPLACE", 100))
    value, old = as_text(value, "REPLACE"), as_text(old, "REPLACE")
    if added <= (len(str(old.value or " ")) if isinstance(old, Lit) else 1):
        return plain("replace", value, old, new)
    value = _unchecked(value) if isinstance(old, Lit) else value
    return _limited("replace", "replace({0}, {1}, {2})", value, old, new)


def split_part(value: Expr, separator: Expr, place: Expr) -> Expr:
    args = as_text(value, "SPLIT_PART"), as_text(separator, "SPLIT_PART"), _clamped(place, "SPLIT_PART")
    return call("split_part", "split_part({0}, {1}, {2})", TEXT, *args)


def field(value: Expr, separator: Expr, place: Expr) -> Expr:
    """SPLIT_PART, but NULL where there is no such part."""
    args = as_text(value, "SPLIT_PART"), as_text(separator, "SPLIT_PART")
    place = within(as_whole(place, "SPLIT_PART"), 1, _PLACES - 1)
    return call("split_part", "string_split({0}, {1})[{2}]", TEXT, *args, place)


def reverse_code_points(value: Expr) -> Expr:
    """The engine's REVERSE keeps an accent behind its letter."""
    template = "coalesce(list_aggr(list_reverse(string_split({0}, '')), 'string_agg', ''), left({0}, 0))"
    return call("reverse_code_points", template, TEXT, as_text(value, "REVERSE"))


def like(word: str, value: Expr, pattern: Expr, escape: Expr | None = None) -> Expr:
    if isinstance(pattern, Lit) and pattern.value is None:
        return Lit(BOOLEAN, None)
    text = literal_text(pattern, f"The pattern of {word}")
    mark = literal_text(escape, "ESCAPE", 1) if escape else ""
    if not mark and text.count("%") <= _MOST_WILDCARDS and "_" not in text and word == "LIKE":
        return call("like", "{0} LIKE {1}", BOOLEAN, as_text(value, word), pattern)
    # The engine matches other patterns by backtracking, and raises on some escapes. RE2 does neither.
    pieces = []
    characters = iter(text)
    for character in characters:
        escaped = character == mark
        if escaped and not (character := next(characters, "")):
            raise Refused(
                f"The pattern of {word} ends with its escape character.", "Double it, or remove it."
            )
        wildcard = None if escaped else {"%": ".*", "_": "."}.get(character)
        pieces.append(wildcard or f"\\x{{{ord(character):x}}}")
    flags = "(?si)" if word == "ILIKE" else "(?s)"
    value, regex = as_text(value, word), literal(flags + "".join(pieces))
    return matches("regexp_full_match", value, regex, longest=20_000)


def _checked_pattern(pattern: Expr, longest: int = 1000) -> str:
    text = literal_text(pattern, "A regular expression", longest)
    if "\\C" in text:
        raise Refused("\\C is not supported in a regular expression.", "Use . for any character.")
    call("check", "regexp_matches({0}, {1})", BOOLEAN, literal(""), pattern)
    return text


def matches(name: str, value: Expr, pattern: Expr, *, longest: int = 1000) -> Expr:
    _checked_pattern(pattern, longest)
    return plain(name, value, pattern)


def _checked_replacement(pattern: Expr, new: str) -> None:
    """The engine raises at a group that the pattern lacks, and at a stray backslash."""
    call("check", "regexp_replace('', {0}, {1})", TEXT, pattern, literal(new))


def extract(value: Expr, pattern: Expr, group: Expr | None = None, *, null_if_absent: bool = False) -> Expr:
    groups = len(patterns.groups_of(_checked_pattern(pattern)))
    place = literal_whole(group, "The group of REGEXP_EXTRACT", 0, min(groups, 9)) if group else 0
    _checked_replacement(pattern, f"\\{place}")
    template = f"regexp_extract({{0}}, {{1}}, {place})"
    found = call("regexp_extract", template, TEXT, as_text(value, "REGEXP_EXTRACT"), pattern)
    return case([(plain("regexp_matches", value, pattern), found)]) if null_if_absent else found


def matches_nothing(pattern: str) -> bool:
    """Whether the pattern might match empty text."""
    anywhere = "".join("(?:)" if token in (r"\b", r"\B") else token for token in patterns.tokens_of(pattern))
    return matches("regexp_matches", literal(""), literal(anywhere), longest=20_000) == TRUE


def replace_matches(value: Expr, pattern: Expr, new: Expr, options: Expr | None = None) -> Expr:
    """REGEXP_REPLACE."""
    flags = set(literal_text(options, "The options of REGEXP_REPLACE", 10) if options else "")
    for flag in sorted(flags - set("gis")):
        raise Refused(f"The option {flag!r} of REGEXP_REPLACE is not supported.", "Use g, i or s.")
    text, added = _checked_pattern(pattern), literal_text(new, "The replacement in REGEXP_REPLACE", 100)
    if r"\B" in text:  # It can match between the bytes of one character, and would split it.
        raise Refused(r"\B is not supported in REGEXP_REPLACE.", "Match the characters on both sides.")
    pattern = literal("".join(f"(?{flag})" for flag in sorted(flags - {"g"})) + text)
    _checked_replacement(pattern, added)
    op, tail = ("regexp_replace_all", ", 'g'") if "g" in flags else ("regexp_replace", "")
    template, args = (
        f"regexp_replace({{0}}, {{1}}, {{2}}{tail})",
        (as_text(value, "REGEXP_REPLACE"), pattern, new),
    )
    return _limited(op, template, *args) if added else call(op, template, TEXT, *args)


def reshaped(value: Expr, pattern: str, new: str) -> Expr:
    """Rewrites text by a pattern of our own, which needs one pass. `new` uses each group at most once."""
    return call("reshape", "regexp_replace({0}, {1}, {2})", TEXT, value, literal(pattern), literal(new))
