"""A private model: plan, charge, add noise to the Gram matrix, record, and solve.

Privacy: the chosen chunks, k and the noise follow from public facts. One person weighs at most k m rows in
the matrices that have no noise yet, and their sum is noised once. All else is post-processing of that release
and of matrices that a seal released, so nothing after the charge can fail on the rows' account.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from chunks.querying.model_source import Selection, open_source, select_chunks
from chunks.store.home import Snapshot
from gateway.answering.purchase import bill, shortfall
from gateway.answering.quotes.model_request import FitRequest
from gateway.answering.shares import FREE
from gateway.dataset import Dataset
from gateway.operations.waiting import Wait, plan_wait, waiting
from gateway.oversight import overseen
from hushql.models.format import Design
from learning import bounded_gram
from learning.features import subset
from learning.private import fit_private
from learning.targets import lacking_range
from mechanisms.cost import Cost, rho_for
from mechanisms.delay import Added
from mechanisms.noise import Gaussian, Laplace, Noise
from policy.errors import Refused
from rewriter.models import find_model, plan_model

_FAINT = 20
"""A fit is called faint where the noisy count of rows is under this many standard deviations of noise."""

Json = dict[str, Any]


@dataclass(frozen=True)
class _Offer:
    mechanism: str
    cost: Cost
    noise: Noise | None = None
    most_moved: Fraction = Fraction(0)

    @property
    def std(self) -> float:
        return self.noise.std(self.most_moved) if self.noise else 0.0


@overseen("fit")
def fit_model(dataset: Dataset, caller: str | None, request: FitRequest) -> Json:
    """`caller` is an analyst's name, or None for the owner."""
    with dataset.home.reading() as snapshot:
        return fit_in(dataset, snapshot, caller, request)


def fit_in(dataset: Dataset, snapshot: Snapshot, caller: str | None, request: FitRequest) -> Json:
    facts = snapshot.facts
    ledger = dataset.ledger_under(facts.policy.budget)
    epsilon, delta = request.privacy_limits(facts.policy.query)
    plan = plan_model(find_model(request.model, facts.policy), facts)
    design, places = subset(plan.design, request.features)
    _require_ranges(plan.name, design)
    chosen = select_chunks(plan, snapshot, request.first, request.last)
    limits = facts.policy.limits
    price = chosen.price(limits.person_rows) if chosen.most_chunks(weighted=True) else 0
    wait = plan_wait(Added(price), epsilon, limits)
    offers = _offers(design, chosen, wait.rest_of(epsilon), delta, request.mechanism)
    offers = [replace(each, cost=wait.added_to(each.cost)) for each in offers]
    offer = next((each for each in offers if not shortfall(ledger, caller, each.cost)), offers[-1])

    asked = (Fraction(epsilon), Fraction(delta), request.mechanism)
    key, whole_key = (
        storage_key(chosen, facts.version, "gram", d.terms, asked) for d in (design, plan.design)
    )
    release = None
    if offer.noise and not request.fresh:
        release = ledger.stored(caller, key)
        if release is None and (whole := ledger.stored(caller, whole_key)):
            release = whole | {"gram": bounded_gram.select(np.array(whole["gram"]), places).tolist()}
    cached, std = release is not None, math.sqrt(offer.std**2 + chosen.sealed_variance)
    notes = [] if offer.noise else ["The seals paid for this noise, so the fit is free and always the same."]
    notes += chosen.notes
    if request.dry_run:
        if cached:
            notes.append("This model is stored, and asking for it is free.")
        elif reason := shortfall(ledger, caller, offer.cost):
            notes.append(f"This fit would be refused. {reason}")
        reply: Json = {"model": None, "mechanism": offer.mechanism, "cached": False, "notes": notes}
        return reply | {"explain": _explain(design, chosen, std, wait)} | bill(ledger, caller, offer.cost)

    if release is None:
        # No private row has been read up to here, and nothing after this line earns a refund.
        entry = (
            ledger.charge(caller, offer.cost, sql=request.described("FIT", plan.name))
            if offer.noise
            else None
        )
        with (
            open_source(dataset.home, snapshot, chosen, limits.seconds) as source,
            waiting(wait, source.deadline, limits.pad_seconds),
        ):
            exact, gram = (bounded_gram.select(part, places) for part in source.grams())
            if offer.noise:
                gram = gram + bounded_gram.add_noise([exact], offer.most_moved, offer.noise)[0]
        spent = {"epsilon": float(offer.cost.epsilon), "delta": float(offer.cost.delta)}
        release = {
            "gram": gram.tolist(),
            "privacy": {"mechanism": offer.mechanism, **spent, "noise_std": std},
        }
        if entry is not None:
            ledger.record(entry, key, release)

    privacy = release["privacy"]
    model = fit_private(plan.name, design, np.array(release["gram"]), privacy["noise_std"], privacy)
    if release["gram"][0] < _FAINT * privacy["noise_std"]:
        notes.append(
            "The noise is large beside the noisy number of rows, so the model is shrunk toward a constant. "
            "Use a larger epsilon, fewer features, or more people."
        )
    document = model.model_dump(mode="json", exclude_none=True)
    reply = {"model": document, "mechanism": privacy["mechanism"], "cached": cached, "notes": notes}
    return reply | bill(ledger, caller, FREE.cost if cached else offer.cost)


