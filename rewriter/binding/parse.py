"""From text to one sqlglot query, with its parameters numbered."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from policy.errors import Refused, TooLarge, did_you_mean, named

DIALECTS = ("duckdb", "postgres", "presto", "trino")
PARAMETER = "hushql_parameter"
MAX_NESTING = 30
_RESERVED = (TokenType.SELECT, TokenType.NOT)
"""Any keyword may follow AS or a dot, and sqlglot takes all but these."""
_WRITTEN = "written_name"
_CALLS_SHOWN = 3
_SPARE_NODES, _NODES_PER_TOKEN = 10_000, 4
_BRACKETS = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_PARSER_CRASHES = (ValueError, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError)
_AS_WRITTEN = (
    *("TO_CHAR", "TO_DATE", "TO_TIMESTAMP", "DATE_FORMAT", "DATE_PARSE", "FORMAT_DATETIME"),
    *("DIV", "LOG", "REGEXP_REPLACE", "WIDTH_BUCKET"),
)
"""sqlglot would translate these functions' formats or reorder their arguments, and not always rightly."""

logging.getLogger("sqlglot").setLevel(logging.CRITICAL)  # it would log the analyst's text


@dataclass(frozen=True)
class Statement:
    query: exp.Expr
    explain: bool
    parameters: int


def parse(sql: str, dialect: str = "duckdb") -> Statement:
    if dialect not in DIALECTS:
        raise Refused(f"The dialect {dialect!r} is not supported.", did_you_mean(dialect, DIALECTS))
    try:
        tokens = sqlglot.tokenize(sql, read=dialect)
        explain = bool(tokens) and tokens[0].text.upper() == "EXPLAIN"
        if max(accumulate(_BRACKETS.get(token.token_type, 0) for token in tokens), default=0) > MAX_NESTING:
            raise TooLarge(
                f"Brackets are nested more than {MAX_NESTING} deep.", "Flatten the query with CTEs."
            )
        if explain and tokens[1:] and tokens[1].text.upper().startswith("ANALYZE"):
            raise Refused("EXPLAIN ANALYZE is not supported: it would show private counts.", "Use EXPLAIN.")
        if explain:
            sql = sql[tokens[0].end + 1 :]
            tokens = sqlglot.tokenize(sql, read=dialect)
        # The syntax tree does not keep the order of the text, so each ? gets its number here.
        marks = [token for token in tokens if token.token_type == TokenType.PLACEHOLDER]
        pieces, start = [], 0
        for number, mark in enumerate(marks, start=1):
            pieces.append(f"{sql[start : mark.start]} {PARAMETER}({number})")
            start = mark.end + 1
        parsed = _parse_within_limit("".join(pieces) + sql[start:], dialect)
    except ParseError as error:
        raise Refused(_describe(error), "Check the SQL at that place.") from None
    except (SqlglotError, *_PARSER_CRASHES):
        raise Refused("The SQL could not be parsed.", "Check its quotes, brackets and arguments.") from None
    statements = [node for node in parsed if node and not isinstance(node, exp.Semicolon)]
    if len(statements) != 1:
        raise Refused(f"Expected one SQL statement, found {len(statements)}.", "Send one query at a time.")
    query = statements[0]
    if not isinstance(query, exp.Query | exp.Values):
        raise Refused("Only SELECT queries are answered.", "Start the statement with SELECT or WITH.")
    numbers = map(parameter_number, query.walk())
    return Statement(query, explain, max(filter(None, numbers), default=0))


def _parse_within_limit(sql: str, dialect: str) -> list[exp.Expr | None]:
    """Parses with a limit on work: sqlglot backtracks, and each JOIN without an ON doubles its time."""
    reader = sqlglot.Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(sql)
    for before, token, after in zip(tokens, tokens[1:], [*tokens[2:], None], strict=False):
        is_a_name = before.token_type in (TokenType.ALIAS, TokenType.DOT)
        if (
            is_a_name
            and token.token_type in _RESERVED
            and not (after and after.text.upper() == "MATERIALIZED")
        ):
            token.token_type = TokenType.VAR
    parser = _parser_for(dialect)(dialect=reader, max_nodes=_SPARE_NODES + _NODES_PER_TOKEN * len(tokens))
    try:
        return list(parser.parse(tokens, sql))
    finally:
        # The parser may take its own error at the limit for a dead end, and go on to another reading.
        if parser._node_count > parser.max_nodes:
            raise TooLarge(
                "The SQL is too tangled to parse.", "Give each JOIN its ON or USING, and nest fewer calls."
            )


