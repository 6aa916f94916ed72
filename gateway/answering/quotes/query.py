"""A SQL query's quote: its plan, its cost, and running its releases once that is paid."""

import hashlib
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from functools import partial

from chunks.querying.engine import QuerySession
from chunks.querying.soundness import verify_plan
from gateway.answering.preparation import PreparedRelease
from gateway.answering.purchase import Account, Context, Json, Quote, Shelf
from gateway.answering.quotes.explain import explain
from gateway.answering.quotes.forecast import forecast
from gateway.answering.quotes.free_plan import plan_toward_published
from gateway.answering.quotes.holdings import Holdings, Wanted, holdings
from gateway.answering.quotes.offers import Offer, with_offers
from gateway.answering.quotes.payment import Payment, Pricing
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.quotes.sketch_limits import epsilon_beside_sketches
from gateway.answering.results.finish import Result, finish
from gateway.answering.results.measured import Measured
from gateway.answering.results.showing import Showing
from gateway.answering.reuse.measurement import measurements_of
from gateway.answering.reuse.top_up import TopUp
from gateway.answering.shares import FREE, ReleaseFunds, needs_epsilon, selects_keys
from gateway.answering.sources.run import measure_release, planned_notes
from gateway.answering.time_price import checked_price
from gateway.answering.waiting import Wait, waiting
from mechanisms.allowance import Allowance
from mechanisms.cost import Cost, pure_cost
from policy.errors import Refused
from policy.lazy import lazy, once_for_each
from policy.types import TEXT
from rewriter.facts import PublishedRun
from rewriter.plan import OutputColumn, Plan, Release
from rewriter.planner import plan_query
from rewriter.sealed.suggestion import NotCovered
from rewriter.unmatched import Unmatched
from rewriter.weighting import Weighting

_TOPPED_UP = "This tops up noisy totals that are paid for, and has their groups. `fresh` starts anew."


