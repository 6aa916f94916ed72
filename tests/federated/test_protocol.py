"""The two aggregators: the check, replays, lost replies, the minimum batch and the noise."""

import time
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest

from chunks.store.home import Home
from federated import messages, totals
from federated.cheats import CHEATS
from federated.leader import Leader
from federated.partner import GRACE_SECONDS
from gateway.owner.backup import back_up, restore
from hushql.device import field
from hushql.device.sharing import Layout
from policy.errors import BudgetExhausted, Refused, Unauthorized, Unavailable
from rewriter.rollup_shape import shape_of
from tests.support.planners import renaming_planner
from tests.support.rounds import EXACT, POLICY, aggregators, config_of, report_of, share_files

TAP = [{"button": "a"}]
COUNT = "SELECT COUNT(*) FROM taps WHERE button = 'a'"


@pytest.fixture
def both(tmp_path):
    with aggregators(tmp_path) as running:
        yield running


def test_every_cheat_is_rejected_and_adds_nothing(both, tmp_path):
    current = both.open("buttons", epsilon=EXACT)
    both.report(current, [TAP] * 30 + [[]] * 5)
    cheats = [current.layout.seal(cheat(current.layout)) for cheat in CHEATS.values() for _ in range(5)]
    unreadable_for_partner = report_of(current, TAP)[:-8] + bytes(8)
    assert not any(both.upload(current, [*cheats, unreadable_for_partner]))
    both.leader.close_round(current.id)
    assert (both.status(current)["accepted"], both.status(current)["rejected"]) == (35, 36)
    assert both.data.rows("SELECT COUNT(*) FROM taps") == [[30]]
    assert share_files(tmp_path) == []
    [release] = [reply["total"] for name, _, reply in both.line.calls if name == "release"]
    stored = b"".join(file.read_bytes() for file in (tmp_path / "partner").glob("partner.*"))
    assert messages.Release(total=release).total not in stored


def test_one_bad_block_rejects_the_whole_report(both):
    current = both.open("pushes", noise="none")
    both.upload(current, [current.layout.seal(CHEATS["B off by one"](current.layout))])
    both.leader.finish(current.id)
    assert both.status(current)["rejected"] == 1


def test_replays_and_malformed_reports_are_refused(both):
    current = both.open("buttons", epsilon=EXACT, max_reports=2)
    layout, first = current.layout, report_of(current, TAP)
    cheaper = Layout(config_of(**current.config.model_dump() | {"min_batch": 2}))
    uploads = [
        (1, first), (1, first), (2, first), (1, report_of(current, TAP)), (2, first[:-1]),
        (2, bytes(len(first))), (2, cheaper.seal(layout.vector([0]))), (None, report_of(current, TAP)),
        (2, report_of(current, TAP)), (3, report_of(current, TAP)),
    ]  # fmt: skip
    taken = [refusal is None for refusal in both.leader.admit(current.id, uploads)]
    assert taken == [True, True, False, False, False, False, False, False, True, False]
    both.leader.finish(current.id)  # It is full, so it closes by itself.
    assert both.data.rows(COUNT) == [[2]]
    assert "not open" in both.upload(current, [report_of(current, TAP)])[0].message


@pytest.mark.parametrize("call", ["check", "decide", "release", "forget"])
def test_a_lost_reply_loses_nothing_and_repeats_nothing(both, tmp_path, call):
    current = both.open("buttons", epsilon=Decimal("0.01") if call == "release" else EXACT)
    both.report(current, [TAP] * 20)
    both.line.lose_reply_to = call
    with pytest.raises(Unavailable):
        both.leader.close_round(current.id)
    both.leader.close_round(current.id)
    first, second = (reply for name, _, reply in both.line.calls if name == call)
    assert first == second
    assert both.status(current)["accepted"] == 20 and share_files(tmp_path) == []
    assert call == "release" or both.data.rows(COUNT) == [[20]]


def test_a_crash_after_the_chunk_does_not_store_it_twice(both, monkeypatch):
    current = both.open("buttons", epsilon=EXACT)
    both.report(current, [TAP] * 4)
    update = both.leader.register.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            both.leader.register, "update", lambda i, **c: 1 / (c["state"] != "done") and update(i, **c)
        )
        both.leader.close_round(current.id)
    both.leader.finish(current.id)
    assert both.data.rows(COUNT) == [[4]]


def test_totals_wait_if_the_planner_renamed_their_columns_during_the_round(both):
    current = both.open("buttons", epsilon=EXACT)
    both.report(current, [TAP] * 4)
    shape_of.cache_clear()
    with renaming_planner(), pytest.raises(Refused, match="has changed since"):
        both.leader.close_round(current.id)
    shape_of.cache_clear()
    both.leader.finish(current.id)
    assert both.data.rows(COUNT) == [[4]]


