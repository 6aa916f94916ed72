from datetime import date

import pytest

from tests.support.finishes import differences, finishing_query, make_finishing


@pytest.mark.parametrize(("sealed_before", "seeds"), [(None, range(15)), (date(2024, 3, 1), range(15, 30))])
def test_ranks_windows_and_subtotals_are_plain_sqls(tmp_path, sealed_before, seeds):
    data, db = make_finishing(tmp_path, sealed_before)
    with data:
        for finish in map(finishing_query, seeds):
            assert not differences(finish, data.ask(finish.sql), db), finish.sql
