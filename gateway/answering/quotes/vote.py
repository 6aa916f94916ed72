"""Predictions by noisy vote. Only the drawn classes leave: no count, and no voter."""

from fractions import Fraction

from chunks.querying.model_source import open_source, select_chunks
from gateway.answering.purchase import bill, shortfall
from gateway.answering.quotes.fit import Json, pure_cost, storage_key
from gateway.answering.quotes.model_errors import shared_errors
from gateway.answering.quotes.model_request import VoteRequest
from gateway.answering.shares import FREE
from gateway.dataset import Dataset
from gateway.operations.waiting import plan_wait, waiting
from gateway.oversight import overseen
from hushql.models.encoding import count_votes, encode
from hushql.models.expressions import codes_of
from learning.bounded_gram import below
from mechanisms.delay import Added
from mechanisms.votes import noisy_votes
from policy.errors import Refused
from rewriter.models import find_model, plan_model

_CLEAR_LEAD = 3.0
"""The log-odds that a unanimous vote must reach for its answer to be called more than noise."""


@overseen("vote")
def vote(dataset: Dataset, caller: str | None, request: VoteRequest) -> Json:
    with dataset.home.reading() as snapshot:
        facts = snapshot.facts
        ledger = dataset.ledger_under(facts.policy.budget)
        epsilon, _ = request.privacy_limits(facts.policy.query)
        plan = plan_model(find_model(request.model, facts.policy), facts)
        design, rows = plan.design, len(request.rows)
        if not design.classes:
            raise Refused(
                f"The {design.family} model {plan.name} has no classes to vote on.", "Fit it instead."
            )
        chosen = select_chunks(plan, snapshot, request.first, request.last)
        chosen.require_exact("a vote")
        with shared_errors():
            x = encode(design, codes_of(design, design.features, request.rows))

        limits = facts.policy.limits
        wait = plan_wait(Added(chosen.price(limits.person_rows, rows)), epsilon, limits)
        for_votes = wait.rest_of(epsilon)
        cost, reach = wait.added_to(pure_cost(for_votes, rows)), chosen.most_chunks(weighted=False)
        most_voters = plan.slices * (len(chosen.open_chunks) + sum(len(each) for _, each in chosen.runs))
        share = float(for_votes) / rows
        notes = [
            f"Each row has epsilon {share:.3g}; one person can sway {reach} of up to {most_voters} votes."
        ]
        if share * most_voters / (2 * reach) < _CLEAR_LEAD:
            notes.append("At that, even a unanimous vote is close to a coin toss. A private fit does better.")
        notes += chosen.notes
        reply = {"predictions": [], "mechanism": "exponential", "cached": False, "notes": notes}

        key = storage_key(chosen, facts.version, "vote", Fraction(epsilon), x.tobytes())
        stored = None if request.fresh else ledger.stored(caller, key)
        if request.dry_run:
            if stored is not None:
                notes.append("These predictions are stored, and asking for them is free.")
            elif reason := shortfall(ledger, caller, cost):
                notes.append(f"This vote would be refused. {reason}")
            explain = [f"Model {plan.name}: a noisy vote for each row, {rows:,} in all.", *wait.explained()]
            return reply | {"explain": explain} | bill(ledger, caller, cost)
        if stored is not None:
            return reply | stored | {"cached": True} | bill(ledger, caller, FREE.cost)

        # No private row has been read up to here, and nothing after this line earns a refund.
        entry = ledger.charge(caller, cost, sql=request.described("VOTE", plan.name))
        with (
            open_source(dataset.home, snapshot, chosen, limits.seconds) as source,
            waiting(wait, source.deadline, limits.pad_seconds),
        ):
            votes = count_votes(source.voters(), x, len(design.classes))
            drawn = {"predictions": [design.classes[n] for n in noisy_votes(votes, below(for_votes), reach)]}
        ledger.record(entry, key, drawn)
        return reply | drawn | bill(ledger, caller, cost)
