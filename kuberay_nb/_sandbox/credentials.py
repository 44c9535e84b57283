"""Certificates, tokens and kubeconfigs, made afresh at each start."""

from __future__ import annotations

import base64
import datetime
import ipaddress
import json
import os
import secrets
import ssl
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from kuberay_nb._sandbox.network import LOOPBACK

USER = "sandbox-user"
STAND_INS = "sandbox-stand-ins"
SCHEDULER = "system:kube-scheduler"
CONTROLLERS = "system:kube-controller-manager"

_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "kuberay-nb sandbox")])


class Credentials:
    """Writes into `folder`: `ca.crt`, `tokens.csv`, `accounts.key`, and two certificates with keys.

    Every listener presents `server`; the API server presents `client` to the stand-ins.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._authority = self._sign_authority()
        self.tokens = {
            user: secrets.token_hex(32) for user in (USER, STAND_INS, SCHEDULER, CONTROLLERS)
        }
        rows = [f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items()]
        _write_private(folder / "tokens.csv", "".join(rows).encode())
        _write_private(folder / "ca.crt", self._authority)
        self._write_key("accounts")
        self._issue("server", ExtendedKeyUsageOID.SERVER_AUTH)
        self._issue("client", ExtendedKeyUsageOID.CLIENT_AUTH)

    @property
    def ca_bundle(self) -> str:
        return base64.b64encode(self._authority).decode()

    def client_tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self._authority.decode())

    def server_tls(self) -> ssl.SSLContext:
        """For a listener that only the API server may call."""
        context = ssl.create_default_context(
            ssl.Purpose.CLIENT_AUTH, cadata=self._authority.decode()
        )
        context.load_cert_chain(self._folder / "server.crt", self._folder / "server.key")
        context.verify_mode = ssl.CERT_REQUIRED
        return context

    def write_kubeconfig(self, path: Path, *, server: str, user: str) -> None:
        cluster = {"server": server, "certificate-authority-data": self.ca_bundle}
        context = {"cluster": "sandbox", "user": user, "namespace": "default"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "contexts": [{"name": "sandbox", "context": context}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
        }
        _write_private(path, yaml.safe_dump(config).encode())

    def write_webhook_kubeconfig(self, path: Path) -> None:
        """Write the kubeconfig that gives the API server its certificate for calling webhooks."""
        user = {
            "client-certificate": str(self._folder / "client.crt"),
            "client-key": str(self._folder / "client.key"),
        }
        config = {"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]}
        _write_private(path, json.dumps(config).encode())

    def _write_key(self, name: str) -> ec.EllipticCurvePublicKey:
        key = ec.generate_private_key(ec.SECP256R1())
        pem = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        _write_private(self._folder / f"{name}.key", pem)
        return key.public_key()

    def _sign_authority(self) -> bytes:
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        is_authority = x509.BasicConstraints(ca=True, path_length=0)
        return self._sign(_AUTHORITY, self._key.public_key(), is_authority, usage)

    def _issue(self, name: str, purpose: x509.ObjectIdentifier) -> None:
        certificate = self._sign(
            x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"sandbox-{name}")]),
            self._write_key(name),
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]),
            x509.ExtendedKeyUsage([purpose]),
        )
        _write_private(self._folder / f"{name}.crt", certificate)

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder(
            issuer_name=_AUTHORITY,
            subject_name=subject,
            public_key=key,
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=365),
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical=critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _write_private(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
