"""What one owner contributes, and whether a query succeeds, must not depend on anybody else's rows."""

from tests.support.queries import SHARP


def test_a_quoted_divisor_cannot_overflow_on_one_persons_row(open_shop):
    lowest = "CAST(CASE WHEN pid = 7 THEN '-9223372036854775808' ELSE '0' END AS BIGINT)"
    assert open_shop.rows(f"SELECT COUNT(*) FROM people WHERE {lowest} // '-1' > 0", epsilon=SHARP) == [[1]]
