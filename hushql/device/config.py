"""A round's config. Both aggregators and every device check it, and derive the rest from it themselves.

Its hash goes into the encryption of each share. So a leader that shows a device one config and the partner
another gets a report that the partner can't open.
"""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from hushql.device import forms
from hushql.device.forms import Form

MAX_REPORT_BYTES = 2**20
MAX_ROWS = 100
MAX_TOTAL = 2**59
MAX_NOISE_SCALE = 2**52
TIER_ROWS = (1, 4, 16, 64, 256, 1024, 4096)
"""A device is in the first tier that holds its matching rows, and scales its totals down by that many."""
STAGE_SHARES = (32, 28, 69, 69, 69, 69, 64)
"""Of 400 tickets, those for each stage of a search: buckets, lengths, four of spelling, and counts."""
TICKETS = sum(STAGE_SHARES)
MOST_TURNS = TICKETS // max(STAGE_SHARES)
BUCKETS = 2**14
WHOLE_ANSWER = 2**16
"""What a device adds to all its questions of one stage together."""

NoiseMode = Literal["distributed", "local", "none"]
Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Bucket = Annotated[int, Field(ge=0, lt=BUCKETS)]
Byte = Annotated[int, Field(ge=0, le=255)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_serializer(mode="wrap")
    def _without_later_fields(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A config of format 1 keeps its text, and so its hash."""
        return {k: v for k, v in dump(self).items() if v is not None or k not in ("tiered", "picks")}


class Block(NamedTuple):
    cells: int
    weight: int
    start: int | None
    """The first of the statistic's cells that it adds to. None for slack, which is never released."""


def digit_weights(most: int) -> tuple[int, ...]:
    """The weights of a number's binary digits. They add up to `most`, so no pattern of digits exceeds it."""
    lower = [1 << place for place in range(most.bit_length() - 1)]
    return (*lower, most - sum(lower))


class Key(Part):
    """A GROUP BY key. Rows with a value that is not listed are pooled in one last group."""

    value: Form
    among: Annotated[tuple[Form, ...], Field(min_length=1)]
    last_takes_rest: bool = False
    """Instead, such a value counts as the last one listed, and the row keeps its other keys."""

    @cached_property
    def places(self) -> dict[Any, int]:
        return {forms.evaluate(value, {}): place for place, value in enumerate(self.among)}

    def place(self, value: Any) -> int | None:
        return self.places.get(value, len(self.among) - 1 if self.last_takes_rest else None)


class Statistic(Part):
    """One vector of totals, with its own noise. Rows where `value` is NULL add nothing.

    - count: a cell for each group
    - histogram: `levels` bins for each group, each `step` wide, from `low`; the end bins take what is outside
    - sum: of v = (value - low) / step, rounded and kept from 0 to `levels`
    - squares: the sum of v ** 2
    - tier: a cell for each tier, which counts its devices
    """

    kind: Literal["count", "histogram", "sum", "squares", "tier"]
    value: Form = forms.TRUE
    epsilon: Annotated[Decimal, Field(ge=0, le=10**9, max_digits=24)] = Decimal(0)
    low: float = 0.0
    step: Annotated[float, Field(gt=0)] = 1.0
    levels: Annotated[int, Field(ge=1, le=2**29)] = 1
    picks: Annotated[int, Field(ge=1, le=MAX_ROWS)] | None = None
    """In a tiered round: so many picked rows stand for all. Without it, a device sends its exact totals."""

    @property
    def most(self) -> int:
        """What one row can add."""
        return {"sum": self.levels, "squares": self.levels**2}.get(self.kind, 1)


class Questions(Part):
    """What a stage asks of the strings in one bucket that have one length. A length of 0 stands for any."""

    bucket: Bucket
    length: Byte
    places: Annotated[tuple[Byte, ...], Field(min_length=1)]
    """Place 0 holds the length, and place n the nth byte."""


class Search(Part):
    """One stage of a search for frequent strings. A device reports in `turns` of the stages."""

    id: Id
    value: Form
    longest: Annotated[int, Field(ge=1, le=255)]
    """In bytes. A longer string is never found."""
    turns: Annotated[int, Field(ge=1, le=MOST_TURNS)] = 1
    stage: Annotated[int, Field(ge=0, lt=len(STAGE_SHARES))] = 0
    questions: tuple[Questions, ...] = ()
    modulus: Annotated[int, Field(ge=2, le=256)] = 256
    """An answer is a byte's remainder by this."""
    strings: tuple[str, ...] = ()
    """Those that the last stage counts."""

    @property
    def is_final(self) -> bool:
        return self.stage == len(STAGE_SHARES) - 1

    @property
    def share(self) -> float:
        """Of all devices, those that report in this stage."""
        return self.turns * STAGE_SHARES[self.stage] / TICKETS

    @property
    def cells(self) -> int:
        """The last stage has one more, for all other strings."""
        if self.stage == 0 or self.is_final:
            return len(self.strings) + 1 if self.is_final else BUCKETS
        return self.modulus * sum(len(each.places) for each in self.questions)

    @cached_property
    def places(self) -> dict[str | tuple[int, int], int]:
        """The place of each string, and of each bucket and length among the questions."""
        listed: list[str | tuple[int, int]] = [*self.strings, *((q.bucket, q.length) for q in self.questions)]
        return {each: place for place, each in enumerate(listed)}

    def calls(self, ticket: int) -> bool:
        """Whether the holder of this ticket reports now. No ticket is called in more than `turns` stages."""
        start = sum(STAGE_SHARES[: self.stage])
        spaced = ((ticket + turn * TICKETS // self.turns) % TICKETS for turn in range(self.turns))
        return any(0 <= each - start < STAGE_SHARES[self.stage] for each in spaced)


class PrefixSearch(Part):
    """A stage of the search of format 1. Registers still list these, and nobody runs one."""

    id: Id
    value: Form
    length: int
    stage: int
    prefixes: tuple[str, ...]

    @property
    def cells(self) -> int:
        return len(self.prefixes) + 1 if self.stage == 2 * self.length else 16 * len(self.prefixes)


class RoundConfig(Part):
    format: Literal[1, 2] = 1
    id: Id
    table: Annotated[str, Field(max_length=200)]
    where: Form = forms.TRUE
    keys: tuple[Key, ...] = ()
    statistics: Annotated[tuple[Statistic, ...], Field(min_length=1, max_length=64)]
    rows: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 1
    """Without tiers, a device with more rows than this sends a random sample of them."""
    tiered: Literal[True] | None = None
    """Cells are kept apart by tier, so that devices with few rows don't get the noise of those with many."""
    search: Search | PrefixSearch | None = None
    noise: NoiseMode = "distributed"
    min_batch: Annotated[int, Field(ge=1)] = 1000
    max_reports: Annotated[int, Field(ge=1, le=10**9)] = 1_000_000
    deadline: Annotated[int, Field(ge=0, le=2**36)]
    """In seconds since 1970."""
    leader_key: PublicKey
    partner_key: PublicKey

    @model_validator(mode="after")
    def _check(self) -> Self:
        forms.check(self._forms)
        if sum(1 for key in self.keys for value in key.among for _ in forms.nodes(value)) > MAX_REPORT_BYTES:
            raise ValueError("the keys have too many values")
        if self.min_batch > self.max_reports:
            raise ValueError("the minimum batch is above the most reports")
        if self.leader_key == self.partner_key:
            raise ValueError("the two aggregators have one key")
        kinds = [statistic.kind for statistic in self.statistics]
        if self.noise == "local" and (kinds not in (["count"], ["histogram"]) or self.most_rows > 1):
            raise ValueError("local noise serves a single count or histogram, of one row from each device")
        has_tiers = "tier" in kinds or any(statistic.picks for statistic in self.statistics)
        if self.rows > 1 if self.tiered else has_tiers:
            raise ValueError("`tier` and `picks` need a tiered round, and `rows` one without tiers")
        if self.search and (self.keys or kinds[0] != "count" or self.noise != "distributed"):
            raise ValueError("a search is a count without keys, with distributed noise")
        if isinstance(search := self.search, Search):
            asks = 0 < search.stage < len(STAGE_SHARES) - 1
            if asks != bool(search.questions) or (search.strings and not search.is_final):
                raise ValueError("a search's questions and strings do not fit its stage")
            if not search.is_final and (len(kinds) > 1 or self.most_rows > 1):
                raise ValueError("before its last stage, a search reads one row of each device")
        for statistic in self.statistics:
            if (statistic.epsilon == 0) != (self.noise == "none"):
                raise ValueError("each statistic needs an epsilon above 0, unless the round has no noise")
            if self.max_reports * self.sensitivity(statistic) >= MAX_TOTAL:
                raise ValueError("a total could overflow with so many reports")
            if statistic.epsilon and self.sensitivity(statistic) >= MAX_NOISE_SCALE * statistic.epsilon / 2:
                raise ValueError("epsilon is too small for the range of a sum")
        blocks = (block for statistic in self.statistics for block in self.blocks(statistic))
        if any(size > MAX_REPORT_BYTES for size in itertools.accumulate(16 * b.cells + 40 for b in blocks)):
            raise ValueError(f"a report would take more than the limit of {MAX_REPORT_BYTES:,} bytes")
        return self

    @property
    def _forms(self) -> list[Form]:
        parts: list[Key | Statistic | Search | PrefixSearch] = [
            *self.keys,
            *self.statistics,
            *filter(None, [self.search]),
        ]
        return [self.where, *(part.value for part in parts)]

    @property
    def columns(self) -> set[str]:
        return forms.columns(self._forms)

    @property
    def epsilon(self) -> Decimal:
        return sum((statistic.epsilon for statistic in self.statistics), Decimal(0))

    @property
    def cost(self) -> Decimal:
        """The most that the round costs a device, or all stages of its search together."""
        return self.epsilon * (self.search.turns if isinstance(self.search, Search) else 1)

    @property
    def most_rows(self) -> int:
        return TIER_ROWS[-1] if self.tiered else self.rows

    @property
    def tiers(self) -> int:
        return len(TIER_ROWS) if self.tiered else 1

    @property
    def questions(self) -> tuple[Questions, ...]:
        return self.search.questions if isinstance(self.search, Search) else ()

    @property
    def groups(self) -> int:
        if self.search:
            return self.search.cells
        return math.prod(len(key.among) for key in self.keys) + bool(self.keys)

    def cells(self, statistic: Statistic) -> int:
        """By group, bin and tier. Under local noise nobody may abstain, so a last cell stands for that."""
        if statistic.kind == "tier":
            return self.tiers
        bins = statistic.levels if statistic.kind == "histogram" else 1
        return self.groups * bins * self.tiers + (self.noise == "local")

    def picks(self, statistic: Statistic) -> int | None:
        """How many rows a device sends of the statistic one by one. None if it sends totals."""
        return 1 if statistic.kind == "tier" else statistic.picks if self.tiered else self.rows

    def sensitivity(self, statistic: Statistic) -> int:
        """The most that a valid report adds to the statistic's cells together."""
        return WHOLE_ANSWER if self.questions else (self.picks(statistic) or TIER_ROWS[-1]) * statistic.most

    def blocks(self, statistic: Statistic) -> Iterator[Block]:
        """Picked rows can't pass the sensitivity. Other blocks could, so slack fills them up to just that."""
        weights = digit_weights(self.sensitivity(statistic))
        if isinstance(search := self.search, Search) and search.questions:
            asked = (WHOLE_ANSWER // len(each.places) for each in search.questions for _ in each.places)
            yield from (Block(search.modulus, weight, n * search.modulus) for n, weight in enumerate(asked))
        elif picks := self.picks(statistic):
            yield from (
                Block(self.cells(statistic), each, 0) for each in digit_weights(statistic.most) * picks
            )
            return
        else:
            for start in range(0, self.cells(statistic), self.tiers):
                yield from (Block(self.tiers, weight, start) for weight in weights)
        yield from (Block(1, weight, None) for weight in weights)

    @cached_property
    def group_numbers(self) -> dict[tuple[Any, ...], int]:
        """Each group's number, by the places of its values among each key's."""
        places = (range(len(key.among)) for key in self.keys)
        return {group: number for number, group in enumerate(itertools.product(*places))}

    @cached_property
    def text(self) -> str:
        return json.dumps(self.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.text.encode()).digest()


def describe_fault(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))[:80]
    return (f"{place}: " if place else "") + problem["msg"].removeprefix("Value error, ")
