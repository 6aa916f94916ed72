import numpy as np
import pyarrow as pa
import pytest

from chunks.bounding.slicing import shared_out, whole_subjects


def cut(*batches):
    found = whole_subjects([pa.record_batch({"subject": each}) for each in batches], "subject")
    return [table["subject"].to_pylist() for table in found]


def test_no_subject_lies_in_two_slices():
    assert cut([1, 2], [2, 3]) == [[1], [2, 2], [3]]
    for unsorted in (([1, 2], [1, 3]), ([2, 1],)):
        with pytest.raises(ValueError, match="not sorted"):
            cut(*unsorted)


@pytest.mark.parametrize("bits", [1, 3])
def test_rows_in_long_runs_or_none_go_to_their_subject_s_share(bits):
    rng = np.random.default_rng(1)
    ids = np.append(rng.integers(-(2**63), 2**63, 60), [0, -1, -(2**63), 2**63 - 1])
    subjects = np.concatenate([np.repeat(ids, rng.choice([1, 30, 5000], len(ids))), rng.choice(ids, 9000)])
    table = pa.table({"subject": subjects, "row": np.arange(len(subjects))})
    shares = shared_out(pa.concat_tables([table[:0], table[:7001], table[7001:]]), "subject", bits)
    assert pa.concat_tables(shares).sort_by("row") == table
    for number, share in enumerate(shares):
        assert {each % 2**64 >> (64 - bits) for each in share["subject"].to_pylist()} == {number}
