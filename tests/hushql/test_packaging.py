"""The `hushql-client` distribution. scripts/check-packaging builds and installs it."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hushql

ROOT = Path(__file__).parents[2]
FULL, CLIENT = (
    tomllib.loads((folder / "pyproject.toml").read_text())["project"] for folder in (ROOT, ROOT / "client")
)
EXTRAS = CLIENT["optional-dependencies"]
PAID = "dict.fromkeys(['cost', 'remaining', 'mechanism', 'cached', 'notes'])"
ANSWER = f"hushql.Answer({PAID} | dict(columns=[], rows=[], intervals=[]))"

ONLY_THESE = """
import sys

class Hide:
    def find_spec(name, path, target=None):
        if path is None and name not in {*sys.stdlib_module_names, "hushql"}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Hide)
import hushql
try:
    exec(sys.argv[1])
except hushql.InterfaceError as error:
    print(error)
"""


def test_the_client_keeps_in_step_with_the_full_distribution():
    assert CLIENT["version"] == FULL["version"] == hushql.__version__
    for field in ("requires-python", "entry-points"):
        assert CLIENT[field] == FULL[field]
    assert {*CLIENT["dependencies"], *EXTRAS["models"], *EXTRAS["device"]} <= set(FULL["dependencies"])
    for extra in ("plot", "sqlalchemy"):
        assert EXTRAS[extra] == FULL["optional-dependencies"][extra]


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("hushql.load_model('model.json')", "`models` extra"),
        (f"hushql.models.replies.Fit({PAID}).model", "`models` extra"),
        ("import hushql.device", "`device` extra"),
        ("import hushql.sqlalchemy_dialect", "`sqlalchemy` extra"),
        (f"{ANSWER}.plot()", "`plot` extra"),
        (f"{ANSWER}.to_arrow()", "`pip install pyarrow`"),
    ],
)
def test_a_feature_names_what_it_lacks(code, hint):
    assert hint in subprocess.check_output([sys.executable, "-c", ONLY_THESE, code], text=True, cwd=ROOT)
