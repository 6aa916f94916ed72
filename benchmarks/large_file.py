"""Peak memory of ingesting and sealing a large CSV, under a one-rollup policy or a drafted one.

    python benchmarks/large_file.py [--gigabytes 2] [--draft] [--folder DIR]

Each step is the real command, in a process of its own. Exits with 1 if one takes more than 2 GB of memory, or
if the sealed count is more than 2% off. It needs about three times the file's size in free disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_BYTES = 2 * 10**9
BYTES_PER_ROW = 70
ROWS_PER_PERSON = 15

POLICY = """
budget: {epsilon: 100}
tables:
  sales:
    unit: customer_id
    time: {column: day, chunk: month, from: 1970-01-01}
    columns: {items: integer, amount: "decimal(18,2)"}
rollups:
  by_kind:
    sql: >
      SELECT region, channel, department, COUNT(*), COUNT(DISTINCT customer_id), SUM(amount), SUM(items)
      FROM sales GROUP BY ALL
"""

# In a process of its own, since a child's peak starts at its parent's size.
WRITE = """
import duckdb, sys
path, rows, people = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
duckdb.sql('SET enable_progress_bar = false')
duckdb.sql(f'''
    SELECT 'C' || (10000000 + hash(i) % {people}) AS customer_id,
           DATE '2023-01-01' + (hash(i, 1) % 730)::INTEGER AS day,
           ['north', 'south', 'east', 'west'][1 + (hash(i * 7 + 2) % 4)::INTEGER] AS region,
           ['web shop', 'mobile app', 'telephone'][1 + (hash(i * 7 + 3) % 3)::INTEGER] AS channel,
           'department of goods no. ' || (10 + hash(i * 7 + 4) % 20) AS department,
           1 + hash(i * 7 + 5) % 9 AS items,
           ((100 + hash(i * 7 + 6) % 40000) / 100)::DECIMAL(10, 2) AS amount
    FROM range({rows}) t(i)''').write_csv(path)
"""


def hushql(*arguments: object) -> tuple[str, int]:
    """The command's output, and its peak resident memory in bytes."""
    started = time.monotonic()
    command = [sys.executable, "-P", "-m", "gateway.cli", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"hushql {arguments[0]} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"{arguments[0]:<7} {peak / 1e9:.2f} GB at peak, {seconds:.0f} s, {cpu:.0f} s of CPU", flush=True)
    return output, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--draft", action="store_true", help="let `hushql init` draft the policy")
    parser.add_argument("--folder", type=Path, help="where to put the file and the dataset")
    options = parser.parse_args()
    rows = int(options.gigabytes * 1e9 / BYTES_PER_ROW)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        file, home = Path(folder, "sales.csv"), Path(folder, "home")
        people = rows // ROWS_PER_PERSON
        subprocess.run([sys.executable, "-P", "-c", WRITE, file, str(rows), str(people)], check=True)
        print(f"{file.stat().st_size / 1e9:.2f} GB, {rows:,} rows, {people:,} people", flush=True)
        policy = Path(folder, "policy.yaml")
        policy.write_text(POLICY)
        how = [file, "--unit", "customer_id", "--time", "day"] if options.draft else ["--policy", policy]
        _, drafting = hushql("init", home, *how)
        _, ingesting = hushql("ingest", home, file)
        answer, _ = hushql("query", home, "SELECT COUNT(*) FROM sales", "--format", "json")
    error = abs(json.loads(answer)["rows"][0][0] / rows - 1)
    print(f"COUNT(*) is off by {error:.4%}")
    return int(max(drafting, ingesting) > MOST_BYTES or error > 0.02)


if __name__ == "__main__":
    sys.exit(main())
