"""Model files: read one, and predict from it without a server. docs/analysts/models.md describes them."""

import os
from typing import TYPE_CHECKING

from hushql.extras import optional_imports

if TYPE_CHECKING:
    from hushql.models.model import Model


def load_model(path: str | os.PathLike[str]) -> "Model":
    """Read and check a file that `hushql model fit` wrote."""
    with optional_imports("load_model()", "models"):
        from hushql.models.model import Model
    return Model.load(path)
