"""The certificates of a link. Each side has a CA of its own, whose key signs once and is thrown away."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Credentials(NamedTuple):
    ca: str
    certificate: str
    key: str


def issue(host: str, dialled_as: str | None = None) -> Credentials:
    """Make a new CA, and a certificate that it signs.

    For the side that listens, `dialled_as` is the name or address that the other side dials. The side that dials
    gives none.
    """
    ca_key = ec.generate_private_key(ec.SECP256R1())
    ca_name = _name(f"natsbus link {secrets.token_hex(8)}")
    ca = _draft(ca_name, ca_name, ca_key)
    ca = ca.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)

    key = ec.generate_private_key(ec.SECP256R1())
    purpose = ExtendedKeyUsageOID.SERVER_AUTH if dialled_as else ExtendedKeyUsageOID.CLIENT_AUTH
    own = _draft(_name(host), ca_name, key)
    own = own.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    if dialled_as:
        own = own.add_extension(x509.SubjectAlternativeName([_machine(dialled_as)]), critical=False)

    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return Credentials(ca=_signed(ca, ca_key), certificate=_signed(own, ca_key), key=key_pem)


def _signed(draft: x509.CertificateBuilder, ca_key: ec.EllipticCurvePrivateKey) -> str:
    certificate = draft.sign(ca_key, hashes.SHA256())
    return certificate.public_bytes(Encoding.PEM).decode()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _machine(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text.lower())


def _draft(subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC).replace(tzinfo=None)
    year = timedelta(days=365)
    # It is valid long before and long after, so that neither a wrong clock nor a date ends a link.
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - year,
        not_valid_after=now + 50 * year,
    )
