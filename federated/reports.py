"""The leader's reports in one round: taking them in, and checking them with the partner.

A report is on disk before it is acknowledged. It then moves on one transaction at a time: unchecked (it has
a share), unsettled (it has a proof, and its share is in the total), settled (the partner has the proof).
The partner repeats its answers, so after a crash of either side the same steps simply run again.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from federated import check, messages
from federated.pairing import PartnerLine, malformed_reply
from federated.storage import RoundClosed, Shares
from hushql.device import field
from hushql.device.sharing import ID_BYTES, PARTNER_BYTES, Layout, decrypt
from policy.errors import HushqlError, Refused

TABLES = (
    "CREATE TABLE reports (id BLOB PRIMARY KEY, device INTEGER NOT NULL UNIQUE, accepted) WITHOUT ROWID",
    "CREATE TABLE unchecked (id BLOB NOT NULL, share BLOB NOT NULL, sealed BLOB NOT NULL)",
    "CREATE TABLE unsettled (id BLOB NOT NULL, proof BLOB NOT NULL)",
)

Upload = tuple[int | None, bytes]
"""A device's number, or None if it is not enrolled, and its report."""


def admit(
    layout: Layout, store: Shares, key: X25519PrivateKey, uploads: Sequence[Upload]
) -> list[HushqlError | None]:
    """None for each report that is now on disk. A device's retry is acknowledged again, and counts once."""
    shares = [_own_share(layout, key, report) for _, report in uploads]
    outcomes: list[HushqlError | None] = []
    with store.writing() as db:
        closed, count = store.rows("SELECT closed, reports FROM tally")[0]
        for (device, report), share in zip(uploads, shares, strict=True):
            report_id, outcome = report[:ID_BYTES], None
            known = db.execute(
                "SELECT id, device FROM reports WHERE id = ? OR device = ?", (report_id, device)
            )
            if device is None:
                outcome = Refused("This is not an enrolled device's token.")
            elif share is None:
                outcome = Refused("The report is malformed, or was made for another round.")
            elif (earlier := known.fetchone()) is not None:
                if earlier != (report_id, device):
                    outcome = Refused("This device has reported already, or the report is a replay.")
            elif closed:
                outcome = RoundClosed()
            elif count >= layout.config.max_reports:
                outcome = Refused("The round is full.")
            else:
                count += 1
                db.execute("INSERT INTO reports VALUES (?, ?, NULL)", (report_id, device))
                db.execute(
                    "INSERT INTO unchecked VALUES (?, ?, ?)", (report_id, share, report[-PARTNER_BYTES:])
                )
            outcomes.append(outcome)
        db.execute("UPDATE tally SET reports = ?", (count,))
    return outcomes


def _own_share(layout: Layout, key: X25519PrivateKey, report: bytes) -> bytes | None:
    if len(report) != layout.report_bytes:
        return None
    share = decrypt(report[ID_BYTES:-PARTNER_BYTES], key, b"L", layout.config.digest + report[:ID_BYTES])
    return share if share is not None and field.is_valid(share, layout.length) else None


def check_batch(layout: Layout, store: Shares, check_key: bytes, partner: PartnerLine) -> bool:
    """Returns whether more may wait. Only one thread of one process may be in here."""
    _settle(layout, store, partner)
    size = messages.batch_size(layout.report_bytes)
    waiting = store.rows("SELECT rowid, id, share, sealed FROM unchecked ORDER BY rowid LIMIT ?", size)
    if not waiting:
        return False
    places, ids, own, sealed = zip(*waiting, strict=True)
    shares = check.stack(own, layout.length)
    sketch = check.sketch(layout, check_key, ids, shares)
    call = messages.Check(
        round=layout.config.id, reports=list(zip(ids, sealed, map(field.to_bytes, sketch), strict=True))
    )
    answers = partner.ask("check", call, messages.Answers).answers
    if len(answers) != len(ids) or not all(field.is_valid(a, 4 * layout.blocks) for a in answers if a):
        raise malformed_reply()

    answered = np.array([bool(answer) for answer in answers])
    theirs = check.stack([answer for answer in answers if answer], 4, layout.blocks)
    answered_ids = list(itertools.compress(ids, answers))
    z = field.add(sketch[answered], theirs[:, :3])
    proofs = check.leader_proof(layout, check_key, answered_ids, shares[answered], z)
    passed = answered.copy()
    passed[answered] = check.accepted(proofs, theirs[:, 3])
    to_settle = zip(answered_ids, map(field.to_bytes, proofs), strict=True)
    with store.writing() as db:
        store.count_in(layout, shares, passed)
        db.executemany("UPDATE reports SET accepted = ? WHERE id = ?", zip(passed.tolist(), ids, strict=True))
        db.executemany("INSERT INTO unsettled VALUES (?, ?)", to_settle)
        db.execute("DELETE FROM unchecked WHERE rowid <= ?", (places[-1],))
    _settle(layout, store, partner)
    return len(ids) == size


def _settle(layout: Layout, store: Shares, partner: PartnerLine) -> None:
    if proofs := store.rows("SELECT id, proof FROM unsettled"):
        partner.tell("decide", messages.Decide(round=layout.config.id, reports=proofs))
        store.write("DELETE FROM unsettled")
