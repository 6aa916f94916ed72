"""TPC-DS's queries at a huge epsilon against plain DuckDB, with the customer as the person.

    python -m benchmarks.tpcds QUERIES.sql [NUMBER ...] [--keep FOLDER]

QUERIES.sql has one query a line. `tpcgen-cli`, from PyPI, makes the data at scale factor 0.1. Sales without a
customer are dropped, and each customer is doubled, so that no group holds one person. A return belongs to the
person of its ticket. Rows are compared in any order. The run fails unless 75 queries are equal, and each
other is refused or lacks small groups. A 0 for a group without values, where SQL has NULL or no row, misses.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import sqlglot
import yaml

from gateway.answering.waiting import SLEEP
from policy.errors import HushqlError
from tests.support.datasets import SampleDataset, make_dataset
from tests.support.queries import SHARP

TARGET = 75
EQUAL, SMALL, REFUSED, DIFFERENT = "equal", "lacks small groups", "refused", "DIFFERENT"
EMPTY = "MISS: 0 for nothing"
UNITS: dict[str, Any] = {
    "customer": "c_customer_sk",
    "store_sales": "ss_customer_sk",
    "catalog_sales": "cs_bill_customer_sk",
    "web_sales": "ws_bill_customer_sk",
    "store_returns": {"via": "sr_ticket_number", "references": "store_sales.ss_ticket_number"},
    "catalog_returns": {"via": "cr_order_number", "references": "catalog_sales.cs_order_number"},
    "web_returns": {"via": "wr_order_number", "references": "web_sales.ws_order_number"},
}
_IDS = ("_customer_sk", "_ticket_number", "_order_number")
_TWIN = 10_000_000

Row = tuple[Any, ...]
Rows = list[Row]


def make_files(folder: Path) -> None:
    made = folder / "generated"
    subprocess.run(["tpcgen-cli", "tpcds", "parquet", "-s", "0.1", f"--output-dir={made}"], check=True)
    db = duckdb.connect()
    for file in made.glob("*.parquet"):
        db.execute(f"CREATE TABLE {file.stem} AS FROM '{file}'")
    for table, unit in UNITS.items():
        known = f"{unit} IS NOT NULL"
        if isinstance(unit, dict):
            parent, key = unit["references"].split(".")
            known = f"{unit['via']} IN (SELECT {key} FROM {parent})"
        ids = ", ".join(f"{c} + {_TWIN} AS {c}" for c in db.table(table).columns if c.endswith(_IDS))
        db.execute(
            f"CREATE OR REPLACE TABLE {table} AS WITH kept AS (FROM {table} WHERE {known}) "
            f"FROM kept UNION ALL SELECT * REPLACE ({ids}) FROM kept"
        )
    for (table,) in db.execute("SHOW TABLES").fetchall():
        if table != "dbgen_version":
            db.execute(f"COPY {table} TO '{folder / table}.parquet'")


def open_both(folder: Path) -> tuple[SampleDataset, duckdb.DuckDBPyConnection]:
    if not (folder / "customer.parquet").exists():
        make_files(folder)
    files = {file.stem: file for file in sorted(folder.glob("*.parquet"))}
    plain = duckdb.connect()
    plain.execute("SET error_on_division_by_zero = false")
    for table, file in files.items():
        plain.execute(f"CREATE VIEW {table} AS FROM '{file}'")
    if (folder / "home").exists():
        return SampleDataset.open(folder / "home"), plain
    tables = {
        t: {"unit": UNITS[t], "keep_rows": "forever"} if t in UNITS else {"public": True} for t in files
    }
    policy = yaml.safe_dump({"limits": {"person_seconds": 20}, "tables": tables})
    return make_dataset(folder, policy, **files), plain


def _plain(value: Any) -> Any:
    if isinstance(value, int | float | Decimal):
        return float(value) if math.isfinite(value) else None  # DuckDB divides by zero to infinity.
    return str(value).removesuffix(" 00:00:00") if isinstance(value, date) else value


def _same_row(ours: Row, theirs: Row, nothing: float | None) -> bool:
    return all(
        math.isclose(a, b, rel_tol=1e-4, abs_tol=0.02) if type(a) is type(b) is float else a == b
        for a, b in (
            (a, nothing if b is None and type(a) is float else b) for a, b in zip(ours, theirs, strict=True)
        )
    )


def unmatched(ours: Rows, theirs: Rows, nothing: float | None = None) -> tuple[Rows, Rows]:
    """The rows that only we have, and those that only they have. Their NULL may stand for `nothing`."""
    left: dict[Row, Rows] = {}
    for row in (tuple(map(_plain, row)) for row in theirs):
        left.setdefault(tuple(v for v in row if isinstance(v, str)), []).append(row)
    extra = []
    for row in (tuple(map(_plain, row)) for row in ours):
        alike = left.get(tuple(v for v in row if isinstance(v, str)), [])
        if found := next((other for other in alike if _same_row(row, other, nothing)), None):
            alike.remove(found)
        else:
            extra.append(row)
    return extra, [row for rows in left.values() for row in rows]


def verdict(data: SampleDataset, plain: duckdb.DuckDBPyConnection, sql: str) -> tuple[str, str]:
    try:
        answer = data.ask(sql, epsilon=SHARP, fresh=True)
    except HushqlError as error:
        return REFUSED, error.message
    exact = plain.execute(sql).fetchall()
    query = sqlglot.parse_one(sql, "duckdb")
    if any(unmatched(answer["rows"], exact, 0.0)) and query.args.get("limit"):
        query.set("limit", None)  # Ties at the limit may be broken either way, so compare all the rows.
        whole = query.sql("duckdb")
        answer, exact = data.ask(whole, epsilon=SHARP, fresh=True), plain.execute(whole).fetchall()
    detail = f"{len(answer['rows'])} rows for DuckDB's {len(exact)}"
    if not any(unmatched(answer["rows"], exact)):
        return EQUAL, detail
    extra, lacking = unmatched(answer["rows"], exact, 0.0)
    noisy = [place for place, column in enumerate(answer["columns"]) if column["noisy"]]
    if not noisy or any(abs(row[place] or 0) > 0.02 for row in extra for place in noisy):
        return DIFFERENT, detail
    if lacking:
        return SMALL if any("small groups" in note.lower() for note in answer["notes"]) else DIFFERENT, detail
    return EMPTY, detail


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", type=Path)
    parser.add_argument("numbers", type=int, nargs="*")
    parser.add_argument("--keep", type=Path, help="a folder for the data, which later runs use again")
    options = parser.parse_args()
    queries = dict(enumerate(filter(str.strip, options.queries.read_text().splitlines()), start=1))
    tally: Counter[str] = Counter()
    SLEEP.set(lambda _: None)
    with tempfile.TemporaryDirectory() as scratch:
        data, plain = open_both(options.keep or Path(scratch))
        with data:
            for number in options.numbers or queries:
                outcome, detail = verdict(data, plain, queries[number])
                tally[outcome] += 1
                print(f"Q{number:<3} {outcome:<19} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    return int(bool(tally[DIFFERENT] or tally[EMPTY]) or (not options.numbers and tally[EQUAL] < TARGET))


if __name__ == "__main__":
    sys.exit(main())
