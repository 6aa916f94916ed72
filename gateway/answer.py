"""What every door calls: a query, a model's fit or a vote is quoted from public facts, then purchased."""

from gateway.answering.purchase import Json, purchase
from gateway.answering.quotes.accuracy import to_accuracy
from gateway.answering.quotes.coefficients import query_coefficients
from gateway.answering.quotes.fit import FitQuote
from gateway.answering.quotes.model_request import FitRequest, VoteRequest
from gateway.answering.quotes.query import QueryQuote
from gateway.answering.quotes.request import MIN_EPSILON, QueryRequest
from gateway.answering.quotes.vote import VoteQuote
from gateway.answering.quotes.weighted import WeightedQuote
from gateway.dataset import Dataset
from gateway.oversight import overseen


@overseen("query")
def answer(dataset: Dataset, caller: str | None, request: QueryRequest) -> Json:
    """`caller` is an analyst's name, or None for the owner."""
    with dataset.reading(caller, request.max_cost) as context:
        quoting = WeightedQuote if request.weights else QueryQuote
        quote = quoting(context, request)
        if quote.plan.model:
            return query_coefficients(context, request, quote.plan)
        if request.error and quote.takes_steps:
            if not quote.dry_run:
                return to_accuracy(context, request, quoting, quote)
            if quote.most_epsilon >= MIN_EPSILON:  # A dry run shows the most that it could cost.
                quote = quoting(context, request.model_copy(update={"epsilon": quote.most_epsilon}))
        reply = purchase(quote, context.account, dry_run=quote.dry_run, fresh=request.fresh)
        if quote.plan.releases and not (quote.dry_run or request.weights):
            dataset.remember(context.snapshot, caller, request)
        return reply


def rehearse(dataset: Dataset, caller: str | None, request: QueryRequest) -> None:
    """Does the public half of a query ahead of time. It gets no allowance, and writes no ledger."""
    with dataset.reading(caller) as context, context.account.ledger.together(rehearsing=True):
        quote = QueryQuote(context, request)
        if quote.plan.releases:
            _ = quote.cost  # Pricing it prepares its releases.
            context.preparations.ready_finish(quote.plan, context.snapshot)
            context.engine.load_rows(quote.plan, context.snapshot)


@overseen("fit")
def fit_model(dataset: Dataset, caller: str | None, request: FitRequest) -> Json:
    with dataset.reading(caller, request.max_cost) as context:
        return purchase(
            FitQuote(context, request), context.account, dry_run=request.dry_run, fresh=request.fresh
        )


@overseen("vote")
def vote(dataset: Dataset, caller: str | None, request: VoteRequest) -> Json:
    with dataset.reading(caller, request.max_cost) as context:
        return purchase(
            VoteQuote(context, request), context.account, dry_run=request.dry_run, fresh=request.fresh
        )
