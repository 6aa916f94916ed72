"""A flipped bitmap, with everything needed to tell whether it may be combined with another."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mechanisms import flipping
from mechanisms.arrays import Bools
from mechanisms.flipping import Variant
from policy.errors import BadInput, Refused, TooLarge
from sketches.bitmap import Shape

HashName = Literal["murmur3", "xxh64"]
ValueType = Literal["id", "integer", "double", "decimal", "text", "boolean", "date", "timestamp", "unknown"]

DEFAULT_SHAPE = Shape(12, 24)
MAX_SKETCH_BITS = 2**24  # estimating takes several doubles for each bit
_SURELY_DIFFERENT = 40  # expected flips at which two independent bitmaps are never equal


@dataclass(frozen=True)
class Scheme:
    """How values became bits. Under two different schemes, a shared value would count twice."""

    shape: Shape = DEFAULT_SHAPE
    hash: HashName = "xxh64"
    key_id: str | None = None
    value_type: ValueType = "id"
    variant: Variant = "symmetric"

    def __post_init__(self) -> None:
        if self.shape.bits > MAX_SKETCH_BITS:
            raise TooLarge(
                f"A sketch of {self.shape.buckets:,} buckets by {self.shape.precision} levels is too large.",
                f"Buckets times levels may be {MAX_SKETCH_BITS:,} at most.",
            )


@dataclass(frozen=True)
class Flip:
    """One draw of noise that went into a sketch, and the caps on each person at the time."""

    id: str
    values_per_person: int | None = None
    groups_per_person: int | None = None


@dataclass(frozen=True)
class Sketch:
    """`q` is the chance that an empty bit reads 1. It is 0 only in an exact bitmap read from Presto."""

    scheme: Scheme
    q: float
    bitmap: bytes = field(repr=False)
    flips: tuple[Flip, ...]

    @classmethod
    def of_bits(cls, scheme: Scheme, q: float, bits: Bools, flips: tuple[Flip, ...]) -> "Sketch":
        """From bits that have their noise already."""
        return cls(scheme, q, np.packbits(bits, bitorder="little").tobytes(), flips)

    @property
    def bits(self) -> Bools:
        """A row for each level, a column for each bucket."""
        shape = self.scheme.shape
        flat = np.unpackbits(np.frombuffer(self.bitmap, dtype=np.uint8), count=shape.bits, bitorder="little")
        return flat.view(np.bool_).reshape(shape.precision, shape.buckets)

    @property
    def p(self) -> float:
        return flipping.keep_chance(self.q, self.scheme.variant)

    @property
    def epsilon(self) -> float:
        """For each bit. After a merge it describes the accuracy that is left, not what was spent."""
        return flipping.epsilon_of(self.q, self.scheme.variant)


def shape_of(buckets: int, precision: int) -> Shape:
    if buckets < 2 or buckets & (buckets - 1):
        raise BadInput(f"The number of buckets must be a power of two from 2 up, not {buckets}.", "Try 4096.")
    return Shape(buckets.bit_length() - 1, precision)


def key_id(key: bytes) -> str:
    """Names a key without giving it away."""
    return hashlib.sha256(b"hushql sketch key id\0" + key).hexdigest()[:16]


def flip_bitmap(exact: Bools, scheme: Scheme, epsilon: float, values_per_person: int | None = None) -> Sketch:
    """`epsilon` is for each bit: divide a person's epsilon by the number of bits that they can change."""
    if exact.size != scheme.shape.bits:
        raise ValueError("The bitmap does not have the scheme's shape.")
    q = flipping.flip_chance(epsilon, scheme.variant)
    record = Flip(flipping.random_label().hex(), values_per_person)
    return Sketch.of_bits(scheme, q, flipping.flip(exact, q, scheme.variant), (record,))


def check_combinable(sketches: Sequence[Sketch], names: Sequence[str] | None = None) -> None:
    """Refuse what would silently give a wrong count, or expose an exact bitmap."""
    if not sketches:
        raise BadInput("There is no sketch to work on.", "Give at least one.")
    names = names or [f"sketch {number + 1}" for number in range(len(sketches))]
    holders: dict[str | bytes, str] = {}
    for name, sketch in zip(names, sketches, strict=True):
        _check_schemes(names[0], sketches[0].scheme, name, sketch.scheme)
        if sketch.q == 0 and len(sketches) > 1:
            raise Refused(
                f"There is no noise in {name}, and combining it with another would expose its bits.",
                "Flip it first: `hushql sketch import` with --epsilon.",
            )
        marks: list[str | bytes] = [flip.id for flip in sketch.flips]
        if sketch.q * sketch.scheme.shape.bits > _SURELY_DIFFERENT:
            marks.append(sketch.bitmap)  # a trip through Presto's format loses the ids
        for mark in marks:
            if mark in holders:
                raise Refused(
                    f"The same noise is in {holders[mark]} and {name}: one repeats the other, "
                    "or a sketch was merged into both. The count would be far too low.",
                    "Give each built sketch once, either alone or inside one merge.",
                )
        holders.update(dict.fromkeys(marks, name))


def _check_schemes(first_name: str, first: Scheme, name: str, other: Scheme) -> None:
    ours, theirs = _traits(first), _traits(other)
    if {first.value_type, other.value_type} == {"id", "integer"}:
        theirs["value type"] = ours["value type"]  # an id that is a whole number is hashed as an integer
    for trait, value in ours.items():
        if value != theirs[trait]:
            hint = f"Build both with the same {trait}."
            if "unknown" in (value, theirs[trait]):
                hint = "Presto's bytes name no type. State it with `hushql sketch import --type`."
            raise Refused(
                f"Can't combine {first_name} and {name}: they differ in {trait} "
                f"({value} and {theirs[trait]}).",
                hint,
            )


def _traits(scheme: Scheme) -> dict[str, object]:
    return {
        "hash": scheme.hash,
        "key": scheme.key_id,
        "number of buckets": scheme.shape.buckets,
        "precision": scheme.shape.precision,
        "value type": scheme.value_type,
        "variant": scheme.variant,
    }
