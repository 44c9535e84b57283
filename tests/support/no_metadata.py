"""Keeps every test from a metadata server, and from the developer's own Google credentials."""

import socket

import pytest


def guarded(resolve, attempts):
    """Python's HTTP clients resolve even a numeric address, so each of them passes here."""

    def getaddrinfo(host, *args, **options):
        if str(host).startswith(("169.254.", "fd20:ce:", "metadata.")) or host == "metadata":
            attempts.append(host)
            raise socket.gaierror(f"Tests may not contact {host}")
        return resolve(host, *args, **options)

    return getaddrinfo


@pytest.fixture(scope="session", autouse=True)
def metadata_attempts(tmp_path_factory):
    """The variables hold in kernels and other processes that tests start, too."""
    attempts = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, attempts))
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv("CLOUDSDK_CONFIG", str(tmp_path_factory.mktemp("gcloud")))
        patch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
        yield attempts


@pytest.fixture(autouse=True)
def no_metadata(metadata_attempts):
    """Fails the test even if the code under it swallowed the refusal."""
    yield
    tried, metadata_attempts[:] = list(metadata_attempts), []
    assert not tried, f"This test tried to contact a metadata server: {tried}"
