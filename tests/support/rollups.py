"""A dataset of one table, with hand-made plans, for testing seals and totals without the rewriter."""

import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq

from chunks.bounding.row_engine import DuckRows
from chunks.querying.engine import Engine
from chunks.sealing.rollup_keeper import keep_rollups
from chunks.store.choices import Known
from chunks.store.duck import connect
from mechanisms import bounds, measurements
from mechanisms.allowance import Allowance
from policy.model import Budget, Policy, Table
from policy.types import DOUBLE, INTEGER, TEXT
from rewriter.facts import Facts, Run, TableFacts
from rewriter.plan import Domain, Key, Measure, Release, RollupPlan, SealedMeasure, SealedSource, Term

MONTHS = [date(2020, month, 1) for month in (1, 2, 3)]
SHOP = Key("shop", TEXT)
MEASURES = {
    measure.name: measure
    for measure in (
        Measure("n", "count", INTEGER),
        Measure("n_price", "count", DOUBLE, scaled_like="n"),
        Measure("price", "sum", DOUBLE),
        Measure("units", "sum", INTEGER),
        Measure("items", "distinct", INTEGER),
        Measure("buyers", "distinct", INTEGER, once_per_group=True),
        Measure("prices", "histogram", DOUBLE, bits=4),
    )
}
PEOPLE = Measure("people", "people", INTEGER)
OPEN_MEASURES = MEASURES | {PEOPLE.name: PEOPLE}
ROWS_SQL = """
    SELECT _person AS _owner, _chunk, shop, 1 AS n, price AS n_price, price, units, units AS items,
           _person AS buyers, price AS prices, 1 AS people
    FROM "rows_sales" """
_SCHEMA = pa.schema(
    {"_person": "int64", "_chunk": "date32", "shop": "string", "price": "float64", "units": "int64"}
)
_POLICY = Policy(
    budget=Budget(epsilon=Decimal(1)), tables={"sales": Table(unit="id"), "shops": Table(public=True)}
)


def table_of(rows):
    """Rows are (person, month, shop, price, units)."""
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, row, strict=True)) for row in rows], _SCHEMA)


def rollup(bound=None, names=tuple(MEASURES)):
    measures = tuple(replace(MEASURES[name], bound=bound) for name in names)
    return RollupPlan("by_shop", "sales", (), (SHOP,), measures, ROWS_SQL, subject_spans_chunks=True)


class Shop:
    """Stands in for Home, and makes its snapshots."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(exist_ok=True)
        self.runs, self.run_files, self.version = [], {}, 0
        self.choices = Known("sales")
        self.row_files = {"sales": (), "shops": (self.path / "shops.parquet",)}
        pq.write_table(pa.table({"shop": ["a", "b"]}), self.row_files["shops"][0])

    def known(self, plan):
        """As a `Chooser` that always pays."""
        return self.choices

    def decide(self, *_):
        return "pay"

    def key(self, name):
        return name.encode().ljust(16)

    @contextmanager
    def scratch(self):
        with tempfile.TemporaryDirectory(dir=self.path, prefix="scratch") as folder:
            yield Path(folder)

    @contextmanager
    def reading(self):
        yield self.snapshot()

    def open_rows(self, rows):
        self.version += 1
        self.row_files["sales"] = (self.path / f"rows{self.version}.parquet",)
        pq.write_table(table_of(rows), self.row_files["sales"][0])
        return self

    def seal(self, rows, plan, epsilon=1.0):
        self.version += 1
        out = self.run_files[self.version] = self.path / f"run{self.version}.duckdb"
        chunks = frozenset(MONTHS)
        with self.scratch() as scratch, closing(connect(scratch)) as db:
            db.from_arrow(table_of(rows)).create("rows_sales")
            self.allowance = Allowance(epsilon)
            sealed = keep_rollups(
                db, DuckRows(db), [plan], [self.allowance], at_rest=None, chunks=chunks, chooser=self,
                shared={}, keys=self.key, out=out,
            )[plan.name]  # fmt: skip
        self.runs.append(Run(self.version, "sales", chunks, {plan.name: sealed.bounds}))
        return sealed

    def snapshot(self):
        tables = {
            "sales": TableFacts({"shop": TEXT, "price": DOUBLE, "units": INTEGER}),
            "shops": TableFacts({"shop": TEXT}),
        }
        facts = Facts(_POLICY, tables, tuple(self.runs), date(2021, 1, 1), self.version)
        files = {"row_files": dict(self.row_files), "run_files": dict(self.run_files)}
        return SimpleNamespace(facts=facts, digests={}, changes=(), batches=(), **files)

    def release(self, *, keys=(SHOP,), domain=None, measures=None, cells_sql='FROM "cells_by_shop"'):
        """Over all that there is: open rows, sealed runs or both."""
        measures = measures or [*MEASURES.values(), *([] if self.runs else [PEOPLE])]
        sealed = None
        if self.runs:
            terms = {
                m.name: SealedMeasure((Term(m.name, m.name),), Fraction(1), 0, 0, False) for m in measures
            }
            grids = {run.id: {n: b.grid for n, b in run.bounds["by_shop"].items()} for run in self.runs}
            sealed = SealedSource("by_shop", cells_sql, terms, grids, overlap=len(self.runs))
        rows_sql = ROWS_SQL if self.row_files["sales"] or not self.runs else None
        return Release("r", keys, domain, tuple(measures), (), rows_sql, sealed)

    @contextmanager
    def session(self, timeout=60, keep_hot=False):
        with closing(Engine(self, keep_hot)) as engine, engine.session(self.snapshot(), timeout) as session:
            yield session

    def gather(self, shops=None, complete=True, **options):
        """`shops` are the public keys; without them the keys are private."""
        domain = None if shops is None else Domain("", complete=complete)
        with self.session() as session:
            keys = None if shops is None else pa.table({"shop": pa.array(shops, pa.string())})
            return session.gather(self.release(domain=domain, **options), keys)


def exact(parts):
    """The value of `Gathered.sums`, for each group of each band in turn."""
    values = ([int(x) * unit for x in totals.ravel()] for totals, unit in parts)
    return [sum(column) for column in zip(*values, strict=True)]


def fix_bounds(monkeypatch, run, chunk, blind=False):
    """Seals get these bounds, and see nobody above them. Returns each step's rung counts and epsilon."""
    calls, add_noise = [], measurements.add_noise_in_bands

    def choose(counts, *, epsilon, **_):
        calls.append((counts, epsilon))
        return bounds.Choice(run, epsilon, blind)

    def look(people, allowance, **how):
        calls.append((None, allowance.step_epsilon))
        return replace(add_noise(people, allowance, **how), top=0, seen=False)

    monkeypatch.setattr(bounds, "choose_bound", choose)
    monkeypatch.setattr(measurements, "add_noise_in_bands", look)
    monkeypatch.setattr(bounds, "choose_chunk_bound", lambda *a, **k: choose(*a, **k) and chunk)
    return calls
