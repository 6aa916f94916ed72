import pyarrow as pa
import pytest

from chunks.bounding.slicing import whole_subjects


def cut(*batches):
    found = whole_subjects([pa.record_batch({"subject": each}) for each in batches], "subject")
    return [table["subject"].to_pylist() for table in found]


def test_no_subject_lies_in_two_slices():
    assert cut([1, 2], [2, 3]) == [[1], [2, 2], [3]]
    for unsorted in (([1, 2], [1, 3]), ([2, 1],)):
        with pytest.raises(ValueError, match="not sorted"):
            cut(*unsorted)
