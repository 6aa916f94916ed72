"""Fits under HOME: weights/NAME/VERSION.json is a fit, and VERSION.drift*.json are its checks.

They hold public and released numbers only.
"""

import secrets
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, TypeVar, cast

import numpy as np
from pydantic import BaseModel, ValidationError

from chunks.store.catalog import ALWAYS, Contents, Period
from chunks.store.durable import write_file
from chunks.store.home import Home
from gateway.answering.weights.population import Levels, grid_of
from learning.propensity import Population, Propensity
from learning.weight_health import Health, health_of
from policy.errors import Refused, did_you_mean
from policy.model import Policy, Weights
from rewriter.weighting import FitSpan, Weighting

Stored = TypeVar("Stored", bound=BaseModel)


class Census(BaseModel, frozen=True):
    """The population, and the noisy counts of those who opted in, over one period."""

    format: Literal[1] = 1
    taken: datetime
    first: date | None
    last: date | None
    epsilon: float
    margins: list[list[float]]
    people: list[float] | None
    counts: list[float]
    variance: list[float]
    may_repeat: bool
    """A person may have been counted more than once."""

    @property
    def period(self) -> Period:
        return Period(self.first or date.min, self.last or date.max)

    @property
    def population(self) -> Population:
        cells = None if self.people is None else np.array(self.people)
        return Population([np.array(margin) for margin in self.margins], cells)


class Fit(BaseModel, frozen=True):
    format: Literal[1] = 1
    name: str
    version: int = 0
    declared: Weights
    levels: Levels
    census: Census
    chance: list[float]
    weights: list[float]
    wobble: list[list[float]]
    checks: dict[str, list[float]]

    @cached_property
    def model(self) -> Propensity:
        checks = {method: np.array(weights) for method, weights in self.checks.items()}
        return Propensity(np.array(self.chance), np.array(self.weights), np.array(self.wobble), checks)

    @property
    def span(self) -> FitSpan:
        census, stamp = self.census, f"{self.name}@{self.version} {self.census.taken.isoformat()}"
        return FitSpan(stamp, max(self.weights), census.period.first, census.period.last)

    @property
    def weighting(self) -> Weighting:
        """As if it covered all time."""
        always = FitSpan(self.span.stamp, self.span.largest)
        return Weighting(self.name, self.declared.table, self.declared.features, self.levels, (always,))

    def health(self, census: Census | None = None) -> Health:
        census = census or self.census
        counts, variance = np.array(census.counts), np.array(census.variance)
        return health_of(grid_of(self.declared, self.levels), census.population, self.model, counts, variance)


def declared_name(policy: Policy, name: str) -> str:
    for known in policy.weights:
        if known.lower() == name.lower():
            return known
    hint = did_you_mean(name, policy.weights) or "The owner declares them under `weights` in the policy."
    raise Refused(f"There are no weights {name[:60]!r}.", hint)


def versions(home: Home, name: str) -> list[int]:
    stems = (Path(file).stem for file in _files(home, name))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def load_fit(home: Home, policy: Policy, wanted: str) -> Fit:
    """Reads a stored fit. `wanted` is NAME for the latest, or NAME@VERSION."""
    written, pinned, number = wanted.partition("@")
    name = declared_name(policy, written)
    known, refit = versions(home, name), f"The owner can run: hushql weights fit HOME {name}"
    if not known:
        raise Refused(f"The weights {name} have not been fitted.", refit)
    if pinned and number not in map(str, known):
        raise Refused(f"The weights {name} have no version {number[:20]!r}.", f"The latest is {known[-1]}.")
    fit = _read(Fit, home.file(f"{_folder(name)}/{number if pinned else known[-1]}.json"))
    now = policy.weights[name]
    if not pinned and replace(fit.declared, gamma=now.gamma) != now:
        raise Refused(f"The policy has changed the weights {name} since their last fit.", refit)
    return fit


def fits_up_to(home: Home, latest: Fit) -> list[Fit]:
    """It, and the earlier fits of the same declaration that cover other time. The newest comes first."""
    fits, left = [latest], ALWAYS.without(latest.census.period)
    for version in reversed([each for each in versions(home, latest.name) if each < latest.version]):
        if not left:
            break
        fit = _read(Fit, home.file(f"{_folder(latest.name)}/{version}.json"))
        alike = replace(fit.declared, gamma=latest.declared.gamma) == latest.declared
        if alike and any(map(fit.census.period.meets, left)):
            fits.append(fit)
            left = [part for each in left for part in each.without(fit.census.period)]
    return fits


def load_drift(home: Home, fit: Fit) -> Census | None:
    checks = [file for file in _files(home, fit.name) if Path(file).name.startswith(f"{fit.version}.drift")]
    return _read(Census, home.file(checks[-1])) if checks else None


def save_fit(home: Home, fit: Fit) -> Fit:
    """Stores a fit under the next version."""
    with home.writing() as contents:
        taken = (int(Path(file).name.partition(".")[0]) for file in _files(home, fit.name))
        fit = fit.model_copy(update={"version": max(taken, default=0) + 1})
        _add(home, contents, fit.name, str(fit.version), fit)
    return fit


def save_drift(home: Home, fit: Fit, census: Census) -> None:
    with home.writing() as contents:
        _add(home, contents, fit.name, f"{fit.version}.drift-{secrets.token_hex(4)}", census)


def _folder(name: str) -> str:
    return f"weights/{name.lower()}"


def _files(home: Home, name: str) -> list[str]:
    return [file for file in home.latest().weights if file.startswith(f"{_folder(name)}/")]


def _add(home: Home, contents: Contents, name: str, stem: str, document: BaseModel) -> None:
    with home.scratch() as scratch:
        write_file(written := scratch / "document.json", document.model_dump_json().encode())
        contents.weights.append(home.adopt(written, _folder(name), stem))
    home.save(contents)


def _read(kind: type[Stored], path: Path) -> Stored:
    try:
        return cast(Stored, _parsed(kind, path, path.stat().st_mtime_ns))
    except (OSError, ValidationError):
        raise Refused(
            f"weights/{path.parent.name}/{path.name} is damaged, or from a newer hushql.",
            "The owner can upgrade hushql, or fit the weights again.",
        ) from None


@lru_cache(maxsize=512)
def _parsed(kind: type[BaseModel], path: Path, _changed: int) -> BaseModel:
    return kind.model_validate_json(path.read_bytes())
