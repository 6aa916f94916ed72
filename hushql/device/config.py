"""A round's config. Both aggregators and every device check it, and derive the rest from it themselves.

Its hash goes into the encryption of each share. So a leader that shows a device one config and the partner
another gets a report that the partner can't open.
"""

import hashlib
import itertools
import json
import math
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hushql.device import forms
from hushql.device.forms import Form

MAX_REPORT_BYTES = 2**20
MAX_ROWS = 100
MAX_TOTAL = 2**59
MAX_NOISE_SCALE = 2**52
BRANCHES = 16
"""A discovery stage learns the next four bits of a string."""
FINAL_SHARE = 0.28
"""The share of devices that keep their report for a search's last stage."""

NoiseMode = Literal["distributed", "local", "none"]
Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
PublicKey = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Prefix = Annotated[str, Field(pattern="^[0-9a-f]{0,128}$")]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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
    """

    kind: Literal["count", "histogram", "sum", "squares"]
    value: Form = forms.TRUE
    epsilon: Annotated[Decimal, Field(ge=0, le=10**9, max_digits=24)] = Decimal(0)
    low: float = 0.0
    step: Annotated[float, Field(gt=0)] = 1.0
    levels: Annotated[int, Field(ge=1, le=2**29)] = 1

    @property
    def most(self) -> int:
        """What one row can add."""
        return {"sum": self.levels, "squares": self.levels**2}.get(self.kind, 1)

    @property
    def weights(self) -> tuple[int, ...]:
        """The weights of its binary digits. They add up to `most`, so no pattern of digits exceeds it."""
        lower = [1 << place for place in range(self.most.bit_length() - 1)]
        return (*lower, self.most - sum(lower))


class Search(Part):
    """One stage of a search for frequent strings. Each device reports in a single stage of it."""

    id: Id
    value: Form
    length: Annotated[int, Field(ge=1, le=64)]
    """Strings are cut to so many bytes."""
    stage: Annotated[int, Field(ge=0)] = 0
    prefixes: tuple[Prefix, ...] = ("",)
    """Those that survived so far, in hexadecimal: `stage` digits each."""

    @property
    def is_final(self) -> bool:
        return self.stage == 2 * self.length

    @property
    def cells(self) -> int:
        """The last stage has one more, for all other strings."""
        return len(self.prefixes) + 1 if self.is_final else len(self.prefixes) * BRANCHES


class RoundConfig(Part):
    format: Literal[1] = 1
    id: Id
    table: Annotated[str, Field(max_length=200)]
    where: Form = forms.TRUE
    keys: tuple[Key, ...] = ()
    statistics: Annotated[tuple[Statistic, ...], Field(min_length=1, max_length=64)]
    rows: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 1
    """A device with more rows than this sends a random sample of them."""
    search: Search | None = None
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
        if self.noise == "local" and (kinds not in (["count"], ["histogram"]) or self.rows > 1):
            raise ValueError("local noise serves a single count or histogram, of one row from each device")
        if search := self.search:
            if self.keys or kinds != ["count"] or self.rows > 1 or self.noise != "distributed":
                raise ValueError("a search counts one row from each device, with distributed noise")
            if (
                search.stage > 2 * search.length
                or not search.cells
                or {*map(len, search.prefixes)} - {search.stage}
            ):
                raise ValueError("a search's prefixes do not fit its stage")
        for statistic in self.statistics:
            if (statistic.epsilon == 0) != (self.noise == "none"):
                raise ValueError("each statistic needs an epsilon above 0, unless the round has no noise")
            if self.max_reports * self.sensitivity(statistic) >= MAX_TOTAL:
                raise ValueError("a total could overflow with so many reports")
            if statistic.epsilon and self.sensitivity(statistic) >= MAX_NOISE_SCALE * statistic.epsilon / 2:
                raise ValueError("epsilon is too small for the range of a sum")
        size = sum(self.rows * len(each.weights) * (16 * self.cells(each) + 40) for each in self.statistics)
        if size > MAX_REPORT_BYTES:
            raise ValueError(f"a report would take {size:,} bytes, and the limit is {MAX_REPORT_BYTES:,}")
        return self

    @property
    def _forms(self) -> list[Form]:
        parts: list[Key | Statistic | Search] = [*self.keys, *self.statistics, *filter(None, [self.search])]
        return [self.where, *(part.value for part in parts)]

    @property
    def columns(self) -> set[str]:
        return forms.columns(self._forms)

    @property
    def epsilon(self) -> Decimal:
        return sum((statistic.epsilon for statistic in self.statistics), Decimal(0))

    @property
    def groups(self) -> int:
        if self.search:
            return self.search.cells
        return math.prod(len(key.among) for key in self.keys) + bool(self.keys)

    def cells(self, statistic: Statistic) -> int:
        """Under local noise nobody may abstain, so a last cell stands for having nothing to report."""
        return self.groups * (statistic.levels if statistic.kind == "histogram" else 1) + (
            self.noise == "local"
        )

    def sensitivity(self, statistic: Statistic) -> int:
        """The most that a valid report adds to the statistic's cells together."""
        return self.rows * statistic.most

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
