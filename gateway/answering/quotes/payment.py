"""The price of some releases at one epsilon: the wait, and how the rest is shared out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context, Decimal

from gateway.answering.preparation import PreparedRelease, too_many_keys
from gateway.answering.purchase import Account
from gateway.answering.quotes.request import MIN_EPSILON
from gateway.answering.quotes.sketch_limits import check_sketches, sketch_epsilon
from gateway.answering.reuse.top_up import TopUp
from gateway.answering.shares import Allocation, Draw, allocate, may_choose_bound, needs_epsilon
from gateway.answering.time_price import checked_price
from gateway.answering.waiting import Wait, plan_wait
from policy.errors import TooLarge
from policy.model import Limits
from rewriter.plan import Plan, Release

_SHORT = Context(prec=4, rounding=ROUND_UP)
_ROUNDS = 4


@dataclass(frozen=True)
class Payment:
    releases: Sequence[PreparedRelease]
    wait: Wait
    allocation: Allocation

    def draws(self) -> list[tuple[PreparedRelease, Draw]]:
        shared = zip(self.releases, self.allocation.releases, strict=True)
        return [(prepared, draw) for prepared, shares in shared for draw in shares.draws]


@dataclass(frozen=True)
class Pricing:
    plan: Plan
    delta: Decimal
    limits: Limits
    account: Account

    def at(self, prepared: Sequence[PreparedRelease], epsilon: Decimal, mechanism: str) -> Payment:
        """Sketches keep the epsilon that they ask for, unless there is no other to take a share of."""
        planned, releases = (
            {each.name: each for each in self.plan.releases},
            [each.release for each in prepared],
        )
        shared = any(needs_epsilon(planned[each.name]) for each in releases)
        price = checked_price([each.price for each in prepared], self.limits)
        wait = plan_wait(price, epsilon if shared else sketch_epsilon(self.plan), self.limits)
        for each in prepared:
            # Its keys would have to be selected, which needs a delta and a share of the query's epsilon.
            release = planned[each.release.name]
            if each.too_many_keys and not release.is_free and not (self.delta and needs_epsilon(release)):
                raise too_many_keys()

        def using(mechanism: str) -> Allocation:
            rest = allocate(releases, epsilon, self.delta, mechanism, Decimal(1) - wait.share)
            return replace(rest, cost=rest.cost + wait.cost)

        allocation = using(mechanism)
        account = replace(self.account, max_cost=None)
        if mechanism == "auto" and self.delta and shared:
            other = using("laplace" if allocation.mechanism == "gaussian" else "gaussian")
            allocation = other if account.avoids(allocation.cost, other.cost) else allocation
        check_sketches(prepared, allocation)
        return Payment(prepared, wait, allocation)

    def to_reach(self, target: Payment, top_ups: Sequence[TopUp], mechanism: str) -> Payment | None:
        """The step after which every total is as precise as `target` would draw it."""
        most = target.allocation.cost.epsilon
        had = [
            (top.drawings[measure.name].precision, float(most) / top.epsilon)
            for top in top_ups
            for measure in top.prepared.release.measures
        ]
        lacking = []
        for (each, draw), (have, growth) in zip(target.draws(), had, strict=True):
            # Where the first bound needed less than its usual share, a new one would too.
            best = draw.expected_noise(after_a_bound=False).std(1) ** -2
            want = max(precision_of(each.release, draw), min(have * growth**2, best))
            lacking.append(max(want - have, want / 100))
        step, releases = most, [top.prepared for top in top_ups]
        try:
            for _ in range(_ROUNDS):
                gives = (
                    precision_of(each.release, draw)
                    for each, draw in self.at(releases, step, mechanism).draws()
                )
                short = max(need / got for need, got in zip(lacking, gives, strict=True))
                step = min(max(shortened(float(step) * math.sqrt(short)), MIN_EPSILON), most)
            return self.at(releases, step, mechanism)
        except TooLarge:  # So small a step would need too long a wait.
            return None


def precision_of(release: Release, draw: Draw) -> float:
    """As in `Drawing`, where a bound takes its usual share."""
    return draw.expected_noise(after_a_bound=may_choose_bound(release, draw.measure)).std(1) ** -2


def shortened(epsilon: float) -> Decimal:
    return Decimal(f"{_SHORT.create_decimal_from_float(epsilon).normalize():f}")
