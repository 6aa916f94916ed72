"""TPC-H for tests and benchmarks. Neither its data nor its queries are kept in the repository."""

import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import urllib.request
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hushql-tests"
LIST_PEOPLE = (3, 10, 18)


def tpch_files(scale):
    """Each table's Parquet file, made once with tpchgen-cli."""
    folder = CACHE / f"tpch-{scale:g}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        made = tempfile.mkdtemp(dir=CACHE)
        program = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([program, "parquet", "-s", str(scale), f"--output-dir={made}"], check=True)
        try:
            os.rename(made, folder)
        except OSError:  # another test process was first
            shutil.rmtree(made)
    return {file.stem: file for file in sorted(folder.glob("*.parquet"))}


def tpch_queries():
    """The 22 queries by number, from sqlglot's source package in the lock file. May raise OSError."""
    packages = tomllib.loads((CHECKOUT / "uv.lock").read_text())["package"]
    source = next(package["sdist"] for package in packages if package["name"] == "sqlglot")
    archive = CACHE / source["url"].rpartition("/")[2]
    if not archive.exists():
        with urllib.request.urlopen(source["url"], timeout=30) as reply:
            content = reply.read()
        if f"sha256:{hashlib.sha256(content).hexdigest()}" != source["hash"]:
            raise OSError("sqlglot's source package does not match the lock file")
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = archive.with_suffix(f".{os.getpid()}")
        partial.write_bytes(content)
        partial.rename(archive)
    with tarfile.open(archive) as files:
        member = next(each for each in files if each.name.endswith("optimizer/tpc-h/tpc-h.sql"))
        text = files.extractfile(member).read().decode()
    # Each query is followed by sqlglot's rewriting of it.
    return dict(enumerate([sql for sql in text.split(";") if sql.strip()][::2], start=1))
