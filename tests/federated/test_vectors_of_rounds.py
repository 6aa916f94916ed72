"""The published test vectors. Apps in the field follow them, so a change here is a change of protocol."""

import json

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hushql.device import field, forms
from hushql.device.config import RoundConfig
from hushql.device.sharing import ID_BYTES, PARTNER_BYTES, decrypt
from tests.support.round_vectors import FILE, KEYS, REPORT_ID, SEED, vectors

PUBLISHED = json.loads(FILE.read_text())


def test_the_code_makes_the_published_vectors():
    made = json.loads(json.dumps(vectors()))
    for fresh, published in zip(made["reports"], PUBLISHED["reports"], strict=True):
        if "report" in published:  # Encryption is random.
            fresh["report"] = published["report"]
    assert made == PUBLISHED


def test_the_published_reports_open_to_their_vectors():
    sealed = [case for case in PUBLISHED["reports"] if "report" in case]
    leader, partner = map(X25519PrivateKey.from_private_bytes, KEYS.values())
    for case in sealed:
        report, context = (
            bytes.fromhex(case["report"]),
            RoundConfig.model_validate_json(case["config"]).digest + REPORT_ID,
        )
        ours = field.from_bytes(decrypt(report[ID_BYTES:-PARTNER_BYTES], leader, b"L", context))
        assert decrypt(report[-PARTNER_BYTES:], partner, b"P", context) == SEED
        theirs = field.expand(b"share", [SEED + context], len(ours))[0]
        assert field.to_bytes(field.add(ours, theirs)).hex() == case["vector"]
    assert len(sealed) == 2


def test_every_operator_has_a_vector():
    assert {case["form"][0] for case in PUBLISHED["expressions"]} >= {*forms.STRICT, *forms.LENIENT}
