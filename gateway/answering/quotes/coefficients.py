"""Answers a query on `model_coefficients('name')`: a private fit, and then SQL over its public result."""

import pyarrow as pa

from chunks.store.home import Snapshot
from gateway.answering.quotes.fit import Json, fit_in
from gateway.answering.quotes.model_request import FitRequest
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.finish import Result, finish
from gateway.dataset import Dataset
from rewriter.plan import Plan

_SCHEMA = pa.schema({"term": pa.string(), "outcome": pa.string(), "estimate": pa.float64()})


def query_coefficients(
    dataset: Dataset, snapshot: Snapshot, caller: str | None, request: QueryRequest, plan: Plan
) -> tuple[Result, Json]:
    """The rows, and the fit's reply without its model. A stored fit serves here too."""
    assert plan.model
    asked = request.model_dump(include={"epsilon", "delta", "mechanism", "fresh"})
    asked |= {"model": plan.model.name, "from": plan.model.first, "to": plan.model.last}
    dry_run = request.dry_run or plan.explain

    def run(rows: list[Json]) -> Result:
        assert plan.model
        with dataset.engine.session(snapshot, snapshot.facts.policy.limits.seconds) as session:
            session.add_table(plan.model.relation, pa.Table.from_pylist(rows, _SCHEMA))
            return finish(session, plan)

    run([])  # SQL that can't run fails here, before the charge
    reply = fit_in(dataset, snapshot, caller, FitRequest.model_validate(asked | {"dry_run": dry_run}))
    model = reply.pop("model")
    if dry_run:
        return Result([], [], []), reply
    rows = [
        row | {"outcome": str(row["outcome"])} if "outcome" in row else row for row in model["coefficients"]
    ]
    return run(rows), reply
