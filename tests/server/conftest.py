import subprocess
from types import SimpleNamespace

import pytest

from gen_client.tokens.vocabulary import byte_vocabulary
from harness.protocol import Stub
from support.serving import cases, decodes_right, service, tokenizer  # noqa: F401


@pytest.fixture
def stub(service):  # noqa: F811
    with Stub(service.target) as stub:
        yield stub


@pytest.fixture
def bytes_id(stub):
    """The id of the vocabulary in which token `b` is the byte `b`, and 256 is EOS."""
    return stub.put_vocabulary(byte_vocabulary().message())


def make_certificates(tmp_path_factory):
    """A new authority's `ca`, and a `cert` and `key` for localhost that serve for a server or a client."""
    folder = tmp_path_factory.mktemp("certificates")
    files = SimpleNamespace(ca=folder / "ca.crt", cert=folder / "tls.crt", key=folder / "tls.key")
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    authority = ["-subj", "/CN=test", "-addext", "keyUsage=keyCertSign", "-keyout", folder / "ca.key", "-out", files.ca]
    leaf = ["-subj", "/CN=localhost", "-keyout", files.key, "-out", files.cert, "-CA", files.ca]
    leaf += ["-CAkey", folder / "ca.key", "-addext", "subjectAltName=DNS:localhost"]
    leaf += ["-addext", "basicConstraints=CA:FALSE"]
    for arguments in (authority, leaf):
        subprocess.run([*request, *arguments], check=True, capture_output=True)
    return files


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory)


@pytest.fixture(scope="session")
def other_certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory)
