"""The server's side of SCRAM-SHA-256 (RFC 5802 and 7677), with channel binding (RFC 5929).

The token never crosses the network, and the verifier in the ledger is not enough to log in with.
The scramp package can't serve here: it refuses the empty user name that libpq sends.
"""

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from gateway.doors.postgres.errors import malformed

_PLAIN, _BOUND = "SCRAM-SHA-256", "SCRAM-SHA-256-PLUS"
_BINDING_HEADER = b"p=tls-server-end-point,,"
_FIRST = re.compile(rb"([ny],,|%b)(n=[^,]*,r=([!-+\--~]+)(?:,.*)?)" % _BINDING_HEADER)
_FINAL = re.compile(rb"(c=([^,]+),r=([^,]+)(?:,.*)?),p=([A-Za-z0-9+/]{43}=)")


def certificate_digest(path: Path) -> bytes | None:
    """What binds a login to this TLS server. Ed25519 certificates name no hash, and so have none."""
    certificate = x509.load_pem_x509_certificates(path.read_bytes())[0]
    algorithm = certificate.signature_hash_algorithm
    if isinstance(algorithm, hashes.MD5 | hashes.SHA1):
        algorithm = hashes.SHA256()
    return certificate.fingerprint(algorithm) if algorithm else None


def decoy_secret(key: bytes) -> bytes:
    """The secret behind decoy salts. It outlasts restarts, or a changed salt would give a decoy away."""
    return hmac.digest(key, b"hushql SCRAM decoy salts", "sha256")


def decoy_verifier(name: str, secret: bytes) -> str:
    """For a name with no active token, so that the exchange looks the same and fails only at its end."""
    salt = b64encode(hmac.digest(secret, name.encode(), "sha256")[:16]).decode()
    key = b64encode(secrets.token_bytes(32)).decode()
    return f"{_PLAIN}$4096:{salt}${key}:{key}"


class Exchange:
    def __init__(self, verifier: str, binding: bytes | None) -> None:
        _, self._iterations, self._salt, stored_key, server_key = re.split(rb"[$:]", verifier.encode())
        self._stored_key, self._server_key = b64decode(stored_key), b64decode(server_key)
        self._binding = binding or b""
        self.mechanisms = (_BOUND, _PLAIN) if binding else (_PLAIN,)
        self._channel = self._nonce = self._transcript = b""

    def challenge(self, mechanism: str, client_first: bytes) -> bytes:
        first = _FIRST.fullmatch(client_first)
        if not first or mechanism not in self.mechanisms:
            raise malformed("it does not start a SCRAM exchange")
        header, bare, client_nonce = first.groups()
        bound = mechanism == _BOUND
        # "y" means that the client saw no offer of binding: if we made one, somebody removed it.
        if bound != (header == _BINDING_HEADER) or (header == b"y,," and self._binding):
            raise malformed("the SCRAM channel binding does not match the offer")
        self._channel = b64encode(header + (self._binding if bound else b""))
        self._nonce = client_nonce + b64encode(secrets.token_bytes(18))
        server_first = b"r=%b,s=%b,i=%b" % (self._nonce, self._salt, self._iterations)
        self._transcript = bare + b"," + server_first
        return server_first

    def verify(self, client_final: bytes) -> bytes | None:
        """Our own proof, if the client's holds."""
        final = _FINAL.fullmatch(client_final)
        if not final:
            raise malformed("it does not finish a SCRAM exchange")
        unproven, channel, nonce, proof = final.groups()
        transcript = self._transcript + b"," + unproven
        signature = hmac.digest(self._stored_key, transcript, "sha256")
        client_key = bytes(a ^ b for a, b in zip(b64decode(proof), signature, strict=True))
        proven = hmac.compare_digest(hashlib.sha256(client_key).digest(), self._stored_key)
        if not proven or channel != self._channel or nonce != self._nonce:
            return None
        return b"v=" + b64encode(hmac.digest(self._server_key, transcript, "sha256"))
