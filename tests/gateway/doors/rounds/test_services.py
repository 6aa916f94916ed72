"""Both aggregators as real processes, with real devices and the owner's commands."""

import httpx
import pytest

import hushql
from gateway.demo.fleet import request, running_fleet, send_all
from hushql.device import Device
from hushql.device.link import ROUNDS
from tests.support import cli
from tests.support.rounds import EXACT, POLICY, report_of, share_files

TAP = {"taps": [{"button": "a"}]}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with running_fleet(folder, POLICY, "--epsilon", 2 * EXACT, "--min-batch", 1) as running:
        yield running
    assert [log for log in folder.glob("*.log") if "Traceback" in log.read_text()] == []


def owner(fleet, command, *arguments):
    return cli.hushql("round", command, fleet.dataset.home.path, *arguments)


def device(fleet, state, **changes):
    [token] = fleet.enrol(1)
    terms = {
        "partner_key": fleet.partner_key,
        "state": state,
        "epsilon": EXACT,
        "pad_seconds": 0,
        "tables": {"taps": ["button"]},
    }
    return Device(fleet.leader_service.url, token, **terms | changes)


def statuses(client, rows=TAP):
    return [outcome.status for outcome in client.contribute(rows)]


def test_a_round_outlives_the_death_of_either_aggregator(fleet, tmp_path):
    assert owner(fleet, "open", "buttons", "--epsilon", EXACT, "--min-batch", 1).status == 0
    current, leader, partner = (
        fleet.leader.register.find("buttons"),
        fleet.leader_service,
        fleet.partner_service,
    )
    uploads = [request(current.id, token, report_of(current, TAP["taps"])) for token in fleet.enrol(200)]
    assert set(send_all(leader.port, uploads[:100])) == {200}
    fleet.leader.finish(current.id)
    partner.kill()
    assert set(send_all(leader.port, uploads[50:])) == {200}
    assert "partner can't be used" in owner(fleet, "close", "buttons").err
    with device(fleet, tmp_path / "state", retries=0) as late:
        late._link.upload = lambda *_: leader.kill() or late._link.get(ROUNDS)
        with pytest.raises(hushql.OperationalError):
            late.contribute(TAP)
        del late._link.upload
        for step in ("start", "wait"):
            for service in (leader, partner):
                getattr(service, step)()
        assert [statuses(late), statuses(late), late.spent] == [["sent"], ["done"], EXACT]
    assert owner(fleet, "close", "buttons", "--format", "json").json["accepted"] == 201
    assert owner(fleet, "watch", current.id[:8]).status == 0
    assert share_files(fleet.dataset.home.path.parent) == []
    with hushql.connect(leader.url, token=fleet.dataset.ledger.add_analyst("reader", 1)) as analyst:
        assert analyst.query("SELECT COUNT(*) FROM taps", epsilon=0.1).rows[0][0] == 201
        assert analyst.budget()["spent"]["epsilon"] == 0


def test_a_device_declines_what_its_terms_rule_out(fleet, tmp_path):
    assert owner(fleet, "open", "buttons", "--add", "--min-batch", 5).status == 0
    terms = ({"partner_key": "a" * 64}, {"epsilon": 0.5}, {"tables": {"taps": []}}, {"min_batch": 6})
    for number, changes in enumerate(terms):
        with device(fleet, tmp_path / str(number), **changes) as wary:
            assert statuses(wary) == ["declined"] and wary.spent == 0
    with device(fleet, tmp_path / "empty") as empty:
        assert statuses(empty, {}) == ["sent"]

    current = fleet.leader.register.find("buttons")
    tokens = fleet.enrol(2)
    relayed = b"".join(token.encode() + report_of(current, []) for token in [*tokens, "x" * 47])
    url = f"{fleet.leader_service.url}{ROUNDS}/{current.id}/relayed"
    reply = httpx.post(
        url, content=relayed, headers={"Authorization": f"Bearer {tokens[0]}"}, trust_env=False
    )
    assert list(reply.json()["refused"]) == ["2"] and fleet.leader.status(current)["reports"] == 3
    assert owner(fleet, "cancel", "buttons").status == 0 and owner(fleet, "watch", "buttons").status == 2


def test_a_device_pays_for_one_stage_of_a_search(fleet, tmp_path):
    assert owner(fleet, "open", "words", "--period", "2024-01-01", "--min-batch", 1).status == 0
    offer, seen = fleet.leader.register.find("words").config.model_dump(mode="json"), []
    with device(fleet, tmp_path / "state", tables={"usage": ["day", "word"]}) as one:
        one._link.upload = lambda *_: {}
        for stage in [*range(7), *range(7)]:
            questions = [{"bucket": 1, "length": 0, "places": [0]}] * (0 < stage < 6)
            staged = offer | {"search": offer["search"] | {"stage": stage, "questions": questions}}
            one._link.get = lambda _, staged=staged: {"rounds": [staged]}
            seen += statuses(one, {})
        assert sorted(seen) == ["done", "sent", *["waiting"] * 12] and one.spent == 1
    assert owner(fleet, "cancel", "words").status == 0


def test_strangers_are_turned_away(fleet, monkeypatch):
    home, partner = fleet.dataset.home.path, fleet.partner_service.url
    number, token = cli.hushql("device", "enrol", home).out.split()
    with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
        assert http.get(fleet.leader_service.url + ROUNDS).status_code == 200
        assert http.post(f"{fleet.leader_service.url}{ROUNDS}/nothing/reports").status_code == 400
        assert http.get(f"{fleet.leader_service.url}/v1/schema").status_code == 401
        assert http.post(f"{partner}/partner/v1/hello", content="{}").status_code == 401
        assert cli.hushql("device", "revoke", home, number).status == 0
        assert http.get(fleet.leader_service.url + ROUNDS).status_code == 401
    monkeypatch.setenv("HUSHQL_PARTNER_TOKEN", (home.parent / "partner/leader-token").read_text())
    assert "another key" in owner(fleet, "pair", partner, "--partner-key", "a" * 64).err
    assert owner(fleet, "pair", partner, "--partner-key", fleet.partner_key).status == 0
    again = cli.hushql("partner", "serve", home.parent / "partner", "--epsilon", 1, "--port", 0)
    assert "already serving" in again.err
