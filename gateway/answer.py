"""The one function that every door calls: plan, charge, add noise to clipped totals, finish, wait, record."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from gateway.answering.preparation import PreparedRelease, too_many_keys
from gateway.answering.price import checked_price
from gateway.answering.purchase import bill, shortfall
from gateway.answering.quotes.coefficients import query_coefficients
from gateway.answering.quotes.explain import explain
from gateway.answering.quotes.forecast import forecast
from gateway.answering.quotes.request import QueryRequest
from gateway.answering.quotes.weighted import Reweighing
from gateway.answering.results.finish import Result, finish
from gateway.answering.shares import FREE, Allocation, Draw, allocate, needs_epsilon
from gateway.answering.sources.run import planned_notes, run_release
from gateway.answering.sources.sketches import check_sketches, epsilon_beside_sketches
from gateway.dataset import Dataset
from gateway.ledger import Ledger
from gateway.operations.waiting import Wait, plan_wait, waiting
from gateway.oversight import overseen
from mechanisms.cost import Cost
from policy.errors import Refused
from policy.types import TEXT
from rewriter.facts import Facts
from rewriter.plan import OutputColumn, Plan
from rewriter.planner import plan_query
from rewriter.sealed.suggestion import NotCovered

Json = dict[str, Any]


@overseen("query")
def answer(dataset: Dataset, caller: str | None, request: QueryRequest) -> Json:
    """`caller` is an analyst's name, or None for the owner."""
    with dataset.home.reading() as snapshot:
        facts, limits = snapshot.facts, snapshot.facts.policy.limits
        ledger = dataset.ledger_under(facts.policy.budget)
        epsilon, delta = request.privacy_limits(facts.policy.query)
        weighed = _epsilon_to_weigh(facts, epsilon, ledger, caller)
        weights = Reweighing(dataset.home, facts.policy, request) if request.weights else None
        weighting, mechanism = (weights.fit.weighting, "laplace") if weights else (None, request.mechanism)
        with _logged_for_advice(ledger, caller, request):
            plan = plan_query(request.sql, request.params or (), facts, request.dialect, weighed, weighting)
        if weights:
            weights.check(plan)
        dry_run = request.dry_run or plan.explain

        if plan.model:
            result, reply = query_coefficients(dataset, snapshot, caller, request, plan)
            columns, result = _explained(plan, reply["explain"]) if dry_run else (plan.columns, result)
            notes = [*reply.pop("notes"), *plan.notes]
            return _body(columns, result, FREE, notes) | reply

        if not plan.releases and not dry_run:
            with dataset.engine.session(snapshot, limits.seconds) as session:
                result = finish(session, plan)
            return _body(plan.columns, result, FREE, plan.notes) | bill(ledger, caller, FREE.cost)

        epsilon = epsilon_beside_sketches(plan, epsilon, request.epsilon is not None, facts.policy.query)
        key = _storage_key(plan, epsilon, delta, mechanism, facts.version)
        free = all(release.is_free for release in plan.releases)
        stored = None if request.fresh or free else ledger.stored(caller, key)
        if stored is not None and not dry_run:
            if weights:
                with dataset.engine.session(snapshot, limits.seconds) as session:
                    stored = weights.with_ranges(session, plan, stored)
            return stored | bill(ledger, caller, FREE.cost) | {"cached": True}

        dataset.engine.check(plan, facts)
        prepared = dataset.preparations.of(plan, snapshot, limits.seconds)
        prices = [release.price for release in prepared]
        wait = plan_wait(checked_price(prices, limits), _epsilon_for_wait(plan, epsilon), limits)
        allocation = _allocate(prepared, epsilon, delta, mechanism, wait, ledger, caller)
        check_sketches(prepared, allocation)
        notes = [*plan.notes, *(note for release in prepared for note in planned_notes(release))]
        if dry_run:
            reason = None if stored is not None or free else shortfall(ledger, caller, allocation.cost)
            if stored is not None:
                notes.append("An answer to this query is stored, and asking for it is free.")
            elif reason:
                notes.append(f"This query would be refused. {reason}")
            body = _dry_run(plan, prepared, allocation, wait, notes) | bill(ledger, caller, allocation.cost)
            expected = forecast(prepared, allocation, stored=stored is not None, affordable=not reason)
            return (weights.named(body) if weights and plan.releases else body) | {"forecast": expected}

        # No private row has been read up to here, and nothing after this line earns a refund.
        entry = None if free else ledger.charge(caller, allocation.cost, sql=request.sql)
        with dataset.engine.session(snapshot, limits.seconds) as session:
            with waiting(wait, session.deadline, limits.pad_seconds):
                for place, (release, budget) in enumerate(zip(prepared, allocation.releases, strict=True)):
                    if session.reads_release(release.release.text):
                        prices[place] = dataset.preparations.price(release, session, facts)
                        wait.cover(checked_price(prices, limits), limits)
                    notes += (weights.run_release if weights else run_release)(session, release, budget)
                result = finish(session, plan)
            session.allow(limits.seconds)  # Only released values are read from here on.
            body = _body(plan.columns, result, allocation, notes) | bill(ledger, caller, allocation.cost)
            body |= weights.kept() if weights else {}
            if entry is not None:
                ledger.record(entry, key, body)
            return weights.with_ranges(session, plan, body) if weights else body


