"""From a policy's text to a checked `Policy`. Every error names its line."""

from decimal import Decimal

from policy.document import Node, Parsers, parse_document
from policy.limits import parse_limits
from policy.model import Budget, Policy, QueryDefaults, Rollup, SealCost
from policy.models import parse_models
from policy.rounds import parse_rounds
from policy.sketches import parse_sketches
from policy.tables import GRAINS, named_entries, parse_tables
from policy.weights import parse_weights


def parse_policy(text: str, source: str = "policy") -> Policy:
    """`source` names the text in error messages. Raises BadInput."""
    fields = parse_document(text, source).fields(_SECTIONS, required=("budget", "tables"))
    private = [name for name, table in fields["tables"].items() if not table.public]
    if "sketches" in fields:
        fields["sketches"] = parse_sketches(fields["sketches"], private)
    if "rounds" in fields:
        fields["rounds"] = parse_rounds(fields["rounds"], fields.get("rollups", {}))
    if "models" in fields:
        fields["models"] = parse_models(fields["models"], private)
    if "weights" in fields:
        fields["weights"] = parse_weights(fields["weights"], fields["tables"])
    return Policy(**fields)


def _delta(node: Node) -> Decimal:
    delta = node.number()
    if delta < 0 or float(delta) >= 1:
        raise node.error(f"must be at least 0 and below 1, not {node.text()}", "A usual delta is 1e-6.")
    return delta


def _budget(node: Node) -> Budget:
    parsers: Parsers = {
        **_COST,
        "accounting": lambda entry: entry.choice(("basic", "zcdp")),
        "renew": lambda entry: entry.choice(GRAINS),
        "share": Node.flag,
    }
    budget = Budget(**node.fields(parsers, required=("epsilon",)))
    if budget.accounting == "zcdp" and not budget.delta:
        raise node.error("zcdp accounting needs a delta above 0", "Add one such as `delta: 1e-6`.")
    return budget


def _query(node: Node) -> QueryDefaults:
    fields = node.fields({**_COST, "max_epsilon": Node.positive})
    if most := fields.get("max_epsilon"):
        epsilon = fields.setdefault("epsilon", min(QueryDefaults().epsilon, most))
        if epsilon > most:
            raise node.entries()["epsilon"].error(f"{epsilon} is above max_epsilon ({most})")
    return QueryDefaults(**fields)


def _priority(node: Node) -> Decimal:
    if not Decimal("0.001") <= node.number() <= 100_000:
        raise node.error(f"must be from 0.001 to 100,000, not {node.text()}")
    return node.number()


def _rollup(node: Node) -> Rollup:
    parsers: Parsers = {
        "sql": Node.name,
        "noise": lambda entry: entry.choice(("rest", "query", "seal")),
        "sketches": Node.flag,
        "publish": Node.positive,
        "bounds_from": Node.name,
        "priority": _priority,
        "min_people": lambda entry: entry.whole(0, 10**12),
        "bounds": lambda entry: {name: float(bound.positive()) for name, bound in entry.entries().items()},
    }
    rollup = Rollup(**node.fields(parsers, required=("sql",)))
    if rollup.publish and rollup.noise != "rest":
        raise node.entries()["publish"].error(f"does not go with `noise: {rollup.noise}`", "Remove one.")
    return rollup


_COST: Parsers = {"epsilon": Node.positive, "delta": _delta}
_SEAL: Parsers = {**_COST, "rest_rho": Node.positive, "lifetime_epsilon": Node.positive}
_SECTIONS: Parsers = {
    "dataset": Node.name,
    "budget": _budget,
    "query": _query,
    "limits": parse_limits,
    "seal": lambda node: SealCost(**node.fields(_SEAL)),
    "protect": lambda node: node.choice(("person", "person_per_chunk")),
    "tables": parse_tables,
    "models": lambda node: node,  # parsed once the tables are known
    "weights": lambda node: node,
    "sketches": lambda node: node,
    "rounds": lambda node: node,
    "rollups": lambda node: {name: _rollup(entry) for name, entry in named_entries(node).items()},
}
