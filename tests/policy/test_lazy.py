import weakref

import numpy as np
import pyarrow as pa

from policy.lazy import once_for_each


def test_a_value_is_worked_out_once_and_goes_with_its_source():
    values = once_for_each(lambda table: np.array(table["n"].to_pylist()))
    for n in range(50):  # A new table often has the address of the last.
        table = pa.table({"n": [n]})
        kept = weakref.ref(values(table))
        assert values(table) is kept() and kept() == [n]
        del table
        assert kept() is None
