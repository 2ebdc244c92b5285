import shutil
import socket
from types import SimpleNamespace

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from gen_client import Json, MaskClient, ServiceUnavailable
from gen_client.tokens.vocabulary import byte_vocabulary
from harness.fleet import PatientService, free_port
from harness.protocol import Stub
from mask_service import cli
from mask_service.server.security import check_exposure
from mask_service.server.settings import parse_settings
from maskwire_proto.v1 import guide_pb2


def is_served(target, **options):
    with MaskClient(byte_vocabulary(), target=target, **options) as client:
        return client.compile(Json({"type": "null"})).matcher().forced_text() == b"null"


def assert_no_handshake(target, **options):
    with pytest.raises(ServiceUnavailable, match="no replica"):
        is_served(target, timeout_seconds=0.3, **options)


def test_token():
    with (
        PatientService(env={"MASK_SERVICE_TOKEN": "hunter2\n"}, log_level="debug") as service,
        Stub(service.target) as stub,
    ):
        assert is_served(service.target, token="hunter2")
        assert is_served(service.target.replace("127.0.0.1", "localhost"), token="hunter2\n")
        with pytest.raises(ValueError, match=r"^token must be printable ASCII$"):
            is_served(service.target, token="hunter\n2")
        for token in (None, "hunter"):
            with pytest.raises(ServiceUnavailable, match="token is missing or wrong"):
                is_served(service.target, token=token)

        reflect = reflection_pb2_grpc.ServerReflectionStub(stub.channel).ServerReflectionInfo
        for call in (
            lambda: stub.put_vocabulary(b""),
            lambda: stub.compile(b"", guide_pb2.Guide()),
            lambda: stub.step(b""),
            lambda: stub.stream_masks(),
            lambda: next(reflect(iter([reflection_pb2.ServerReflectionRequest(list_services="")]), timeout=10)),
        ):
            with pytest.raises(grpc.RpcError) as raised:
                call()
            assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert stub.is_serving()
        assert "hunter" not in service.output()


def test_tls(certificates, other_certificates):
    health = f"127.0.0.1:{free_port()}"
    with PatientService(tls_cert=certificates.cert, tls_key=certificates.key, health_listen=health) as service:
        by_name = service.target.replace("127.0.0.1", "localhost")
        assert is_served(by_name, tls_ca=certificates.ca)
        assert is_served(service.target, tls_ca=certificates.ca, tls_server_name="localhost")
        assert_no_handshake(service.target, tls_ca=certificates.ca)
        assert_no_handshake(by_name, tls_ca=other_certificates.ca)
        assert_no_handshake(by_name)

        with Stub(health) as stub:
            assert stub.is_serving()
            with pytest.raises(grpc.RpcError) as raised:
                stub.put_vocabulary(b"")
            assert raised.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_mutual_tls(certificates, other_certificates):
    clients = other_certificates
    with PatientService(tls_cert=certificates.cert, tls_key=certificates.key, tls_client_ca=clients.ca) as service:
        trusting = {"tls_ca": certificates.ca, "tls_server_name": "localhost"}
        assert is_served(service.target, **trusting, tls_cert=clients.cert, tls_key=clients.key)
        assert_no_handshake(service.target, **trusting)
        assert_no_handshake(service.target, **trusting, tls_cert=certificates.cert, tls_key=certificates.key)


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"])
def test_an_open_port_takes_an_explicit_flag(address):
    for flags in ([], ["--token=a"]):
        with pytest.raises(ValueError, match="--allow-insecure"):
            check_exposure(parse_settings(["--listen", address, *flags]))
    for flag in ("--allow-insecure", "--tls-cert=a"):
        check_exposure(parse_settings(["--listen", address, flag]))


def test_a_token_leaves_loopback_in_the_clear_only_when_allowed(monkeypatch):
    class Dialled(Exception):
        pass

    def dial(*_):
        raise Dialled

    # No channel is made and no name is looked up, so nothing is sent.
    monkeypatch.setattr(grpc, "insecure_channel", dial)
    monkeypatch.setattr(grpc, "secure_channel", dial)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, 0, 0, "", ("192.0.2.1", 1))])
    for target in ("192.0.2.1:1", "masks:1"):
        with pytest.raises(ValueError, match="in the clear"):
            is_served(target, token="a")
        for options in ({}, {"token": "a", "tls": True}, {"token": "a", "allow_insecure": True}):
            with pytest.raises(Dialled):
                is_served(target, **options)


def test_renewed_certificates_need_no_restart(certificates, other_certificates, tmp_path):
    files = SimpleNamespace(**{name: shutil.copy(path, tmp_path) for name, path in vars(certificates).items()})

    def as_client(files):
        return {"tls_ca": files.ca, "tls_cert": files.cert, "tls_key": files.key, "tls_server_name": "localhost"}

    with (
        PatientService(tls_cert=files.cert, tls_key=files.key, tls_client_ca=files.ca, stream_seconds=0.2) as service,
        MaskClient(byte_vocabulary(), target=service.target, **as_client(files)) as client,
    ):
        client.compile(Json({"const": 1}))
        shutil.copy(other_certificates.key, files.key)
        assert is_served(service.target, **as_client(certificates))
        assert service.events("tls_not_renewed")

        shutil.copy(other_certificates.cert, files.cert)
        shutil.copy(other_certificates.ca, files.ca)
        assert is_served(service.target, **as_client(other_certificates))
        assert_no_handshake(service.target, **as_client(certificates))
        service.kill()  # So that the client must shake hands again.
        service.start()
        assert client.compile(Json({"const": 2})).matcher().forced_text() == b"2"


def test_the_default_is_loopback():
    assert parse_settings([]).listen.host == "127.0.0.1"


def test_half_given_security_stops_the_start(certificates, other_certificates, capsys):
    for flags, reason in [
        ([f"--tls-cert={certificates.cert}"], "needs both"),
        ([f"--tls-client-ca={certificates.ca}"], "needs both"),
        ([f"--tls-cert={certificates.cert}", f"--tls-key={other_certificates.key}"], "TLS files"),
        ([f"--tls-cert={certificates.cert}", "--tls-key=absent.pem"], "absent.pem"),
        (["--redis=redis://:hunter2/@127.0.0.1"], "^mask-service: --redis is not a valid [^2]*$"),
    ]:
        with pytest.raises(SystemExit, match=reason):
            cli.main(["--listen=127.0.0.1:0", *flags])
    with pytest.raises(SystemExit):
        parse_settings(["--token="])
    assert "it is empty" in capsys.readouterr().err
