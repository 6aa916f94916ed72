"""What tools ask to fill their filters, answered from the policy, the batches' periods and listed keys."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from chunks.bounding.grouping import arrow_type
from chunks.querying.at_rest import RestRollupSource
from chunks.querying.engine import QuerySession
from chunks.querying.listed import MOST_ROWS
from gateway.answering.preparation import PreparedRelease, pools
from gateway.answering.results.measured import Measured
from gateway.answering.results.statistics import DrawnQuantile, ReleasedColumn, Total
from policy.calendar import TIMELESS, next_chunk
from policy.types import DATE
from rewriter.facts import Facts
from rewriter.plan import CHUNK, Release, grid_table

NOTES = {
    "values": "These are the public values, so they are free. Some may have no rows, and others may occur. "
    "Ask with `fresh` to pay for those that stand out.",
    "range": "This is the time that batches cover, so it is free. The rows may begin later and end sooner. "
    "Ask with `fresh` to pay for an estimate.",
}
_MOST_YEARS = 10
"""More time than this is that of a batch which stated no period."""


def listing(session: QuerySession, prepared: PreparedRelease, facts: Facts) -> Measured | None:
    release, meaning = prepared.release, prepared.release.meaning
    if not (meaning and meaning.lists):
        return None
    chunks = _listed_chunks(session, release, facts) if meaning.timed or not release.keys else [TIMELESS]
    if not chunks or (meaning.timed and chunks[-1].year - chunks[0].year >= _MOST_YEARS):
        return None
    if meaning.lists == "range":
        return _range(release, chunks, facts)
    if meaning.timed:
        values = pa.array([meaning.chunks[chunk][0] for chunk in chunks], arrow_type(release.keys[0].type))
    else:
        listed = (
            RestRollupSource.shared(session, release).keys_with()
            if prepared.domain is None
            else prepared.domain
        )
        values = listed[0]
    keys = pa.table({release.keys[0].name: values.unique().drop_null()})
    groups = len(keys) + pools(release)
    nothing, sure = np.zeros(groups), np.where(np.arange(groups) < len(keys), np.inf, 0)
    totals = {each.name: Total.clipped(each, nothing, nothing, nothing, sure) for each in release.measures}
    return Measured(keys, groups, totals) if totals and len(keys) else None


def _listed_chunks(session: QuerySession, release: Release, facts: Facts) -> list[date]:
    """Without the years that a seal pooled, as too few people are in them."""
    assert release.meaning
    chunks, table = set(release.meaning.chunks), release.meaning.chunked[0]
    for run in (run for run in facts.runs if run.table == table):
        for rollup in [name for name, rested in run.rest.items() if CHUNK in rested.pooled][:1]:
            sql = f"SELECT DISTINCT {CHUNK} FROM {grid_table(rollup)}"
            chunks = chunks - (run.chunks - set(session.public_rows(sql, MOST_ROWS)[0].to_pylist())) or chunks
    return sorted(chunks)


def _range(release: Release, chunks: list[date], facts: Facts) -> Measured:
    assert release.meaning
    table = release.meaning.chunked[-1]
    clock = facts.policy.time_of(table)
    assert clock
    last = min(next_chunk(chunks[-1], clock.chunk) - timedelta(days=1), clock.last or facts.today)
    a_day = 1 if facts.tables[table].columns.get(clock.column, DATE) == DATE else 86_400
    low, high = ((day - date(1970, 1, 1)).days * a_day for day in (max(chunks[0], clock.first), last))
    ends = np.array([low], np.float64), np.array([high + a_day - 1], np.float64)
    measures, quantiles = {measure.name: measure for measure in release.measures}, {}
    for each in release.statistics:
        measure = replace(measures[each.measures[0]], low=ends[0][0], high=ends[1][0])
        found = ReleasedColumn(ends[each.kind == "max"], *ends)
        quantiles[each.name] = DrawnQuantile(each, measure, found, np.full(1, np.inf), np.zeros(1, np.bool_))
    return Measured(pa.table({}), 1, quantiles=quantiles)