class QueryQuote(Quote):
    """Whatever follows the plan is worked out when first needed, as a stored answer needs none of it."""

    step: Decimal | None = None
    """If set, it pays just this, and tops up what it can."""

    def __init__(self, context: Context, request: QueryRequest, weighting: Weighting | None = None) -> None:
        self._context, self._request, facts = context, request, context.snapshot.facts
        self._limits, self._mechanism = facts.policy.limits, "laplace" if weighting else request.mechanism
        epsilon, self._delta = request.privacy_limits(facts.policy.query)
        # For choosing between paid and free rollups. Without free ones it is constant, to keep plans cached.
        weighed = 1.0
        if any(run.noisy for run in facts.runs):
            weighed = 0 if context.account.shortfall(pure_cost(epsilon)) else float(epsilon)
        began = time.monotonic()

        def planning(asked: Offer | QueryRequest, published: frozenset[PublishedRun] = frozenset()) -> Plan:
            listing, params = not (request.fresh or weighting), request.params or ()
            return plan_query(
                asked.sql,
                params,
                facts,
                request.dialect,
                weighed,
                weighting,
                listing,
                published,
                asked.approximate,
            )

        with _logged_for_advice(context.account, request):
            try:
                self.plan = plan_toward_published(context, request, partial(planning, request))
            except (NotCovered, Unmatched) as refusal:
                with_offers(refusal, request, facts, planning)
                raise
        self._free_seconds = self._limits.seconds - (time.monotonic() - began)
        verify_plan(context.home, context.snapshot, self.plan, on_spark=bool(context.engine.spark))
        self.dry_run = request.dry_run or self.plan.explain
        self._epsilon = epsilon_beside_sketches(
            self.plan, epsilon, request.epsilon is not None, facts.policy.query
        )

    @property
    def line(self) -> str:
        return self._request.sql

    @property
    def options(self) -> Json:
        chosen = {"mechanism", "error", "dialect", "approximate", "weights", "gamma"}
        amounts = {"epsilon": f"{self._epsilon:f}", "delta": str(self._delta)}
        return amounts | self._request.model_dump(mode="json", include=chosen, exclude_defaults=True)

    @lazy
    def key(self) -> str:
        """Made from the plan and from exact numbers, so that spelling doesn't matter."""
        account = self._context.account
        # The best that is paid for changes with each new measurement.
        return self._key_of(
            *self._asked, account.ledger.measurements.last(account.caller) if self._wants_best else None
        )

    @property
    def _asked(self) -> tuple[object, ...]:
        return Fraction(self._epsilon), Fraction(self._delta), self._mechanism, self._request.error, self.step

    @property
    def other_keys(self) -> list[str]:
        """For `max_cost` 0 to find it at any epsilon, where measurements can't give it."""
        return [] if all(release.meaning for release in self.plan.releases) else [self._key_of()]

    @property
    def cost(self) -> Cost:
        return self._payment.allocation.cost

    @property
    def usual_epsilon(self) -> Decimal:
        return self.step or (
            self._epsilon if any(map(needs_epsilon, self.plan.releases)) else self.cost.epsilon
        )

    @property
    def most_epsilon(self) -> Decimal:
        """What the steps toward an `error` may cost together."""
        return self._epsilon if self._request.max_cost is None else min(self._epsilon, self._request.max_cost)

    @property
    def held_epsilon(self) -> float:
        """That of the measurements which paying would top up, or 0."""
        return min((top.epsilon for top in self._top_ups.values()), default=0)

    @property
    def asked_epsilon(self) -> float:
        """At which all of it is paid for, or 0. Starting anew at less would gain nothing."""
        return min((self._holdings.asked.get(each.release.name, 0) for each in self._prepared), default=0)

    @property
    def takes_steps(self) -> bool:
        """Whether its cost follows its epsilon. A sketch has its own."""
        releases = self.plan.releases
        return any(map(needs_epsilon, releases)) and not any(
            m.flip for each in releases for m in each.measures
        )

    @property
    def selects_keys(self) -> bool:
        """Whether a small epsilon would leave groups out."""
        releases = (each.release for each in self._prepared)
        return any(selects_keys(each) or (each.at_rest and each.at_rest.hide_empty) for each in releases)

    def stored(self, shelf: Shelf) -> Json | None:
        if self.step or all(release.is_free for release in self.plan.releases):
            return None
        if found := shelf(self.key):
            return found
        if self._unpaid:
            keys = [self._key_of(*self._asked, None), *self.other_keys] if self._wants_best else []
            return next(filter(None, map(shelf, keys)), None)
        body, account = self._answer(Payment((), Wait(), FREE), Allowance(0)), self._context.account
        account.ledger.record(account.caller, self.key, body)
        return body

    def explain(self, *, stored: bool, shortfall: str | None) -> Json:
        payment = self._usual if stored else self._payment
        notes = self._planned_notes() + [_TOPPED_UP] * bool(self._top_ups and not stored)
        notes += ["An answer to this query is stored, and asking for it is free."] * stored
        notes += [f"This query would be refused. {shortfall}"] * bool(shortfall)
        lines = explain(self.plan, payment.releases, payment.allocation, payment.wait)
        expected = forecast(payment.releases, payment.allocation, stored=stored, affordable=not shortfall)
        body = answer_body(*explained(self.plan, lines), payment.allocation.mechanism, notes)
        return body | {"explain": lines, "forecast": expected} | self._modelled

    def run(self, allowance: Allowance) -> Json:
        return self._answer(self._payment, allowance)

    def present(self, released: Json) -> Json:
        return released

    def _answer(self, payment: Payment, allowance: Allowance) -> Json:
        context, limits, notes, free = self._context, self._limits, self._planned_notes(), self._holdings.free
        funded = zip(payment.releases, payment.allocation.hand_out(allowance), strict=True)
        prices, drawn = {each.release.name: each.price for each in payment.releases}, []
        # What is paid for gets its full time.
        seconds = limits.seconds if payment.allocation.cost else self._free_seconds
        with (
            context.engine.session(context.snapshot, seconds) as session,
            waiting(payment.wait, allowance, session.deadline, limits.pad_seconds),
        ):
            showing = Showing(session)
            for release in (each.release for each in self._prepared):
                if release.name not in prices:
                    notes += [free[release.name].note, *showing.add(release, free[release.name].measured)]
                    continue
                paid, funds = next(funded)
                if session.reads_release(release.text):
                    prices[release.name] = context.preparations.price(paid, session, context.snapshot.facts)
                    payment.wait.cover(checked_price(list(prices.values()), limits), limits)
                measured, its_notes = self._run_release(session, release, paid, funds)
                drawn.append((release, measured))
                notes += its_notes + (showing.add(release, measured) if measured else [])
            result = finish(session, self.plan)
        mechanism = payment.allocation.mechanism
        for release, measured in drawn:  # Only after the wait, as other requests can see them.
            if measured:
                self._keep(release, measured, mechanism)
        if free and not prices:
            mechanism = next(iter(free.values())).mechanism
        return answer_body(self.plan.columns, result, mechanism, notes) | self._modelled

    def _run_release(
        self, session: QuerySession, release: Release, paid: PreparedRelease, funds: ReleaseFunds
    ) -> tuple[Measured | None, list[str]]:
        """`paid` is `release` as it is drawn, which differs for a top-up. None says that it is shown."""
        top = self._top_ups.get(release.name) if any(each.settled for each in paid.release.measures) else None
        measured = measure_release(session, paid, funds, top.totals if top else None)
        measured = top.averaged(measured) if top else measured
        return measured, [_TOPPED_UP] * bool(top)

    def _keep(self, release: Release, measured: Measured, mechanism: str) -> None:
        account, version = self._context.account, self._context.snapshot.facts.version
        epsilon = math.hypot(self.step, self.held_epsilon) if self.step else float(self._epsilon)
        for topic, key, each in measurements_of(release, measured, version, epsilon, mechanism):
            account.ledger.measurements.keep(account.caller, topic, key, each.stored())

    def _key_of(self, *asked: object) -> str:
        digest = _hashed(self.plan).copy()
        digest.update(repr((*asked, self._context.snapshot.facts.version)).encode())
        return digest.hexdigest()

    @property
    def _modelled(self) -> Json:
        sources = dict.fromkeys(source for each in self.plan.estimates for source in each.sources.values())
        return {"modelled": [{"rollup": name, "columns": [*by]} for name, by in sources]} if sources else {}

    @property
    def _wants_best(self) -> bool:
        return self._request.max_cost == 0

    def _planned_notes(self) -> list[str]:
        listed = {name for name, held in self._holdings.free.items() if held.mechanism == "none"}
        drawn = (each for each in self._prepared if each.release.name not in listed)
        estimated = (each.note for each in self.plan.estimates if each.sources or self.dry_run)
        return [*self.plan.notes, *estimated, *(note for each in drawn for note in planned_notes(each))]

    @lazy
    def _prepared(self) -> Sequence[PreparedRelease]:
        if not (self.plan.releases or self.dry_run):
            return ()
        context = self._context
        context.engine.check(self.plan, context.snapshot.facts)
        return context.preparations.of(self.plan, context.snapshot, self._free_seconds)

    @lazy
    def _holdings(self) -> Holdings:
        request = self._request
        if request.fresh or not self._prepared:
            return Holdings()
        epsilon = Decimal(0) if self._wants_best or self.step else self._epsilon
        wanted = Wanted(epsilon, request.epsilon is not None, request.mechanism, lambda: self._usual)
        found = holdings(self._context, self._prepared, wanted, self._free_seconds)
        return Holdings({}, found.top_ups) if self.step else found

    @lazy
    def _unpaid(self) -> Sequence[PreparedRelease]:
        return [each for each in self._prepared if each.release.name not in self._holdings.free]

    @lazy
    def _top_ups(self) -> dict[str, TopUp]:
        """All that is paid for is topped up, under one kind of noise, or none of it is."""
        names, found = [each.release.name for each in self._unpaid], self._holdings.top_ups
        kinds = {
            drawing.gaussian for name in names if name in found for drawing in found[name].drawings.values()
        }
        possible = {*names} <= found.keys() and len(kinds) == 1 and (self._delta or not kinds.pop())
        return {name: found[name] for name in names} if possible else {}

    @lazy
    def _pricing(self) -> Pricing:
        return Pricing(self.plan, self._delta, self._limits, self._context.account)

    @lazy
    def _usual(self) -> Payment:
        return self._pricing.at(self._prepared, self._epsilon, self._mechanism)

    @lazy
    def _payment(self) -> Payment:
        """What is wholly free keeps its usual price, which a dry run shows."""
        if self._prepared or self.dry_run:
            context = self._context
            context.preparations.check_finish(self.plan, self._prepared, context.snapshot, self._free_seconds)
        releases, pricing, tops = self._unpaid or self._prepared, self._pricing, [*self._top_ups.values()]
        if tops:
            mechanism = "gaussian" if next(iter(tops[0].drawings.values())).gaussian else "laplace"
            if self.step:
                return pricing.at([top.prepared for top in tops], self.step, mechanism)
            if step := pricing.to_reach(pricing.at(releases, self._epsilon, mechanism), tops, mechanism):
                return step
        return pricing.at(releases, self.step or self._epsilon, self._mechanism)


