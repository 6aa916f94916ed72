"""Attacks on what steers a draw on open rows: the centre of a mean or a variance, and the view of a tail."""

from gateway.answering.reuse.measurement import topic_of
from gateway.audit.attacks.totals import BY_SLOT, asking, by_slot
from gateway.audit.games import Crowd, Pair
from gateway.audit.lab import Specimen
from gateway.audit.scene import Event, Scene
from mechanisms.arrays import Floats
from rewriter.planner import plan_query

_CENTRE, _AWAY = 10, 5
_AROUND = [[Event(amount=_CENTRE + side * _AWAY)] for side in (-1, 1)] * 5
_ABOVE = [Event(amount=_CENTRE + _AWAY)]
_TAIL = [[Event(amount=(6000 / rank) ** 0.4)] for rank in range(1, 6001)]
_SUM = "SELECT SUM(amount) FROM events"


def _totals(specimen: Specimen, slots: int, statistic: str, *totals: str) -> list[Floats]:
    """The totals that are shown beside a centred statistic give back what was drawn for it."""
    rows = specimen.ask(f"SELECT slots.slot, {', '.join(totals)}, {statistic} {BY_SLOT}", epsilon=2)["rows"]
    return [by_slot([row[: place + 2] for row in rows], slots) for place in range(len(totals))]


def _centred_sum(specimen: Specimen, slots: int) -> list[float]:
    count, total = _totals(specimen, slots, "AVG(amount)", "COUNT(amount)", "SUM(amount)")
    return list(total - _CENTRE * count)


def _centred_squares(specimen: Specimen, slots: int) -> list[float]:
    count, total, squares = _totals(
        specimen, slots, "VAR_POP(amount)", "COUNT(amount)", "SUM(amount)", "SUM(amount * amount)"
    )
    centre = total.sum() / count.sum()
    return list(squares - 2 * centre * total + centre**2 * count)


def _view(specimen: Specimen) -> str:
    """An interval shows the view only beside other noise, so this reads it from the ledger's measurement."""
    specimen.ask(_SUM, epsilon=0.5, fresh=True)
    with specimen.dataset.home.reading() as snapshot:
        [release] = plan_query(_SUM, (), snapshot.facts).releases
    assert release.meaning
    topic = topic_of(release.meaning, (), release.measures[0].name)
    return repr(specimen.dataset.ledger.measurements.on(None, topic)[0]["drawing"]["bound"]["beyond"])


_GAMES: tuple[Crowd | Pair, ...] = (
    Crowd("a centred mean", Scene(), _ABOVE, _centred_sum, _AROUND, slots=2000, stores=("open",)),
    Crowd("a centred variance", Scene(), _ABOVE, _centred_squares, _AROUND, slots=2000, stores=("open",)),
    Crowd("the centre of one person", Scene(), _ABOVE, asking(f"SELECT slots.slot, AVG(amount) {BY_SLOT}"),
          (), stores=("open",)),
    Pair("the view of a tail", Scene(), [Event(amount=3)], _view, _TAIL, trials=120, stores=("open",)),
)  # fmt: skip
ATTACKS = [attack for game in _GAMES for attack in game.attacks()]
