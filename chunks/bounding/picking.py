"""Which groups a subject keeps, when they have more than a limit allows.

Privacy needs only that the order reads nothing of other people: it is a keyed hash of the subject and of the
key's values, never of a group's number. The key keeps the choice unrelated to the values, for accuracy.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mechanisms.arrays import Ints
from sketches.hashing import hash_values


@dataclass(frozen=True)
class Picker:
    keys: pa.Table
    secret: bytes

    def ranks(self, subject: Ints, group: Ints) -> Ints:
        """A sort key for each pair of subject and group. `subject` holds ids, not dense numbers."""
        # Only the keys that are asked for, or one subject could decide whether everybody's are hashed.
        asked = np.zeros(len(self.keys) + 1, np.bool_)  # one more, for the pooled group or the only one
        asked[group] = True
        used, hashes = np.flatnonzero(asked[:-1]), np.zeros(len(asked), np.uint64)
        for column in self.keys.columns:
            text = column.take(used).cast(pa.string()).fill_null("\0")
            hashes[used] = self._hashed((hashes[used] ^ hash_values(text, self.secret)).view(np.int64))
        return self._hashed(subject ^ hashes.view(np.int64)[group]).view(np.int64)

    def _hashed(self, numbers: Ints) -> NDArray[np.uint64]:
        return hash_values(pa.array(numbers), self.secret)
