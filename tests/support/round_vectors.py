"""Writes the protocol's test vectors: python -m tests.support.round_vectors"""

import hashlib
import json
from datetime import datetime
from fractions import Fraction
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from federated import check
from federated.storage import public_key
from hushql.device import field, forms
from hushql.device.config import STAGE_SHARES, Search, digit_weights
from hushql.device.encoding import bucket_of, digits, encode
from hushql.device.sharing import Layout, encrypt
from tests.support.rounds import config_of

FILE = Path(__file__).parents[2] / "docs/developers/federated-vectors.json"
KEYS = {"leader": bytes(range(32)), "partner": bytes(range(32, 64))}
REPORT_ID, SEED, CHECK_KEY, SEARCH_ID = (
    bytes(range(16)),
    bytes(range(64, 96)),
    bytes(range(96, 128)),
    "5" * 32,
)
X, APP, OS = ["column", "x", "integer"], ["column", "app", "text"], ["column", "os", "text"]


def number(value, kind="integer"):
    return ["literal", kind, str(value)]


def text(value):
    return ["literal", "text", value]


def _reports():
    count, name = {"kind": "count", "epsilon": "0.5"}, "org.example.café"
    by_os = [{"value": OS, "among": [text("android"), text("ios")]}]
    total = {"kind": "sum", "value": X, "low": -4, "step": 2, "levels": 5, "epsilon": "0.25"}
    tiered, tier = {"format": 2, "tiered": True}, {"kind": "tier", "epsilon": "0.15"}
    bins = {"kind": "histogram", "value": X, "low": -0.5, "step": 3, "levels": 4, "epsilon": 1, "picks": 4}
    phone = [
        {"os": "ios", "x": 1},
        {"os": "ios", "x": 99},
        {"os": "android"},
        {"os": "kai", "x": -1},
        {"os": "ios", "x": 3},
    ]
    bucket, search = bucket_of(SEARCH_ID, name.encode()), {"id": SEARCH_ID, "value": APP, "longest": 128}

    def stage(**fields):
        return {"format": 2, "statistics": [count], "search": search | fields}

    asked = [
        {"bucket": 7, "length": 3, "places": [2]},
        {"bucket": bucket, "length": 17, "places": [1, 16, 17]},
    ]
    lengths = [{"bucket": bucket, "length": 0, "places": [0]}]
    return {
        "one row": ({"keys": by_os, "statistics": [count, total]}, phone[:1]),
        "no matching row": ({"where": ["lt", X, number(0)], "statistics": [count]}, phone[:1]),
        "totals": (
            tiered | {"keys": by_os, "statistics": [count, total, total | {"kind": "squares"}, tier]},
            phone,
        ),
        "totals of no rows": (tiered | {"statistics": [count, tier]}, []),
        "picked rows": (tiered | {"statistics": [bins, tier]}, [{"x": 7}] * 16),
        "search: buckets": (stage(), [{"app": name}]),
        "search: lengths": (stage(stage=1, modulus=129, questions=lengths), [{"app": name}]),
        "search: bytes": (stage(stage=2, modulus=91, questions=asked), [{"app": name}]),
        "search: counts": (
            stage(stage=6, strings=["a", name]) | tiered | {"statistics": [count, tier]},
            [{"app": name}, {"app": "b"}],
        ),
    }


def _report(name, fields, rows):
    keys = {f"{role}_key": public_key(X25519PrivateKey.from_private_bytes(key)) for role, key in KEYS.items()}
    config = config_of(**fields | keys)
    layout, blocks = Layout(config), encode(config, rows)
    vector = layout.vector(blocks, field.expand(b"masks", [SEED], 4 * layout.blocks)[0])
    ours = layout.leader_share(vector, REPORT_ID, SEED)
    z = check.sketch(layout, CHECK_KEY, [REPORT_ID], vector[None])
    found = {
        "name": name,
        "config": config.text,
        "config_sha256": config.digest.hex(),
        "rows": rows,
        "block_cells": layout.sizes.tolist(),
        "blocks": blocks,
        "vector_sha256": _hash(vector),
        "leader_share_sha256": _hash(ours),
        "leader_proof_sha256": _hash(check.leader_proof(layout, CHECK_KEY, [REPORT_ID], ours[None], z)),
        "report_bytes": layout.report_bytes,
    }
    if layout.report_bytes < 1000:
        context = config.digest + REPORT_ID
        parts = (field.to_bytes(ours), config.leader_key, b"L"), (SEED, config.partner_key, b"P")
        sealed = b"".join(encrypt(*part, context) for part in parts)
        found |= {"vector": field.to_bytes(vector).hex(), "report": (REPORT_ID + sealed).hex()}
    return found


