"""The same schemas through each server's own back ends, for their counts."""

import pytest

from serving.outcomes import count_outcomes
from serving.servers import InferenceServer

OPTIONS = {
    "vllm": lambda name: f"--structured-outputs-config.backend={name.removeprefix('ll')}",
    "sglang": lambda name: f"--grammar-backend={name}",
}


@pytest.mark.parametrize("back_end", ["llguidance", "xgrammar"])
def test_the_plug_in_is_off_unless_it_is_asked_for(kind, back_end):
    with InferenceServer(kind, OPTIONS[kind](back_end), masks="") as server:
        assert count_outcomes(server, back_end, fit=False)["valid"]
        assert "maskwire serves structured outputs" not in server.output()
