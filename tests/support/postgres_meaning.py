"""Generated scalar expressions, evaluated on the same rows by the rewriter and by a real PostgreSQL."""

import math
import random
import re
from collections import Counter
from datetime import date, datetime
from decimal import Decimal

import psycopg
import pyarrow as pa

from chunks.bounding.grouping import arrow_type
from chunks.store.duck import connect_in_task
from policy.errors import Refused, TooLarge
from policy.load import parse_policy
from policy.types import BOOLEAN, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP, SqlType, quote_value
from rewriter.binding.parse import parse
from rewriter.binding.select import bind
from rewriter.facts import Facts, TableFacts
from rewriter.render import PRIVATE
from rewriter.scalars import dates, formats
from rewriter.tree import Names

_CENTS = (0, 30, 50, 150, 250, -250, -5, 750, 1005, 9999)
_TEXTS = [
    "", "abcdef", "ab2cd", "a,b,,c", " a b\t", "12", "-3", " 007 ", "1.5", "A_b%", "a\\b", "a\nb", "yes",
    "off", "1997-03-09", "1998/1/2 13:04:05.5", "Mar 1998", "19970309", "\u00a0x\u0301 ",
]  # fmt: skip
_DAYS = ("1997-03-09", "1998-01-01", "2024-02-29", "2021-01-03", "2000-12-31")
_MOMENTS = (
    "1998-01-01", "1998-01-01 12:00", "2024-01-31 00:05:30.75", "1969-12-31 23:59:59.999999",
    "2020-09-08 07:06:05.000004",
)  # fmt: skip
COLUMNS = {
    "k": (INTEGER, [0, 1, 2, 3, 5, -1, -2, -7, 12, 15, 25, 100, 1997]),
    "m": (SqlType("decimal", 8, 2), [Decimal(cents).scaleb(-2) for cents in _CENTS]),
    "f": (DOUBLE, [0.0, 0.5, 1.5, 2.5, -2.5, -0.5, 3.0, 0.1, 1e-5, 123456.789, 1e15, 1.5e15]),
    "t": (TEXT, _TEXTS),
    "d": (DATE, [*map(date.fromisoformat, _DAYS)]),
    "s": (TIMESTAMP, [*map(datetime.fromisoformat, _MOMENTS)]),
    "b": (BOOLEAN, [True, False]),
}
ROWS = 40

