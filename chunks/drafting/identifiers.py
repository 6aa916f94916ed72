"""Which columns could identify a person. It errs toward leaving a column out: the owner can put it back."""

import re

from chunks.store.duck import Connection, one_row

_PERSONAL = (
    r"(^name$|\b(first|last|full|given|family|middle|maiden|nick|user|customer|patient|member|client|contact|"
    r"employee|person) ?name|surname|\be ?mail|phone|\b(mobile|fax|tel|ssn|iban|ip|dob|lat|lon|lng|imei)\b|"
    r"address|street|\bzip|post(al)? ?code|passport|licen[cs]e|birth ?(date|day|dt)|date of birth|latitude|"
    r"longitude|password|social security|(card|account) (no|num))"
)
_MEASURED = r"\b(count|total|minutes|calls|opens|clicks|charges?|sent|service|type|usage)\b"
_KEY = r"\b(id|key|no|nr|num|number|code|cd|uuid|guid)$|^id\b|[a-z]{3}key$|^.id$"
_CONTACT = r".+@.+\..+|\+?[0-9]{0,3}[-. ]?\(?[0-9]{3}\)?[-. ][0-9]{3,4}[-. ][0-9]{4}|(\d{1,3}\.){3}\d{1,3}"
_FEW_VALUES = 3
"""A column with no more is a flag, whatever it is called: PhoneService, has_email."""


def words_of(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower().strip()


def is_key_name(name: str) -> bool:
    """Whether the name is that of an id or a code, which is never summed and never shown."""
    return bool(re.search(_KEY, words_of(name)))


def is_personal_name(name: str, distinct: int) -> bool:
    words = words_of(name)
    return distinct > _FEW_VALUES and bool(re.search(_PERSONAL, words)) and not re.search(_MEASURED, words)


def holds_contacts(db: Connection, cells: str) -> bool:
    """Whether the texts `c0` are e-mail addresses, phone numbers or IP addresses."""
    matches = f"regexp_full_match(c0, '{_CONTACT}')::INTEGER"
    (share,) = one_row(db, f"SELECT avg({matches}) FROM (FROM {cells} LIMIT 1000)")
    return bool(share and share > 0.2)