def _expressions():
    two, null, true, false = number(2), ["null"], forms.TRUE, ["literal", "boolean", "false"]
    half, at = number(-2.5, "decimal"), ["column", "at", "timestamp"]
    return [
        X, ["column", "missing", "integer"], ["column", "os", "integer"], ["column", "x", "text"], at,
        [*at, "Asia/Tokyo"], ["column", "at", "date"], ["lt", X, two], ["ge", X, two],
        ["eq", X, null],
        ["ne", X, two], ["not", true], ["and", null, false], ["and", null, true], ["or", null, true],
        ["or", null, false], ["in", X, two, null], ["in", two, two, null],
        ["is_null", null], ["same", null, null],
        ["case", null, X, true, two, null], ["coalesce", null, X], ["least", null, X, two],
        ["greatest", X, two],
        ["add", X, half], ["sub", X, two], ["mul", X, two], ["div", X, number(3)],
        ["div", X, number(0)],
        ["intdiv", X, two], ["mod", X, two], ["abs", X], ["sign", X], ["floor", half], ["ceil", half],
        ["round", half, number(0)], ["round_even", half], ["double", X], ["exact", number(0.1, "double")],
        ["sqrt", X], ["exp", number(0)], ["ln", number(1)], ["log2", number(8)], ["log10", number(100)],
        ["lower", text("İZ")], ["upper", text("straße")], ["trim", text("\xa0a\t ")],
        ["length", text("é😀")],
        ["left", OS, two], ["like", OS, text("i%s")], ["like", OS, text("i_s")],
        *(["part", text(unit), at] for unit in forms.TIME_PARTS),
    ]  # fmt: skip


def _as_literal(value):
    kinds = {bool: "boolean", Fraction: "exact", float: "double", str: "text", datetime: "timestamp"}
    spelled = value.isoformat() if isinstance(value, datetime) else str(value)
    return (
        None
        if value is None
        else [kinds[type(value)], spelled.lower() if isinstance(value, bool) else spelled]
    )


def _hash(elements):
    return hashlib.sha256(field.to_bytes(elements)).hexdigest()


def vectors():
    row = {"x": -7, "os": "ios", "at": "2024-06-02T23:30:00+02:00"}
    stages = {
        turns: [
            Search(id=SEARCH_ID, value=APP, longest=1, turns=turns, stage=n) for n in range(len(STAGE_SHARES))
        ]
        for turns in (1, 3, 5)
    }
    return {
        "version": 1,
        **{f"{role}_private_key": key.hex() for role, key in KEYS.items()},
        "report_id": REPORT_ID.hex(),
        "seed": SEED.hex(),
        "check_key": CHECK_KEY.hex(),
        "xof": [
            {
                "label": "share",
                "input": bytes(80).hex(),
                "elements": list(map(str, field.expand(b"share", [bytes(80)], 4)[0])),
            }
        ],
        "digits": [
            {
                "most": most,
                "weights": digit_weights(most),
                "number": n,
                "digits": list(map(int, digits(n, digit_weights(most)))),
            }
            for most, n in ((1, 1), (5, 3), (5, 4), (8, 8), (600, 511), (600, 512))
        ],
        "tickets": [
            {
                "turns": turns,
                "ticket": ticket,
                "stages": [each.stage for each in listed if each.calls(ticket)],
            }
            for turns, listed in stages.items()
            for ticket in (0, 31, 32, 335, 399)
        ],
        "row": row,
        "expressions": [
            {"form": form, "value": _as_literal(forms.evaluate(form, row))} for form in _expressions()
        ],
        "reports": [_report(name, *case) for name, case in _reports().items()],
    }


def _on_lines(value):
    listed = isinstance(value, list)
    return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]" if listed else json.dumps(value)


if __name__ == "__main__":
    FILE.write_text(
        "{\n" + ",\n".join(f' "{name}": {_on_lines(each)}' for name, each in vectors().items()) + "\n}\n"
    )
