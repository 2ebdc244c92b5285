import pytest

from harness.chat_server import ChatServer, save_tiny_model


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    pytest.importorskip("torch")
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def server(tiny_folder):
    with ChatServer(tiny_folder, served_model_name="tiny", env={"OMP_NUM_THREADS": "1"}) as server:
        yield server
