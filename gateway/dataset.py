"""An open HOME: its store, its engine and its ledger, shared by all queries of a process."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from chunks.querying.engine import Engine
from chunks.querying.recent import Recent
from chunks.store.home import Home, Snapshot
from gateway.answering.model_schema import describe_models
from gateway.answering.preparation import Preparations
from gateway.answering.purchase import Account, Context
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.quotes.weighted import describe_weights
from gateway.answering.results.json_values import json_value
from gateway.answering.rollup_schema import describe_rollups
from gateway.ledger import Ledger, LedgerUnavailable
from gateway.operations.events import Events
from gateway.operations.rates import Rates
from policy.calendar import next_chunk
from policy.errors import Damaged
from policy.model import Budget, Column, Reference, Time, entries_of
from policy.types import SqlType
from rewriter.facts import Facts, TableFacts
from rewriter.planner import forget_plans

_REHEARSED = 16


class Dataset:
    """Safe to share among threads. Close it, or use it in a `with` block."""

    def __init__(self, home: Home, keep_hot: bool = False, spark: Any = None) -> None:
        """With `spark`, a session or a master's URL, queries read open rows there."""
        self.home = home
        self._ledgers: dict[Budget, Ledger] = {}
        self.engine = _spark_engine(home, spark) if spark else Engine(home, keep_hot=keep_hot)
        self.preparations = Preparations(self.engine)
        self.asked: Recent[tuple[str | None, QueryRequest]] = Recent(_REHEARSED)
        """The latest answered queries and their callers, for a server to prepare again after a change."""
        self._erasures = 0
        self.rates = Rates()
        self.events = Events()

    @classmethod
    def open(cls, path: Path | str, keep_hot: bool = False, spark: Any = None) -> Self:
        return cls(Home.open(Path(path)), keep_hot, spark)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.close()
        for ledger in self._ledgers.values():
            ledger.close()

    @property
    def ledger(self) -> Ledger:
        with self.home.reading() as snapshot:
            return self.ledger_under(snapshot.facts.policy.budget)

    def ledger_under(self, budget: Budget) -> Ledger:
        """The owner may change the budget while a server runs, so it is not fixed at opening."""
        if budget not in self._ledgers:
            self._ledgers[budget] = Ledger(self.home.ledger_path, budget, time=self.home.time)
        return self._ledgers[budget]

    @contextmanager
    def reading(self, caller: str | None, max_cost: Decimal | None = None) -> Iterator[Context]:
        with self.home.reading() as snapshot:
            account = Account(self.ledger_under(snapshot.facts.policy.budget), caller, max_cost)
            try:
                yield Context(self.home, snapshot, self.engine, self.preparations, account)
            except Damaged as error:
                if caller is None or isinstance(error, LedgerUnavailable):
                    raise
                # Which files exist is private, so an analyst learns neither which nor how many.
                logging.getLogger("hushql").error("A request was refused: %s", error.message)
                raise Damaged("Stored data that this request needs is damaged.") from None

    def remember(self, snapshot: Snapshot, caller: str | None, request: QueryRequest) -> None:
        asked = self.asked  # First, or an erasure could come between the check and the new list.
        if snapshot.erasures >= self._erasures:
            asked.get((request.sql, repr(request.params), request.fresh), lambda: (caller, request))

    def follow(self, snapshot: Snapshot) -> None:
        """Lets go of earlier rows, and after an erasure of earlier queries, which may name the person.

        Privacy: all of them go, or an analyst could tell from a query's speed whom it was.
        """
        self.engine.follow(snapshot)
        if snapshot.erasures != self._erasures:
            self._erasures = snapshot.erasures
            self.asked, self.preparations = Recent(_REHEARSED), Preparations(self.engine)
            forget_plans()

    def schema(self) -> dict[str, Any]:
        """What an analyst needs to write a query, from public facts alone."""
        with self.home.reading() as snapshot:
            facts = snapshot.facts
        policy = facts.policy
        return {
            "dataset": policy.dataset,
            "protect": policy.protect,
            "query": {name: json_value(value) for name, value in entries_of(policy.query).items()},
            "tables": [_describe_table(name, facts) for name in policy.tables],
            "models": describe_models(facts),
            "weights": describe_weights(self.home, policy),
            "rollups": describe_rollups(snapshot),
        }


def _spark_engine(home: Home, spark: Any) -> Engine:
    from chunks.spark.queries import SparkEngine

    return SparkEngine(home, spark)


def _describe_table(name: str, facts: Facts) -> dict[str, Any]:
    table = facts.policy.tables[name]
    known = facts.tables.get(name) or TableFacts({c: column.type for c, column in table.columns.items()})
    time, unit = facts.policy.time_of(name), table.unit
    sealed = "none" if known.watermark == date.min else "all" if known.watermark == date.max else "part"
    return {
        "name": name,
        "public": table.public,
        "unit": {"via": unit.via, "references": unit.references} if isinstance(unit, Reference) else unit,
        "time": time and {key: json_value(value) for key, value in entries_of(time).items()},
        "keep_rows": "forever" if table.public or table.keep_days is None else f"{table.keep_days}d",
        "sealed": sealed,
        "watermark": known.watermark.isoformat() if sealed == "part" else None,
        "dates": time and _dates(known, time, facts.today),
        "columns": [_describe_column(c, type_, table.columns.get(c)) for c, type_ in known.columns.items()],
    }


def _dates(known: TableFacts, time: Time, today: date) -> dict[str, list[str] | None]:
    """The first and last day that batches cover, of sealed time and of open time."""

    def span(chunks: list[date]) -> list[str] | None:
        if not chunks:
            return None
        last = min(next_chunk(max(chunks), time.chunk) - timedelta(days=1), time.last or today)
        return [max(min(chunks), time.first).isoformat(), last.isoformat()]

    sealed = [chunk for chunk in known.covered if chunk < known.watermark]
    return {"sealed": span(sealed), "open": span([*known.covered.difference(sealed)])}


def _describe_column(name: str, type_: SqlType, declared: Column | None) -> dict[str, Any]:
    described: dict[str, Any] = {"name": name, "type": type_.sql}
    if declared is not None:
        values = declared.values and [json_value(value) for value in declared.values]
        stated = {"values": values, "min": json_value(declared.min), "max": json_value(declared.max)}
        described |= {key: value for key, value in stated.items() if value is not None}
    return described
