"""Attacks on answers from bands, days and models, and on the edges that a seal lists."""

from dataclasses import dataclass, replace
from datetime import date

from gateway.audit.attacks.totals import asking
from gateway.audit.games import Crowd
from gateway.audit.lab import Specimen, Store
from gateway.audit.scene import PARTS, Event, Person, Scene, day


def _counts(*keys: str, bound: int = 1) -> Scene:
    first, *more = (f"SELECT {each}, COUNT(*) FROM events GROUP BY ALL" for each in keys)
    return Scene(first, {"COUNT(*)": bound}, more_rollups=more, declares_slots=True)


def _asking(where: str) -> str:
    return f"SELECT slot, COUNT(*) FROM events WHERE {where} GROUP BY slot"


@dataclass(frozen=True)
class _Magnitudes(Crowd):
    """Each slot is a power of ten, of which a double has about 300."""

    def _in_slot(self, person: Person, slot: int) -> Person:
        return [event._replace(amount=3 * 10.0**slot) for event in person]


def _edges_listed(specimen: Specimen, slots: int) -> list[float]:
    [stored] = specimen.dataset.home.contents().runs
    [edges] = stored.run.rest["kept"].edges.values()
    return [float(float(f"3e{slot}") in edges) for slot in range(slots)]


_BANDS = _counts("slot, BAND(amount)", bound=2)
_IN_TWO_BANDS = [Event(amount=12), Event(amount=120)] * 3
_PAIRS = _counts("slot, part", "slot, grade", "part, grade", bound=2)
_DAYS = replace(_counts("slot, day", bound=2), last_day=date(2020, 1, 4))
_AT_REST: tuple[Store, ...] = ("sealed",)

_GAMES = (
    Crowd("bands", _BANDS, _IN_TWO_BANDS, asking(_asking("amount >= 10")), slots=1000, stores=_AT_REST),
    Crowd("bands that are cut", _BANDS, _IN_TWO_BANDS, asking(_asking("amount BETWEEN 11 AND 900")),
          slots=1000, stores=_AT_REST),
    _Magnitudes("an edge of one person", replace(_counts("BAND(amount)"), private_keys=True), [Event()],
                _edges_listed, (), slots=250, most_slots=300, stores=_AT_REST),
    Crowd("days", _DAYS, [Event(day=day(number)) for number in range(4)], asking(_asking("DAY(day) < 4")),
          slots=1000, stores=("sealed", "exact")),
    Crowd("a modelled breakdown", _PAIRS, [Event(part=part % 2) for part in range(PARTS)],
          asking(_asking("part < 2 AND grade = 0"), approximate=True), slots=1000,
          stores=("sealed", "exact")),
)  # fmt: skip
ATTACKS = [attack for game in _GAMES for attack in game.attacks()]