_LEAVES = {
    "I": ["k", "k", "k::int", "2", "3", "-2", "0", "10", "7::bigint", "'4'::int"],
    "N": ["m", "m", "f", "f", "<I>", "<I>", "2.5", "0.1", "-0.5", "1e2", "4.", "2.5::float8"],
    "T": ["t", "t", "t", "''", "'a'", "','", "'b2'", "'abc'::varchar"],
    "D": ["d", "d", "DATE '1997-03-09'", "'2024-02-29'::date"],
    "S": ["s", "s", "<D>", "TIMESTAMP '1998-01-01 12:00:00'"],
    "B": ["b", "TRUE", "k > 2"],
}  # fmt: skip
_WORDS = {
    "part": dates._PARTS,
    "unit": dates._UNITS,
    "sign": ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"],
    "moment": ["1998-01-01", "1998-01-01 12:00:00", "1998-01-01T00:00:01Z", "1998-01-01 01:00:00+02"],
    "span": [
        "1 day", "1 year 1 month", "-1 month", "1.5 days", "1.5 months", "36 hours",
        "1 mons 2 days 3.5 seconds", "-1 day 2 hours", "1 day 02:30:00", "2 weeks ago", "1.5 years", "90",
        "1-2", "P1M2D", "1 m", "0.5 week",
    ],
    "like": ["a%", "%b_", r"%\%", r"a\\b", r"A\_b%", "%", "a_b", ""],
    "regex": [
        "2", "^a.", "[0-9]+", r"(\d)(.)", r"\s+", "a.b", "b*", "^0+", r"\yb", r"\bb", "a|ab", "cd|ab",
        "[^a]$", r"^\s+|\s+$", "(a)?b", "a.*?b", "[[:alpha:]]+", r"\W", "(?i)A", r"[\d,]+", ".{2}", "(?=a)",
        "$",
    ],
    "new": ["", "-", r"<\1>", r"\&\&", r"\\", r"\x", "$1"],
    "flag": ["g", "i", "gi", ""],
    "read": [
        "YYYY-MM-DD", "Mon YYYY", "YYYY-MM", "YYYY/MM/DD HH24:MI:SS.US",
        "YYYY-MM-DD HH24:MI:SS.MS", "YYYY", "YY-MM-DD", "FMMonth YYYY", "DD.MM.YYYY", "YYYY-MM-DD HH12:MI AM",
    ],
    "glue": ["-", " ", "/", ", ", '"T"', '"Q"', "%", ":", "", ""],
    "code": [*formats.POSTGRES.pieces, "SSSS", "J", "DDth", "IDDD", "Y,YYY", "TZ", "CC", "YYY"],
}  # fmt: skip
_FORMS = {
    "I": [
        "<I> + <I>", "<I> - <I>", "<I> * <I>", "<I> / <I>", "<I> % <I>", "-<I>", "abs(<I>)", "mod(<I>, <I>)",
        "<N>::int", "<N>::bigint", "<T>::int", "<B>::int", "length(<T>)", "octet_length(<T>)", "<D> - <D>",
        "strpos(<T>, <T>)", "position(<T> IN <T>)", "coalesce(<I>, <I>)", "CASE WHEN <B> THEN <I> ELSE 0 END",
        "width_bucket(<N>, 0, 3, 10)", "width_bucket(<N>, 10, <I>, 4)", "greatest(<I>, <I>)",
        "nullif(<I>, 2)",
    ],
    "N": [
        "<N> + <N>", "<N> - <N>", "<N> * <N>", "<N> / <N>", "<N> / <I>", "<N> % <N>", "-<N>", "abs(<N>)",
        "floor(<N>)", "ceil(<N>)", "round(<N>)", "trunc(<N>)", "round(<N>, 1)", "round(<N>, 3)", "sign(<N>)",
        "round(<N>, -1)", "trunc(<N>, 1)", "div(<N>, <N>)", "<N>::numeric", "<N>::numeric(9, 1)",
        "<N>::float8", "<N>::numeric(9)", "<T>::numeric", "<T>::float8", "power(<N>, 2)", "<N> ^ <I>",
        "sqrt(<N>)", "ln(<N>)", "log(<N>)", "log(2, <N>)", "extract(<part> FROM <S>)",
        "date_part('<part>', <S>)", "<I>", "<I>", "coalesce(<N>, <N>)", "least(<N>, <N>)",
        "CASE WHEN <B> THEN <N> ELSE <N> END", "nullif(<N>, <N>)", "sum(<N>) OVER () / count(*) OVER ()",
        "sum(<I>) OVER () / 7", "avg(<I>) OVER ()", "max(<N>) OVER () / 2",
    ],
    "T": [
        "<T> || <T>", "<T> || <N>", "concat(<T>, <N>, <B>)", "concat_ws(<T>, <S>, <T>)", "<N>::text",
        "<S>::text", "<B>::text", "<T>::varchar(2)", "<T>::char(3)", "upper(<T>)", "lower(<T>)",
        "reverse(<T>)", "trim(<T>)", "ltrim(<T>)", "rtrim(<T>, <T>)", "btrim(<T>, 'af')",
        "trim(LEADING <T> FROM <T>)", "substr(<T>, <I>::int)", "substr(<T>, <I>::int, <I>::int)",
        "substring(<T> FROM <I>::int FOR 3)", "substring(<T> FOR 2)", "substring(<T> FROM '<regex>')",
        "substr(<T>, '2')", "left(<T>, <I>::int)", "right(<T>, <I>::int)", "split_part(<T>, <T>, <I>::int)",
        "replace(<T>, <T>, 'xy')", "regexp_replace(<T>, '<regex>', '<new>')",
        "regexp_replace(<T>, '<regex>', '<new>', '<flag>')", "to_char(<S>, '<code>')",
        "to_char(<S>, '<read>')", "to_char(<S>, '<code><glue><code><glue><code>')", "nullif(<T>, '')",
    ],
    "D": [
        "<S>::date", "date(<S>)", "<D> + <I>::int", "<D> - 1", "to_date(t, '<read>')", "'<moment>'::date",
        "make_date(2000, <I>::int, <I>::int)", "coalesce(<D>, '<moment>')", "greatest(<D>, <D>)",
        "to_date(to_char(<S>, 'DD Month YYYY'), 'DD Month YYYY')",
        "to_date(to_char(<S>, 'YYYYMMDD'), 'YYYYMMDD')",
    ],
    "S": [
        "date_trunc('<unit>', <S>)", "date_trunc('<unit>'::text, <S>)", "<S> + INTERVAL '<span>'", "<D>",
        "<S> - '<span>'::interval", "<S> + <I> * INTERVAL '<span>'", "<S> + m * INTERVAL '1 day'",
        "<S> + INTERVAL '1.5' DAY", "<S> + -INTERVAL '2' MONTH", "<S>::timestamp", "<S>::timestamptz",
        "to_timestamp(<I> * 100000.25)", "to_timestamp(t, '<read>')", "<S> AT TIME ZONE 'UTC'",
        "'<moment>'::timestamptz", "'<moment>'::timestamp", "least(<S>, <S>)", "<S>::timestamp(0)",
        "to_timestamp(to_char(<S>, 'YYYY-MM-DD HH:MI:SS.MS PM'), 'YYYY-MM-DD HH:MI:SS.MS PM')",
    ],
    "B": [
        "<N> <sign> <N>", "<I> <sign> '2'", "<T> <sign> <T>", "<S> <sign> <S>", "<S> <sign> '<moment>'",
        "<D> BETWEEN '<moment>' AND '<moment>'", "<S> IN ('<moment>', '<moment>')", "<B> = 'on'",
        "<T>::boolean", "<I> IN (1, 2, NULL)", "<I> = ANY(ARRAY[1, 2])", "<I> <> ALL('{1, 2}')",
        "<I> > ALL(ARRAY[0, <I>])", "<I> = ANY(ARRAY[]::int[])", "<I> <> ALL('{3,NULL}'::int[])",
        """<T> = ANY('{abcdef,"a,b,,c",""}')""", "<T> LIKE '<like>'", "<T> NOT ILIKE '<like>'::text",
        "<T> LIKE '<like>' ESCAPE ''", "<T> ~ '<regex>'", "<T> !~* '<regex>'", "<T> SIMILAR TO '<like>'",
        "<T> SIMILAR TO '(a|1)%.?'", "starts_with(<T>, <T>)", "<T> LIKE ANY(ARRAY['<like>', '<like>'])",
        "<B> AND <B>", "<B> OR NOT <B>", "<B> IS NOT TRUE", "<N> IS NULL", "<I>::int::boolean",
    ],
}  # fmt: skip
FORMS = [form for forms in _FORMS.values() for form in forms]