def storage_key(chosen: Selection, version: int, *asked: object) -> str:
    chunks = sorted(chosen.open_chunks.union(*(chunks for _, chunks in chosen.runs)))
    described = repr(("model", chosen.plan.name, chosen.plan.fingerprint, chunks, version, asked))
    return hashlib.sha256(described.encode()).hexdigest()


def pure_cost(epsilon: Decimal, draws: int = 1) -> Cost:
    """Of so many equal epsilon-DP draws together."""
    up = Context(prec=15, rounding=ROUND_UP)
    return Cost(epsilon, Decimal(0), up.divide(up.multiply(epsilon, epsilon), 2 * draws))


def _require_ranges(name: str, design: Design) -> None:
    if lacking := lacking_range(design):
        raise Refused(
            f"A private fit of {name} needs a declared range for: {', '.join(lacking)}.",
            "The owner can declare `min` and `max` before rows are sealed, or fit with --exact. "
            "Features without a range can be left out of the fit.",
        )


def _offers(
    design: Design, chosen: Selection, epsilon: Decimal, delta: Decimal, mechanism: str
) -> list[_Offer]:
    """The least noise first. The last is taken if the caller can afford no other."""
    weight = chosen.most_chunks(weighted=True) * chosen.plan.spec.rows_per_person
    if not weight:
        return [_Offer("none", FREE.cost)]
    pure = Laplace(bounded_gram.below(epsilon))
    laplace = _Offer("laplace", pure_cost(epsilon), pure, weight * bounded_gram.sensitivity(design, 1))
    rho = rho_for(pure.epsilon, bounded_gram.below(delta))
    if mechanism == "gaussian" and not rho:
        raise Refused("Gaussian noise needs a delta above 0.", "Pass a delta, or use Laplace noise.")
    if mechanism == "laplace" or not rho:
        return [laplace]
    cost = Cost(epsilon, delta, Context(prec=15, rounding=ROUND_UP).create_decimal(rho))
    gaussian = _Offer("gaussian", cost, Gaussian(rho), weight * bounded_gram.sensitivity(design, 2))
    if mechanism == "gaussian":
        return [gaussian]
    return [gaussian, laplace] if gaussian.std < laplace.std else [laplace]


def _explain(design: Design, chosen: Selection, std: float, wait: Wait) -> list[str]:
    plan, chunks = chosen.plan, chosen.most_chunks(weighted=True)
    weight = f"Rows' weight for one person: at most {plan.spec.rows_per_person} a chunk, times {chunks}."
    return [
        f"Model {plan.name}: {design.family}, {len(design.terms)} terms, from a noisy Gram matrix.",
        *([weight] if chunks else []),
        f"Noise: a standard deviation of {std:,.1f} in each entry, where one row adds about 1.",
        *wait.explained(),
    ]
