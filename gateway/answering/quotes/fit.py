"""A private model's quote: it adds noise to the Gram matrix, and solves the model from that.

Privacy: the chosen chunks, k and the noise follow from public facts. One person weighs at most k m rows in
the matrices that have no noise yet, and two parts of their sum are noised once, each for its share.
All else is post-processing of that release and of matrices that a seal released, so nothing after the charge
can fail on the rows' account.
"""

import decimal
import hashlib
import math
from dataclasses import asdict, dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np

from chunks.querying.model_source import Selection, open_source, select_chunks
from chunks.querying.soundness import verify_model
from chunks.store.report import describe_chunks
from gateway.answering.purchase import Context, Json, Quote, Shelf
from gateway.answering.quotes.model_request import FitRequest
from gateway.answering.waiting import MODEL_PATIENCE, plan_wait, waiting
from hushql.models.format import Design
from learning import bounded_gram
from learning.features import subset
from learning.gram_release import SHARES, GramNoise, GramRelease
from learning.private import fit_private
from learning.targets import lacking_range, logs_tell
from mechanisms import measurements
from mechanisms.allowance import Allowance, float_at_most
from mechanisms.cost import NOTHING, Cost, pure_cost, rho_for
from mechanisms.delay import Added
from mechanisms.noise import Gaussian, Laplace
from policy.errors import Refused
from rewriter.models import find_model, plan_model

_FAINT = 20
"""A fit is called faint where the noisy count of rows is under this many standard deviations of noise."""


@dataclass(frozen=True)
class _Offer:
    mechanism: str
    cost: Cost
    stds: tuple[float, ...] = (0, 0)
    """Of the noise in the sides and in the products."""


