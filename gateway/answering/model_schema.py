"""The models as the schema shows them, from the policy and the tables' columns alone."""

from contextlib import suppress
from typing import Any

from policy.errors import BadInput
from rewriter.facts import Facts
from rewriter.models import plan_model


def describe_models(facts: Facts) -> list[dict[str, Any]]:
    described = []
    for name, model in facts.policy.models.items():
        entry: dict[str, Any] = {
            "name": name,
            "table": model.table,
            "family": model.family,
            "noise": model.noise,
        }
        entry |= {"target": model.target.label, "features": [each.label for each in model.features]}
        with suppress(BadInput):  # a column that only the first file will bring
            design = plan_model(name, facts).design
            entry["inputs"] = {
                c: each.model_dump() for c, each in design.inputs_of(design.predictors).items()
            }
        described.append(entry)
    return described
