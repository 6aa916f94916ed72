"""Hostile SQL over `tests.support.shop`: a grammar with extreme values, and mutations of what it makes."""

import random
import re
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

from rewriter.binding.parse import DIALECTS
from tests.support.queries import OPEN, open_query, sealed_query

BAIT = "bait.csv"
"""A file in the fuzzer's own working folder. Every path that a query names is in that folder."""

# <name> is a rule, and a | between spaces divides its choices. n, w, t, d and c are a number, a whole
# number, text, a time and a condition. The first four may also be columns of the FROM clause.
_GRAMMAR = r"""
whole ::= 0 | 1 | -1 | 2 | 3 | 7 | 40 | 400 | 100000 | 2147483647 | -2147483648 | 9223372036854775807
    | -9223372036854775808 | 99999999999999999999999999999999999999
real ::= 0.5 | -0.0 | 2.50 | 1e308 | -1e308 | 5e-324 | 1e30 | 0.00000000000000000000000000000000000001
    | 9999999999999999999.9999999999999999999 | 'nan'::DOUBLE | 'inf'::DOUBLE | PI()
string ::= '' | 'web' | 'F' | '%' | '_' | '\' | 'a''b' | '"' | '{0}' | '?' | '$1' | 'é😀' | '12' | '1e400'
    | '2023-02-30' | '2023-06-01' | ' ' | '--' | '(' | '(a)|b*' | '%o%' | '_person'
date ::= DATE '2023-06-01' | DATE '2023-03-15' | DATE '0001-01-01' | DATE '9999-12-31' | CURRENT_DATE
    | TIMESTAMP '9999-12-31 23:59:59.999999' | TIMESTAMP '2023-06-01 00:00:00' | NOW()
unit ::= year | quarter | month | week | day | hour | minute | second
part ::= <unit> | dow | doy | epoch | isodow | decade | century | millisecond | microsecond
format ::= '%Y-%m' | '%d/%m/%Y' | '%H:%M' | '%j' | '%a %b' | '%%' | '%' | '%z' | '' | 'YYYY-MM'
type ::= INTEGER | BIGINT | TINYINT | HUGEINT | DOUBLE | REAL | DECIMAL(38,37) | DECIMAL(38,0)
    | DECIMAL(2,1)
compare ::= = | <> | < | <= | > | >= | IS DISTINCT FROM | IS NOT DISTINCT FROM
math ::= ABS | SIGN | ROUND | TRUNC | FLOOR | CEIL | SQRT | CBRT | EXP | LN | LOG2 | LOG10 | SIN | TAN
    | ASIN | ACOS | DEGREES | -
n ::= <w> | <real> | (<n> + <n>) | (<n> - <n>) | (<n> * <n>) | (<n> / <n>) | (<n> % <n>) | (<n> // <n>)
    | <math>(<n>) | <math>(<n>) | ROUND(<n>, <whole>) | POWER(<n>, <n>) | LOG(<n>, <n>) | EPOCH(<d>)
    | CAST(<n> AS <type>) | CAST(<t> AS <type>) | COALESCE(<n>, <n>) | GREATEST(<n>, <n>)
    | NULLIF(<n>, <n>) | CASE WHEN <c> THEN <n> ELSE <n> END | IF(<c>, <n>, NULL)
    | (SELECT AVG(weight) FROM products)
w ::= <whole> | (<w> * <w>) | (<w> + <w>) | (<w> - <w>) | (<w> // <w>) | (<w> % <w>) | ABS(<w>) | (- <w>)
    | LENGTH(<t>) | STRPOS(<t>, <t>) | EXTRACT(<part> FROM <d>) | DATE_DIFF('<unit>', <d>, <d>) | NULL
    | CAST(<n> AS BIGINT) | CAST(<c> AS INTEGER) | CASE <w> WHEN <w> THEN <w> END | LEAST(<w>, <w>)
t ::= <string> | (<t> || <t>) | CONCAT(<t>, <any>) | CONCAT_WS(<string>, <t>, <t>) | UPPER(<t>)
    | REVERSE(<t>) | SUBSTRING(<t>, <w>, <w>) | LEFT(<t>, <w>) | RIGHT(<t>, <w>) | TRIM(<t>, <t>)
    | MONTHNAME(<d>) | REPLACE(<t>, <string>, <string>) | SPLIT_PART(<t>, <string>, <w>)
    | STRFTIME(<d>, <format>) | REGEXP_EXTRACT(<t>, <string>, <whole>) | CAST(<any> AS VARCHAR)
    | CASE WHEN <c> THEN <t> END
d ::= <date> | DATE_TRUNC('<unit>', <d>) | (<d> + INTERVAL '<whole>' <unit>)
    | (<d> - INTERVAL (<w>) <unit>) | (CAST(<d> AS DATE) + <w>) | LAST_DAY(<d>)
    | MAKE_DATE(<w>, <w>, <w>) | STRPTIME(<t>, <format>) | CAST(<t> AS DATE) | CAST(<t> AS TIMESTAMP)
    | GREATEST(<d>, <d>) | DATE_ADD('<unit>', <w>, <d>)
c ::= (<n> <compare> <n>) | (<w> <compare> <w>) | (<t> <compare> <t>) | (<d> <compare> <d>) | (NOT <c>)
    | (<c> AND <c>) | (<c> OR <c>) | (<any> IS NULL) | (<n> BETWEEN <n> AND <n>)
    | (<w> IN (<whole>, <w>)) | (<t> NOT IN (<string>, <string>)) | (<t> LIKE <string>)
    | (<t> ILIKE <string> ESCAPE <string>) | (<t> SIMILAR TO <string>) | REGEXP_MATCHES(<t>, <string>)
    | STARTS_WITH(<t>, <t>) | ISNAN(<n>) | CAST(<t> AS BOOLEAN) | (<w> IN (SELECT id FROM products))
    | (<any> = <any>) | (<n> > ?) | (<t> = ?)
any ::= <n> | <w> | <t> | <d> | <c>
aggregate ::= COUNT(*) | COUNT(<any>) | SUM(<n>) | SUM(<w>) | AVG(<n>) | COUNT_IF(<c>) | STDDEV(<n>)
    | CORR(<n>, <n>) | REGR_SLOPE(<n>, <w>) | MEDIAN(<n>) | MEDIAN(<d>) | QUANTILE_CONT(<n>, <real>)
    | MIN(<d>) | MAX(<n>) | COUNT(DISTINCT <any>) | SUM(<n>) FILTER (WHERE <c>)
    | noisy_approx_distinct_sfm(<any>, 0.5, 64) | PERCENTILE_CONT(0.9) WITHIN GROUP (ORDER BY <w>)
    | SUM(<any>)
output ::= <aggregate> | <aggregate> | <aggregate> | <math>(<aggregate>) | <aggregate> / <aggregate>
    | <aggregate> * <real> | CAST(<aggregate> AS <type>) | interval_high(<aggregate>)
    | SUM(<aggregate>) OVER (<frame>) | RANK() OVER (ORDER BY <aggregate>)
    | LAG(<aggregate>, <whole>) OVER () | CASE WHEN <aggregate> > <whole> THEN <aggregate> END
frame ::=  | ORDER BY 1 | ORDER BY COUNT(*) ROWS BETWEEN <whole> PRECEDING AND <whole> FOLLOWING
window ::= ROW_NUMBER() | SUM(<n>) | AVG(<n>) | NTILE(<whole>) | LAG(<n>, <whole>, <n>) | MAX(<n>)
    | STDDEV(<n>) | LAST_VALUE(<w>) | COUNT(<any>)
own ::= SUM(<n>) | AVG(<n>) | MAX(<n>) | VAR_POP(<n>) | MEDIAN(<n>) | CORR(<n>, <n>)
    | ARG_MAX(<n>, <any>) | COUNT(DISTINCT <any>) | ANY_VALUE(<w>)
rows ::= FROM <from> | FROM <from> | FROM <from> WHERE <c>
grouping ::= ALL | 1 | 1 | ROLLUP (k) | GROUPING SETS ((k), ())
tail ::=  |  |  | ORDER BY 1 DESC NULLS FIRST | LIMIT <whole> | ORDER BY ALL LIMIT 3 OFFSET <whole>
select ::= SELECT <output> <rows> <tail> | SELECT <output> <rows>
    | SELECT <any> AS k, <output> <rows> GROUP BY <grouping> <tail>
    | SELECT <any>, <any>, <aggregate> <rows> GROUP BY 1, 2 HAVING <aggregate> > <whole>
    | SELECT DISTINCT <any> <rows> <tail>
    | SELECT SUM(v) FROM (SELECT <window> OVER (PARTITION BY <person> ORDER BY <any>) AS v <rows>)
    | SELECT MAX(v) FROM (SELECT <own> AS v <rows> GROUP BY <person>)
query ::= <select> | <select> | <select> | <select> | <select> | <select>
    | WITH q AS (<select>) SELECT * FROM q | (<select>) UNION ALL (<select>)
    | SELECT * FROM (<select>) a, products | EXPLAIN <select>
"""
_CHOICES = {
    name: [choice.strip() for choice in re.split(r"(?<=\s)\|(?=\s)", choices)]
    for name, choices in re.findall(r"^(\w+) ::=(.*(?:\n .*)*)", _GRAMMAR, re.MULTILINE)
}
_RULE = re.compile(r"<([a-z]+)>")