_RAISED = "!"
_OUT_OF_RANGE = re.compile(r"=(-?Infinity|NaN|.* BC|\d{5,}-.*|-?\d{18,}(\.\d*)?|.*e\+(1[7-9]|[2-9]\d|\d{3}))")
"""The docs allow for what is not finite, lies outside the years 1 to 9999, or has many digits."""
_EACH_ROW = f"""
CREATE FUNCTION each_row(expression text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE value text;
BEGIN
  FOR place IN 0..{ROWS - 1} LOOP
    BEGIN
      EXECUTE format('SELECT ''='' || (%s)::text FROM x WHERE id = %s', expression, place) INTO value;
      RETURN NEXT value;
    EXCEPTION WHEN data_exception THEN RETURN NEXT '{_RAISED}';
    END;
  END LOOP;
END $$
"""


def filled(rng, form, depth, parts):
    """Fills each <TYPE> and <word>. Adds the expression and its parts to `parts`."""

    def part(found):
        if found[1] in _WORDS:
            return rng.choice(_WORDS[found[1]])
        choices = (_FORMS if depth and rng.random() < 0.7 else _LEAVES)[found[1]]
        return f"({filled(rng, rng.choice(choices), max(depth - 1, 0), parts)})"

    parts.append(re.sub(r"<([A-Za-z]+)>", part, form))
    return parts[-1]


