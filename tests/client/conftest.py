import pytest
import transformers

from gen_client import MaskClient
from support.interrupts import check  # noqa: F401


@pytest.fixture(scope="session")
def embedded(smol_tokenizer):
    with MaskClient(smol_tokenizer) as client:
        yield client


@pytest.fixture(scope="session")
def remote(smol_tokenizer, service_target):
    with MaskClient(smol_tokenizer, target=service_target) as client:
        yield client


@pytest.fixture(params=["embedded", "remote"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def t5_model():
    pytest.importorskip("torch")
    return transformers.AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")


@pytest.fixture(scope="session")
def make_tiny_model():
    """Real architectures with random weights and, by default, SmolLM2's vocabulary: for tests that need many tokens."""
    torch = pytest.importorskip("torch")

    def make(kind="llama", **options):
        torch.set_num_threads(1)
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 49152}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
        tokens = {"eos_token_id": 2, "pad_token_id": 2, "bos_token_id": 1, "tie_word_embeddings": False}
        config = transformers.AutoConfig.for_model(kind, **sizes | heads | tokens | options, initializer_range=0.5)
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    return make


@pytest.fixture(scope="session")
def tiny_model(make_tiny_model):
    return make_tiny_model()


@pytest.fixture
def passes():
    """`passes(model)` is a list that gets the number of tokens a row in each forward pass from now on."""
    hooks = []

    def watch(model):
        widths = []
        hooks.append(
            model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: widths.append(ids[0].shape[1]))
        )
        return widths

    yield watch
    for hook in hooks:
        hook.remove()
