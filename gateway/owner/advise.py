"""`hushql advise`: from a workload, or the ledger's log, to a `rollups` block for the policy."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from chunks.drafting.columns import PEOPLE_PER_CELL
from chunks.drafting.tables import unused_name
from chunks.querying.soundness import verify
from chunks.reading.table_names import as_name
from chunks.store.duck import BATCH_MEMORY, connect
from chunks.store.home import Home
from chunks.store.report import counted
from chunks.upkeep.cardinality import Cardinality
from gateway.answering.quotes.request import QueryRequest
from gateway.ledger import Ledger
from gateway.text.statements import split
from policy.errors import BadInput, HushqlError, named
from policy.model import Rollup
from rewriter.advice import MOST_CELLS, Advice, Asked, advise, after_full_seal, is_answerable
from rewriter.facts import Facts
from rewriter.rollups import rollup_tables

LOGGED_QUERIES = 500
MOST_QUERIES = 10_000
_FEWEST_CELLS = 20


def workload(text: str, dialect: str) -> list[Asked]:
    finished, rest = split(text + "\n;")
    return [Asked(sql, (), dialect) for sql in (*finished, rest) if sql.strip() and not sql.startswith("\\")]


def logged(home: Home) -> list[Asked]:
    with Ledger(home.ledger_path, home.policy.budget) as ledger:
        found = ledger.recent_queries(LOGGED_QUERIES, requests=MOST_QUERIES - 2 * LOGGED_QUERIES)
    queries = []
    for fields in found:
        with suppress(HushqlError):
            analyst, request = fields.pop("requested_by", ""), QueryRequest(**fields)
            queries.append(Asked(request.sql, tuple(request.params or ()), request.dialect, analyst))
    return queries


def advise_on(home: Home, queries: Sequence[Asked], *, only_missing: bool) -> tuple[str, list[str]]:
    """The YAML, and remarks for the owner."""
    queries = list(dict.fromkeys(queries))
    if len(queries) > MOST_QUERIES:
        raise BadInput(
            f"There are more different queries than the limit of {MOST_QUERIES:,}.", "Ask about fewer."
        )
    with home.reading() as snapshot, home.scratch() as scratch, connect(scratch, BATCH_MEMORY) as db:
        verify(home, snapshot, snapshot.row_files)
        facts, counts = snapshot.facts, Cardinality(db, snapshot)
        missing = _uncovered(queries, facts)
        people = counts.people()
        most_cells = min(MOST_CELLS, max(people // PEOPLE_PER_CELL, _FEWEST_CELLS)) if people else MOST_CELLS
        advice = advise(missing if only_missing else queries, facts, counts.values, most_cells)
    remarks = [
        f"Warning: no rollup can answer {_described(q)}: {named(why, 1000)}"
        for q, why in advice.unanswerable.items()
    ]
    if advice.unanswerable and not all(table.covered for table in facts.tables.values()):
        remarks.append("Until a table's first batch, only the columns that the policy lists are known.")
    remarks.append(
        f"After a full seal the policy's rollups would answer {len(queries) - len(missing)} of the "
        f"{len(queries)} queries, and with {counted(len(advice.rollups), 'advised rollup')} "
        f"{len(queries) - len(advice.unanswerable)}."
    )
    if advice.rollups:
        remarks.append(
            f"Put them in {home.path / 'policy.yaml'} and run `hushql policy apply`. "
            "They cover only what is sealed after that."
        )
    return _yaml(advice, facts, most_cells), remarks


def _uncovered(queries: Sequence[Asked], facts: Facts) -> list[Asked]:
    usable = {}
    for name, rollup in facts.policy.rollups.items():
        with suppress(HushqlError):  # It may read columns that no file has shown yet.
            after_full_seal(facts, {name: Rollup(sql=rollup.sql)})
            usable[name] = Rollup(sql=rollup.sql)
    sealed = after_full_seal(facts, usable)
    return [query for query in queries if not is_answerable(query, sealed)]


def _yaml(advice: Advice, facts: Facts, most_cells: int) -> str:
    """Analysts wrote the queries, so their text is quoted or kept to one line of a comment."""
    lines = ["rollups:" if advice.rollups else "rollups: {}"]
    taken = {name.lower() for name in facts.policy.rollups}
    by_need = {
        rollup: sorted(own, key=lambda q: not q.requested_by) for rollup, own in advice.rollups.items()
    }
    for rollup, served in sorted(by_need.items(), key=lambda pair: not pair[1][0].requested_by):
        alone = replace(facts.policy, rollups={"r": Rollup(sql=str(rollup))})
        keys = f"by {' '.join(rollup.dimensions)}" if rollup.dimensions else "totals"
        name = unused_name(as_name(f"{rollup_tables('r', alone)[0]} {keys}"[:100]), taken)
        lines += [f"  # {_described(query)}" for query in served[:3]]
        if len(served) > 3:
            lines.append(f"  # and {len(served) - 3} more")
        if advice.cells[rollup] > most_cells:
            lines.append(
                f"  # Up to {advice.cells[rollup]:,} cells a chunk: check that they single no one out."
            )
        sql = str(rollup)
        lines += [f"  {name}:", f"    sql: {json.dumps(sql, ensure_ascii=not sql.isprintable())}"]
    return "\n".join(lines)


def _described(query: Asked) -> str:
    return _short(query.sql) + f" (requested by {_short(query.requested_by)})" * bool(query.requested_by)


def _short(sql: str) -> str:
    text = " ".join("".join(char if char.isprintable() else " " for char in sql).split())
    return text if len(text) <= 100 else text[:97] + "..."
