"""Answers a query on `model_coefficients('name')`: a private fit, and then SQL over its public result."""

import pyarrow as pa

from gateway.answering.purchase import Context, Json, purchase
from gateway.answering.quotes.fit import FitQuote
from gateway.answering.quotes.model_request import FitRequest
from gateway.answering.quotes.query import answer_body, explained
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.results.finish import Result, finish
from rewriter.plan import Plan

_SCHEMA = pa.schema(
    dict.fromkeys(("term", "outcome"), pa.string()) | dict.fromkeys(("estimate", "low", "high"), pa.float64())
)


def query_coefficients(context: Context, request: QueryRequest, plan: Plan) -> Json:
    """A stored fit serves here too."""
    model, snapshot, dry_run = plan.model, context.snapshot, request.dry_run or plan.explain
    assert model

    def run(rows: list[Json]) -> Result:
        rows = [row | {"outcome": str(row["outcome"])} if "outcome" in row else row for row in rows]
        with context.engine.session(snapshot, snapshot.facts.policy.limits.seconds) as session:
            session.add_table(model.relation, pa.Table.from_pylist(rows, _SCHEMA))
            return finish(session, plan)

    run([])  # SQL that can't run fails here, before the charge
    asked = request.model_dump(include={"epsilon", "delta", "mechanism"})
    fit = FitRequest.model_validate(asked | {"model": model.name, "from": model.first, "to": model.last})
    reply = purchase(FitQuote(context, fit), context.account, dry_run=dry_run, fresh=request.fresh)
    fitted, notes = reply.pop("model"), [*reply.pop("notes"), *plan.notes]
    columns, result = (
        explained(plan, reply["explain"]) if dry_run else (plan.columns, run(fitted["coefficients"]))
    )
    return answer_body(columns, result, reply["mechanism"], notes) | reply
