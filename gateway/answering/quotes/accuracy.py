"""`error`: buys a query's answer in steps, until it is as accurate as was asked.

Privacy: each step is an ordinary purchase, charged before its draw. How large the next is, and whether there
is one, follows from released values alone, which the budget's rules allow.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from statistics import median

from gateway.answering.purchase import Context, Json, purchase
from gateway.answering.quotes.payment import shortened
from gateway.answering.quotes.query import QueryQuote
from gateway.answering.quotes.request import MIN_EPSILON, QueryRequest
from mechanisms.cost import NOTHING, Cost
from policy.errors import BudgetExhausted, TooLarge

_FIRST_SHARE, _FIRST_STEP = 1 / 16, 0.05
_FIRST_SHARE_WITH_KEYS = 1 / 4
_AIM = 1.1
"""Each step aims this far beyond the target, as a step that falls just short costs most."""
_LEAST_GROWTH, _BLIND_GROWTH = 1.25, 4
_START_ANEW = 3
"""So many times the epsilon leaves the earlier draw little weight, and buys better bounds and more keys."""
_MOST_STEPS, _LEAST_GAIN = 6, 0.9
_NEARLY = 0.7
"""A measurement at this share of the largest epsilon is not topped up to all of it."""


def to_accuracy(
    context: Context,
    request: QueryRequest,
    quoting: Callable[[Context, QueryRequest], QueryQuote],
    whole: QueryQuote,
) -> Json:
    """`whole` is the request's own quote, at the most that it may spend."""
    account, target = context.account, request.error
    assert target
    if not request.fresh and (repeated := account.ledger.stored(account.caller, whole.key)):
        account.ledger.note_saving(account.caller, whole.usual_epsilon)
        return repeated | {"cached": True} | account.bill(NOTHING)

    def quote(**fields: object) -> QueryQuote:
        return quoting(context, request.model_copy(update=fields))

    free = quote(error=None, max_cost=Decimal(0), fresh=False)
    best = None if request.fresh else free.stored(lambda key: account.ledger.stored(account.caller, key))
    best = best and free.present(best)
    if best and best["mechanism"] == "none":  # Public facts list it.
        return purchase(free, account, dry_run=False, fresh=False)
    most = whole.most_epsilon
    spent, level, error = NOTHING, 0.0, relative_error(best) if best else math.inf
    if best and error > target and most:
        level = free.asked_epsilon
    wanted = _first_level(float(whole.usual_epsilon), whole.selects_keys) if most else 0
    reached, is_topped_up = error, bool(level)
    for steps_left in reversed(range(_MOST_STEPS)):
        left = most - spent.epsilon
        if error <= target or left < MIN_EPSILON or level >= _NEARLY * float(whole.usual_epsilon):
            break
        if level:
            growth = _AIM * reached / target if reached < 1 else _BLIND_GROWTH
            if whole.plan.estimates:  # Only a small step shows cheaply that more epsilon doesn't help.
                growth = min(growth, _BLIND_GROWTH)
            wanted = level * max(growth, _LEAST_GROWTH)
        each = quote(fresh=not level or min(wanted, float(left)) > _START_ANEW * level)
        each.step = left  # So that it looks for what to top up.
        if request.fresh and each.held_epsilon > level:  # That was not drawn by these steps.
            each = quote(fresh=True)
        step = shortened(math.sqrt(max(wanted**2 - each.held_epsilon**2, 0)))
        each.step = left if not steps_left or step > left * Decimal(_NEARLY) else max(step, MIN_EPSILON)
        if math.hypot(each.step, each.held_epsilon) < level * _LEAST_GROWTH**0.25:
            break
        try:
            cost = _cost_with_a_short_wait(each, left)
            reply = purchase(each, account, dry_run=False, fresh=True)
        except BudgetExhausted:
            if not best:
                raise
            break
        before = reached
        spent, level, reached = spent + cost, math.hypot(each.step, each.held_epsilon), relative_error(reply)
        if not best or reached <= error or len(reply["rows"]) > len(best["rows"]):  # Small groups show late.
            best, error = reply, reached
        if whole.plan.estimates and _LEAST_GAIN * before < reached < math.inf:  # Its limits are no noise.
            break
    if not best:
        return purchase(whole, account, dry_run=False, fresh=request.fresh)  # This says why it can't be had.
    best = best | {"notes": [*best["notes"], _outcome(error, target, most, spent)]}
    if spent:
        account.ledger.record(account.caller, whole.key, best)
    if (is_topped_up or not spent) and spent.epsilon < (most or whole.usual_epsilon):
        account.ledger.note_saving(account.caller, (most or whole.usual_epsilon) - spent.epsilon)
    return best | {"cached": not spent} | account.bill(spent)


def relative_error(reply: Json) -> float:
    """The median cell's half-width over its value. A cell without a value or an interval has any error."""
    errors = []
    for place, column in enumerate(reply["columns"]):
        for row, intervals in zip(reply["rows"], reply["intervals"], strict=True) if column["noisy"] else ():
            errors.append(math.inf)
            with suppress(TypeError, ValueError, ZeroDivisionError):
                low, high = map(float, intervals[place])
                errors[-1] = (high - low) / 2 / abs(float(row[place])) if high > low else 0
    return median(errors) if errors else math.inf


def _first_level(most: float, selects_keys: bool) -> float:
    return most * _FIRST_SHARE_WITH_KEYS if selects_keys else min(most * _FIRST_SHARE, _FIRST_STEP)


def _cost_with_a_short_wait(quote: QueryQuote, left: Decimal) -> Cost:
    """Raises the quote's step until its wait is within the limit."""
    while True:
        assert quote.step
        try:
            return quote.cost
        except TooLarge:
            if quote.step >= left:
                raise
            quote.step = min(2 * quote.step, left)


def _outcome(error: float, target: float, most: Decimal, spent: Cost) -> str:
    found = "has no interval" if math.isinf(error) else f"has a half-width of {error:.2%}"
    if error <= target:
        return f"The median cell {found}, as an error of {target:g} asks."
    return (
        f"An error of {target:g} can't be reached within an epsilon of {most:f} and your budget: after "
        f"spending {spent.epsilon:f}, the median cell {found}."
    )
