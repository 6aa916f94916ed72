"""A password is not repeated or stored, even where its URL is not taken for one."""

import pytest

from tests.support.sourced import fails, new_home, policy


@pytest.mark.thorough
@pytest.mark.parametrize(
    "url",
    [
        "postgresql:/ann:S3cret@db.invalid/shop#orders",
        "postgresql//ann:S3cret@db.invalid/shop#orders",
        "postgres:ann:x@S3cret@db.invalid",
        "ann:S3cret=1@db.invalid/shop",
        "postgresql:/db.invalid/shop?password=S3cret#orders",
    ],
)
def test_no_message_or_policy_holds_the_password(tmp_path, url):
    home = new_home(tmp_path, policy())
    (tmp_path / "other.yaml").write_text(policy(url))
    for command in (
        ("ingest", home, url),
        ("ingest", home, f"orders={url}"),
        ("ingest", url.replace(":/", "://"), home),
        ("status", home, url),
        ("init", tmp_path / "other", "--policy", tmp_path / "other.yaml"),
    ):
        assert "S3cret" not in fails(*command)
    assert not any(b"S3cret" in file.read_bytes() for file in home.rglob("*") if file.is_file())
