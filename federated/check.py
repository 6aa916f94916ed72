"""The validity check, after Poplar1: does every block hold a single 1, or nothing?

With r secret from devices, the aggregators open z1 = <r, x> + a, z2 = <r*r, x> + b and z3 = <r, y> + c, and
then s = z1**2 - z2 - z3 + A*z1 + B. For an honest device s = <r, x>**2 - <r*r, x> = 0. The terms of degree 2
in r vanish only if x is one-hot or zero, so any other block passes with probability about 2 / p.

A statistic with slack must also add up to its sensitivity. What it is off by, times a fresh secret element,
joins the first block's s. That is 0 for an honest device, so it shows nothing.

Privacy: a, b and c are uniform and mask all that is opened, and k keeps an aggregator from shifting its share
to test a guess. But two shares of s for different z1 give away a share of A and B, and with them the report.
So each aggregator stores its share of s before sending it, and never computes another for that report.
"""

from collections.abc import Sequence

import numpy as np

from hushql.device import field
from hushql.device.field import Elements
from hushql.device.sharing import Layout

KEY_BYTES = 32


def sketch(layout: Layout, check_key: bytes, ids: Sequence[bytes], shares: Elements) -> Elements:
    """One aggregator's shares of z, shaped (reports, 3, blocks)."""
    prefix = check_key + layout.config.digest
    r = field.expand(b"check", (prefix + report_id for report_id in ids), layout.cells)
    rx = field.multiply(r, shares[:, layout.x])
    terms = (rx, field.multiply(r, rx), field.multiply(r, shares[:, layout.y]))
    sums = np.stack([field.segment_totals(term, layout.starts) for term in terms], axis=1)
    return field.add(sums, shares[:, layout.masks[:3]])


def partner_proof(
    layout: Layout, check_key: bytes, ids: Sequence[bytes], shares: Elements, z: Elements
) -> Elements:
    """The partner's share of s, shaped (reports, blocks)."""
    proof = field.add(field.multiply(shares[:, layout.masks[3]], z[:, 0]), shares[:, layout.masks[4]])
    for (cells, _), factors in zip(layout.limits, _limit_factors(layout, check_key, ids), strict=True):
        total = field.total(field.multiply(shares[:, layout.x[cells]], layout.weights[cells]), axis=1)
        proof[:, 0] = field.add(proof[:, 0], field.multiply(factors, total))
    return proof


def leader_proof(
    layout: Layout, check_key: bytes, ids: Sequence[bytes], shares: Elements, z: Elements
) -> Elements:
    public = field.subtract(field.multiply(z[:, 0], z[:, 0]), field.add(z[:, 1], z[:, 2]))
    for (_, limit), factors in zip(layout.limits, _limit_factors(layout, check_key, ids), strict=True):
        public[:, 0] = field.subtract(public[:, 0], field.multiply(factors, field.from_signed([limit])))
    return field.add(public, partner_proof(layout, check_key, ids, shares, z))


def _limit_factors(layout: Layout, check_key: bytes, ids: Sequence[bytes]) -> list[Elements]:
    seeds = (check_key + layout.config.digest + report_id for report_id in ids)
    return list(field.expand(b"limit", seeds, len(layout.limits)).T) if layout.limits else []


def accepted(leader: Elements, partner: Elements) -> np.ndarray:
    return np.asarray(~field.add(leader, partner).any(axis=-1))


def stack(rows: Sequence[bytes], *shape: int) -> Elements:
    return field.from_bytes(b"".join(rows)).reshape(len(rows), *shape)
