"""Analysts' tokens. One holds 256 random bits, so a fast hash of it can't be searched."""

import base64
import hashlib
import hmac
import secrets

_SCRAM_ITERATIONS = 4096


def new_token() -> str:
    return "hq_" + secrets.token_urlsafe(32)


def token_hash(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


def scram_verifier(token: str) -> str:
    """What checks the token as a SCRAM-SHA-256 password (RFC 7677), in PostgreSQL's notation."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", token.encode(), salt, _SCRAM_ITERATIONS)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    return f"SCRAM-SHA-256${_SCRAM_ITERATIONS}:{_base64(salt)}${_base64(stored_key)}:{_base64(server_key)}"


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
