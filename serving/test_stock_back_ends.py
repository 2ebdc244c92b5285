"""The same schemas through each server's own back ends, for their counts."""

from serving.outcomes import count_outcomes
from serving.servers import InferenceServer

OPTIONS = {
    "vllm": lambda name: f"--structured-outputs-config.backend={name.removeprefix('ll')}",
    "sglang": lambda name: f"--grammar-backend={name}",
}


def test_off_goes_back_to_xgrammar(kind):
    options = [OPTIONS[kind]("xgrammar")] if kind == "vllm" else []
    with InferenceServer(kind, *options, masks="off") as server:
        assert count_outcomes(server, "xgrammar", fit=False)["valid"]
        assert "maskwire serves structured outputs" not in server.output()


def test_the_plug_in_is_off_unless_it_is_asked_for(kind):
    with InferenceServer(kind, OPTIONS[kind](back_end := "llguidance"), masks="") as server:
        assert count_outcomes(server, back_end, fit=False)["valid"]
        assert "maskwire serves structured outputs" not in server.output()
