"""Print uv.lock as pip constraints, so that pip alone can install the locked versions.

With --dev, print the names of the development tools instead. Needs only the standard library.
"""

import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def read(name: str) -> dict:
    return tomllib.loads((ROOT / name).read_text(encoding="utf-8"))


def pins() -> list[str]:
    lines = []
    for package in read("uv.lock")["package"]:
        if "registry" in package["source"]:
            # A package that is locked in several versions says where each one applies.
            markers = " or ".join(f"({marker})" for marker in package.get("resolution-markers", []))
            lines.append(f"{package['name']}=={package['version']}" + (f" ; {markers}" if markers else ""))
    return lines


if __name__ == "__main__":
    print("\n".join(read("pyproject.toml")["dependency-groups"]["dev"] if "--dev" in sys.argv else pins()))
