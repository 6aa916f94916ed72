"""Model files: read one, and predict from it without a server. docs/models.md describes them."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hushql.models.model import Model


def load_model(path: str | os.PathLike[str]) -> "Model":
    """Read and check a file that `hushql model fit` wrote."""
    from hushql.models.model import Model  # Here, so that `import hushql` waits for no numpy or DuckDB.

    return Model.load(path)
