"""python -m benchmarks.side_by_side.drafted EARLIER [--scale 1]. Exits with 1 if a target is missed.

Drafts a policy for TPC-H's customers, orders and line items, and seals them under it unedited: `hushql init`
and `hushql ingest`, as commands with default settings. EARLIER is a checkout of the release to compare with,
which drafts its own policy. The two take turns, and the best time of each counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from benchmarks.side_by_side.targets import Targets
from tests.support.tpch import CHECKOUT, tpch_files

TABLES = "customer", "orders", "lineitem"
_DRAFT = "--unit", "c_custkey", "--unit", "o_custkey", "--time", "o_orderdate"
_PERIOD = "--from", "1992-01-01", "--to", "1998-08-31"


def draft_and_seal(checkout: Path, files: Mapping[str, Path]) -> tuple[float, int]:
    """The seconds that it takes, and the bytes that it leaves in HOME."""
    hushql = sys.executable, "-P", "-c", "from gateway.cli import main; main()"
    sources = [f"{table}={file}" for table, file in files.items()]
    settings = os.environ | {"PYTHONPATH": str(checkout)}
    with tempfile.TemporaryDirectory() as folder:
        home, began = Path(folder) / "home", time.perf_counter()
        for command in (("init", home, *sources, *_DRAFT), ("ingest", home, *sources, *_PERIOD)):
            subprocess.run(
                [*hushql, *command], cwd=checkout, env=settings, check=True, stdout=subprocess.DEVNULL
            )
        return time.perf_counter() - began, sum(f.stat().st_size for f in home.rglob("*") if f.is_file())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=Path, help="a checkout of the earlier release")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    parser.add_argument("--repeats", type=int, default=1)
    arguments, targets = parser.parse_args(), Targets()
    files = {table: file for table, file in tpch_files(arguments.scale).items() if table in TABLES}
    checkouts = CHECKOUT, arguments.earlier.resolve()
    turns = [[draft_and_seal(checkout, files) for checkout in checkouts] for _ in range(arguments.repeats)]
    (ours, size), (theirs, their_size) = map(min, zip(*turns, strict=True))
    print(f"  now {ours:.0f} s and {size / 1e6:.1f} MB; earlier {theirs:.0f} s and {their_size / 1e6:.1f} MB")
    targets.at_most("drafting and sealing, times the earlier release's", ours / theirs, 3)
    parquet = sum(file.stat().st_size for file in files.values())
    targets.at_most("sealed size of the draft, share of the Parquet", size / parquet, 0.1)
    return int(bool(targets.missed))


if __name__ == "__main__":
    sys.exit(main())
