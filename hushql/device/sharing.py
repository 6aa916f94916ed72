"""A report: its vector, the two shares of that, and their encryption.

Each block of d cells is laid out as x (d), y = k * x (d), a, b, c, A, B. The partner's share is expanded
from a random key, and the leader's is the difference, so either alone looks uniformly random.
"""

import os
from typing import Literal

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from hushql.device import field
from hushql.device.config import RoundConfig
from hushql.device.encoding import Blocks
from hushql.device.field import PRIME, Elements

ID_BYTES = 16
SEED_BYTES = 32
_SEAL_BYTES = 48
PARTNER_BYTES = SEED_BYTES + _SEAL_BYTES
_MASKS = 5
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)

Role = Literal[b"L", b"P"]


class Layout:
    """Where everything stands in a report of one round."""

    def __init__(self, config: RoundConfig) -> None:
        self.config = config
        sizes = [config.cells(each) for each in config.statistics for _ in each.weights * config.rows]
        self.sizes = np.array(sizes, dtype=np.intp)
        self.blocks, self.cells = len(sizes), sum(sizes)
        self.length = 2 * self.cells + _MASKS * self.blocks
        self.report_bytes = ID_BYTES + self.length * field.ELEMENT_BYTES + _SEAL_BYTES + PARTNER_BYTES
        self.starts = np.cumsum(self.sizes) - self.sizes
        """Of each block, among the cells of all blocks."""
        self._offsets = 2 * self.starts + _MASKS * np.arange(self.blocks)
        self.x = np.arange(self.cells) + np.repeat(self._offsets - self.starts, self.sizes)
        self.y = self.x + np.repeat(self.sizes, self.sizes)
        self.masks = self._offsets + 2 * self.sizes + np.arange(_MASKS)[:, None]
        """Rows for a, b, c, A and B."""

    def vector(self, blocks: Blocks) -> Elements:
        vector = np.zeros(self.length, dtype=np.uint64)
        secrets = field.random(4 * self.blocks).reshape(-1, 4).tolist()
        for cell, start, size, (k, a, b, c) in zip(blocks, self._offsets, self.sizes, secrets, strict=True):
            if cell is not None:
                vector[start + cell], vector[start + size + cell] = 1, k
            masks = (a, b, c, (k - 2 * a) % PRIME, (a * a + b - a * k + c) % PRIME)
            vector[start + 2 * size : start + 2 * size + _MASKS] = masks
        return vector

    def seal(self, vector: Elements) -> bytes:
        """What a device uploads: a fresh id, the leader's ciphertext, and the partner's."""
        report_id, seed = os.urandom(ID_BYTES), os.urandom(SEED_BYTES)
        context = self.config.digest + report_id
        share = field.subtract(vector, field.expand(b"share", [seed + context], self.length)[0])
        return (
            report_id
            + encrypt(field.to_bytes(share), self.config.leader_key, b"L", context)
            + encrypt(seed, self.config.partner_key, b"P", context)
        )


def encrypt(data: bytes, public_key: str, role: Role, context: bytes) -> bytes:
    return _SUITE.encrypt(
        data, X25519PublicKey.from_public_bytes(bytes.fromhex(public_key)), info=role + context
    )


def decrypt(data: bytes, key: X25519PrivateKey, role: Role, context: bytes) -> bytes | None:
    try:
        return _SUITE.decrypt(data, key, info=role + context)
    except (InvalidTag, ValueError):
        return None
