"""Fixtures that the tests of the service and of the remote client share."""

import itertools

import pytest

from gen_client import MaskClient
from harness import workload
from harness.fleet import PatientService
from loadtests import failover


@pytest.fixture(scope="session")
def tokenizer(gpt2_tokenizer):
    return gpt2_tokenizer


@pytest.fixture(scope="session")
def cases(tokenizer):
    return list(itertools.islice(workload.cases(tokenizer), failover.ROWS))


@pytest.fixture(scope="session")
def decodes_right(tokenizer, cases):
    """Whether a client gives all the cases the masks that the embedded engine does."""
    expected, _ = failover.decode(MaskClient(tokenizer), cases)
    return lambda client, fault=lambda: None: failover.decode(client, cases, fault)[0] == expected


@pytest.fixture(scope="session")
def service():
    """Shared and without Redis. Its streams last, so that tests can count messages."""
    with PatientService(stream_seconds=3600) as service:
        yield service
