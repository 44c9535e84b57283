"""A cluster's own authority is trusted as kubectl trusts it. Python 3.13 is stricter."""

import contextlib
import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import kuberay_nb as kn
from kuberay_nb._kube.auth import find_target
from kuberay_nb._kube.client import Client
from tests.support.fake_api import fake_api, write_kubeconfig

PEM = serialization.Encoding.PEM


def signed(name, key, signer, extension):
    """With no key identifiers, as older clusters have them."""
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    issuer, subject = (
        x509.Name.from_rfc4514_string(f"CN={common_name}") for common_name in ("ca", name)
    )
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
    return builder.add_extension(extension, True).sign(signer, hashes.SHA256()).public_bytes(PEM)


def get(folder, *, address="127.0.0.1", is_signed=True):
    trusted, own, other = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    authority, server = folder / "ca.crt", folder / "server.pem"
    authority.write_bytes(signed("ca", trusted, trusted, x509.BasicConstraints(True, None)))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    key = own.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    server.write_bytes(key + signed("server", own, trusted if is_signed else other, names))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server)
    with fake_api(lambda request: (200, {"a": 1}), tls=tls) as url:
        cluster = {"server": url, "certificate-authority": str(authority)}
        config = write_kubeconfig(folder / "config", cluster, {})
        with contextlib.closing(Client(find_target(kubeconfig=config))) as client:
            return client.get("/")


def test_an_older_clusters_certificates_are_accepted(tmp_path):
    assert get(tmp_path) == {"a": 1}


@pytest.mark.parametrize("fault", [{"address": "127.0.0.2"}, {"is_signed": False}], ids=str)
def test_another_name_or_signer_is_still_refused(tmp_path, fault):
    with pytest.raises(kn.Unreachable, match="certificate"):
        get(tmp_path, **fault)
