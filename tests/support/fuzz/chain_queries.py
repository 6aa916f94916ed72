"""Puts chains in every position of a query, and asks with and without the person who has the edge values.

The plan's own SQL is run as well, since a retry could hide from the analyst that it raised.
"""

import random
from collections import Counter
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from gateway.request import QueryRequest
from policy.errors import HushqlError
from policy.types import BOOLEAN, quote_value
from rewriter.planner import plan_query
from tests.support.datasets import HUGE, SampleDataset, make_dataset
from tests.support.fuzz.chains import bisected, bound
from tests.support.fuzz.edges import COLUMNS, ORDINARY, rows_of
from tests.support.fuzz.rewriter import outcome
from tests.support.fuzz.steps import AGGREGATES, WINDOWS

_TYPES = ", ".join(f"{name}: '{type}'" for name, type in COLUMNS.items())
_POLICY = f"""
limits: {{failures_per_day: 1000000000}}
tables:
  t: {{unit: pid, keep_rows: forever, columns: {{{_TYPES}}}}}
  cells: {{unit: pid, columns: {{{_TYPES}}}}}
  crowd: {{unit: pid, keep_rows: forever, columns: {{{_TYPES}}}}}
  shelf: {{public: true}}
rollups:
  everything: {{sql: "SELECT {", ".join(COLUMNS)}, COUNT(*) FROM cells GROUP BY ALL"}}
"""
_ON_THE_SHELF = {"integer": "i", "decimal": "m", "double": "f", "text": "t", "date": "d", "timestamp": "s"}


def _test(chain):
    type = chain.expr.type
    return f"({chain})" if type == BOOLEAN else f"({chain}) >= {quote_value(ORDINARY[type.kind])}"


def _total(sql, type):
    return f"SUM({sql})" if type.is_number else f"COUNT({sql})"


def _select(items, source):
    return f"SELECT {', '.join(items)} FROM {source}"


def _filter(chains, table, _):
    if table == "cells":
        return f"SELECT COUNT(*) FROM cells WHERE {' AND '.join(f'({_test(c)} OR mark = 1)' for c in chains)}"
    return f"SELECT COUNT(*) FROM ({' UNION ALL '.join(f'SELECT 1 FROM t WHERE {_test(c)}' for c in chains)})"


def _key(chains, table, _):
    keys = [f"{chain} AS x{place}" for place, chain in enumerate(chains)]
    return _select([*keys, "j", "COUNT(*)"], f"{table} GROUP BY ALL")


def _sum(chains, table, _):
    if table == "cells":
        return _select((f"SUM(CASE WHEN {_test(chain)} THEN 2 ELSE 1 END)" for chain in chains), table)
    return _select((_total(chain, chain.expr.type) for chain in chains), table)


def _distinct(chains, table, _):
    return _select((f"COUNT(DISTINCT {chain})" for chain in chains), table)


def _quantile(chains, table, _):
    ordered = [
        c if c.expr.type.is_number or c.expr.type.is_time else f"CAST({_test(c)} AS INT)" for c in chains
    ]
    return _select((f"MEDIAN({value})" for value in ordered), table)


def _join(chains, table, _):
    equal = (f"({chain}) = shelf_{_ON_THE_SHELF.get(chain.expr.type.kind, 'b')}" for chain in chains)
    return f"SELECT COUNT(*) FROM {table} JOIN shelf ON {' AND '.join(equal)}"


def _self_join(chains, table, _):
    rows = _select(["pid", *(f"{chain} AS x{place}" for place, chain in enumerate(chains))], table)
    equal = "".join(f" AND a.x{place} = b.x{place}" for place in range(len(chains)))
    return f"WITH own AS ({rows}) SELECT COUNT(*) FROM own a JOIN own b ON a.pid = b.pid{equal}"


def _within_a_person(calls, grouping):
    def query(chains, table, seed):
        inner, outer = [], []
        for place, chain in enumerate(chains):
            shuffled = random.Random(f"{seed} {chain}").sample(calls, len(calls))
            call = next(each for each in shuffled if bound(each, chain.expr))
            expr = bound(call, chain.expr)
            inner.append(f"{call.replace('$', f'({chain})')} AS x{place}")
            outer.append(_total(f"x{place}" + " * 0.5" * expr.type.is_number, expr.type))
        return _select(outer, f"({_select(inner, table + grouping)})")

    return query


POSITIONS = {
    "filter": (_filter, "t", 16),
    "key": (_key, "t", 8),
    "released key": (_key, "crowd", 8),
    "summed value": (_sum, "t", 16),
    "distinct": (_distinct, "t", 3),
    "quantile": (_quantile, "t", 3),
    "join": (_join, "t", 8),
    "self-join": (_self_join, "t", 8),
    "window": (_within_a_person(WINDOWS, ""), "t", 8),
    "aggregate within a person": (_within_a_person(AGGREGATES, " GROUP BY pid"), "t", 16),
    "sealed filter": (_filter, "cells", 16),
    "sealed key": (_key, "cells", 8),
    "sealed sum": (_sum, "cells", 16),
    "sealed join": (_join, "cells", 8),
}
"""How a query is written, the table that it reads, and how many chains it takes at once."""


class Queries:
    def __init__(self, with_them, without):
        """`with_them` is one HOME, opened once to read its files and once to keep its tables in memory."""
        self._with_them, self._without = with_them, without
        self.tally = Counter()

    def check(self, position, chains, seed):
        """The faults of one query, or of its halves if it has any or is refused."""
        return bisected(chains, lambda some: self._ask(position, some, seed))

    def _ask(self, position, chains, seed):
        write, table, _ = POSITIONS[position]
        sql, data = write(chains, table, seed), self._with_them[seed % 2]
        try:
            self._run_plan(sql, data)
            request = QueryRequest(sql=sql, epsilon=HUGE, fresh=True)
            with_them, without = (outcome(each, request) for each in (data, self._without))
        except HushqlError as refusal:
            with_them = without = f"refused: {refusal.message}"
        if with_them != without or with_them.startswith("fault"):
            raise AssertionError(f"as a {position}, one person turned {without:.100} into {with_them:.100}")
        if with_them.startswith("answered"):
            self.tally.update({"queries": 1, position: len(chains)})
        elif len(chains) == 1:
            self.tally[with_them[:60]] += 1
        else:
            half = len(chains) // 2
            return self.check(position, chains[:half], seed) + self.check(position, chains[half:], seed)
        return []

    def _run_plan(self, sql, data):
        with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
            for release in plan_query(sql, (), snapshot.facts, "duckdb", 1, None).releases:
                session._fetch(release.sealed.cells_sql if release.sealed else release.rows_sql).validate(
                    full=True
                )


@contextmanager
def queries(folder):
    others = [rows_of(person, edges=False) for person in range(8, 12)]
    crowd = pa.concat_tables(rows_of(person, edges=True) for person in range(8, 12))
    shelf = rows_of(0, edges=True).rename_columns([f"shelf_{name}" for name in ("pid", *COLUMNS)])
    with ExitStack() as stack:
        homes = []
        for name, own in (("with", [rows_of(7, edges=True)]), ("without", [])):
            rows = pa.concat_tables(own + others)
            data = make_dataset(
                folder / name, _POLICY, t=rows, cells=rows, crowd=pa.concat_tables([*own, crowd]), shelf=shelf
            )
            data.seal()
            homes.append(stack.enter_context(data))
        hot = stack.enter_context(SampleDataset.open(homes[0].path, keep_hot=True))
        yield Queries([homes[0], hot], homes[1])
