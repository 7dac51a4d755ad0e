"""The container's own certificate. It is made once and kept in the store, so all nodes share it."""

import asyncio
import ssl
from datetime import UTC, datetime
from hashlib import sha256

from ..store import tokens
from .store_driver import StoreDriver


async def own_certificate(store: StoreDriver) -> str:
    """The certificate and then its key, as PEM."""
    if pem := await store.read(tokens.certificate):
        return pem
    made = await asyncio.to_thread(_make)
    return await store.write_synced(lambda tx: tokens.keep_first_certificate(tx, made), is_repeatable=True)


def fingerprint(pem: str) -> str:
    return sha256(ssl.PEM_cert_to_DER_cert("".join(pem.partition(ssl.PEM_FOOTER)[:2]))).hexdigest()


def _make() -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=tasklet-container")
    builder = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(2000, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))  # Clients know it by its fingerprint alone.
    )
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (certificate + private).decode()
