"""Predictions by noisy vote. Only the drawn classes leave: no count, and no voter.

Privacy: each voter is fitted on one chunk's rows alone, and a chunk without rows abstains. So a person in k
chunks changes at most k votes, each of which leaves one class and joins another.
"""

from fractions import Fraction

from chunks.querying.model_source import open_source, select_chunks
from chunks.querying.soundness import verify_model
from gateway.answering.purchase import Context, Json, Quote
from gateway.answering.quotes.fit import storage_key
from gateway.answering.quotes.model_errors import shared_errors
from gateway.answering.quotes.model_request import VoteRequest
from gateway.answering.waiting import MODEL_PATIENCE, plan_wait, waiting
from hushql.models.encoding import count_votes, encode
from hushql.models.expressions import predictor_codes
from learning.exposure import fewest_people
from mechanisms import measurements
from mechanisms.allowance import Allowance
from mechanisms.bounded import Bounded
from mechanisms.cost import Cost, selection_cost
from mechanisms.delay import Added
from policy.errors import Refused
from policy.lazy import lazy
from rewriter.models import find_model, plan_model

_CLEAR_LEAD = 3.0
"""The log-odds that a unanimous vote must reach for its answer to be called more than noise."""


class VoteQuote(Quote):
    def __init__(self, context: Context, request: VoteRequest) -> None:
        self._context, self._request, facts = context, request, context.snapshot.facts
        self._epsilon, _ = request.privacy_limits(facts.policy.query)
        self._plan = plan = plan_model(find_model(request.model, facts.policy), facts)
        self._limits = limits = facts.policy.limits
        design, rows = plan.design, len(request.rows)
        if not design.classes:
            raise Refused(
                f"The {design.family} model {plan.name} has no classes to vote on.", "Fit it instead."
            )
        verify_model(context.home, context.snapshot, plan.name)
        self._chosen = chosen = select_chunks(plan, context.snapshot, request.first, request.last)
        chosen.require_exact("a vote")
        with shared_errors():
            codes, _, strangers = predictor_codes(design, request.rows)
            strangers.stop()
        self._x = encode(design, codes)
        price = Added(chosen.price(limits.person_rows, rows))
        self._wait = plan_wait(price, self._epsilon, limits, MODEL_PATIENCE)
        self._reach = reach = chosen.most_chunks(weighted=False)
        most_voters = plan.slices * (len(chosen.open_chunks) + sum(len(each) for _, each in chosen.runs))
        share = float(self._wait.rest_of(self._epsilon)) / rows
        notes = [
            f"Each row has epsilon {share:.3g}; one person can sway {reach} of up to {most_voters} votes."
        ]
        if share * most_voters / (2 * reach) < _CLEAR_LEAD:
            notes.append("At that, even a unanimous vote is close to a coin toss. A private fit does better.")
        if chosen.runs:  # How many did is private.
            notes.append(
                f"Sealed chunks of under {fewest_people(plan.design)[0]} people abstain, and so may others. "
                "If most do, the vote is a coin toss: the owner can tell."
            )
        self._notes = [*notes, *chosen.notes]

    @property
    def cost(self) -> Cost:
        return selection_cost(self._wait.rest_of(self._epsilon), len(self._x)) + self._wait.cost

    @property
    def line(self) -> str:
        return self._request.described("VOTE", self._plan.name)

    @lazy
    def key(self) -> str:
        return storage_key(self._context, self._chosen, "vote", Fraction(self._epsilon), self._x.tobytes())

    def explain(self, *, stored: bool, shortfall: str | None) -> Json:
        notes = self._notes + ["These predictions are stored, and asking for them is free."] * stored
        notes += [f"This vote would be refused. {shortfall}"] * bool(shortfall)
        line = f"Model {self._plan.name}: a noisy vote for each row, {len(self._x):,} in all."
        lines = [line, *self._wait.explained()]
        return self.present({"predictions": []}) | {"notes": notes, "explain": lines}

    def run(self, allowance: Allowance) -> Json:
        context, limits, classes = self._context, self._limits, self._plan.design.classes
        with (
            open_source(context.home, context.snapshot, self._chosen, limits.seconds) as source,
            waiting(self._wait, allowance, source.deadline, limits.pad_seconds),
        ):
            tallies = count_votes(source.voters(), self._x, len(classes))
            rows = zip(tallies, allowance.split([1] * len(tallies)), strict=True)
            drawn = [measurements.vote(Bounded(tally, 2 * self._reach), own) for tally, own in rows]
        return {"predictions": [classes[each] for each in drawn]}

    def present(self, released: Json) -> Json:
        return released | {"mechanism": "exponential", "notes": self._notes}