def _epsilon_to_weigh(facts: Facts, epsilon: Decimal, ledger: Ledger, caller: str | None) -> float:
    """For choosing between paid and free rollups. Without free ones it is constant, to keep plans cached."""
    if not any(run.noisy for run in facts.runs):
        return 1
    return 0 if shortfall(ledger, caller, Cost(epsilon, Decimal(0), epsilon**2 / 2)) else float(epsilon)


@contextmanager
def _logged_for_advice(ledger: Ledger, caller: str | None, request: QueryRequest) -> Iterator[None]:
    """A charge records only the SQL, and a refusal makes no charge.

    The console sends a dry run whenever typing pauses, so of those only the ones that need a rollup are kept.
    """
    fields = request.model_dump(mode="json", include={"sql", "params", "dialect"}, exclude_defaults=True)
    try:
        yield
    except Refused as refusal:
        if isinstance(refusal, NotCovered) or not request.dry_run:
            ledger.log_query(caller, fields)
        raise
    if not request.dry_run and (request.params or "dialect" in fields):
        ledger.log_query(caller, fields)


def _storage_key(plan: Plan, epsilon: Decimal, delta: Decimal, mechanism: str, version: int) -> str:
    """Made from the plan and from exact numbers, so that spelling doesn't matter."""
    described = plan.text + repr((Fraction(epsilon), Fraction(delta), mechanism, version))
    return hashlib.sha256(described.encode()).hexdigest()


def _epsilon_for_wait(plan: Plan, epsilon: Decimal) -> Decimal:
    """Sketches keep the epsilon that they ask for, unless there is no other to take a share of."""
    if any(map(needs_epsilon, plan.releases)):
        return epsilon
    return sum((m.flip.epsilon for each in plan.releases for m in each.measures if m.flip), Decimal(0))


def _allocate(
    prepared: Sequence[PreparedRelease],
    epsilon: Decimal,
    delta: Decimal,
    mechanism: str,
    wait: Wait,
    ledger: Ledger,
    caller: str | None,
) -> Allocation:
    if delta == 0 and any(each.too_many_keys and not each.release.is_free for each in prepared):
        raise too_many_keys()
    releases = [release.release for release in prepared]

    def using(noise: str) -> Allocation:
        rest = allocate(releases, wait.rest_of(epsilon), delta, noise)
        rest = rest if any(map(needs_epsilon, releases)) else _with_less_for_sketches(rest, wait)
        return replace(rest, cost=wait.added_to(rest.cost))

    allocation = using(mechanism)
    if (
        mechanism == "auto"
        and allocation.mechanism == "gaussian"
        and shortfall(ledger, caller, allocation.cost)
    ):
        return using("laplace")  # It needs no delta of its own.
    return allocation


def _with_less_for_sketches(allocation: Allocation, wait: Wait) -> Allocation:
    kept, cost = Fraction(1 - wait.share), allocation.cost

    def less(draw: Draw) -> Draw:
        return replace(
            draw, share=draw.share * kept, epsilon=math.nextafter(Fraction(draw.epsilon) * kept, 0)
        )

    budgets = tuple(replace(each, draws=tuple(map(less, each.draws))) for each in allocation.releases)
    cost = replace(cost, epsilon=wait.rest_of(cost.epsilon), rho=wait.rest_of(wait.rest_of(cost.rho)))
    return replace(allocation, releases=budgets, cost=cost)


def _dry_run(
    plan: Plan, prepared: Sequence[PreparedRelease], allocation: Allocation, wait: Wait, notes: list[str]
) -> Json:
    lines = explain(plan, prepared, allocation, wait)
    return _body(*_explained(plan, lines), allocation, notes) | {"explain": lines}


def _explained(plan: Plan, lines: list[str]) -> tuple[Sequence[OutputColumn], Result]:
    """A dry run has no rows, unless EXPLAIN asked for its lines as a table."""
    if not plan.explain:
        return plan.columns, Result([], [], [])
    rows = Result([[line] for line in lines], [[None] for _ in lines], [])
    return (OutputColumn("explain", TEXT, noisy=False),), rows


def _body(
    columns: Sequence[OutputColumn], result: Result, allocation: Allocation, notes: Sequence[str]
) -> Json:
    return {
        "columns": [
            {"name": column.name, "type": column.type.sql, "noisy": column.noisy} for column in columns
        ],
        "rows": result.rows,
        "intervals": result.intervals,
        "mechanism": allocation.mechanism,
        "cached": False,
        "notes": list(dict.fromkeys([*notes, *result.notes])),
    }
