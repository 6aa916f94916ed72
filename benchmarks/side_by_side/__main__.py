"""python -m benchmarks.side_by_side [--cdnow FILE] [--peers DIR]. Exits with 1 if a target is missed."""

import argparse
import os
import sys
from pathlib import Path
from statistics import geometric_mean

from benchmarks.side_by_side import accuracy, chart, speed
from benchmarks.side_by_side.accuracy import Score
from benchmarks.side_by_side.peers import PEERS, Results, run_peers
from benchmarks.side_by_side.targets import Targets
from benchmarks.side_by_side.workload import CDNOW, TPCH, cdnow_policy, ingested, plain_duckdb, tpch_policy
from tests.support.tpch import tpch_files

Scores = dict[str, Score]

SEALS = 5
"""A seal draws its bounds and its sketches' hash once, so the answers from one seal share their luck."""
MOST_ERROR = {"W": 0.85, "C": 0.45}
"""On open rows, times the better peer's."""
MOST_HALF_WIDTH = {"C2": 0.05, "C3": 0.14, "C6": 0.12}
"""On open rows, with intervals that hold 95% of the time."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", default="main", choices=("main", "open", "sealing", "monthly", "scaling")
    )
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    parser.add_argument(
        "--runs", type=int, default=20, help="answers to each TPC-H query; CDNOW gets 5 times"
    )
    parser.add_argument("--cdnow", type=Path, help="CDNOW_master.txt")
    parser.add_argument("--peers", type=Path, help="the folder of the peers' drivers")
    parser.add_argument("--chart", type=Path, help="a PNG file to draw")
    arguments, targets = parser.parse_args(), Targets()
    if arguments.part == "monthly":
        accuracy.month_by_month(tpch_files(arguments.scale), arguments.runs)
    elif arguments.part == "scaling":
        speed.scaling(arguments.scale, targets)
    else:
        os.environ.setdefault("HUSHQL_MEMORY", "12GB")  # Plain DuckDB runs without a tight limit too.
        if arguments.part == "sealing":
            speed.sealing_speed(tpch_files(arguments.scale), targets)
        elif arguments.part == "open":
            with ingested(tpch_policy(), files := tpch_files(arguments.scale)) as home:
                speed.open_speed(home, plain_duckdb(files), targets)
        else:
            side_by_side(arguments, targets)
    return int(bool(targets.missed))


def side_by_side(arguments: argparse.Namespace, targets: Targets) -> None:
    files, runs = tpch_files(arguments.scale), arguments.runs
    db = plain_duckdb(files)
    exact = accuracy.tpch_exact(db)
    with ingested(tpch_policy(), files) as home:
        open_times = speed.open_speed(home, db, targets)
        on_rows = accuracy.score(home, exact, runs)
    speed.sealing_speed(files, targets)
    with ingested(tpch_policy("0d"), files) as home:
        sealed_times = speed.sealed_speed(home, db, files, targets)
        sealed = accuracy.score(home, exact, each := max(runs // SEALS, 1))
    for _ in range(SEALS - 1):
        with ingested(tpch_policy("0d"), files) as home:
            sealed = accuracy.score(home, exact, each, sealed)
    db.close()
    peers = run_peers(arguments.peers, "--tpch", files["orders"].parent, runs) if arguments.peers else {}
    report_errors("W", on_rows, sealed, peers, targets)
    if peers:
        for name in TPCH:
            print(
                f"  {name:<4}"
                + "".join(f"  {peer} {r['seconds'] * 1e3:7.0f} ms" for peer, r in peers[name].items())
            )
        slowest = max(
            open_times[name][0] / result["seconds"] for name in TPCH for result in peers[name].values()
        )
        targets.at_most("open rows, worst share of a peer's time", slowest, 1)

    if arguments.cdnow:
        shop, exact, shop_sealed = {"purchases": arguments.cdnow}, accuracy.cdnow_exact(arguments.cdnow), None
        with ingested(cdnow_policy("forever"), shop) as home:
            shop_rows = accuracy.score(home, exact, 5 * runs)
        for _ in range(runs):
            with ingested(cdnow_policy("0d"), shop) as home:
                shop_sealed = accuracy.score(home, exact, 5, shop_sealed)
        peers |= run_peers(arguments.peers, "--cdnow", arguments.cdnow, 5 * runs) if arguments.peers else {}
        report_errors("C", shop_rows, shop_sealed, peers, targets)
        on_rows, sealed = on_rows | shop_rows, sealed | shop_sealed
    if arguments.chart:
        draw(arguments.chart, (open_times, sealed_times), (on_rows, sealed), peers)


def report_errors(letter: str, on_rows: Scores, sealed: Scores, peers: Results, targets: Targets) -> None:
    for name in on_rows:
        theirs = "".join(
            f"  {peer} {r['median_relative_error']:.4%}" for peer, r in peers.get(name, {}).items()
        )
        print(f"  {name:<4}open {on_rows[name]}  sealed {sealed[name]}{theirs}")
    span = f"{letter}1 to {letter}{len(on_rows)}"
    if peers:
        best = {name: min(r["median_relative_error"] for r in peers[name].values()) for name in on_rows}
        ratio = geometric_mean(on_rows[name].error / best[name] for name in on_rows)
        targets.at_most(f"error on open rows, {span}, times the better peer's", ratio, MOST_ERROR[letter])
    for name in (name for name in on_rows if name in MOST_HALF_WIDTH):
        targets.at_most(f"half-width of {name} on open rows", on_rows[name].half_width, MOST_HALF_WIDTH[name])
        targets.at_least(f"coverage of {name} on open rows", on_rows[name].coverage, 0.95)
    targets.at_most(
        f"error sealed, {span}, times that on open rows", accuracy.error_ratio(sealed, on_rows), 2
    )
    coverage = min(score.coverage for scores in (on_rows, sealed) for score in scores.values())
    targets.at_least(f"lowest coverage, {span}", coverage, 0.85)


def draw(out: Path, timings: tuple[speed.Times, ...], scores: tuple[Scores, ...], peers: Results) -> None:
    names = "hushql, open rows", "hushql, sealed"
    timed = [name for name in TPCH if name != "W1"]  # DuckDB answers W1 from its metadata.
    times = {
        n: {q: found[q][0] / found[q][1] for q in timed} for n, found in zip(names, timings, strict=True)
    }
    errors = {n: {q: 100 * s.error for q, s in found.items()} for n, found in zip(names, scores, strict=True)}
    for peer in PEERS if peers else ():
        own = {query: peers[query][peer] for query in TPCH | CDNOW if peer in peers.get(query, {})}
        times[peer] = {query: own[query]["seconds"] / timings[0][query][1] for query in timed if query in own}
        errors[peer] = {query: 100 * result["median_relative_error"] for query, result in own.items()}
    chart.draw(times, errors, out)


if __name__ == "__main__":
    sys.exit(main())
