"""What a column's name suggests. It errs toward leaving a column out: the owner can put it back."""

import re

from chunks.store.duck import Connection, one_row

_PERSONAL = (
    r"(^name$|\b(first|last|full|given|family|middle|maiden|nick|user|customer|patient|member|client|contact|"
    r"employee|person) ?name|surname|\be ?mail|phone|\b(mobile|fax|tel|ssn|iban|dob|lat|lon|lng|imei)\b|"
    r"address|street|\bzip|post(al)? ?code|passport|licen[cs]e|birth ?(date|day|dt)|date of birth|latitude|"
    r"longitude|password|social security|(card|account) (no|num))"
)
_STAFF = (
    r"\b(npi|phys[a-z]*n|doctor|dr|gp|nurse|surgeon|clinician|prescriber|therapist|teacher|agent|clerk|"
    r"cashier|employee|staff|driver|courier|operator|salesperson|rep|manager|advis[eo]r|author|assignee)\b|"
    r"[a-z]ed by$"
)
_BIRTH = r"birth|\b(dob|born)\b"
_MEASURED = (
    r"\b(count|total|minutes|calls|opens|clicks|charges?|sent|service|type|usage|visits|fee|cost|pay)\b"
)
_CODE = r"\b(code|cd|icd\d*|dx|diag[a-z]*|dgns|drg|cpt|hcpcs|atc|sku|mcc)( \d+)?$"
_ID = r"\b(id|key|no|nr|num|number|uuid|guid)$|^id\b|[a-z]{3}key$|^.id$"
_MONEY = (
    r"amount|price|cost|charge|pay|paid|revenue|sales|spen[dt]|total|value|balance|income|salary|wage|reimb|"
    r"dollar|profit|discount|refund|commission|bonus|\b(amt?|pmt|fees?|tax|tip|net|gross|sum|eur|usd|gbp)\b|pymt|acctbal"
)
_COUNTED = (
    r"\b(count|cnt|number|num|n|qty|quantity|units|items|calls|visits|messages|age|tenure|length|duration|size|"
    r"years?|mo(nth|n)?s|weeks|days?|hours?|score|rating|stars|children)\b"
)
_CONTACT = r".+@.+\..+|\+?[0-9]{0,3}[-. ]?\(?[0-9]{3}\)?[-. ][0-9]{3,4}[-. ][0-9]{4}|(\d{1,3}\.){3}\d{1,3}"
_FEW_VALUES = 3
"""A column with no more is a flag, whatever it is called: PhoneService, has_email."""


def words_of(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower().strip()


def is_key_name(name: str) -> bool:
    """Whether the name is that of an id or a code, which is never summed and never shown."""
    return is_code_name(name) or bool(re.search(_ID, words_of(name)))


def is_code_name(name: str) -> bool:
    return bool(re.search(_CODE, words_of(name)))


def is_birth_name(name: str) -> bool:
    return bool(re.search(_BIRTH, words_of(name)))


def is_count_name(name: str) -> bool:
    return bool(re.search(_COUNTED, words_of(name)))


def is_money_name(name: str) -> bool:
    return bool(re.search(_MONEY, words_of(name))) and not is_count_name(name)


def ends_as_money(name: str) -> bool:
    """The last word says what a column holds: `driver_tip` is an amount, and `sales_agent` is not."""
    return is_money_name(words_of(name).rpartition(" ")[2])


def is_personal_name(name: str, values: int) -> bool:
    """Of the person, or of someone who served them."""
    words = words_of(name)
    personal = re.search(_PERSONAL, words) or (re.search(_STAFF, words) and not is_count_name(name))
    return values > _FEW_VALUES and bool(personal) and not re.search(_MEASURED, words)


def holds_contacts(db: Connection, votes: str) -> bool:
    """Whether the texts `value` are e-mail addresses, phone numbers or IP addresses."""
    matches = f"regexp_full_match(value, '{_CONTACT}')::INTEGER"
    sample = f"FROM {votes} ORDER BY people DESC, hash(value) LIMIT 1000"
    matching, people = one_row(db, f"SELECT sum(people * {matches}), sum(people) FROM ({sample})")
    return bool(people and matching > max(0.2 * people, 1))