@cache
def _parser_for(dialect: str) -> Any:
    base: Any = sqlglot.Dialect.get_or_raise(dialect).parser_class

    def substr(args: list[exp.Expr]) -> exp.Expr:
        """Unlike SUBSTRING, it takes no pattern."""
        places = (exp.cast(arg, "bigint") if arg.is_string else arg for arg in args[1:])
        return exp.Substring.from_arg_list([*args[:1], *places])

    def decimal(parser: Any, text: exp.Expr, type: exp.DataType) -> exp.Expr:
        """DECIMAL '1.5' has the places that it shows, where Presto's cast to DECIMAL has none."""
        if dialect not in ("presto", "trino") or not re.fullmatch(r"[+-]?\d+\.?\d*", text.name):
            return exp.Cast(this=text, to=type)
        return exp.Literal(this=text.name + "." * ("." not in text.name), is_string=False)

    class Parser(base):  # type: ignore[misc]
        FUNCTIONS = {n: f for n, f in base.FUNCTIONS.items() if n not in _AS_WRITTEN} | {"SUBSTR": substr}
        TYPE_LITERAL_PARSERS = base.TYPE_LITERAL_PARSERS | {exp.DType.DECIMAL: decimal}

        def _parse_cube_or_rollup(self, with_prefix: bool = False) -> Any:
            """sqlglot's own takes no comparison as a key."""
            if with_prefix or not self._match_set((TokenType.CUBE, TokenType.ROLLUP)):
                return super()._parse_cube_or_rollup(with_prefix)
            kind = exp.Cube if self._prev.token_type == TokenType.CUBE else exp.Rollup
            return self.expression(kind(expressions=self._parse_wrapped_csv(self._parse_disjunction)))

        def _parse_function_call(self, *args: Any, **options: Any) -> Any:
            name = self._curr.text
            if isinstance(call := super()._parse_function_call(*args, **options), exp.Func):
                call.meta[_WRITTEN] = name
            return call

        def _parse_grouping_set(self) -> Any:
            return self._parse_grouping_element()

    return Parser


def anonymous_name(node: object) -> str:
    """The lower-case name in a call of a function that sqlglot has no class for. Empty for other nodes."""
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


def written_name(node: exp.Expr) -> str:
    """The lower-case name by which a function was called. Empty for other nodes."""
    return str(node.meta.get(_WRITTEN, "")).lower()


def parameter_number(node: exp.Expr) -> int | None:
    text = ""
    if anonymous_name(node) == PARAMETER and node.expressions:
        text = node.expressions[0].name
    elif isinstance(node, exp.Placeholder | exp.Parameter):
        text = node.name
    return int(text) or None if text.isdecimal() and len(text) < 6 else None


def _describe(error: ParseError) -> str:
    if not error.errors:
        return "The SQL could not be parsed."
    line, column, near = (error.errors[0][key] for key in ("line", "col", "highlight"))
    return f"Syntax error at line {line}, column {column}, near {str(near)[:40]!r}."


def shown(node: exp.Expr) -> str:
    """The node's SQL for a message, cut to 80 characters."""
    node = node.copy()
    # sqlglot repeats the arguments of many functions, so each level of calls multiplies its work.
    calls = [node]
    for _ in range(_CALLS_SHOWN):
        calls = [inner for call in calls for inner in _calls_in(call)]
    for call in calls:
        call.replace(exp.var("..."))
    try:
        text = node.sql(dialect="duckdb", comments=False, copy=False)
    except (SqlglotError, *_PARSER_CRASHES):
        text = f"{node.key.upper()}(...)"
    return text if len(text) <= 80 else text[:77] + "..."


def _calls_in(node: exp.Expr) -> list[exp.Expr]:
    """The outermost calls below the node."""

    def is_call(inner: exp.Expr) -> bool:
        return inner is not node and isinstance(inner, exp.Func) and not isinstance(inner, exp.Connector)

    return list(filter(is_call, node.walk(prune=is_call)))


def only(node: exp.Expr, known: Collection[str]) -> None:
    """Refuses a clause or an option that would otherwise be silently ignored."""
    for name, value in node.args.items():
        if name not in known and value not in (None, False, []):
            clause = name.strip("_").replace("_", " ").upper()
            raise Refused(f"{clause} is not supported in {shown(node)}.", SEE_DOCS)


SEE_DOCS = "docs/analysts/sql.md lists the SQL that hushql takes."


def unsupported(node: exp.Expr) -> Refused:
    if name := written_name(node):
        return Refused(f"The function {named(name.upper())} is not supported.", SEE_DOCS)
    return Refused(f"{shown(node)} is not supported.", SEE_DOCS)
