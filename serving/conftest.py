import pytest

from serving.servers import KINDS


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param
