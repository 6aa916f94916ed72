"""Makes each release's noisy values visible to the rest of its query, and works out what they complete."""

import pyarrow as pa

from chunks.querying.engine import QuerySession
from gateway.answering.results.estimating import estimated, offer_keys
from gateway.answering.results.measured import Measured, show_release
from rewriter.plan import Release

_MOST_KEYS = 200_000


class Showing:
    def __init__(self, session: QuerySession) -> None:
        self._session, self._parts = session, dict[str, Measured]()

    def add(self, release: Release, measured: Measured) -> list[str]:
        """Returns notes."""
        notes = []
        if release.is_part:
            self._parts[release.name] = measured
            offer_keys(self._session, release, measured.keys)
        else:
            notes = show_release(self._session, release, measured)
        for each in release.completes:
            found, its_notes = estimated(self._session, each, self._parts, self._listed(each.release))
            notes += its_notes + self.add(each.release, found)
        return notes

    def _listed(self, release: Release) -> pa.Table | None:
        """Its public keys, unless they are too many. Those of its parts serve then."""
        if not (release.domain and release.domain.sql):
            return None
        keys = self._session.public_rows(f"FROM ({release.domain.sql}) LIMIT {_MOST_KEYS}", _MOST_KEYS)
        return keys if len(keys) < _MOST_KEYS else None
