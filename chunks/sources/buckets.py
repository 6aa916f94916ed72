"""Files in an object store. They are read from copies in a scratch folder, like any packed file."""

import glob
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from chunks.reading.limits import MAX_FILES
from chunks.sources.drivers import missing_driver, unreadable
from policy.addresses import Address
from policy.errors import BadInput, HushqlError, Unavailable

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}
_HINT = "Check the URL, and the endpoint and the credentials in the environment or the provider's files."


class Mirror:
    """Copies keep their keys as paths, so folders such as year=2024 mean what they do on a disk."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._urls: dict[str, str] = {}

    def copy(self, address: Address) -> str:
        """Downloads an object, a folder or a glob, and returns the local pattern that names the same."""
        root = self._scratch.absolute() / f"bucket-{secrets.token_hex(8)}"
        try:
            import fsspec

            store = fsspec.filesystem(address.scheme, skip_instance_cache=True)
        except ImportError:
            raise missing_driver(address, _EXTRAS.get(address.scheme, "azure")) from None
        try:
            place = re.sub(r"(?i)(?<=\.zip)/.+", "", address.place)  # A file in an archive comes with it.
            is_glob = glob.has_magic(place) and not store.exists(place)
            matches = store.glob(place) if is_glob else [place]
            sizes = {key: size for match in matches for key, size in _objects(store, match)}
            _check_keys(address, list(sizes))
            for key, size in sizes.items():
                (root / key).parent.mkdir(parents=True, exist_ok=True)
                store.get_file(key, str(root / key))
                if (root / key).stat().st_size != size:
                    raise OSError(f"{key} changed while it was read")
        except HushqlError:
            raise
        except Exception as error:  # Each store's library has errors of its own.
            raise unreadable(address, error, _HINT, Unavailable) from None
        self._urls[f"{root}/"] = f"{address.scheme}://"
        return f"{glob.escape(str(root)) if is_glob else root}/{address.place}"

    def as_urls(self, text: str) -> str:
        """The text with each copy's path turned back into its URL."""
        for root, scheme in self._urls.items():
            text = text.replace(root, scheme)
        return text

    @contextmanager
    def naming_urls(self, *lines: list[str]) -> Iterator[None]:
        """Applies `as_urls` to an error, or at the end to the lines."""
        try:
            yield
            for each in lines:
                each[:] = map(self.as_urls, each)
        except HushqlError as error:
            error.message, error.hint = self.as_urls(error.message), self.as_urls(error.hint)
            raise


def _objects(store: Any, place: str) -> Iterator[tuple[str, int]]:
    """Their keys and sizes. One object needs no right to list the bucket."""
    found = [store.info(place)] if store.isfile(place) else store.find(place, detail=True).values()
    return (
        (each["name"], each["size"]) for each in found if each["type"] == "file" and each["name"][-1] != "/"
    )


def _check_keys(address: Address, keys: list[str]) -> None:
    if not keys:
        raise BadInput(f"{address} matches no object.", "Give an object, a folder or a glob in the bucket.")
    if len(keys) > MAX_FILES:
        raise BadInput(f"{address} names more files than the limit of {MAX_FILES:,}", "Name fewer at once.")
    for key in keys:
        if key.startswith("/") or ".." in key.split("/"):  # Its copy would land outside the scratch folder.
            raise BadInput(f"{address} holds an object named {key!r}.", "Rename it, or name the others.")
