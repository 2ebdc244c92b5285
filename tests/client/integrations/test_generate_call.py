"""What happens when `model.generate()` of transformers no longer has the variables that we read."""

import inspect
import re

import pytest
from transformers import GenerationMixin

from gen_client import Regex, RegexStoppingCriteria, generate
from gen_client.integrations.transformers import generate_call


@pytest.fixture
def renamed_variable(monkeypatch):
    function = inspect.unwrap(GenerationMixin.generate)
    names = tuple(name.replace("prepared_stopping_criteria", "stops") for name in function.__code__.co_varnames)
    monkeypatch.setattr(function, "__code__", function.__code__.replace(co_varnames=names))
    monkeypatch.setattr(generate_call, "_GENERATE", function.__code__)


def test_a_callers_own_call_raises(tiny_model, embedded, renamed_variable):
    inputs = embedded.tokenizer("Hi", return_tensors="pt")
    for hook in (
        {"logits_processor": [embedded.logits_processor(Regex("a+"))]},
        {"stopping_criteria": [RegexStoppingCriteria(embedded.tokenizer, "a")]},
    ):
        with pytest.raises(RuntimeError, match="lacks prepared_stopping_criteria"):
            tiny_model.generate(**inputs, max_new_tokens=2, **hook)


def test_our_generate_does_not_read_them(tiny_model, embedded, renamed_variable):
    result = generate(tiny_model, embedded, "Hi", guide=Regex("[0-9],[0-9]*"), stop=",", num_beams=2, max_new_tokens=4)
    assert re.fullmatch("[0-9],", result.text)
