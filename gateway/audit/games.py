"""The two ways to get many trials: many targets in one HOME, or many questions to a pair of HOMEs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gateway.audit.evidence import Evidence
from gateway.audit.lab import STORES, Attack, Lab, Specimen, Store
from gateway.audit.scene import Event, Person, Scene, day
from mechanisms.cost import analytic_rho_for


@dataclass(frozen=True)
class Crowd:
    """Each slot has known bystanders, and a target if its coin says so. One look scores all the slots.

    The claim is all that the HOME ever charged, so this game may test what a seal draws.
    """

    name: str
    scene: Scene
    target: Person
    look: Callable[[Specimen, int], Sequence[float] | Sequence[str]]
    bystanders: Sequence[Person] = ((Event(),),) * 3
    slots: int = 4000
    stores: Sequence[Store] = STORES
    day_each: bool = False
    """Each slot is a chunk of its own."""
    otherwise: Person = ()
    """The target's rows if the coin says no."""
    gaussian: bool = False
    """All of the charge goes to one query's Gaussian noise. Its rho is then the sharper claim to test."""
    most_slots: int | None = None
    """Even in a full audit."""

    def attacks(self) -> list[Attack]:
        return [Attack(self.name, store, partial(self._play, store)) for store in self.stores]

    def _play(self, store: Store, lab: Lab) -> Evidence:
        present = lab.coins(self.slots)[: self.most_slots]
        slots = len(present)
        people = [
            self._in_slot(self.target if there else self.otherwise, slot)
            for slot, there in enumerate(present)
        ]
        people += [self._in_slot(person, slot) for slot in range(slots) for person in self.bystanders]
        scene = replace(self.scene, chunk="day", last_day=day(slots - 1)) if self.day_each else self.scene
        specimen = scene.build(lab, store, people, slots)
        seen = self.look(specimen, slots)
        charged = specimen.charged()
        return Evidence(present, seen, *charged, rho=analytic_rho_for(*charged) * self.gaussian)

    def _in_slot(self, person: Person, slot: int) -> Person:
        moved: dict[str, Any] = {"slot": slot, "day": day(slot)} if self.day_each else {"slot": slot}
        return [event._replace(**moved) for event in person]


@dataclass(frozen=True)
class Theft(Crowd):
    """A crowd whose attacker asks nothing, but reads HOME with its keys. A target's id is their slot.

    The claim is that of the part which `look` reads. The same game on `noise: query` is its control.
    """

    bystanders: Sequence[Person] = ()
    stores: Sequence[Store] = ("sealed", "exact")
    epsilon: float = 0
    delta: float = 0
    rho: float = 0

    def attacks(self) -> list[Attack]:
        return [replace(attack, control=attack.store == "exact") for attack in super().attacks()]

    def _play(self, store: Store, lab: Lab) -> Evidence:
        return replace(super()._play(store, lab), epsilon=self.epsilon, delta=self.delta, rho=self.rho)


@dataclass(frozen=True)
class Pair:
    """Two HOMEs that differ by one person. A coin picks the one that each trial looks at.

    The claim is what one look was charged. All trials share the two seals, so a look must not depend on
    anything that a seal drew: bounds are declared, the noise at rest is turned down, and no `noise: seal`
    cell is read.
    """

    name: str
    scene: Scene
    target: Person
    look: Callable[[Specimen], float] | Callable[[Specimen], str]
    bystanders: Sequence[Person]
    trials: int = 80
    stores: Sequence[Store] = ("open", "sealed")
    rehearse: Callable[[Sequence[Specimen]], None] = lambda _: None
    """Before any coin is tossed, the attacker may practise on both."""

    def attacks(self) -> list[Attack]:
        return [Attack(self.name, store, partial(self._play, store)) for store in self.stores]

    def _play(self, store: Store, lab: Lab) -> Evidence:
        without = self.scene.build(lab, store, [(), *self.bystanders], 1)
        pair = without, self.scene.build(lab, store, [self.target, *self.bystanders], 1, keys_of=without)
        self.rehearse(pair)
        present = lab.coins(self.trials)
        books = [specimen.charged() for specimen in pair]
        seen: list[Any] = []
        epsilon = delta = 0.0
        for there in present:
            seen.append(self.look(pair[there]))
            before, books[there] = books[there], pair[there].charged()
            epsilon, delta = (
                max(epsilon, books[there][0] - before[0]),
                max(delta, books[there][1] - before[1]),
            )
        return Evidence(present, seen, epsilon, delta)