def test_the_partner_checks_a_report_only_once(both):
    current = both.open("buttons")
    both.report(current, [TAP])
    both.leader.finish(current.id)
    [(call, reply)] = [(call, reply) for name, call, reply in both.line.calls if name == "check"]
    [(report_id, sealed, sketch)] = call.reports
    other = messages.Check(round=current.id, reports=[(report_id, sealed, bytes(len(sketch)))])
    assert both.line.tell("check", other) == reply


def test_a_small_round_stays_open_and_then_releases_nothing(both, tmp_path):
    current = both.open("buttons", min_batch=5)
    both.report(current, [TAP] * 4)
    with pytest.raises(Refused, match="minimum batch is 5"):
        both.leader.close_round(current.id)
    count, digest = both.partner._folder.shares(current.id).batch()
    with pytest.raises(Refused, match="under the minimum batch"):
        both.partner.release(messages.Close(round=current.id, count=count, digest=digest))
    later = both.data.home.clock() + timedelta(days=2)
    both.data.home.clock = lambda: later
    assert both.leader.offers() == [] and both.upload(current, [report_of(current, TAP)])[0]
    both.leader.finish(current.id)
    assert both.status(current)["state"] == "failed"
    assert share_files(tmp_path) == [] and both.data.home.contents().runs == []


def test_the_aggregators_stop_if_they_accepted_different_reports(both, tmp_path):
    current = both.open("buttons")
    both.report(current, [TAP] * 3)
    both.leader.finish(current.id)
    both.partner._folder.shares(current.id).write(
        "DELETE FROM reports WHERE id = (SELECT min(id) FROM reports)"
    )
    both.leader.close_round(current.id)
    assert "different reports" in both.status(current)["note"] and share_files(tmp_path) == []


def test_the_partner_drops_a_round_whose_leader_has_vanished(both, tmp_path):
    current = both.open("buttons", seconds=10)
    both.partner._clock = lambda: time.time() + GRACE_SECONDS + 20
    both.partner.tidy()
    assert share_files(tmp_path / "partner") == []
    with pytest.raises(Refused, match="has had a round with this id"):
        both.line.tell("open", messages.Open(config=current.config, check_key=current.check_key))
    assert both.partner.rounds()[0]["state"] == "failed"


def test_each_side_keeps_its_terms_and_its_ledger(tmp_path):
    policy = POLICY.replace("epsilon: 1000000000000", "epsilon: 3")
    with aggregators(tmp_path, policy, min_batch=10, allow_exact=False) as both:
        with pytest.raises(Refused, match="minimum batch of 10"):
            both.open("buttons")
        with pytest.raises(Refused, match="without noise"):
            both.open("pushes", noise="none", min_batch=10)
        both.open("buttons", epsilon=Decimal(2), min_batch=10)
        with pytest.raises(Refused, match="already"):
            both.open("buttons", min_batch=10)
        with pytest.raises(BudgetExhausted):
            both.open("buttons", epsilon=Decimal(2), min_batch=10, add=True)
        assert both.partner_charges == [2] and both.data.spent()["epsilon"] == 2


def test_each_aggregator_adds_noise_for_the_whole_sensitivity():
    keys = [{"value": ["null"], "among": [["literal", "integer", str(n)] for n in range(3000)]}]
    config = config_of(keys=keys, rows=2, statistics=[{"kind": "sum", "levels": 5, "epsilon": "0.5"}])
    empty = np.zeros(Layout(config).cells, np.uint64)
    noise = np.concatenate([field.to_signed(totals.noisy_share(config, empty)) for _ in range(3)])
    assert np.abs(noise).mean() == pytest.approx(2 * 5 / 0.5, rel=0.07)
    assert noise.var() == pytest.approx(totals.noise_variance(config, config.statistics[0]) / 2, rel=0.16)


def test_a_backup_holds_no_share_and_its_open_round_fails(both, tmp_path):
    current = both.open("buttons")
    both.report(current, [TAP])
    back_up(both.data.home, tmp_path / "backup.tar")
    restore(tmp_path / "backup.tar", tmp_path / "restored", both.data.path)
    assert share_files(tmp_path / "restored") == []
    with Leader(Home.open(tmp_path / "restored"), lambda _: both.line) as leader:
        leader.finish(current.id)
        assert leader.register.find("buttons").state == "failed"


def test_a_restore_keeps_the_devices_enrolled_and_revoked_since(both, tmp_path):
    [(number, revoked)] = both.leader.devices.enrol(1)
    back_up(both.data.home, tmp_path / "backup.tar")
    both.leader.devices.revoke(number)
    [(later, token)] = both.leader.devices.enrol(1)
    restore(tmp_path / "backup.tar", tmp_path / "restored", both.data.path)
    with Leader(Home.open(tmp_path / "restored")) as leader:
        with pytest.raises(Unauthorized):
            leader.devices.identify(revoked.encode())
        assert leader.devices.identify(token.encode()) == later
