"""What someone who holds HOME, its keys and every id gets back from unedited drafts of three public files.

    python benchmarks/holding_home.py FOLDER

FOLDER holds Telco-Customer-Churn.csv, and in desynpuf/ the 2008 beneficiaries and the inpatient claims of
CMS's sample 1. Each file is sealed twice: with `noise: query` added to every rollup, and as drafted. A guess
from the totals alone gives everyone the most common value, or the mean payment. It takes several minutes.
"""

import argparse
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from chunks.drafting import draft_policy
from chunks.ingest.command import ingest
from chunks.reading import Expected, read_file
from chunks.store.home import Home
from gateway.audit.loot import Loot, dimensions_of

Truth = Callable[[Sequence[str]], list[tuple[Any, ...]]]
"""Gives each row's id, and then its values of some expressions."""
Figures = dict[str, tuple[str, str]]
"""By what was tried: how the attack did, and how a guess from the totals did."""

TELCO = "Telco-Customer-Churn.csv"
PEOPLE = "desynpuf/DE1_0_2008_Beneficiary_Summary_File_Sample_1.csv"
CLAIMS = "desynpuf/DE1_0_2008_to_2010_Inpatient_Claims_Sample_1.csv"


def dimensions(loots: list[Loot], ids: list[str], truth: Truth, flag: str) -> Figures:
    """The bitmaps name a value. Where they name several or none, the most common of those is taken."""
    right, by_totals = {}, {}
    for sql, (values, votes) in dimensions_of(loots).items():
        real, counts = dict(truth([sql])), stored_counts(loots, sql)
        shares = np.array([max(counts[value], 0) for value in values]) / sum(map(abs, counts.values()))
        guesses = np.argmax(votes + shares / 2, axis=1)
        right[sql] = [values[guess] == real[each] for each, guess in zip(ids, guesses, strict=True)]
        by_totals[sql] = [values[np.argmax(shares)] == real[each] for each in ids]
    both = [np.array(list(each.values())) for each in (right, by_totals)]
    place = list(right).index(f'"t.{flag.lower()}"')
    return {
        f"all {len(right)} dimensions of a named person": percent(*(each.all(axis=0) for each in both)),
        "a dimension, on average": percent(*both),
        flag: percent(*(each[place] for each in both)),
    }


def stored_counts(loots: list[Loot], sql: str) -> dict[Any, float]:
    """The rows with each value of a dimension, by the first rollup that has it."""
    loot, place = next((each, dimension_sql(each).index(sql)) for each in loots if sql in dimension_sql(each))
    counts = defaultdict[Any, float](float)
    for key, count in loot.totals(loot.plan.measures[0], bands=1).items():
        counts[key[1 + place]] += count
    return counts


def payments(loots: list[Loot], ids: list[str], truth: Truth, column: str) -> Figures:
    """A cell is tied to a patient if its bitmap has one bit, which is theirs and nobody else's."""
    paid = [amount for _, amount in truth([column])]
    alone, named, read, errors = set(), set(), set(), defaultdict(list)
    label = f"sum({column.lower()})"
    for loot, measure in ((o, m) for o in loots for m in o.plan.measures if m.label.lower() == label):
        sums, cells = loot.totals(measure, bands=1), defaultdict(list)
        single = (each for each in loot.bitmaps() if each.ones == each.has.sum() == 1)
        owners = {loot.keys[each.rows[0]]: ids[np.argmax(each.has)] for each in single}
        chunk = "CAST(DATE_TRUNC('month', CLM_FROM_DT) AS DATE)"
        for claim, (patient, *key) in enumerate(truth([chunk, *dimension_sql(loot)])):
            cells[tuple(key)].append((patient, claim))
        for key, ((patient, claim), *others) in cells.items():
            if all(each == patient for each, _ in others):
                alone.add(patient)
                named |= {patient} & {owners.get(key)}
            if not others and key in sums:
                errors[claim].append(sums[key] - paid[claim])
                read |= {claim} if owners.get(key) == patient and abs(errors[claim][-1]) < 0.005 else set()
    # Where a claim is alone in several rollups, the attacker averages them.
    misses = np.abs([np.mean(each) for each in errors.values()])
    by_mean = np.abs([np.mean(paid) - paid[claim] for claim in errors])
    return {
        "patients alone in a cell, in the rows": (f"{len(alone) / len(ids):.1%}", ""),
        "patients tied to a cell of their own": (f"{len(named) / len(ids):.1%}", ""),
        "payments tied to a name, to the cent": (f"{len(read):,}", ""),
        "told the cell: lone payments that have one": (f"{len(errors):,}", ""),
        "  read to the cent": (f"{(misses < 0.005).sum():,}", f"{(by_mean < 0.005).sum():,}"),
        "  median error": (f"${np.median(misses):,.0f}", f"${np.median(by_mean):,.0f}"),
    }


def dimension_sql(loot: Loot) -> list[str]:
    return [loot.plan.layout[key.name].sql for key in loot.plan.dimensions]


def percent(attack: Any, totals: Any) -> tuple[str, str]:
    return f"{np.mean(attack):.1%}", f"{np.mean(totals):.1%}"


def measure(file: Path, unit: str, times: list[str], attack: Callable[..., Figures], column: str) -> None:
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as db:
        scratch, found = Path(folder), []
        draft = draft_policy(
            [f"t={file}"], units=[unit], times=times, scratch=scratch, today=date.today()
        ).text
        exact = re.sub(r"^( +)sketches: false.*", r"\1noise: query", draft, flags=re.MULTILINE)
        homes = [Home.create(scratch / name, text) for name, text in (("exact", exact), ("drafted", draft))]
        assert all(each.noise == "query" for each in homes[0].policy.rollups.values())
        read_file(db, file, "t", Expected(homes[0].policy.tables["t"].columns), scratch=scratch)
        kept = " AND ".join(f"{each} IS NOT NULL" for each in (unit, *times))

        def truth(expressions: Sequence[str]) -> list[tuple[Any, ...]]:
            columns = ", ".join([unit, *expressions]).replace('"t.', '"')
            return db.execute(f"SELECT {columns} FROM t WHERE {kept}").fetchall()

        ids = sorted({each for (each,) in truth([])})
        for home in homes:
            ingest(home, [("t", str(file))], skip_bad_rows=True)
            found.append(attack([Loot(home, name, ids) for name in home.policy.rollups], ids, truth, column))
    title = f"{file.stem[:34]}, {len(ids):,} ids"
    print(f"\n{title:<48}{'noise: query':>14}{'as drafted':>14}{'totals alone':>14}")
    for label, (by_default, by_totals) in found[1].items():
        print(f"{label:<48}{found[0][label][0]:>14}{by_default:>14}{by_totals:>14}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    measure(folder / TELCO, "customerID", [], dimensions, "Churn")
    measure(folder / PEOPLE, "DESYNPUF_ID", [], dimensions, "SP_CNCR")
    measure(folder / CLAIMS, "DESYNPUF_ID", ["CLM_FROM_DT"], payments, "CLM_PMT_AMT")


if __name__ == "__main__":
    main()
