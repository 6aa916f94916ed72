"""A small shop whose rows live in a database or a bucket, and the commands that take them in."""

from datetime import datetime
from unittest import mock

from tests.support.cli import hushql
from tests.support.datasets import AMPLE_BUDGET

ORDERS = [
    (1, "ann", "2024-01-05T12:00:00Z", "1.00"),
    (2, "bob", "2024-01-31T22:59:59Z", "2.00"),
    (3, "ann", "2024-01-31T23:00:00Z", "4.00"),
    (4, "cy", "2024-02-29T12:00:00Z", "8.25"),
    (5, "dee", "2024-03-31T21:59:59Z", "16.00"),
    (6, "bob", "2024-03-31T22:00:00Z", "32.00"),
]
BY_MONTH = {1: 3, 2: 12.25, 3: 16, 4: 32}
"""In Berlin."""


def policy(source="", keep="0d", more="", end=", to: 2024-04-30"):
    return f"""{AMPLE_BUDGET}
tables:
  orders:
    unit: who
    keep_rows: {keep}
    time: {{column: at, chunk: month, from: 2024-01-01{end}, zone: Europe/Berlin}}
    columns: {{at: timestamp, paid: "decimal(10,2)"}}
    {f"source: '{source}'" if source else ""}
  {more}
rollups:
  sales: {{sql: "SELECT COUNT(*), SUM(paid) FROM orders"}}
"""


def new_home(folder, text):
    (folder / "policy.yaml").write_text(text)
    succeeds("init", folder / "home", "--policy", folder / "policy.yaml")
    return folder / "home"


def succeeds(*arguments):
    result = hushql(*arguments)
    assert result.status == 0, result.err
    return result.out + result.err


def fails(*arguments):
    result = hushql(*arguments)
    assert result.status == 2, result.out + result.err
    return result.out + result.err


def ask(home, sql):
    return hushql("query", home, sql, "--format", "json").json["rows"]


def by_month(home, of="SUM(paid) FROM orders"):
    totals = {
        month: round(4 * (total or 0)) / 4 for month, total in ask(home, f"SELECT month(at), {of} GROUP BY 1")
    }
    return {month: total for month, total in totals.items() if total}


def stored(home):
    """The bytes of all that HOME holds, but for its record of the clock."""
    files = (path for path in home.rglob("*") if path.is_file() and "locks" not in path.parts)
    return {path: path.read_bytes() for path in files}


def at_time(text):
    clock = mock.Mock(now=lambda zone: datetime.fromisoformat(text))
    return mock.patch("chunks.store.home.datetime", clock)
