"""Ordinary questions put to unedited drafts, once no row is left.

    python benchmarks/questions.py FOLDER QUESTIONS.yaml [--seals 5] [--only shop]

FOLDER holds CDNOW_master.txt, Telco-Customer-Churn.csv and desynpuf/. QUESTIONS has, under `shop`, `care` and
`phone`, named questions with `sql` and the number of leading `keys`. Each is asked once a seal, in order, at
epsilon 1 and within the drafted budget, and again with `approximate` if a refusal's hint names that. An
answer is usable if in each column sum(|answer - exact|) is at most 10% of sum(|exact|), a row that one side
lacks counting as 0. Exits with 1 if the median seal has under 15 in 17 usable, or few intervals hold.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from datetime import date
from pathlib import Path

import duckdb
import yaml

from chunks.drafting import draft_policy
from chunks.ingest.command import ingest
from chunks.reading import Expected, read_file
from chunks.store.home import Home
from gateway.answer import answer
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.json_values import json_value
from gateway.dataset import Dataset
from policy.calendar import next_chunk
from policy.errors import HushqlError

USABLE, LEAST_USABLE, LEAST_HELD = 0.1, 15 / 17, 0.9
CLAIMS = "desynpuf/DE1_0_2008_to_2010_Inpatient_Claims_Sample_1.csv"
PEOPLE = "desynpuf/DE1_0_2008_Beneficiary_Summary_File_Sample_1.csv"
DATASETS = {
    "shop": ({"orders": "CDNOW_master.txt"}, "customer_id", ["date"]),
    "care": ({"people": PEOPLE, "claims": CLAIMS}, "DESYNPUF_ID", ["CLM_ADMSN_DT"]),
    "phone": ({"customers": "Telco-Customer-Churn.csv"}, "customerID", []),
}


def batches(name, files, scratch):
    """The shop sends a file each month, and the others all at once."""
    if name != "shop":
        return [([(table, str(file)) for table, file in files.items()], {})]
    header, *lines = files["orders"].read_text().splitlines()
    months = defaultdict(list)
    for line in lines:
        months[line.split()[1][:6]].append(line)
    found = []
    for month, own in sorted(months.items()):
        (file := scratch / f"orders_{month}.txt").write_text("\n".join([header, *own]))
        first = date(int(month[:4]), int(month[4:]), 1)
        last = date.fromordinal(next_chunk(first, "month").toordinal() - 1)
        found.append(([("orders", str(file))], {"first": first, "last": last}))
    return found


def ask(dataset, sql):
    try:
        return answer(dataset, None, QueryRequest(sql=sql, epsilon=1))
    except HushqlError as refusal:
        if "`approximate`" not in refusal.hint:
            raise
    return answer(dataset, None, QueryRequest(sql=sql, epsilon=1, approximate=True))


def score(reply, exact_rows, keys):
    """The worst column's error, and for each cell whether its interval holds."""

    def key(row):
        return tuple(
            str(json_value(each)).removesuffix("T00:00:00").removesuffix(".0") for each in row[:keys]
        )

    exact, found = {key(row): row for row in exact_rows}, {key(row): row for row in reply["rows"]}
    errors, held = [], []
    for place in range(keys, len(reply["columns"])):
        pairs = [
            [float(side[k][place] or 0) if k in side else 0 for side in (found, exact)] for k in found | exact
        ]
        errors.append(sum(abs(a - b) for a, b in pairs) / sum(abs(b) for _, b in pairs))
        for row, intervals in zip(reply["rows"], reply["intervals"], strict=True):
            truth = exact[key(row)][place] if key(row) in exact else None
            if truth is not None and row[place] is not None:
                held.append(bool(intervals[place]) and intervals[place][0] <= truth <= intervals[place][1])
    return max(errors), held


def measure(name, folder, questions, seals):
    """By question, each seal's error and intervals."""
    tables, unit, times = DATASETS[name]
    files, results = {table: folder / file for table, file in tables.items()}, defaultdict(list)
    with tempfile.TemporaryDirectory() as made, duckdb.connect() as db:
        scratch = Path(made)
        sent = batches(name, files, scratch)
        sources = [f"{table}={file}" for table, file in sent[0][0]]
        draft = draft_policy(sources, units=[unit], times=times, scratch=scratch, today=date.today())
        for number in range(seals):
            home = Home.create(scratch / str(number), draft.text)
            for pairs, period in sent:
                ingest(home, pairs, **period)
            for table, file in files.items() if not number else ():
                read_file(db, file, table, Expected(home.policy.tables[table].columns), scratch=scratch)
            with Dataset(home) as dataset:
                for title, each in questions.items():
                    try:
                        reply = ask(dataset, each["sql"])
                    except HushqlError as refusal:
                        print(f"{title}: {refusal.message}", file=sys.stderr)
                        results[title].append((float("inf"), []))
                    else:
                        results[title].append(score(reply, db.execute(each["sql"]).fetchall(), each["keys"]))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--seals", type=int, default=5)
    parser.add_argument("--only", choices=DATASETS)
    options = parser.parse_args()
    usable, shares = [], []
    for name, questions in yaml.safe_load(options.questions.read_text()).items():
        if options.only in (None, name):
            for title, runs in measure(name, options.folder, questions, options.seals).items():
                errors, held = [error for error, _ in runs], [each for _, own in runs for each in own]
                usable.append([error <= USABLE for error in errors])
                shares += [statistics.mean(held)] if held else []
                print(
                    f"{name:<6}{title:<36} error {statistics.median(errors):6.1%}, worst {max(errors):6.1%}"
                    f"  intervals hold {statistics.mean(held or [0]):4.0%}",
                    flush=True,
                )
    counts = sorted(map(sum, zip(*usable, strict=True)))
    print(f"Usable, of {len(usable)}, by seal: {counts}. Intervals hold {statistics.mean(shares):.1%}.")
    return int(statistics.median(counts) < LEAST_USABLE * len(usable) or statistics.mean(shares) < LEAST_HELD)


if __name__ == "__main__":
    sys.exit(main())
