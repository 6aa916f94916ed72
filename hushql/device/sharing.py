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
from hushql.device.field import Elements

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
        by_statistic = [list(config.blocks(each)) for each in config.statistics]
        sizes = [block.cells for blocks in by_statistic for block in blocks]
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
        weights = field.from_signed(block.weight for blocks in by_statistic for block in blocks)
        self.weights = np.repeat(weights, self.sizes)
        """Of each cell."""
        self.limits: list[tuple[slice, int]] = []
        """For each statistic with slack: its cells, and what they must add up to once they are weighted."""
        start = 0
        for statistic, blocks in zip(config.statistics, by_statistic, strict=True):
            own = slice(start, start := start + sum(block.cells for block in blocks))
            if blocks[-1].start is None:
                self.limits.append((own, config.sensitivity(statistic)))

    def vector(self, blocks: Blocks, masks: Elements | None = None) -> Elements:
        """`masks` has k, a, b and c for each block. Only test vectors give them."""
        k, a, b, c = (field.random(4 * self.blocks) if masks is None else masks).reshape(-1, 4).T
        cells = np.array([-1 if cell is None else cell for cell in blocks], dtype=np.intp)
        places, ones = self._offsets + np.maximum(cells, 0), (cells >= 0).astype(np.uint64)
        vector = np.zeros(self.length, dtype=np.uint64)
        vector[places], vector[places + self.sizes] = ones, ones * k
        k_less_a = field.subtract(k, a)
        last = field.subtract(field.add(b, c), field.multiply(a, k_less_a))
        vector[self.masks] = a, b, c, field.subtract(k_less_a, a), last
        return vector

    def leader_share(self, vector: Elements, report_id: bytes, seed: bytes) -> Elements:
        theirs = field.expand(b"share", [seed + self.config.digest + report_id], self.length)[0]
        return field.subtract(vector, theirs)

    def seal(self, vector: Elements) -> bytes:
        """What a device uploads: a fresh id, the leader's ciphertext, and the partner's."""
        report_id, seed = os.urandom(ID_BYTES), os.urandom(SEED_BYTES)
        context, share = self.config.digest + report_id, self.leader_share(vector, report_id, seed)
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
