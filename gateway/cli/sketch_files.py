"""Sketches and their keys as files. A failed write leaves what was there before."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from chunks.store.durable import write_file
from gateway.text.tables import tell
from policy.errors import BadInput, HushqlError
from sketches import Sketch, from_bytes, new_key, to_bytes
from sketches.building import MAX_KEY_BYTES
from sketches.envelope import MAX_BYTES
from sketches.joint import MAX_RELATIVE_ERROR, describe_error, predicted_error


def read_sketch(path: Path, parse: Callable[[bytes], Sketch] = from_bytes) -> Sketch:
    data = _read(path, MAX_BYTES, "a sketch")
    try:
        return parse(data)
    except HushqlError as error:
        raise type(error)(f"{path}: {error.message}", error.hint) from None


def read_key(path: Path) -> bytes:
    return _read(path, MAX_KEY_BYTES, "a key")


def write_new_key(path: Path) -> None:
    try:
        write_file(path, new_key(), exist_ok=False)
    except FileExistsError:
        raise BadInput(f"{path} exists, and a key is never replaced.", "Choose another name.") from None


def check_output(out: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuses an output path that would replace anything but an earlier sketch, such as data or a key."""
    if not out.parent.is_dir():
        raise BadInput(f"There is no folder {out.parent}.", "Create it, or choose another --out.")
    if not out.exists():
        return
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise BadInput(f"{out} is also an input.", "Choose another --out.")
    if not out.is_file() or (out.stat().st_size and not _is_sketch(out)):
        raise BadInput(f"{out} exists and is not a sketch.", "Choose another --out, or remove it first.")


def write_output(out: Path, data: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".hushql-") as folder:
            write_file(draft := Path(folder, "sketch"), data, mode=0o666)
            draft.replace(out)
    except OSError as error:
        raise BadInput(f"Can't write {out}: {error.strerror}.", "Choose another --out.") from error


def save_sketch(sketch: Sketch, out: Path) -> None:
    write_output(out, to_bytes(sketch))
    error = predicted_error(sketch.scheme.shape, [sketch.q], sketch.scheme.variant)
    tell(f"Wrote {out}. A large count from it has a standard error of {describe_error(error)}.")
    if error > MAX_RELATIVE_ERROR:
        tell("Warning: that is mostly noise, and too much to combine. Use a larger epsilon or a lower cap.")


def _is_sketch(path: Path) -> bool:
    try:
        read_sketch(path)
    except HushqlError:
        return False
    return True


def _read(path: Path, limit: int, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Can't read {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > limit:
        raise BadInput(f"{path} is too large for {what}: the limit is {limit:,} bytes.", "Check the path.")
    return data
