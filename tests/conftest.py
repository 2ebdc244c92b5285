"""Real tokenizers and a real model, loaded once. Tests must not change them."""

import importlib.resources
import shutil

import pytest

from harness.workload import load_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def mistral_data():
    """The folder of tokenizer files that mistral-common ships."""
    return importlib.resources.files("mistral_common") / "data"


@pytest.fixture(scope="session")
def gpt2_tokenizer():
    return load_tokenizer("openai-community/gpt2")


@pytest.fixture(scope="session")
def smol_tokenizer():
    return load_tokenizer(SMOL)


@pytest.fixture(scope="session")
def t5_tokenizer():
    return load_tokenizer("google/flan-t5-small")


@pytest.fixture(scope="session")
def tekken_tokenizer():
    return load_tokenizer("tekken")


@pytest.fixture(scope="session")
def sentencepiece_tokenizer(mistral_data, tmp_path_factory):
    """Mistral 7B's: byte fallback, and a dropped first space."""
    from transformers import LlamaTokenizer

    folder = tmp_path_factory.mktemp("sentencepiece")
    shutil.copy(mistral_data / "tokenizer.model.v1", folder / "tokenizer.model")
    return LlamaTokenizer.from_pretrained(folder)


@pytest.fixture(scope="session")
def smol_model():
    torch = pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM

    # A model this small gains little from a second thread, and service processes need a core.
    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)


@pytest.fixture(scope="session")
def redis_url():
    from harness.fleet import Redis

    with Redis() as redis:
        yield redis.url


@pytest.fixture(scope="session")
def service_target(redis_url):
    """The address of a real mask-service process."""
    from harness.fleet import PatientService

    with PatientService(redis=redis_url) as service:
        yield service.target