def _same(ours, theirs, step):
    """`theirs` is PostgreSQL's text."""
    if ours is None or theirs is None:
        return ours is theirs
    if isinstance(ours, bool):
        return str(ours).lower() == theirs
    if isinstance(ours, date):
        shown = (
            re.sub(r"( 00:00:00|(\.\d*?)0*)?(\+00)?$", r"\2", each, count=1) for each in (str(ours), theirs)
        )
        return len(set(shown)) == 1
    if isinstance(ours, str):
        return ours in (theirs, re.sub(r"-0(?![.\d])", "0", theirs))  # The docs allow for the sign of zero.
    return math.isclose(ours, float(theirs), rel_tol=1e-12, abs_tol=step)


class Comparison:
    """Where PostgreSQL raises, any value passes, and so does any refusal. `tally` counts both."""

    def __init__(self, postgres):
        rng, self.tally = random.Random(0), Counter()
        columns = {"id": (INTEGER, [*range(ROWS)])}
        for name, (type, values) in COLUMNS.items():
            columns[name] = type, rng.sample(([*values, None] * ROWS)[:ROWS], ROWS)
        types = {name: type for name, (type, _) in columns.items()}
        policy = parse_policy("budget: {epsilon: 1}\ntables: {x: {public: true}}")
        self._facts = Facts(policy, {"x": TableFacts(types)}, (), date(2024, 1, 1))
        self._rows = pa.table(
            {name: pa.array(values, arrow_type(type)) for name, (type, values) in columns.items()}
        )
        self._db, self._postgres = connect_in_task(), postgres
        self._db.register("given", self._rows)
        self._db.execute("CREATE TABLE rows_x AS FROM given")
        declared = ", ".join(f"{name} {type.sql.replace('DOUBLE', 'float8')}" for name, type in types.items())
        postgres.execute(f"CREATE TABLE x ({declared.replace('VARCHAR', 'text')}); {_EACH_ROW}")
        with postgres.cursor().copy("COPY x FROM STDIN") as copy:
            for row in self._rows.to_pylist():
                copy.write_row(list(row.values()))

    def ours(self, sql):
        query = bind(parse(sql, "postgres").query, self._facts, (), "postgres", Names())
        return [row[0] for row in self._db.execute(PRIVATE.select(query.relation, query.outputs)).fetchall()]

    def _theirs(self, expression):
        whole = f"SELECT '=' || ({expression})::text FROM x ORDER BY id"
        by_row = [f"SELECT each_row({quote_value(expression)})"] * ("OVER" not in expression)
        for sql in (whole, *by_row):
            try:
                return [value for (value,) in self._postgres.execute(sql)]
            except psycopg.ProgrammingError:
                break
            except psycopg.Error:
                continue
        return None

    def fault(self, expression, parts=()):
        if (theirs := self._theirs(expression)) is None:
            self.tally["expressions that PostgreSQL refuses"] += 1
            return None
        try:
            ours = self.ours(f"SELECT {expression} AS v FROM x ORDER BY id")
        except (Refused, TooLarge):
            self.tally["expressions refused"] += 1
            return None
        self.tally["expressions compared"] += 1
        step = 1e-8 if "OVER" in expression else 1e-14  # A window sums doubles in steps of 1e-10.
        for row, mine, other in zip(self._rows.to_pylist(), ours, theirs, strict=True):
            self.tally["values compared"] += other != _RAISED
            if other != _RAISED and not _same(mine, other and other[1:], step):
                steps = (self._theirs(part) or [None] * ROWS for part in parts)
                values = (
                    value for each in steps for value in (each if "OVER" in expression else [each[row["id"]]])
                )
                if any(_OUT_OF_RANGE.fullmatch(value or "") for value in values):
                    self.tally["values out of range"] += 1
                    continue
                read = {name: row[name] for name in COLUMNS if re.search(rf"\b{name}\b", expression)}
                return f"{expression}\n    gave {mine!r} and PostgreSQL {other and other[1:]!r} for {read}"
        return None

    def faults(self, rng, forms, depth):
        found = []
        for form in forms:
            parts = []
            found.append(self.fault(filled(rng, form, depth, parts), parts))
        return list(filter(None, found))
