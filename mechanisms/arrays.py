"""Names for the array types that mechanisms take and return."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
BigInts = NDArray[Any]  # int64, or Python ints where 64 bits may be too few
