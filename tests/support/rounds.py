"""Both aggregators in this process, with the partner's calls made directly."""

import json
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal

from federated.design import Wishes
from federated.leader import Leader
from federated.pairing import Pairing, PartnerLine, PartnerRefused
from federated.partner import Partner, Terms
from gateway.doors.rounds.accounts import RoundAccount
from gateway.doors.rounds.partner_service import PartnerDoor
from hushql.device.config import TICKETS, RoundConfig
from hushql.device.encoding import encode
from policy.errors import Refused, Unavailable
from tests.support.datasets import SampleDataset, make_dataset

EXACT = Decimal(10**9)
"""An epsilon at which a round's noise is 0, or next to it."""

POLICY = """
budget: {epsilon: 1000000000000, delta: 0.9}
query: {epsilon: 100000, delta: 1.0e-9}
seal: {epsilon: 1, delta: 1.0e-7, rest_rho: 1.0e+15}
tables:
  usage:
    unit: device
    time: {column: day, chunk: month, from: 2024-01-01, to: 2024-03-31}
    columns:
      os: {values: [linux, mac]}
      minutes: {type: integer, min: 0, max: 600}
      heat: {type: double, min: -20, max: 45}
      word: text
  taps:
    unit: device
    columns:
      button: {values: [a, b]}
      push: {type: double, min: -1, max: 3}
rollups:
  by_os: {noise: seal, sql: "SELECT os, COUNT(*), AVG(minutes), VAR_POP(heat) FROM usage GROUP BY os"}
  spread: {noise: seal, sql: "SELECT MEDIAN(heat) FROM usage"}
  words: {noise: seal, sql: "SELECT word, COUNT(*) FROM usage GROUP BY word"}
  buttons: {noise: seal, sql: "SELECT button, COUNT(*) FROM taps GROUP BY button"}
  pushes:
    sql: SELECT button, COUNT(*), SUM(push) FROM taps GROUP BY button
    bounds: {COUNT(*): 3}
"""


def config_of(**fields) -> RoundConfig:
    """By default, one block of 40 cells."""
    plain = {
        "id": "0" * 32,
        "table": "t",
        "statistics": [
            {"kind": "histogram", "value": ["column", "x", "integer"], "levels": 40, "epsilon": 1}
        ],
        "min_batch": 1,
        "deadline": 2**33,
        "leader_key": "1" * 64,
        "partner_key": "2" * 64,
    }
    return RoundConfig.model_validate(plain | fields)


class DirectLine(PartnerLine):
    def __init__(self, pairing, door):
        self.pairing, self.door = pairing, door
        self.calls = []
        self.lose_reply_to = None

    def close(self):
        pass

    def tell(self, name, call):
        try:
            reply = json.loads(json.dumps(self.door.call(name, call.model_dump_json().encode())))
        except Refused as refusal:
            raise PartnerRefused(refusal.message, refusal.hint) from None
        self.calls.append((name, call, reply))
        if name == self.lose_reply_to:
            self.lose_reply_to = None
            raise Unavailable("The reply was lost.")
        return reply


@dataclass
class Aggregators:
    data: SampleDataset
    leader: Leader
    partner: Partner
    line: DirectLine
    partner_charges: list = field(default_factory=list)

    def open(self, rollup, **wishes):
        account = RoundAccount(self.data.ledger, "the dataset's")
        return self.leader.open_round(Wishes(rollup, **{"min_batch": 1} | wishes), account)

    def upload(self, current, reports):
        numbers = [number for number, _ in self.leader.devices.enrol(len(reports))]
        return self.leader.admit(current.id, list(zip(numbers, reports, strict=True)))

    def report(self, current, devices):
        """`devices` has a list of rows for each."""
        assert not any(self.upload(current, [report_of(current, rows) for rows in devices]))

    def collect(self, rollup, devices, **wishes):
        current = self.open(rollup, **wishes)
        self.report(current, devices)
        self.leader.close_round(current.id)
        return self.status(current)

    def search(self, rollup, devices, **wishes):
        """Plays every stage. The devices' tickets are spread evenly."""
        current = self.open(rollup, **wishes)
        while (current := self.leader.register.find(current.series)).state == "open":
            calls = current.config.search.calls
            self.report(current, [rows for n, rows in enumerate(devices) if calls(n * 37 % TICKETS)])
            self.leader.close_round(current.id)
        return self.status(current)

    def status(self, current):
        return self.leader.status(self.leader.register.find(current.series))


def report_of(current, rows):
    return current.layout.seal(current.layout.vector(encode(current.config, rows)))


def share_files(folder):
    return list(folder.glob("**/shares/*"))


@contextmanager
def aggregators(folder, policy=POLICY, **terms):
    charges = []
    terms = Terms(lambda epsilon, _: charges.append(epsilon), **{"min_batch": 1, "allow_exact": True} | terms)
    with make_dataset(folder, policy) as data, closing(Partner(folder / "partner")) as partner:
        pairing = Pairing(url="direct", token="none", public_key=partner.public_key)
        line = DirectLine(pairing, PartnerDoor(partner, terms))
        with Leader(data.home, lambda _: line) as leader:
            leader.pair(pairing)
            yield Aggregators(data, leader, partner, line, charges)