@once_for_each
def _hashed(plan: Plan) -> "hashlib._Hash":
    return hashlib.sha256(plan.text.encode())


@contextmanager
def _logged_for_advice(account: Account, request: QueryRequest) -> Iterator[None]:
    """A charge records only the SQL, and a refusal makes no charge.

    The console sends a dry run whenever typing pauses, so of those only the ones that need a rollup are kept.
    """
    try:
        yield
    except Refused as refusal:
        if isinstance(refusal, NotCovered) or not request.dry_run:
            account.ledger.log_query(account.caller, request.wording)
        raise
    if not request.dry_run and (request.params or request.dialect != "duckdb"):
        account.ledger.log_query(account.caller, request.wording)


def explained(plan: Plan, lines: list[str]) -> tuple[Sequence[OutputColumn], Result]:
    """A dry run has no rows, unless EXPLAIN asked for its lines as a table."""
    if not plan.explain:
        return plan.columns, Result([], [], [])
    rows = Result([[line] for line in lines], [[None] for _ in lines], [])
    return (OutputColumn("explain", TEXT, noisy=False),), rows


def answer_body(
    columns: Sequence[OutputColumn], result: Result, mechanism: str, notes: Sequence[str]
) -> Json:
    return {
        "columns": [
            {"name": column.name, "type": column.type.sql, "noisy": column.noisy} for column in columns
        ],
        "rows": result.rows,
        "intervals": result.intervals,
        "mechanism": mechanism,
        "notes": list(dict.fromkeys([*notes, *result.notes])),
    }
