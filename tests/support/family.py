"""A parent table and its child, and the exact totals of a query on them."""

from dataclasses import replace

from rewriter.planner import plan_query
from tests.support.rollups import exact

FAMILY = """
tables:
  orders: {unit: pid, keep_rows: forever}
  items: {unit: {via: oid, references: orders.oid}, keep_rows: forever}
"""


def totals(data, sql, **changes):
    with data.home.reading() as snapshot, data.engine.session(snapshot, 60) as session:
        [release] = plan_query(sql, (), snapshot.facts).releases
        gathered = session.gather(replace(release, **changes), None)
        return release, exact(gathered.sums(release.measures[0], 2.0**20, 1))
