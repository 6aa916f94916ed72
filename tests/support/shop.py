"""A small made-up shop with NULLs, negative values, empty groups and one very heavy person."""

import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa

HEAVY = 7

TABLES = """
limits: {person_seconds: 60}
tables:
  people:
    unit: pid
    keep_rows: forever
    columns:
      sex: {type: text, values: [F, M, X]}
  orders:
    unit: pid
    time: {column: day, chunk: month, from: 2023-01-01, to: 2023-12-31}
    keep_rows: forever
    columns:
      channel: {type: text, values: [web, shop, phone]}
  items:
    unit: {via: oid, references: orders.oid}
    keep_rows: forever
  products: {public: true}
"""


def rollups(bounded=False):
    def bounds(text):
        return f"    bounds: {{{text}}}\n" if bounded else ""

    return (
        "rollups:\n"
        "  sales:\n"
        "    sql: >\n"
        "      SELECT channel, product, qty >= 3 AS bulk, COUNT(*), SUM(amount), AVG(qty), VAR_POP(amount),\n"
        "             MEDIAN(qty), COUNT(DISTINCT pid), COUNT(DISTINCT category)\n"
        "      FROM orders GROUP BY ALL\n"
        + bounds(
            '"COUNT(*)": 4, "SUM(amount)": 90, "AVG(qty)": 9, "VAR_POP(amount)": 5000, "MEDIAN(qty)": 3, '
            '"COUNT(DISTINCT pid)": 3, "COUNT(DISTINCT category)": 2'
        )
        + "  by_sex:\n"
        "    sql: SELECT sex, channel, COUNT(*), SUM(amount)\n"
        "      FROM orders JOIN people USING (pid) GROUP BY ALL\n"
        + bounds('"COUNT(*)": 3, "SUM(amount)": 70')
        + "  lines:\n"
        "    sql: SELECT channel, SUM(price * units) FROM items JOIN orders USING (oid) GROUP BY ALL\n"
        + bounds('"COUNT(*)": 5, "SUM(price * units)": 200')
    )


def shop_tables(people=60, without=None):
    rng = random.Random(1)

    def maybe(value):
        return None if rng.random() < 0.1 else value

    def cents(low, high):
        return Decimal(rng.randint(low * 100, high * 100)).scaleb(-2)

    rows = {"people": [], "orders": [], "items": []}
    for pid in range(people):
        person = {
            "pid": pid,
            "age": maybe(rng.randint(18, 80)),
            "sex": maybe(rng.choice("FM")),
            "educ": maybe(rng.randint(1, 4)),
            "income": maybe(rng.randint(-2000, 90000) / 4),
            "code": maybe(rng.choice(["12", "7", "-3", "n/a", "A b", "", "2023-02-30", "1e3"])),
        }
        made = {"people": [person], "orders": [], "items": []}
        for number in range(60 if pid == HEAVY else rng.choice([0, 1, 2, 3, 5, 8])):
            day = date(2023, 1, 1) + timedelta(days=rng.randrange(330))
            order = {
                "oid": pid * 100 + number,
                "pid": pid,
                "day": day,
                "paid": maybe(datetime(day.year, day.month, day.day, rng.randrange(24), rng.randrange(60))),
                "channel": maybe(rng.choice(["web", "shop"])),
                "category": maybe(rng.choice(["toys", "books", "food"])),
                "product": maybe(rng.randint(1, 5)),
                "qty": maybe(rng.randint(-1, 6)),
                "amount": maybe(cents(-20, 100)),
            }
            made["orders"].append(order)
            for _ in range(rng.randrange(4)):
                made["items"].append(
                    {"oid": order["oid"], "price": maybe(cents(0, 30)), "units": maybe(rng.randint(0, 4))}
                )
        for table, own in made.items():
            rows[table] += own if pid != without else []
    tables = {name: pa.Table.from_pylist(own) for name, own in rows.items()}
    tables["products"] = pa.table(
        {
            "id": [1, 2, 3, 4, 4, 6],
            "name": ["ball", "atlas", "jam", "kite", "kite xl", "unsold"],
            "weight": [0.5, 2.0, None, 1.0, 1.5, 3.0],
        }
    )
    return tables


def plain_duckdb(tables):
    db = duckdb.connect(config={"threads": 1})
    db.execute("SET error_on_division_by_zero = false")
    for name, table in tables.items():
        db.register("incoming", table)
        db.execute(f"CREATE TABLE {name} AS FROM incoming")
    return db