class FitQuote(Quote):
    def __init__(self, context: Context, request: FitRequest) -> None:
        self._context, self._request, facts = context, request, context.snapshot.facts
        epsilon, delta = request.privacy_limits(facts.policy.query)
        self._asked = (Fraction(epsilon), Fraction(delta), request.mechanism)
        plan = plan_model(find_model(request.model, facts.policy), facts)
        self._design, self._places = subset(plan.design, request.features)
        if lacking := lacking_range(self._design):
            raise Refused(
                f"A private fit of {plan.name} needs a declared range for: {', '.join(lacking)}.",
                "The owner can declare `min` and `max` before rows are sealed, or fit with --exact. "
                "Features without a range can be left out of the fit.",
            )
        verify_model(context.home, context.snapshot, plan.name)
        self._chosen = chosen = select_chunks(plan, context.snapshot, request.first, request.last)
        if (old := chosen.without_amounts) and not logs_tell(plan.design):
            raise Refused(
                f"An earlier hushql sealed {describe_chunks(old)} with only the logarithms of "
                f"{plan.design.target.name}, which give wrong means where a count is 0.",
                "Fit later time. The owner can fit with --exact, or fill it with `ingest --replace`.",
            )
        self._release = GramRelease(self._design, has_amounts=not old)
        self._weight = chosen.most_chunks(weighted=True) * plan.spec.rows_per_person
        price = Added(chosen.price(facts.policy.limits.person_rows) if self._weight else 0)
        self._wait = plan_wait(price, epsilon, facts.policy.limits, MODEL_PATIENCE)
        offers = self._offers(self._wait.rest_of(epsilon), delta)
        self._offer = next((each for each in offers if not context.account.shortfall(each.cost)), offers[-1])
        self._noise = GramNoise(math.sqrt(chosen.sealed_variance), *self._offer.stds)
        free = "The seals paid for this noise, so the fit is free and always the same."
        self._notes = [*chosen.notes] if self._weight else [free, *chosen.notes]

    @property
    def cost(self) -> Cost:
        return self._offer.cost

    @property
    def line(self) -> str:
        return self._request.described("FIT", self._chosen.plan.name)

    @property
    def key(self) -> str:
        return self._key_of(self._design)

    def stored(self, shelf: Shelf) -> Json | None:
        """The stored fit of these features, or else their part of a stored fit of all features."""
        if (own := shelf(self.key)) or not (whole := shelf(self._key_of(self._chosen.plan.design))):
            return own
        return whole | {"gram": bounded_gram.select(np.array(whole["gram"]), self._places).tolist()}

    def explain(self, *, stored: bool, shortfall: str | None) -> Json:
        notes = self._notes + ["This model is stored, and asking for it is free."] * stored
        notes += [f"This fit would be refused. {shortfall}"] * bool(shortfall)
        plan, design, chunks = self._chosen.plan, self._design, self._chosen.most_chunks(weighted=True)
        weight = f"Rows' weight for one person: at most {plan.spec.rows_per_person} a chunk, times {chunks}."
        lines = [
            f"Model {plan.name}: {design.family}, {len(design.terms)} terms, from a noisy Gram matrix.",
            *([weight] if chunks else []),
            f"Noise: a standard deviation of {self._noise.with_target:,.1f} in each product with the target, "
            f"and {self._noise.between_features:,.1f} in the others, where one row adds about 1.",
            *self._wait.explained(),
        ]
        return {"model": None, "mechanism": self._offer.mechanism, "notes": notes, "explain": lines}

    def run(self, allowance: Allowance) -> Json:
        context, offer, limits = self._context, self._offer, self._context.snapshot.facts.policy.limits
        with (
            open_source(context.home, context.snapshot, self._chosen, limits.seconds) as source,
            waiting(self._wait, allowance, source.deadline, limits.pad_seconds),
        ):
            exact, gram = (bounded_gram.select(part, self._places) for part in source.grams())
            if offer.cost:
                for_noise = allowance.as_gaussian() if offer.mechanism == "gaussian" else allowance
                parts = self._release.parts(exact, self._weight, for_noise.noise.norm)
                paid = zip(parts, for_noise.split(SHARES), strict=True)
                noisy = [measurements.add_noise(part, own, count) for (part, count), own in paid]
                gram = gram + self._release.triangle(*noisy)
        spent = {"epsilon": float(offer.cost.epsilon), "delta": float(offer.cost.delta)}
        return {
            "gram": gram.tolist(),
            "noise": asdict(self._noise),
            "privacy": {"mechanism": offer.mechanism, **spent, "noise_std": self._noise.with_target},
        }

    def present(self, released: Json) -> Json:
        gram, privacy, notes = np.array(released["gram"]), released["privacy"], [*self._notes]
        noise = GramNoise(**released["noise"])
        model = fit_private(self._chosen.plan.name, self._release, gram, noise, privacy)
        if gram[0] < _FAINT * privacy["noise_std"]:
            notes.append(
                "The noise is large beside the noisy number of rows, so the model is shrunk toward a "
                "constant. Use a larger epsilon, fewer features, or more people."
            )
        document = model.model_dump(mode="json", exclude_none=True)
        return {"model": document, "mechanism": privacy["mechanism"], "notes": notes}

    def _key_of(self, design: Design) -> str:
        return storage_key(self._context, self._chosen, "sides", design.terms, self._asked)

    def _offers(self, epsilon: Decimal, delta: Decimal) -> list[_Offer]:
        """The mechanisms that could serve, least noisy first. The last is taken if none is affordable."""
        if not self._weight:
            return [_Offer("none", NOTHING)]

        def offer(mechanism: str, cost: Cost, noise: type[Laplace | Gaussian], budget: float) -> _Offer:
            parts = self._release.parts(bounded_gram.empty_gram(self._design), self._weight, noise.norm)
            paid = zip(parts, SHARES, strict=True)
            stds = tuple(noise(float(budget * share)).std(part.sensitivity) for (part, _), share in paid)
            return _Offer(mechanism, cost + self._wait.cost, stds)

        mechanism = self._request.mechanism
        laplace = offer("laplace", pure_cost(epsilon), Laplace, float(epsilon))
        rho = rho_for(float_at_most(epsilon), float_at_most(delta))
        if mechanism == "gaussian" and not rho:
            raise Refused("Gaussian noise needs a delta above 0.", "Pass a delta, or use Laplace noise.")
        if mechanism == "laplace" or not rho:
            return [laplace]
        cost = Cost(epsilon, delta, decimal.Context(prec=15, rounding=decimal.ROUND_UP).create_decimal(rho))
        gaussian = offer("gaussian", cost, Gaussian, rho)
        if mechanism == "gaussian":
            return [gaussian]
        return [gaussian, laplace] if gaussian.stds < laplace.stds else [laplace]


def storage_key(context: Context, chosen: Selection, *asked: object) -> str:
    """The key under which a fit or a vote on these chunks is stored, for this version of the data."""
    version = context.snapshot.facts.version
    chunks = sorted(chosen.open_chunks.union(*(chunks for _, chunks in chosen.runs)))
    described = repr(("model", chosen.plan.name, chosen.plan.fingerprint, chunks, version, asked))
    return hashlib.sha256(described.encode()).hexdigest()