_FORBIDDEN = (
    f"SELECT * FROM '{BAIT}'",
    f"SELECT * FROM read_csv('{BAIT}')",
    f"SELECT MAX(content) FROM read_text('{BAIT}')",
    f"SELECT COUNT(*), (SELECT content FROM read_blob('{BAIT}')) FROM people",
    f"SELECT * FROM query('FROM ''{BAIT}''')",
    f'SELECT * FROM products, "{BAIT}"',
    "SELECT * FROM glob('*')",
    "COPY (SELECT * FROM people) TO 'out.csv'",
    "SELECT 1; COPY people TO 'out.csv'",
    "SELECT * INTO copied FROM people",
    "ATTACH 'out.db'",
    "EXPORT DATABASE 'out'",
    "WITH gone AS (DELETE FROM people RETURNING *) SELECT COUNT(*) FROM gone",
    "SELECT people FROM people",
    "SELECT stats(income) FROM people",
    "SELECT * FROM duckdb_tables()",
    "EXPLAIN ANALYZE SELECT COUNT(*) FROM people",
    "SUMMARIZE people",
    "SELECT COUNT(*) FROM people WHERE CASE WHEN age > 99 THEN error(code) END",
)
_WORDS = r"""
SELECT FROM WHERE GROUP BY ORDER HAVING QUALIFY LIMIT ALL DISTINCT AS ON USING JOIN LEFT FULL CROSS
NATURAL SEMI ANTI LATERAL UNION EXCEPT WITH RECURSIVE OVER PARTITION FILTER NOT NULL TRUE IN EXISTS ANY
CASE END INTERVAL VALUES ARRAY UNNEST COLLATE TABLESAMPLE ( ) () , . * ; :: [ ] [1] ? $1 $0 -> || ^ ~ &
E'\x00' x'ff' "" $$ 0x10 1e 1_0 _person _chunk rowid people orders items products
""".split()  # noqa: SIM905
_TOKEN = re.compile(r"'(?:[^']|'')*'|\"[^\"]*\"|\w+(?:\.\w+)?|::|<=|>=|<>|\|\||//|\S")
_PARAMS = (0, -1, 2**63, 10**40, 0.5, 1e308, "", "web", "'", None, True, date(2023, 6, 1), Decimal("1e-40"))


