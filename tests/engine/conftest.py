import contextlib

import pytest

from gen_client import MaskClient


@pytest.fixture(scope="module", params=["embedded", "smallest cache", "grpc"])
def connect(request):
    """Makes a client for a vocabulary. Tests that use it must pass wherever the engine runs."""
    options = {"max_cache_bytes": 0} if request.param == "smallest cache" else {}
    if request.param == "grpc":
        options["target"] = request.getfixturevalue("service_target")
    with contextlib.ExitStack() as clients:
        yield lambda vocabulary: clients.enter_context(MaskClient(vocabulary, **options))
