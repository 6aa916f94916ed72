"""Presto's and Trino's meaning, as their documentation and source give it. Neither server is run."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from chunks.store.duck import connect_in_task
from policy.errors import Refused
from policy.load import parse_policy
from rewriter.binding.parse import parse
from rewriter.binding.select import bind
from rewriter.facts import Facts
from rewriter.render import PUBLIC
from rewriter.tree import Names

FACTS = Facts(parse_policy("budget: {epsilon: 1}\ntables: {x: {public: true}}"), {}, (), date(2024, 1, 1))
ROW = (
    "(VALUES (DATE '2021-01-03', TIMESTAMP '2024-01-05 15:04:09.123456', 'a,b', 7, 2.5e0, 7.50)) "
    "x(sunday, ts, t, k, f, m)"
)


@pytest.fixture(scope="module", params=["presto", "trino"])
def value_of(request):
    def value(expression):
        statement = parse(f"SELECT {expression} FROM {ROW}", request.param)
        query = bind(statement.query, FACTS, (), request.param, Names())
        return db.execute(PUBLIC.select(query.relation, query.outputs)).fetchone()[0]

    with connect_in_task() as db:
        yield value


VALUES = {
    "extract(dow from sunday)": 7,
    "day_of_week(sunday) + dow(sunday) + extract(day_of_week from sunday)": 21,
    "yow(sunday) * 100 + week(sunday)": 202053,
    "extract(year_of_week from sunday) + extract(day_of_month from sunday) + day_of_year(sunday)": 2026,
    "second(ts) * 1000 + millisecond(ts)": 9123,
    "ts >= TIMESTAMP '2024-01-05 00:00:00'": True,
    "ts < TIMESTAMP '2024-01-05 15:04:09.124'": True,
    "ts > TIMESTAMP '2024-01-05 16:00:00 +02:00'": True,
    "last_day_of_month(ts)": date(2024, 1, 31),
    "date_trunc('week', sunday)": date(2020, 12, 28),
    "date_add('month', -2, DATE '2020-04-30')": date(2020, 2, 29),
    "date_diff('month', sunday, DATE '2021-03-02')": 1,
    "from_unixtime(k + 0.0006)": datetime(1970, 1, 1, 0, 0, 7, 1000),
    "to_unixtime(TIMESTAMP '1970-01-02 00:00:00')": 86400,
    "date_format(ts, '%W %e %M %y, %l:%i:%s %p')": "Friday 5 January 24, 3:04:09 PM",
    "date_format(ts, '%T.%f %j %c %%')": "15:04:09.123000 005 1 %",
    "date_format(sunday, '%x-%v %r')": "2020-53 12:00:00 AM",
    "date_parse('2024/2/9 07.5', '%Y/%c/%e %s.%f')": datetime(2024, 2, 9, 0, 0, 7, 500_000),
    "format_datetime(ts, 'EEE d MMM yyyy''T''HH:mm:ss.SSS')": "Fri 5 Jan 2024T15:04:09.123",
    "to_char(ts, 'yyyy/mm/dd hh:mi')": "2024/01/05 03:04",
    "to_date('2024-02-09', 'yyyy-mm-dd')": date(2024, 2, 9),
    "k / 2": 3,
    "-k / 2": -3,
    "k / 2e0": 3.5,
    "k / 3.0": Decimal("2.3"),
    "m / 7": Decimal("1.07"),
    "floor(m) / 2": 4,
    "round(m, 1) / 4": Decimal("1.88"),
    "k / DECIMAL '3.000'": Decimal("2.333"),
    "CAST(m AS DECIMAL)": 8,
    "sum(k) / 2": 3,
    "(SELECT avg(v) FROM (VALUES 1.0, 1.0, 2.0) u(v))": Decimal("1.3"),
    "(SELECT max_by(v, w) FROM (VALUES (1, 1), (NULL, 2)) u(v, w))": None,
    "approx_percentile(k, 0.5) / 2": 3,
    "cast(f as integer)": 3,
    "cast(-f as bigint)": -3,
    "round(f) + truncate(f)": 5,
    "log(2, k + 1)": 3,
    "is_finite(f)": True,
    "width_bucket(k, 0, 10, 5)": 4,
    "width_bucket(k + 1, 10, 0, 5)": 1,
    "greatest(k, NULL)": None,
    "try_cast('1.5' as integer)": None,
    "try_cast(k * 100 as tinyint)": None,
    "try(cast('yes' as boolean))": None,
    "cast(t as varchar(2))": "a,",
    "cast(m * 0.1 as varchar)": "0.750",
    "concat(t, NULL)": None,
    "split_part(t, ',', 2)": "b",
    "split_part(t, ',', 5)": None,
    "substr(t, -1)": "b",
    "substr(t, 0) || substr(t, -k) || substr(t, 2, -1)": "",
    "replace(t, '', '-')": "-a-,-b-",
    "trim('\t' || t || '\n')": "a,b",
    "regexp_like(t || '\n', 'b$')": True,
    "regexp_extract(t, 'z')": None,
    "regexp_extract(t, '(z)|(a)', 1)": None,
    r"regexp_replace(t, '(\w)', '$1\$')": "a$,b$",
    r"regexp_replace(t, '\w')": ",",
}


@pytest.mark.parametrize("expression", VALUES)
def test_values(value_of, expression):
    assert value_of(expression) == VALUES[expression]


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ("date_format(ts, '%U')", "%U"),
        ("date_parse(t, '%y')", "DATE_PARSE"),
        ("format_datetime(ts, 'G')", "G is not supported"),
        ("cast(f as varchar)", "DOUBLE"),
        ("sunday - DATE '2021-01-01'", "interval"),
        ("regexp_like(t, '[a-z&&[^b]]')", "&&"),
        ("strpos(t, 'a', 2)", "OCCURRENCE"),
        ("parse_datetime(t, 'yyyy')", "PARSE_DATETIME"),
    ],
)
def test_what_is_not_built_is_refused_by_name(value_of, expression, name):
    with pytest.raises(Refused) as refusal:
        value_of(expression)
    assert name in refusal.value.message