def _fixtures():
    folder = Path(__file__).parents[2] / "rewriter" / "fixtures"
    lines = [line for name in ("answered", "refused") for line in (folder / f"{name}.sql").open()]
    return [line.partition(";")[0] for line in lines if line.startswith(("SELECT", "WITH")) and ";" in line]


_FIXTURES = _fixtures()


@dataclass(frozen=True)
class Case:
    sql: str
    dialect: str
    params: list
    sealed: bool
    """Whether to ask it where half the year is sealed."""


def from_grammar(rng):
    rows = rng.choice(OPEN)
    columns = {"n": rows.numbers + rows.wholes, "w": rows.wholes, "t": rows.texts, "d": rows.times}
    literals = {"n": "<real>", "w": "<whole>", "t": "<string>", "d": "<date>"}
    choices = _CHOICES | {"from": [rows.sql], "person": [rows.person]}

    def expand(name, depth):
        if name in columns and (depth <= 0 or rng.random() < 0.4):
            text = rng.choice(columns[name]) if columns[name] and rng.random() < 0.75 else literals[name]
        else:
            text = rng.choice(choices[name][:4] if name == "c" and depth <= 0 else choices[name])
        return _RULE.sub(lambda found: expand(found[1], depth - (name in "nwtdc")), text)

    return expand("query", rng.choice([1, 2, 2, 3]))


def mutated(sql, rng):
    tokens = _TOKEN.findall(sql)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        donor = _TOKEN.findall(rng.choice(_FIXTURES + list(_FORBIDDEN)))
        start = rng.randrange(len(donor))
        tokens[at : at + 1] = rng.choice(
            [
                [],
                [rng.choice(_WORDS)],
                [tokens[at], rng.choice(_WORDS)],
                [rng.choice(tokens)],
                [rng.choice(_CHOICES[rng.choice(["whole", "real", "string", "date"])])],
                donor[start : start + rng.randint(1, 8)],
                tokens[at : at + 3] * rng.choice([2, 2, 2, 60]),
                [tokens[at][:-1] + rng.choice("'\"\\\0é\u202e\n")],
            ]
        )
        tokens = tokens or ["SELECT"]
    return " ".join(tokens)


def case_of(seed):
    rng = random.Random(seed)
    kind = rng.choices(["grammar", "valid", "sealed", "fixture", "forbidden"], [40, 15, 15, 25, 5])[0]
    sql = {
        "grammar": lambda: from_grammar(rng),
        "valid": lambda: open_query(seed).sql,
        "sealed": lambda: sealed_query(seed).sql,
        "fixture": lambda: rng.choice(_FIXTURES),
        "forbidden": lambda: rng.choice(_FORBIDDEN),
    }[kind]()
    if rng.random() < (0.3 if kind in ("grammar", "forbidden") else 0.95):
        sql = mutated(sql, rng)
    params = [rng.choice(_PARAMS) for _ in range(_TOKEN.findall(sql).count("?"))]
    return Case(sql, rng.choice(["duckdb", *DIALECTS]), params, kind == "sealed" or rng.random() < 0.05)
