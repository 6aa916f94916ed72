"""The public half of a query. It runs before the charge, so whatever fails here costs nothing."""

import math
import threading
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from chunks.engine import Engine, Session
from chunks.home import Snapshot
from gateway.release.fan_out import check_fan_out, public_count
from gateway.release.tables import empty_release
from policy.errors import TooLarge
from rewriter.plan import Domain, Plan, Release

MAX_KEYS = 200_000
_PLANS_KEPT = 64
_COUNTS_KEPT = 256


@dataclass(frozen=True)
class PreparedRelease:
    release: Release
    domain: pa.Table | None = None
    """The public keys, unless they wait for an earlier release."""
    fan_out: int = 1
    """How often public joins may repeat one sealed cell."""
    too_many_keys: bool = False
    """The public keys were too many to list, so the release selects its keys privately."""


class Preparations:
    """Prepares plans, and remembers the latest. All that it keeps is public."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kept: dict[tuple[str, int], tuple[PreparedRelease, ...]] = {}
        self._counts: dict[tuple[str, int], int] = {}
        self._lock = threading.Lock()

    def of(self, plan: Plan, snapshot: Snapshot, timeout: float) -> tuple[PreparedRelease, ...]:
        key = (plan.text, snapshot.facts.version)
        with self._lock:
            prepared = self._kept.get(key)
        if prepared is None:
            with self._engine.session(snapshot, timeout) as session:
                prepared = _prepare(plan, session)
                self._check_fan_out(prepared, session, snapshot)
            with self._lock:
                self._kept[key] = prepared
                if len(self._kept) > _PLANS_KEPT:
                    del self._kept[next(iter(self._kept))]
        return prepared

    def _check_fan_out(
        self, prepared: tuple[PreparedRelease, ...], session: Session, snapshot: Snapshot
    ) -> None:
        count, limit = (
            partial(self._count, session, snapshot.facts.version),
            snapshot.facts.policy.limits.fan_out,
        )
        for each in prepared:
            check_fan_out(each.release.work, count, limit)
            check_fan_out(each.fan_out, count, limit)

    def _count(self, session: Session, version: int, sql: str) -> int:
        """Many queries join a public table on the same key. Releases are all empty at this point."""
        if (count := self._counts.get((sql, version))) is None:
            if len(self._counts) >= _COUNTS_KEPT:
                self._counts.clear()
            count = self._counts[sql, version] = public_count(session, sql)
        return count


def list_keys(session: Session, domain: Domain) -> pa.Table | None:
    """The domain's rows, or None if they are too many."""
    keys = session.public_rows(f"SELECT * FROM ({domain.sql}) LIMIT {MAX_KEYS + 1}", MAX_KEYS + 1)
    return keys if keys.num_rows <= MAX_KEYS else None


def too_many_keys() -> TooLarge:
    return TooLarge(
        f"The query has more than {MAX_KEYS:,} public groups.",
        "Group by fewer or coarser keys, or narrow them with a filter.",
    )


def _prepare(plan: Plan, session: Session) -> tuple[PreparedRelease, ...]:
    prepared = []
    for release in plan.releases:
        prepared.append(_prepare_release(release, session))
        session.publish(release.name, empty_release(release))
    _check_binds(session, plan.finish_sql)
    return tuple(prepared)


def _prepare_release(release: Release, session: Session) -> PreparedRelease:
    factors = release.sealed.fan_out_sql if release.sealed else ()
    fan_out = math.prod(public_count(session, sql) for sql in factors)
    if release.domain is None:
        return PreparedRelease(release, None, fan_out)
    if release.domain.after_release:
        _check_binds(session, release.domain.sql)
        return PreparedRelease(release, None, fan_out)
    keys = list_keys(session, release.domain)
    if keys is None:
        return PreparedRelease(replace(release, domain=None), None, fan_out, too_many_keys=True)
    return PreparedRelease(release, keys, fan_out)


def _check_binds(session: Session, sql: str) -> None:
    session.public_rows(f"SELECT * FROM ({sql}) LIMIT 0", 1)
