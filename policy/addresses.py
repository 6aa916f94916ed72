"""The URLs of databases and buckets. Passwords go into `Address.secrets`, which is never shown."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from policy.errors import BadInput

DATABASES = {"postgresql": "postgresql", "postgres": "postgresql", "sqlite": "sqlite", "duckdb": "duckdb"}
STORES = ("s3", "gs", "gcs", "az", "abfs", "abfss")
_URL = re.compile(r"(?s)\s*([A-Za-z][\w.:-]*)(?:\+\w+)?://(.*)")
_LOGIN = re.compile(r"(?s)([^:]*):(.*)@([^@]*)")
_MAYBE_PASSWORD = re.compile(r"""(?i):(?!//[^\s:]*@|")\S+(?=@)|(?<=password=)\S+""")
_SECRET_OPTION = re.compile(r"(?i)password|secret|_key$")


@dataclass(frozen=True)
class Address:
    scheme: str
    place: str
    """What follows the two slashes, without secrets or the table."""
    table: str = ""
    """Empty for a bucket."""
    secrets: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}{'#' * bool(self.table)}{self.table}"


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def is_database(text: str) -> bool:
    return bool((url := _URL.match(text)) and url[1].lower() in DATABASES)


def without_passwords(text: str) -> str:
    """For text that may quote a URL too misspelled to parse, such as postgresql:/user:password@host."""
    return _MAYBE_PASSWORD.sub(lambda found: ":" * found[0].startswith(":") + "***", text)


def parse_address(text: str) -> Address | None:
    """None for a path. No error quotes the text."""
    if not (url := _URL.fullmatch(text)):
        return None
    scheme, rest = url[1].lower(), url[2]
    if scheme in STORES:
        if re.search(r"^[^/]*:|\?.*=", rest) or not rest.partition("/")[0]:
            raise BadInput(
                f"A bucket is written as {scheme}://BUCKET/PATH, without credentials or options.",
                "Give those in the environment, or in the provider's usual files.",
            )
        return Address(scheme, rest)
    if scheme not in DATABASES:
        known = ", ".join(f"{each}://" for each in (*dict.fromkeys(DATABASES.values()), *STORES))
        raise BadInput(f"hushql does not read {scheme}:// by itself.", f"It reads files, and {known}.")
    scheme, (place, mark, table) = DATABASES[scheme], rest.rpartition("#")
    example = "postgresql://host/db#orders" if scheme == "postgresql" else f"{scheme}:///shop.db#orders"
    if not (mark and table) or re.search("[@&]", table):
        raise BadInput(f"The {scheme}:// URL names no table.", f"Write it as in '{example}'.")
    if scheme == "postgresql":
        return Address(scheme, *_without_secrets(place, table))
    if not re.match("/.", place):
        raise BadInput(f"A {scheme}:// URL has three slashes before its path.", f"Write '{example}'.")
    return Address(scheme, place, table)


def _without_secrets(place: str, table: str) -> tuple[str, str, tuple[tuple[str, str], ...]]:
    secrets = {}
    if re.search("(?s)[/?].*@", place):  # A guess could take a part of the password for the host.
        raise BadInput(
            "The postgresql:// URL has an @ after a / or a ?, so its host is unclear.",
            "Put the password in PGPASSWORD, or write / as %2F, ? as %3F and @ as %40.",
        )
    if login := _LOGIN.fullmatch(place):
        place, secrets["password"] = f"{login[1]}@{login[3]}", unquote(login[2])
    place, _, query = place.partition("?")
    options = []
    for option in filter(None, re.split(r"&(?=\w+=)", query)):
        key, _, value = map(unquote, option.partition("="))
        if _SECRET_OPTION.search(key):
            secrets[key] = value
        else:
            options.append(option)
    return f"{place}{'?' * bool(options)}{'&'.join(options)}", table, tuple(secrets.items())
