from datetime import date
from decimal import Decimal

import pytest

from policy.errors import BadInput
from policy.load import parse_policy
from policy.types import DATE, SqlType

BUDGET = "budget: {epsilon: 1}\n"
TIME = "time: {column: day, chunk: month, from: 2020-01-01}"


def tables(*lines):
    return BUDGET + "tables:\n" + "".join(f"  {line}\n" for line in lines)


def column(text):
    return parse_policy(tables(f"t: {{unit: id, columns: {{c: {text}}}}}")).tables["t"].columns["c"]


def test_a_whole_policy():
    policy = parse_policy("""
budget: {epsilon: 0.3, delta: 1e-6, accounting: zcdp, renew: month}
query: {max_epsilon: 0.1}
protect: person_per_chunk
tables:
  items:
    unit: {via: ORDER_ID, references: Orders.KEY}
    keep_rows: 90d
    columns: {order_id: int, ignore: [note]}
  orders:
    unit: who
    time: {column: day, chunk: week, from: 2020-01-01, to: "2020-12-31"}
    keep_rows: forever
    columns: {Key: bigint}
    ignore: [email]
  places: {public: true}
rollups:
  all: {sql: SELECT COUNT(*) FROM orders, noise: seal, min_people: 5, bounds: {COUNT(*): 3}}
""")
    assert (policy.budget.epsilon, policy.budget.delta) == (Decimal("0.3"), Decimal("0.000001"))
    assert policy.query.epsilon == Decimal("0.1")
    items, orders = policy.tables["items"], policy.tables["orders"]
    assert (items.unit.via, items.unit.references) == ("order_id", "orders.Key")
    assert (items.keep_days, orders.keep_days, items.ignore, orders.ignore) == (
        90,
        None,
        ("note",),
        ("email",),
    )
    assert orders.columns["day"].type == DATE
    assert policy.time_of("items").last == date(2020, 12, 31)
    assert policy.rollups["all"].bounds == {"COUNT(*)": 3}


def test_values_keep_their_spelling_and_take_the_columns_type():
    assert column("{type: text, values: [No, 017, 1.10, 'No', null]}").values == ("No", "017", "1.10", None)
    assert column("{type: int, values: [017, '17', 1.0]}").values == (17, 1)
    assert column("{type: bool, values: [yes, 0]}").values == (True, False)
    assert column("{type: date, values: [2020-01-01]}").values == (date(2020, 1, 1),)
    assert column("{values: [1, 2]}").type.kind == "integer"


def test_a_decimal_inside_braces_needs_no_quotes():
    assert column("{type: numeric(10,2), min: 0}").type == SqlType("decimal", 10, 2)
    assert column("decimal(10, 2)").type == SqlType("decimal", 10, 2)


def test_anchors_and_merges():
    policy = parse_policy(tables("a: &shared {unit: id, keep_rows: forever}", "b: {<<: *shared, unit: who}"))
    assert (policy.tables["b"].unit, policy.tables["b"].keep_days) == ("who", None)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (BUDGET + "tabels: {}", 2, "Did you mean tables?"),
        (BUDGET, 1, "`tables` is missing"),
        (BUDGET + BUDGET, 2, "already given on line 1"),
        (BUDGET + "tables: [a\nb: c", 3, "not valid YAML"),
        (tables("t: {unit: id}") + "seal: {epsilon: 0}", 4, "above 0"),
        (tables("t: {unit: id}") + "seal: {epsilon: .inf}", 4, "finite"),
        (tables("t: {unit: id}") + "seal: {delta: 1}", 4, "below 1"),
        (tables("t: {unit: id}") + "query: {epsilon: 2, max_epsilon: 1}", 4, "above max_epsilon"),
        (tables("t: {unit: id}") + "protect: persons", 4, "Did you mean person?"),
        (tables("t: {}"), 3, "needs `unit`"),
        (tables("t: {unit: id, public: true}"), 3, "public table has no `unit`"),
        (tables("../t: {unit: id}"), 3, "can't be a name"),
        (tables("t: {unit: id}", "T: {unit: id}"), 4, "only by case"),
        (tables("t: {unit: _person}"), 3, "reserved"),
        (tables("t: {unit: id, ignore: [ID]}"), 3, "ignores it"),
        (tables("t: {unit: id, keep_rows: 90d}"), 3, "without time"),
        (tables("t: {unit: id, columns: {a: intger}}"), 3, "Did you mean integer?"),
        (tables("t: {unit: id, columns: {a: int, A: int}}"), 3, "listed twice"),
        (tables("t: {unit: id, columns: {a: {type: int, values: [1.5]}}}"), 3, "whole number"),
        (tables("t: {unit: id, columns: {a: {type: int, min: 2, max: 1}}}"), 3, "above max"),
        (tables("t: {unit: id, columns: {a: {type: date, format: soon}}}"), 3, "not a time format"),
        (tables("t: {unit: id, columns: {a: {type: date, format: '%m/%Y %q'}}}"), 3, "not a time format"),
        (tables(f"t: {{unit: id, {TIME}, columns: {{day: text}}}}"), 3, "date or timestamp"),
        (tables(f"t: {{unit: id, {TIME[:-1]}, to: 2019-01-01}}}}"), 3, "is after"),
        (tables(f"t: {{unit: id, {TIME[:-1]}, to: 2020-02-30}}}}"), 3, "not a date"),
        (tables("t: {unit: {via: a, references: u.a}}"), 3, "no table u"),
        (tables("u: {public: true}", "t: {unit: {via: a, references: u.a}}"), 4, "is public"),
        (tables("t: {unit: {via: a, references: t.b}}"), 3, "cycle"),
        (tables("u: {unit: a}", f"t: {{unit: {{via: a, references: u.a}}, {TIME}}}"), 4, "chunks from u"),
        ("a: &a [*a]", 1, "aliases"),
        ("[&a0 [x], " + ", ".join(f"&a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(9)) + "]", 1, "aliases"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, line, words):
    with pytest.raises(BadInput) as caught:
        parse_policy(text, "p.yaml")
    assert caught.value.message.startswith(f"p.yaml, line {line}:")
    assert words in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize(
    "text", ["", "just words", "- a", "[" * 5000, "a: \0", "? [a]\n: b", "a: 1\n---\nb: 2"]
)
def test_text_that_is_no_policy(text):
    with pytest.raises(BadInput):
        parse_policy(text)


@pytest.mark.parametrize("priority", ["0", "1.0e-300", "1.0e+40"])
def test_a_priority_that_no_seal_could_bear_is_refused(priority):
    rollups = f"rollups:\n  r: {{sql: SELECT COUNT(*) FROM t, priority: {priority}}}\n"
    with pytest.raises(BadInput, match="priority: must be from"):
        parse_policy(tables("t: {unit: id}") + rollups)
